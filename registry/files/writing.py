"""Writes the rows of a table or a query to a file."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from filecmp import cmp
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from registry.db.database import Transaction
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import RowmillError
from registry.files.formats import Format

# COPY's options for one JSON value a line. JSON text contains neither control character, so no line is quoted.
JSON_LINES = r"FORMAT csv, QUOTE E'\x01', DELIMITER E'\x02'"

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
_FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"  # noqa: RUF001
_NUMBER = r"^-?[0-9]+([.,][0-9]+)?$"
_NEVER_FORMULAS = ("smallint", "integer", "bigint", "numeric", "real", "double precision", "date", "timestamp")
_ARROW_TYPES = {
    "boolean": "bool",
    "smallint": "int16",
    "integer": "int32",
    "bigint": "int64",
    "real": "float32",
    "double precision": "float64",
    "date": "date32",
    "timestamp without time zone": "timestamp[us]",
}


def write(tx: Transaction, table: str, columns: Mapping[str, str], format_: Format, file: IO[bytes]) -> int:
    """Write the rows to `file`, and return their number.

    `table` is the SQL that follows FROM, and `columns` maps each column's name to its type.
    """
    if format_ == "parquet":
        return _parquet(tx, table, columns, file)
    if format_ == "jsonl":
        line = (
            f"SELECT translate(row_to_json(_row)::text, E'\\n\\r', '  ') FROM (SELECT"
            f" {comma_separated(map(quoted, columns))} FROM {table}) _row"
        )
        return copy(tx, line, JSON_LINES, file)
    cells = comma_separated(
        f"{_cell(quoted(name), type_)} AS {quoted(_heading(name))}" for name, type_ in columns.items()
    )
    options = r"FORMAT csv, HEADER, DELIMITER E'\t'" if format_ == "tsv" else "FORMAT csv, HEADER"
    return copy(tx, f"SELECT {cells} FROM {table}", options, file)


def _heading(name: str) -> str:
    return f"'{name}" if re.match(_FORMULA, name) else name


def _cell(column: str, type_: str) -> str:
    """SQL for the column's value, with an apostrophe before any text that a spreadsheet would run."""
    if type_.startswith(_NEVER_FORMULAS):
        return column
    return (
        f"CASE WHEN {column}::text ~ '{_FORMULA}' AND {column}::text !~ '{_NUMBER}' THEN chr(39) ELSE '' END ||"
        f" {column}::text"
    )


def copy(tx: Transaction, query: str, options: str, file: IO[bytes]) -> int:
    """Write a query's rows to `file` with these options of COPY, and return their number."""
    with tx.connection.cursor() as cursor:
        with cursor.copy(f"COPY ({query}) TO STDOUT ({options})") as stream:
            for block in stream:
                file.write(block)
        return cursor.rowcount


def _parquet(tx: Transaction, table: str, columns: Mapping[str, str], file: IO[bytes]) -> int:
    """Write Parquet. A column of a type that Parquet cannot hold exactly is written as text."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    def arrow_type(name: str, type_: str) -> object:
        if type_.startswith("numeric") and not type_.endswith("]"):
            sizes = (
                f"SELECT max(scale(v)), max(length(trunc(abs(v))::text)), bool_or(scale(v) IS NULL) FROM (SELECT"
                f" {quoted(name)} AS v FROM {table}) q WHERE v IS NOT NULL"
            )
            ((scale, digits, is_special),) = tx.tuples(escape_percent(sizes))
            return pa.string() if is_special or (scale or 0) + (digits or 0) > 38 else pa.decimal128(38, scale or 0)
        return (
            pa.timestamp("us", "UTC")
            if type_ == "timestamp with time zone"
            else pa.type_for_alias(_ARROW_TYPES.get(type_, "string"))
        )

    schema = pa.schema([(name, arrow_type(name, type_)) for name, type_ in columns.items()])
    with TemporaryFile(prefix="rowmill-") as spool, parquet.ParquetWriter(file, schema) as writer:
        rows = copy(tx, f"SELECT {comma_separated(map(quoted, columns))} FROM {table}", "FORMAT csv, HEADER", spool)
        spool.seek(0)
        values = csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=["t"],
            false_values=["f"],
        )
        try:
            for batch in csv.open_csv(
                spool,
                csv.ReadOptions(block_size=16 << 20),
                csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
                values,
            ):
                writer.write_batch(batch)
        except pa.ArrowInvalid as error:
            raise RowmillError(f"Parquet cannot hold one of its values: {error}") from None
    return rows


@contextmanager
def new_file(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` either whole or not at all.

    An existing file with the same bytes is not a conflict, so the write can be repeated after a crash.
    """
    try:
        with TemporaryDirectory(prefix=".rowmill-", dir=path.parent) as folder:
            with (draft := Path(folder) / path.name).open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if overwrite:
                draft.replace(path)
            elif not (path.exists() and cmp(draft, path, shallow=False)):
                os.link(draft, path)
    except FileExistsError:
        raise RowmillError(f"{path} exists already; it is replaced only with overwrite") from None
    except OSError as error:
        raise RowmillError(f"{path}: {error.strerror}") from None
