"""Reads JSON Lines, and a JSON array of objects.

pyarrow's reader rounds long numbers, and refuses a field that first appears late. Here each value stays the JSON text
that it was in the file until its column's type is known.
"""

import io
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from typing import IO, Any

import msgspec
import pyarrow as pa
from pyarrow import compute

from registry.db.statements import as_json
from registry.errors import RowmillError
from registry.files.headings import check_width, column_names
from registry.files.sheets import ColumnsChanged, NoRows, Sheet, Source

_BLOCK_CHARACTERS = 1 << 20
_MAX_OBJECT_CHARACTERS = 64 << 20
_MAX_BATCH_VALUES = 2_000_000

# Maps each field to its value as JSON text.
Record = dict[str, Any]
# Maps each field to the kinds of value that it has.
Kinds = dict[str, set[str]]

_decode_lines = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines
_decode_texts = msgspec.json.Decoder(list[str | None]).decode
# Slower than msgspec, but it finds the end of an object, and accepts the NaN and Infinity that Python writes.
_decode_first = json.JSONDecoder(parse_float=Decimal, parse_constant=float).raw_decode
_BETWEEN_OBJECTS = re.compile(r"[\s,]*")

_KINDS_BY_START = {'"': "string", "[": "nested", "{": "nested", "t": "boolean", "f": "boolean", "n": "null", "N": "NaN"}
# How PostgreSQL writes the numbers that JSON lacks.
_QUOTED_NUMBERS = ['"NaN"', '"Infinity"', '"-Infinity"']


def read(source: Source) -> Sheet:
    """Take the columns from the first rows, so that most files are read once."""
    for columns, _ in _columns(source):
        return _sheet(source, {name: _kinds(values) for name, values in columns.items()}, is_complete=False)
    if not _has_no_rows(source):
        raise RowmillError("it is empty")
    if not source.table:
        raise NoRows
    return Sheet(list(source.table), ["text"] * len(source.table), lambda: iter(()))


def _has_no_rows(source: Source) -> bool:
    """Whether a file without fields is what an export of an empty table gives, rather than blank or a list of `{}`."""
    with source.path.open(encoding=source.encoding) as file:
        text = "".join(file.read(_BLOCK_CHARACTERS).removeprefix("\ufeff").split())
    return text == "[]" or (not text and source.format == "jsonl")


def _completed(source: Source) -> Sheet:
    kinds: Kinds = {}
    for columns, _ in _columns(source):
        source.on_unpacked(0)
        for name, values in columns.items():
            kinds.setdefault(name, set()).update(_kinds(values))
        check_width(len(kinds))
    return _sheet(source, kinds, is_complete=True)


def _sheet(source: Source, kinds: Kinds, *, is_complete: bool) -> Sheet:
    expected = dict(zip(kinds, map(source.table.get, column_names(list(kinds), source.table)), strict=True))
    types = {name: _type(kinds[name], expected[name]) for name in kinds}

    def batches() -> Iterator[tuple[Any, float]]:
        for columns, share in _columns(source):
            found = {name: _kinds(values) for name, values in columns.items()}
            if any(
                name not in kinds or _type(kinds[name] | found[name], expected[name]) != types[name] for name in found
            ):
                raise ColumnsChanged
            nulls = pa.nulls(len(next(iter(columns.values()))), pa.string())
            texts = [_texts(columns[name], found[name], types[name]) if found.get(name) else nulls for name in kinds]
            yield pa.record_batch(texts, names=list(kinds)), share

    return Sheet(
        list(kinds), list(types.values()), batches, completed=None if is_complete else lambda: _completed(source)
    )


def _kinds(values: Any) -> set[str]:
    starts = compute.binary_slice(values.view(pa.binary()), 0, 1).view(pa.string())
    kinds = {_KINDS_BY_START.get(start, "number") for start in compute.unique(starts).to_pylist()}
    if "string" in kinds and values[compute.index(starts, '"').as_py()].as_py() in _QUOTED_NUMBERS:
        strings = values.filter(compute.equal(starts, '"'))
        if compute.all(compute.is_in(strings, pa.array(_QUOTED_NUMBERS))).as_py():
            return kinds - {"string"} | {"quoted number"}
    return kinds


def _type(kinds: set[str], expected: str | None) -> str:
    if expected in ("json", "jsonb") or ("nested" in kinds and expected != "text"):
        return "jsonb"
    # Beside anything but numbers, NaN is how pandas writes a missing value.
    stated = kinds - {"null", "NaN"}
    if stated - {"quoted number"} == {"number"}:
        return "number"
    return {frozenset(["boolean"]): "boolean", frozenset(["string"]): "string"}.get(frozenset(stated), "text")


def _texts(values: Any, kinds: set[str], type_: str) -> Any:
    """The values as PostgreSQL reads them for this type."""
    if absent := kinds & ({"null"} if type_ == "number" else {"null", "NaN"}):
        values = compute.if_else(compute.is_in(values, pa.array(absent)), None, values)
    if type_ == "jsonb" or not kinds & {"string", "quoted number"}:
        return values
    is_string = compute.starts_with(values, '"')
    texts = compute.if_else(is_string, compute.binary_slice(values.view(pa.binary()), 1, -1).view(pa.string()), values)
    has_escapes = compute.and_(is_string, compute.match_substring_regex(values, r"\\")).fill_null(False)
    if escaped := values.filter(has_escapes).to_pylist():
        return compute.replace_with_mask(texts, has_escapes, pa.array(_decode_texts(f"[{','.join(escaped)}]")))
    return texts


def _columns(source: Source) -> Iterator[tuple[dict[str, Any], float]]:
    """Yield each batch as a column of JSON texts for each field, with the share of the file that has been read."""
    size = source.path.stat().st_size
    with source.path.open("rb") as raw, io.TextIOWrapper(raw, source.encoding) as file:
        start = file.read(_BLOCK_CHARACTERS).removeprefix("\ufeff")
        is_lines = source.format == "jsonl" and not start.lstrip().startswith("[")
        for records in _lines(start, file) if is_lines else _document(start, file):
            for columns in _transposed(records):
                yield columns, raw.tell() / size


def _transposed(records: list[Record]) -> Iterator[dict[str, Any]]:
    keys = list(chain.from_iterable(records))
    if not keys:
        return
    names = list(records[0])
    # Usually every record has the same fields in the same order. Looking up each value takes three times as long.
    if len(keys) == len(names) * len(records) and keys == names * len(records):
        check_width(len(names))
        values = list(chain.from_iterable(map(dict.values, records)))
        yield {name: _column(values[position :: len(names)]) for position, name in enumerate(names)}
        return
    names = list(dict.fromkeys(keys))
    check_width(len(names))
    step = _MAX_BATCH_VALUES // len(names)
    for part in (records[start : start + step] for start in range(0, len(records), step)):
        yield {name: _column([record.get(name, b"null") for record in part]) for name in names}


def _column(values: list[Any]) -> Any:
    # JSON text has no NUL, and pyarrow splits one text much faster than it converts many.
    return compute.split_pattern(pa.array([b"\0".join(values)], pa.binary()), b"\0").values.view(pa.string())


def _lines(block: str, file: IO[str]) -> Iterator[list[Record]]:
    lines_before = 0
    while block := block + file.readline(_MAX_OBJECT_CHARACTERS):
        try:
            records = _decode_lines(block)
        except (msgspec.DecodeError, RecursionError):
            numbered = enumerate(block.split("\n"), lines_before + 1)
            records = [_line(line.strip(), number) for number, line in numbered if line.strip()]
        yield records
        lines_before += block.count("\n")
        block = file.read(_BLOCK_CHARACTERS)


def _line(line: str, number: int) -> Record:
    try:
        value, end = _decode_first(line)
        if end < len(line):
            raise ValueError("more text follows it")
        return _record(value)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise RowmillError(f"line {number:,} should be one JSON object of up to 64 MB: {_reason(error)}") from None


def _document(text: str, file: IO[str]) -> Iterator[list[Record]]:
    """Read an array of objects, or objects that follow each other, however they are spread over lines."""
    text, rows = text.lstrip(), 0
    is_array, text = text.startswith("["), text.removeprefix("[")
    while True:
        # Doubling what is left over keeps a large object from being parsed many times.
        more = file.read(max(_BLOCK_CHARACTERS, len(text)))
        records, text, error = _leading_objects(text + more)
        rows += len(records)
        if rows == 1 and not (is_array or text or more):
            raise RowmillError("it holds one object, and should hold an array of objects, one for each row")
        yield records
        if not more or len(text) > _MAX_OBJECT_CHARACTERS:
            break
    if text.strip() != ("]" if is_array else ""):
        reason = _reason(error) if text else "the file ends before the array does"
        raise RowmillError(f"item {rows + 1:,} should be one JSON object of up to 64 MB: {reason}")


def _leading_objects(text: str) -> tuple[list[Record], str, Exception]:
    """The whole objects at the start of a text, the rest of the text, and why that rest is no object."""
    records, position = [], 0
    while True:
        position = _BETWEEN_OBJECTS.match(text, position).end()  # type: ignore[union-attr]
        try:
            value, end = _decode_first(text, position)
            records.append(_record(value))
        except (ValueError, ArithmeticError, RecursionError) as error:
            return records, text[position:], error
        position = end


def _record(value: object) -> Record:
    if not isinstance(value, dict):
        raise ValueError("it is another kind of value")
    # Only NaN and the infinities are floats. Inside a list or an object, as_json writes them as null.
    return {
        name: (_special_number(item) if isinstance(item, float) else as_json(item)).encode()
        for name, item in value.items()
    }


def _special_number(number: float) -> str:
    text = json.dumps(number)
    return text if text == "NaN" else f'"{text}"'


def _reason(error: Exception) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", str(error))
