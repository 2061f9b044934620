"""Turning one value of an answer into what its column holds. What is plainly meant is accepted; nothing is guessed."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

import msgspec

from registry.planning.plan import Output, Shape

Converter = Callable[[Any], Any]

decode_json = msgspec.json.Decoder(float_hook=Decimal).decode

# The most digits that PostgreSQL's numeric holds after the point.
_MAX_EXPONENT = 16_383


class BadValue(ValueError):
    """Completes a sentence that starts with the value's name."""


def output_converter(output: Output) -> Converter:
    convert = converter(output.shape)
    if allowed := output.values or output.shape.labels:
        convert = _one_of(allowed, converter(Shape(output.shape.kind)))
    if output.shape.array:
        convert = _list_of(convert)
    return (lambda value: None if value is None else convert(value)) if output.nullable else convert


def converter(shape: Shape) -> Converter:
    """For one element, where the shape is an array."""
    match shape.kind:
        case "text":
            return lambda value: _text(value, shape.max_length)
        case "integer":
            return lambda value: _integer(value, shape.magnitude_below)
        case "number":
            return lambda value: _number(value, shape.magnitude_below)
        case "boolean":
            return _boolean
        case "date":
            return _parsed(date.fromisoformat, "a date such as 2025-01-31")
        case "time":
            return _parsed(time.fromisoformat, "a time such as 14:30:00")
        case "timestamp" | "timestamptz":
            return _parsed(_utc, "a timestamp such as 2025-01-31T14:30:00Z")
        case "uuid":
            return _parsed(UUID, "a UUID")
        case "json":
            return _json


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


def _number(value: Any, below: int | None) -> Decimal:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise BadValue("should be a number") from None
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        raise BadValue("should be a finite number")
    if below is not None and not -below <= number < below:
        raise BadValue(f"should lie between -{below} and {below}")
    return number


def _integer(value: Any, below: int | None) -> int:
    number = _number(value, below or 2**63)
    if number != number.to_integral_value():
        raise BadValue("should be a whole number")
    return int(number)


def _boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false"):
        raise BadValue("should be true or false")
    return word == "true"


def _utc(text: str) -> str:
    moment = datetime.fromisoformat(text)
    return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()


def _parsed(parse: Callable[[str], object], wanted: str) -> Converter:
    def convert(value: Any) -> str:
        try:
            return str(parse(value.strip()))
        except (ValueError, AttributeError, OverflowError):
            raise BadValue(f"should be {wanted}") from None

    return convert


def _json(value: Any) -> Any:
    if value is None:
        raise BadValue("should not be null")
    return value


def _one_of(allowed: list[Any], convert: Converter) -> Converter:
    exact = {convert(value): value for value in allowed}
    folded = [str(value).casefold() for value in allowed]
    loose = {key: value for key, value in zip(folded, allowed, strict=True) if folded.count(key) == 1}
    complaint = f"should be one of {', '.join(map(str, allowed[:30]))}" + ", …" * (len(allowed) > 30)

    def choose(value: Any) -> Any:
        try:
            value = convert(value)
            return exact[value] if value in exact else loose[str(value).strip().casefold()]
        except (BadValue, KeyError):
            raise BadValue(complaint) from None

    return choose


def _list_of(convert: Converter) -> Converter:
    def each(values: Any) -> list[Any]:
        if not isinstance(values, list):
            raise BadValue("should be a list")
        return [convert(value) for value in values]

    return each
