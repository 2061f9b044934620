"""Presents a file of any format as named columns of text, read in batches."""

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
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_BATCH_ROWS = 20_000
_decode = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


@dataclass(frozen=True)
class Sheet:
    headings: Sequence[str]
    # The PostgreSQL type, where the format states a type. For `any` the type is inferred from the values, and for
    # `string` only dates and times are inferred.
    types: Sequence[str]
    # Yields each batch, with the share of the file that has been read.
    batches: Callable[[], Iterator[tuple[Any, float]]]
    uses_semicolons: bool = False
    # The lines above the header.
    title: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        """The headings as names that SQL accepts without quotes: `Order ID` becomes order_id."""
        names = []
        for position, heading in enumerate(self.headings, 1):
            plain = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", heading).lower()).strip("_")
            if plain in _SYSTEM_COLUMNS:
                plain += "_"
            names.append(plain.encode()[:MAX_NAME_BYTES].decode(errors="ignore") or f"column_{position}")
        if len(names) > MAX_COLUMNS:
            raise RowmillError(f"it has {len(names):,} columns, and the most is {MAX_COLUMNS:,}")
        for position, name in enumerate(names):
            if (first := names.index(name)) != position:
                raise RowmillError(f"its columns {first + 1} and {position + 1} would both be named {name}; rename one")
        return names


def json_lines(path: Path, encoding: str) -> Sheet:
    """Read JSON Lines without pyarrow, which rounds long numbers and refuses a field that first appears late."""

    def records() -> Iterator[tuple[dict[str, Any], int]]:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield _decode(line.removeprefix("\ufeff")), len(line)
                except (msgspec.DecodeError, RecursionError) as error:
                    raise RowmillError(f"line {number:,} should be one JSON object: {error}") from None

    value_types: dict[str, set[type]] = {}
    for record, _ in records():
        for name, value in record.items():
            value_types.setdefault(name, set()).add(type(value))
        if len(value_types) > MAX_COLUMNS:
            break
    if not value_types:
        raise RowmillError("it is empty")
    types = [_json_type(seen - {type(None)}) for seen in value_types.values()]

    def batches() -> Iterator[tuple[Any, float]]:
        source, read, size = records(), 0, path.stat().st_size
        while batch := list(islice(source, _BATCH_ROWS)):
            read += sum(length for _, length in batch)
            columns = [
                _texts([record.get(name) for record, _ in batch], type_)
                for name, type_ in zip(value_types, types, strict=True)
            ]
            yield pa.record_batch(columns, names=list(value_types)), read / size

    return Sheet(list(value_types), types, batches)


def _json_type(value_types: set[type]) -> str:
    if value_types & {dict, list}:
        return "jsonb"
    by_value_types = {frozenset([int]): "any", frozenset([bool]): "boolean", frozenset([str]): "string"}
    return by_value_types.get(
        frozenset(value_types), "numeric" if value_types and value_types <= {int, Decimal} else "text"
    )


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
        formatters: dict[str, Callable[[Any], str]] = {
            "jsonb": as_json,
            "bytea": lambda v: f"\\x{v.hex()}",
            "interval": lambda v: f"{v.total_seconds():f}",
        }
        if type_ in formatters or isinstance(column.type, pa.BaseExtensionType):
            return pa.array(
                [None if v is None else formatters.get(type_, str)(v) for v in column.to_pylist()], pa.string()
            )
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
