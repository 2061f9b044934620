"""Reading a column's values, whether they come as JSON's types or as PostgreSQL's text. This needs the extra `ml`.

A function for one value raises ValueError with a phrase that follows the column's name, and never quotes the value.
"""

import json
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from math import inf
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Floats = NDArray[np.float64]
# A column's values. In an array of floats, NaN stands for NULL.
Values = Sequence[Any] | Floats
Columns = dict[str, Values]

# The largest number that fits into the 32-bit floats that a model computes with.
LARGEST = float(np.finfo(np.float32).max)


def numbers(values: Values, *, are_times: bool = False) -> Floats:
    """Return the values as floats, with NaN for NULL and for NaN itself, and infinity for whatever is no number."""
    if isinstance(values, np.ndarray):
        return values
    try:
        floats = np.array(values, np.float64)
    except (ValueError, TypeError, OverflowError):
        floats = np.empty(0)
    if floats.shape != (len(values),):
        floats = np.array([_number(value, are_times) for value in values], np.float64)
    return floats


def _number(value: Any, is_time: bool) -> float | None:
    try:
        if is_time and isinstance(value, str):
            time = datetime.fromisoformat(value)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        return None if value is None else float({"true": 1, "false": 0}.get(value, value))
    except (ValueError, TypeError, OverflowError):
        return inf


def text(value: Any) -> str:
    """Return a value as PostgreSQL casts it to text."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def image(value: Any) -> bytes:
    """Return the bytes of a `bytea`, which may come in PostgreSQL's hexadecimal form or in Base64."""
    if isinstance(value, bytes):
        return value
    try:
        return bytes.fromhex(value[2:]) if value.startswith("\\x") else b64decode(value)
    except (ValueError, AttributeError):
        raise ValueError("does not hold an image's bytes") from None


def vector(value: Any) -> Floats:
    """Return the numbers of a list, or of the text of a PostgreSQL array or a pgvector vector."""
    try:
        items = value.translate(str.maketrans("", "", "[]{}")).split(",") if isinstance(value, str) else value
        floats = np.array(items, np.float64).ravel()
    except (ValueError, TypeError):
        raise ValueError("is no array of numbers") from None
    if not (abs(floats) <= LARGEST).all():
        raise ValueError("holds something that is no finite number")
    return floats


def readable(values: Values, read: Callable[[Any], T], faults: dict[int, str]) -> Iterator[tuple[int, T]]:
    """Yield each position with its value as `read` gives it. NULLs are left out, and failures go into `faults`."""
    for position, value in enumerate(values):
        if value is not None:
            try:
                result = read(value)
            except ValueError as error:
                faults[position] = str(error)
            else:
                yield position, result
