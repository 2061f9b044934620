"""Converting a value of an answer to its column's type.

Unambiguous variants are accepted, such as a number in a string. Anything that would need a guess is refused.
"""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

import msgspec

from registry.db.columns import Shape
from registry.db.statements import as_json
from registry.plans.recipes import Output

Converter = Callable[[Any], Any]

decode_json = msgspec.json.Decoder(float_hook=Decimal).decode

# The most digits that PostgreSQL's numeric holds after the point.
_MAX_EXPONENT = 16_383
_FLOAT_FORMATS = {"real": "<f", "double precision": "<d"}
_ESCAPED_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")
_MAY_EXCEED_NUMERIC = re.compile(r"E[-+]\d{4}|\.\d{6000}")
# Python's parsers accept more than these patterns. They would read the year 2025 as the time 20:25, or a week as its
# Monday.
_DAY = r"\d{4}-?\d\d-?\d\d"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?"
_UUID = r"\{?[0-9A-F-]+\}?"


class BadValue(ValueError):
    """A value does not fit its column. The message completes a sentence that starts with the value's name."""


def value_converter(output: Output) -> Converter:
    """Return the converter for an output's scalar, or for one element if the output is an array."""
    if allowed := output.values or output.shape.labels:
        return _one_of(allowed, converter(Shape(output.shape.kind)))
    return converter(output.shape, output.type)


def converter(shape: Shape, type_: str = "") -> Converter:
    """Return the converter for a scalar, or for one element if the shape is an array.

    `type_` is the column's SQL type, which tells how a number will be rounded.
    """
    match shape.kind:
        case "text":
            return lambda value: _text(value, shape.max_length)
        case "integer":
            return lambda value: _integer(value, shape.magnitude_below)
        case "number":
            return _number_converter(type_.removesuffix("[]"), shape.magnitude_below)
        case "boolean":
            return _boolean
        case "date":
            return _parsed(_DAY, date.fromisoformat, "a date such as 2025-01-31")
        case "time":
            return _parsed(_TIME, _wall_clock, "a time such as 14:30:00")
        case "timestamp" | "timestamptz":
            return _parsed(rf"{_DAY}(?:[T ]{_TIME})?", _utc, "a timestamp such as 2025-01-31T14:30:00Z")
        case "uuid":
            return _parsed(_UUID, UUID, "a UUID")
        case "json":
            return json_value


def _text(value: Any, max_length: int | None) -> str:
    if type(value) is not str:
        if not isinstance(value, int | float | Decimal):
            raise BadValue("should be text")
        value = str(value).lower()
    if "\0" in value:
        raise BadValue("holds a NUL character")
    if max_length is not None and len(value) > max_length:
        raise BadValue(f"is longer than {max_length} characters")
    return str(value)


def _number(value: Any) -> Decimal:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise BadValue("should be a number") from None
    if not number.is_finite() or max(number.adjusted(), -int(number.as_tuple().exponent)) > _MAX_EXPONENT:
        raise BadValue("should be a finite number")
    return number


def _number_converter(type_: str, below: int | None) -> Converter:
    bound = None if below is None else Decimal(below)
    if modifiers := re.fullmatch(r"numeric\((\d+),(-?\d+)\)", type_):
        # At or above this bound, rounding would give a value one digit too many.
        bound = Decimal(f"{'9' * int(modifiers[1])}5E{-int(modifiers[2]) - 1}")

    def convert(value: Any) -> Decimal:
        number = _number(value)
        if bound is not None and number.copy_abs() >= bound:
            raise BadValue(f"should lie between -{bound:f} and {bound:f}")
        if type_ in _FLOAT_FORMATS and number and not _fits_float(number, _FLOAT_FORMATS[type_]):
            raise BadValue(f"is too large, or too close to zero, for the type {type_}")
        return number

    return convert


def _fits_float(number: Decimal, format_: str) -> bool:
    try:
        (stored,) = struct.unpack(format_, struct.pack(format_, float(number)))
    except OverflowError:
        return False
    return bool(0 < abs(stored) < float("inf"))


def _integer(value: Any, below: int | None) -> int:
    # Most answers hold a plain integer, and making a Decimal of it would take a fortieth of a row's CPU.
    number, below = value if type(value) is int else _number(value), below or 2**63
    if not -below <= number < below:
        raise BadValue(f"should lie between -{below} and {below - 1}")
    if number != int(number):
        raise BadValue("should be a whole number")
    return int(number)


def _boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false"):
        raise BadValue("should be true or false")
    return word == "true"


def _wall_clock(text: str) -> time:
    """Parse a time and drop its offset. JSON Schema makes a model add one, which the column cannot hold."""
    return time.fromisoformat(text if text[2] == ":" else f"0{text}").replace(tzinfo=None)


def _utc(text: str) -> str:
    moment = datetime.fromisoformat(text)
    return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()


def _parsed(pattern: str, parse: Callable[[str], object], wanted: str) -> Converter:
    compiled = re.compile(pattern, re.ASCII)

    def convert(value: Any) -> str:
        with suppress(ValueError, OverflowError):
            if isinstance(value, str) and compiled.fullmatch(text := value.strip().upper()):
                return str(parse(text))
        raise BadValue(f"should be {wanted}")

    return convert


def json_value(value: Any) -> Any:
    """Return a value that a jsonb column can hold. Raises BadValue."""
    if value is None:
        raise BadValue("should not be null")
    # The pattern is slow, and almost no value needs it.
    if r"\u0000" in (text := as_json(value)) and _ESCAPED_NUL.search(text):
        raise BadValue("holds a NUL character")
    if ("E" in text or len(text) > _MAX_EXPONENT) and _MAY_EXCEED_NUMERIC.search(text):
        try:
            msgspec.json.Decoder(float_hook=_number).decode(text)
        except msgspec.ValidationError:
            raise BadValue("holds a number that is too large, or has too many decimals") from None
    return value


def _one_of(allowed: list[Any], convert: Converter) -> Converter:
    exact = {convert(value): value for value in allowed}
    folded = [str(value).casefold() for value in allowed]
    loose = {key: value for key, value in zip(folded, allowed, strict=True) if folded.count(key) == 1}
    message = f"should be one of {', '.join(map(str, allowed[:30]))}"
    if len(allowed) > 30:
        message += ", …"

    def choose(value: Any) -> Any:
        try:
            value = convert(value)
            return exact[value] if value in exact else loose[str(value).strip().casefold()]
        except (BadValue, KeyError):
            raise BadValue(message) from None

    return choose
