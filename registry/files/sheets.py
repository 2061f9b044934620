"""A file as named columns of text, in batches, whatever its format."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import parquet

from registry.db.names import MAX_NAME_BYTES
from registry.db.statements import as_json
from registry.errors import RowmillError

MAX_COLUMNS = 1500
_POSTGRES_OWN = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_BATCH_ROWS = 20_000
_decode = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


@dataclass(frozen=True)
class Sheet:
    headings: Sequence[str]
    # A type of PostgreSQL's where the format states one. `any` and `string` are to be judged by their values.
    types: Sequence[str]
    # Each with the share of the file that has been read.
    batches: Callable[[], Iterator[tuple[Any, float]]]
    uses_semicolons: bool = False
    # The lines above the header.
    title: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        """As SQL can have them without quotes: `Order ID` is order_id."""
        names = []
        for position, heading in enumerate(self.headings, 1):
            plain = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", heading).lower()).strip("_")
            plain += "_" * (plain in _POSTGRES_OWN)
            names.append(plain.encode()[:MAX_NAME_BYTES].decode(errors="ignore") or f"column_{position}")
        if len(names) > MAX_COLUMNS:
            raise RowmillError(f"it has {len(names):,} columns, and the most is {MAX_COLUMNS:,}")
        for position, name in enumerate(names):
            if (first := names.index(name)) != position:
                raise RowmillError(f"its columns {first + 1} and {position + 1} would both be named {name}; rename one")
        return names


def json_lines(path: Path, encoding: str) -> Sheet:
    """pyarrow would round long numbers, and would refuse a member that first appears late in the file."""

    def records() -> Iterator[tuple[dict[str, Any], int]]:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield _decode(line.removeprefix("\ufeff")), len(line)
                except (msgspec.DecodeError, RecursionError) as error:
                    raise RowmillError(f"line {number:,} should be one JSON object: {error}") from None

    kinds: dict[str, set[type]] = {}
    for record, _ in records():
        for name, value in record.items():
            kinds.setdefault(name, set()).add(type(value))
        if len(kinds) > MAX_COLUMNS:
            break
    if not kinds:
        raise RowmillError("it is empty")
    types = [_json_type(found - {type(None)}) for found in kinds.values()]

    def batches() -> Iterator[tuple[Any, float]]:
        source, read, size = records(), 0, path.stat().st_size
        while some := list(islice(source, _BATCH_ROWS)):
            read += sum(length for _, length in some)
            columns = [
                _texts([record.get(name) for record, _ in some], type_)
                for name, type_ in zip(kinds, types, strict=True)
            ]
            yield pa.record_batch(columns, names=list(kinds)), read / size

    return Sheet(list(kinds), types, batches)


def _json_type(kinds: set[type]) -> str:
    if kinds & {dict, list}:
        return "jsonb"
    by_kinds = {frozenset([int]): "any", frozenset([bool]): "boolean", frozenset([str]): "string"}
    return by_kinds.get(frozenset(kinds), "numeric" if kinds and kinds <= {int, Decimal} else "text")


def _texts(values: list[Any], type_: str) -> Any:
    is_json = type_ == "jsonb"
    return pa.array([v if v is None or (type(v) is str and not is_json) else as_json(v) for v in values], pa.string())


_PARQUET_TYPES = {
    "bool": "boolean",
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"), "bigint"),
    **dict.fromkeys(("uint64", "decimal32", "decimal64", "decimal128", "decimal256"), "numeric"),
    "float": "real",
    "double": "double precision",
    **dict.fromkeys(("date32", "date64"), "date"),
    **dict.fromkeys(("time32", "time64"), "time"),
    "timestamp": "timestamp",
    **dict.fromkeys(("binary", "large_binary", "fixed_size_binary"), "bytea"),
    **dict.fromkeys(("list", "large_list", "fixed_size_list", "struct", "map"), "jsonb"),
    "duration": "interval",
    "extension": "text",
}


def parquet_file(path: Path) -> Sheet:
    def type_of(field: Any) -> str:
        return (
            "timestamptz"
            if getattr(field.type, "tz", None)
            else _PARQUET_TYPES.get(re.split(r"\W", str(field.type))[0], "text")
        )

    def as_text(column: Any, type_: str) -> Any:
        spell: dict[str, Callable[[Any], str]] = {
            "jsonb": as_json,
            "bytea": lambda v: f"\\x{v.hex()}",
            "interval": lambda v: f"{v.total_seconds():f}",
        }
        if type_ in spell or isinstance(column.type, pa.BaseExtensionType):
            return pa.array([None if v is None else spell.get(type_, str)(v) for v in column.to_pylist()], pa.string())
        return column.cast(pa.string())

    schema = parquet.read_schema(path)
    types = list(map(type_of, schema))

    def batches() -> Iterator[tuple[Any, float]]:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            read = 0
            for batch in file.iter_batches(_BATCH_ROWS):
                read += len(batch)
                yield (
                    pa.record_batch(list(map(as_text, batch.columns, types)), names=schema.names),
                    read / file.metadata.num_rows,
                )

    return Sheet(schema.names, types, batches)
