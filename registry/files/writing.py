"""Writes the rows of a table or a query to a file."""

import gzip
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from filecmp import cmp
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from registry.db.database import Transaction
from registry.db.statements import comma_separated, literal, quoted
from registry.errors import RowmillError
from registry.files import formulas
from registry.files.formats import COMPRESSORS, Format, suffix_of

# COPY's options for one JSON value a line. JSON text contains neither control character, so no line is quoted.
JSON_LINES = r"FORMAT csv, QUOTE E'\x01', DELIMITER E'\x02'"

_NEVER_FORMULAS = re.compile(r"smallint|integer|bigint|numeric(\(.*\))?|real|double precision|date|timestamp\b.* zone")


def write(tx: Transaction, table: str, columns: Mapping[str, str], format_: Format, file: IO[bytes]) -> int:
    """Write the rows to `file`, and return their number.

    `table` is the SQL that follows FROM, and `columns` maps each column's name to its type.
    """
    if format_ == "parquet":
        from registry.files import parquet_writing

        return parquet_writing.write(tx, table, columns, file)
    if format_ == "xlsx":
        from registry.files import workbook_writing

        return workbook_writing.write(tx, table, columns, file)
    if format_ in ("json", "jsonl"):
        return _json(tx, table, columns, file, is_array=format_ == "json")
    cells = comma_separated(
        f"{_cell(quoted(name), type_)} AS {quoted(_heading(name))}" for name, type_ in columns.items()
    )
    options = r"FORMAT csv, HEADER, DELIMITER E'\t'" if format_ == "tsv" else "FORMAT csv, HEADER"
    if len(columns) == 1:
        # Without a separator in the header, a reader could take a `;` or a `|` in the values for one.
        options += ", FORCE_QUOTE *"
    return copy(tx, f"SELECT {cells} FROM {table}", options, file)


def _json(tx: Transaction, table: str, columns: Mapping[str, str], file: IO[bytes], *, is_array: bool) -> int:
    line = "translate(row_to_json(_row.*)::text, E'\\n\\r', '  ')"
    rows = f"(SELECT {comma_separated(map(quoted, columns))} FROM {table}) _row"
    if not is_array:
        return copy(tx, f"SELECT {line} FROM {rows}", JSON_LINES, file)
    file.write(b"[\n")
    comma = "CASE WHEN lead(true) OVER () THEN ',' ELSE '' END"
    count = copy(tx, f"SELECT {line} || {comma} FROM {rows}", JSON_LINES, file)
    file.write(b"]\n")
    return count


def _heading(name: str) -> str:
    return f"'{name}" if re.match(formulas.NEEDS_APOSTROPHE, name) else name


def _cell(column: str, type_: str) -> str:
    """SQL for the column's value, with an apostrophe before any text that a spreadsheet would run."""
    if _NEVER_FORMULAS.fullmatch(type_):
        return column
    text = f"{column}::text"
    needs_apostrophe = f"{text} ~ {literal(formulas.NEEDS_APOSTROPHE)} AND {text} !~ {literal(formulas.NUMBER)}"
    count = f"CASE WHEN {text} ~ {literal(formulas.CLOSING_APOSTROPHE)} THEN 2 ELSE 1 END"
    return f"CASE WHEN {needs_apostrophe} THEN repeat(chr(39), {count}) ELSE '' END || {text}"


def copy(tx: Transaction, query: str, options: str, file: IO[bytes]) -> int:
    """Write a query's rows to `file` with these options of COPY, and return their number."""
    with tx.connection.cursor() as cursor:
        with cursor.copy(f"COPY ({query}) TO STDOUT ({options})") as stream:
            for block in stream:
                file.write(block)
        return cursor.rowcount


@contextmanager
def new_table_file(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Like `new_file`, but what is written is compressed if the name ends in .gz, .bz2 or .xz."""
    with new_file(path, overwrite=overwrite) as file:
        if (compressor := COMPRESSORS.get(suffix_of(path.name))) is None:
            yield file
            return
        # gzip would store the time, and the same rows must give the same bytes.
        with (
            (
                gzip.GzipFile(fileobj=file, mode="wb", compresslevel=6, mtime=0)
                if compressor == "gzip"
                else import_module(compressor).open(file, "wb")
            ) as packed,
            TemporaryFile(prefix="rowmill-") as content,
        ):
            yield content
            content.seek(0)
            shutil.copyfileobj(content, packed)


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
