"""Writes Parquet."""

import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

import pyarrow as pa
from pyarrow import csv, parquet

from registry.db.database import Transaction
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import RowmillError

# In a column's metadata: its type in PostgreSQL, so that a load can restore a type which Parquet lacks.
TYPE_KEY = b"postgresql.type"

_ROW_GROUP_BYTES = 8 << 20
_MAX_DIGITS = 38
_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}


def write(tx: Transaction, table: str, columns: Mapping[str, str], file: IO[bytes]) -> int:
    """Write one row group at a time. A column of a type that Parquet cannot hold exactly is written as text."""
    schema = pa.schema([_field(tx, table, name, re.sub(r"\(.*\)", "", type_)) for name, type_ in columns.items()])
    parsing = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    converting = csv.ConvertOptions(
        column_types=schema,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
        true_values=["t"],
        false_values=["f"],
    )
    query = f"COPY (SELECT {comma_separated(map(quoted, columns))} FROM {table}) TO STDOUT (FORMAT csv)"
    with tx.connection.cursor() as cursor, parquet.ParquetWriter(file, schema) as writer:
        with cursor.copy(query) as rows:
            for block in _blocks(rows):
                reading = csv.ReadOptions(column_names=schema.names, block_size=len(block), use_threads=False)
                try:
                    group = csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
                except pa.ArrowInvalid as error:
                    raise RowmillError(f"Parquet cannot hold one of its values: {error}") from None
                writer.write_table(group[1:])
        return cursor.rowcount


def _blocks(rows: Any) -> Iterator[bytearray]:
    """Join the rows of a COPY into blocks. Each starts with its first row twice.

    pyarrow drops a byte-order mark at the start of a block, even if it is part of the first value.
    """
    block = bytearray()
    for row in rows:
        if not block:
            block += row
        block += row
        if len(block) >= _ROW_GROUP_BYTES:
            yield block
            block = bytearray()
    if block:
        yield block


def _field(tx: Transaction, table: str, name: str, type_: str) -> Any:
    arrow_type = _decimal_type(tx, table, name) if type_ == "numeric" else _TYPES.get(type_, pa.string())
    return pa.field(name, arrow_type, metadata={TYPE_KEY: type_})


def _decimal_type(tx: Transaction, table: str, name: str) -> Any:
    sizes = (
        f"SELECT max(scale(v)), max(length(trunc(abs(v))::text)), bool_or(scale(v) IS NULL) FROM (SELECT"
        f" {quoted(name)} AS v FROM {table}) q WHERE v IS NOT NULL"
    )
    ((scale, digits, is_special),) = tx.tuples(escape_percent(sizes))
    if is_special or (scale or 0) + (digits or 0) > _MAX_DIGITS:
        return pa.string()
    return pa.decimal128(_MAX_DIGITS, scale or 0)
