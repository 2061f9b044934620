"""Making files, and reading them without a database."""

import csv
import io
from typing import NamedTuple

import openpyxl
from pyarrow import parquet

from registry.files.formats import FileOptions
from registry.files.reading import FileReader


class Read(NamedTuple):
    types: dict[str, str]
    # As COPY would get them, but with "" for NULL.
    rows: list[list[str]]
    left_out: list[str]


def read(folder, content, name="f.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with FileReader(folder / name, name, FileOptions(**options)) as reader:
        spool, _ = reader.spool(file := io.BytesIO())
    rows = [row or [""] for row in csv.reader(io.StringIO(file.getvalue().decode(), newline=""))]
    return Read(spool.columns, rows, reader.title + reader.footer)


def workbook(edit=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet_file(table, **options):
    parquet.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()
