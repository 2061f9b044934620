"""Converting between the JSON that PostgreSQL reads and writes, and the values that a function takes and returns."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode
_decode_row = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode

# By the first word of a column's type. JSON's own types serve for the other columns.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "numeric": Decimal,
    "real": float,
    "double": float,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "uuid": UUID,
    "bytea": lambda text: bytes.fromhex(text[2:]),
}
_PLAIN = frozenset({str, int, bool, type(None)})


class ArgumentReader:
    """Reads a row, given as a JSON object, into keyword arguments. `types` has each argument's SQL type."""

    def __init__(self, types: Mapping[str, str]) -> None:
        self._decoders = [(name, _decoder(type_)) for name, type_ in types.items()]

    def __call__(self, line: bytes) -> dict[str, Any]:
        """Raises ValueError for a value that Python cannot hold, such as the date `infinity`."""
        row, arguments = _decode_row(line), {}
        for name, decode in self._decoders:
            try:
                arguments[name] = decode(row[name])
            except (ValueError, RecursionError) as error:
                raise ValueError(f"the input {name} has no value in Python: {error}") from None
        return arguments


def _decoder(type_: str) -> Callable[[msgspec.Raw], Any]:
    parse = _PARSERS.get(type_.removesuffix("[]").partition("(")[0].partition(" ")[0])
    if parse is None:
        return msgspec.json.decode

    def parsed(value: Any) -> Any:
        if isinstance(value, list):
            return [parsed(item) for item in value]
        return None if value is None else parse(value)

    return lambda raw: parsed(_decode_exactly(raw))


def result_fields(result: Any) -> dict[str, Any]:
    """Return a function's result as a dict of values that JSON can hold. Raises ValueError."""
    try:
        fields = _plain(result)
    except RecursionError:
        raise ValueError("the result nests too deeply, or holds itself") from None
    if not isinstance(fields, dict):
        kind = "None" if result is None else f"a value of type {type(result).__name__}"
        raise ValueError(f"the function should return a dict of the outputs, and returned {kind}")
    return fields


def encoded(fields: Mapping[str, Any]) -> bytes:
    """Return JSON on one line. Raises ValueError."""
    return _encode(fields)


def _plain(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, float | Decimal):
        # JSON would turn these into null.
        if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
            raise ValueError(f"the result holds {value}, which is no finite number; return None for NULL")
        return value if isinstance(value, Decimal) else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    if isinstance(value, str | UUID):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return f"\\x{value.hex()}"
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    # Named tuples, pydantic's models, and NumPy's arrays and numbers.
    for method in "_asdict", "model_dump", "tolist":
        if hasattr(value, method):
            return _plain(getattr(value, method)())
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    raise ValueError(f"the result holds a value of type {type(value).__name__}, which no column can store")
