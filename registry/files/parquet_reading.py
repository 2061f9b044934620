"""Reads Parquet."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from pyarrow import compute, parquet

from registry.db.statements import as_json
from registry.errors import RowmillError
from registry.files import parquet_sizes
from registry.files.parquet_writing import TYPE_KEY
from registry.files.sheets import Sheet, Source

_TYPES = {
    "bool": "boolean",
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"), "bigint"),
    **dict.fromkeys(("uint64", "decimal32", "decimal64", "decimal128", "decimal256"), "numeric"),
    **dict.fromkeys(("halffloat", "float"), "real"),
    "double": "double precision",
    **dict.fromkeys(("date32", "date64"), "date"),
    **dict.fromkeys(("time32", "time64"), "time"),
    "timestamp": "timestamp",
    **dict.fromkeys(("binary", "large_binary", "binary_view", "fixed_size_binary"), "bytea"),
    **dict.fromkeys(("list", "large_list", "fixed_size_list", "list_view", "large_list_view"), "jsonb"),
    **dict.fromkeys(("struct", "map"), "jsonb"),
    "duration": "interval",
}
# The types that a file may name for a column of text. The name goes into SQL, so it must be one of these.
_STATED_TYPE = re.compile(
    r"(text|boolean|smallint|integer|bigint|numeric|real|double precision|date|time(stamp)? with(out)? time zone"
    r"|interval|uuid|jsonb?|bytea|inet|cidr|macaddr)(\[\])?"
)
_DECIMAL_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def read(source: Source) -> Sheet:
    with _opened(source) as file:
        schema, groups = file.schema_arrow, list(map(file.metadata.row_group, range(file.num_row_groups)))
    # Some writers leave the file's own count of rows at zero.
    rows = sum(group.num_rows for group in groups)
    batch_rows = parquet_sizes.batch_rows(partial(_opened, source), source.path.stat().st_size)

    def batches() -> Iterator[tuple[Any, float]]:
        with _opened(source) as file:
            read = 0
            for batch in chain.from_iterable(map(parquet_sizes.slices, file.iter_batches(batch_rows))):
                read += len(batch)
                texts = list(map(_column_as_text, batch.columns, schema.names))
                yield pa.record_batch(texts, names=schema.names), read / max(rows, read, 1)

    return Sheet(schema.names, list(map(_column_type, schema)), batches)


def _opened(source: Source, **options: Any) -> Any:
    # INT96 is read as nanoseconds by default, which overflow after the year 2262.
    return parquet.ParquetFile(
        source.path, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us", **options
    )


def _column_type(field: Any) -> str:
    stated = (field.metadata or {}).get(TYPE_KEY, b"").decode(errors="replace")
    return stated if _STATED_TYPE.fullmatch(stated) else _type(field.type)


def _type(arrow_type: Any) -> str:
    if pa.types.is_dictionary(arrow_type):
        return _type(arrow_type.value_type)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return "text" if arrow_type == pa.uuid() else _type(arrow_type.storage_type)
    return "timestamptz" if getattr(arrow_type, "tz", None) else _TYPES.get(re.split(r"\W", str(arrow_type))[0], "text")


def _column_as_text(column: Any, name: str) -> Any:
    try:
        return _as_text(_plain(column))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise RowmillError(f"its column {name} cannot be read: {error}") from None


def _plain(array: Any) -> Any:
    """The array without a dictionary or an extension type, and in a type that pyarrow can convert."""
    if pa.types.is_dictionary(array.type):
        return _plain(array.dictionary_decode())
    if array.type == pa.uuid():
        return _formatted(array, str)
    if isinstance(array, pa.ExtensionArray):
        return _plain(array.storage)
    if getattr(array.type, "tz", None):
        return array.cast(pa.timestamp(array.type.unit, "UTC"))
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array


def _as_text(array: Any) -> Any:
    type_ = _type(array.type)
    if type_ == "jsonb":
        return pa.array([None if value is None else as_json(value) for value in _json_values(array)], pa.string())
    if type_ == "bytea":
        return _formatted(array, lambda value: f"\\x{value.hex()}")
    if type_ == "interval":
        places = _DECIMAL_PLACES[array.type.unit]
        return _formatted(array.cast(pa.int64()), lambda count: f"PT{Decimal(count).scaleb(-places):f}S")
    texts = array.cast(pa.string())
    # pyarrow writes "<value out of range>" for a date that it cannot format.
    if pa.types.is_temporal(array.type) and compute.any(compute.starts_with(texts, "<")).as_py():
        raise OverflowError("it has a date beyond the year 32767")
    return texts


def _formatted(array: Any, format_value: Any) -> Any:
    return pa.array([None if value is None else format_value(value) for value in array.to_pylist()], pa.string())


def _json_values(array: Any) -> list[Any]:
    """The values as lists, objects and scalars. Dates never become Python's, which end with the year 9999."""
    array = _plain(array)
    type_ = array.type
    if pa.types.is_map(type_):
        entries = _json_values(array.cast(pa.list_(pa.struct([type_.key_field, type_.item_field]))))
        return [None if row is None else dict(map(_map_entry, row)) for row in entries]
    if pa.types.is_struct(type_):
        names, fields = [field.name for field in type_], map(_json_values, array.flatten())
        rows = zip(array.is_valid().to_pylist(), *fields, strict=True)
        return [dict(zip(names, values, strict=True)) if is_valid else None for is_valid, *values in rows]
    if _type(type_) == "jsonb":
        items, lengths = iter(_json_values(array.flatten())), compute.list_value_length(array).to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
    if pa.types.is_temporal(type_):
        array = compute.replace_substring_regex(_as_text(array), r"^(\S+) ([\d:]+)(?:\.0+\b)?", r"\1T\2")
    return list(array.to_pylist())


def _map_entry(entry: dict[str, Any]) -> tuple[str, Any]:
    key, value = entry.values()
    return key if isinstance(key, str) else as_json(key).strip('"'), value
