"""Reads one sheet of an Excel workbook.

The sheet is parsed once, into a temporary file with a line for each row that is not empty.
"""

import re
import warnings
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import openpyxl
import pyarrow as pa
from openpyxl.utils.escape import unescape

from registry.errors import RowmillError, suggest
from registry.files.compression import check_expansion, check_members
from registry.files.headings import check_width
from registry.files.margins import TAIL_ROWS, Row, filled, find_top
from registry.files.sheets import Sheet, Source
from registry.files.totals import checked_footer_length
from registry.files.workbook_writing import MAX_ROWS, TEXT_FORMAT

MAX_UNPACKED_BYTES = 2_000_000_000
_BATCH_BYTES = 4 << 20
# What a cell takes in memory, besides its text.
_CELL_BYTES = 20
_SAMPLE_ROWS = 1000
# The start of an .xls file, and of a workbook with a password.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


class _Cells(NamedTuple):
    """A row of the sheet, up to its last value."""

    line: int
    texts: list[str]
    # For each cell, a type as in `Sheet.types`, or None if the cell is empty.
    types: list[str | None]


_decode = msgspec.json.Decoder(_Cells).decode


def read(source: Source) -> Sheet:
    _check_archive(source)
    width, count = _store(source, path := source.new_path())

    def rows(after_line: int = 0) -> Iterator[_Cells]:
        with path.open("rb") as file:
            for line, texts, types in map(_decode, file):
                if line > after_line:
                    yield _Cells(line, texts + [""] * (width - len(texts)), types + [None] * (width - len(types)))

    sample = islice(rows(), _SAMPLE_ROWS + (source.options.skip_rows or 0))
    top = find_top([Row(row.line, row.texts) for row in sample if filled(row.texts)], source)
    tail = list(deque(rows(top.lines), TAIL_ROWS))

    def column(position: int) -> Iterator[str]:
        return (row.texts[position] for row in rows(top.lines))

    length = 0 if source.options.keep_footer else checked_footer_length([row.texts for row in tail], column)
    footer = tail[len(tail) - length :]

    def data() -> Iterator[_Cells]:
        return (row for row in rows(top.lines) if not footer or row.line < footer[0].line)

    def batches() -> Iterator[tuple[Any, float]]:
        read = 0
        for batch in _in_batches(data()):
            read += len(batch)
            columns = [[row.texts[n] if row.types[n] else None for row in batch] for n in range(width)]
            yield pa.record_batch([pa.array(column, pa.string()) for column in columns], top.headings), read / count

    cell_types: list[set[str | None]] = [set() for _ in range(width)]
    for row in data():
        for seen, type_ in zip(cell_types, row.types, strict=True):
            seen.add(type_)
    notes = [" ".join(filled(row.texts)) for row in footer]
    return Sheet(top.headings, list(map(_column_type, cell_types)), batches, title=top.title, footer=notes)


def _in_batches(rows: Iterator[_Cells]) -> Iterator[list[_Cells]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        if (size := size + sum(map(len, row.texts)) + _CELL_BYTES * len(row.texts)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _column_type(cell_types: set[str | None]) -> str:
    types = {type_ for type_ in cell_types if type_}
    if len(types) == 1:
        return types.pop()
    return "mixed" if "number" in types else "any"


def _check_archive(source: Source) -> None:
    with source.path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise RowmillError("it has a password, or is in the old .xls format; save it as .xlsx without a password")
    if not zipfile.is_zipfile(source.path):
        raise RowmillError("it is not an .xlsx workbook, or it is cut off; if it is another format, give that format")
    with zipfile.ZipFile(source.path) as archive:
        check_members(archive)
        # zipfile never unpacks more than these stated sizes.
        size = sum(member.file_size for member in archive.infolist())
        for member in archive.infolist():
            check_expansion(member.compress_size, member.file_size)
    check_expansion(source.path.stat().st_size, size)
    if size > MAX_UNPACKED_BYTES:
        raise RowmillError(f"it expands to more than {MAX_UNPACKED_BYTES // 10**9} GB, which is the limit; use CSV")
    source.on_unpacked(size)


def _store(source: Source, path: Path) -> tuple[int, int]:
    """Write the sheet's rows to a file, and return the numbers of columns and of rows."""
    width, count, packed = 0, 0, source.path.stat().st_size
    with path.open("wb") as file, warnings.catch_warnings():
        # openpyxl warns of each feature that it could not save again.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            for row in _rows(source):
                file.write(msgspec.json.encode(row) + b"\n")
                width, count = max(width, len(row.texts)), count + 1
                check_width(width)
                # A workbook stores a repeated text once, and an empty cell not at all.
                check_expansion(packed, max(file.tell(), width * count))
                source.on_unpacked(0)
        # openpyxl has no error of its own for a damaged part. SyntaxError is the base of XML's errors.
        except (SyntaxError, LookupError, ValueError, TypeError, AttributeError) as error:
            raise RowmillError(f"it is not a valid .xlsx workbook: {error!s:.200}") from None
    return width, count


def _rows(source: Source) -> Iterator[_Cells]:
    with ExitStack() as stack:

        def workbook(*, with_results: bool) -> Any:
            file = stack.enter_context(source.path.open("rb"))
            book = openpyxl.load_workbook(file, read_only=True, data_only=with_results, keep_links=False)
            return stack.enter_context(closing(book))

        sheet = _chosen_sheet(workbook(with_results=False), source.options.sheet)
        # openpyxl gives either formulas or their stored results. Both are needed to notice a missing result.
        results = cache(lambda: _numbered_rows(workbook(with_results=True)[sheet.title]))
        for line, cells in _numbered_rows(sheet):
            if any(cell.data_type == "f" for cell in cells):
                cells = _calculated(line, cells, results)
            values = list(map(_text_and_type, cells))
            while values and values[-1][1] is None:
                values.pop()
            if values:
                yield _Cells(line, [text for text, _ in values], [type_ for _, type_ in values])


def _numbered_rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    # Some programs state a wrong size, at which openpyxl would stop reading.
    sheet.reset_dimensions()
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if line > MAX_ROWS:
            raise RowmillError(f"its sheet {sheet.title} has more than {MAX_ROWS:,} rows, which no workbook may have")
        yield line, cells


def _chosen_sheet(book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        # Excel allows no two names that differ only in case.
        if found := [sheet for title, sheet in sheets.items() if title.casefold() == name.casefold()]:
            return found[0]
        raise RowmillError(f"it has no sheet {name!r}{suggest(name, sheets) or '; it has ' + ', '.join(sheets):.300}")
    used = [
        title
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
        and any(cell.value is not None for _, cells in _numbered_rows(sheet) for cell in cells)
    ]
    if len(used) > 1:
        raise RowmillError(f"it has the sheets {', '.join(used):.300}; say which with --sheet")
    if not used:
        raise RowmillError("it is empty")
    return sheets[used[0]]


def _calculated(line: int, cells: Any, results: Callable[[], Iterator[tuple[int, Any]]]) -> Any:
    """The row with each formula's stored result."""
    calculated = next(row for number, row in results() if number == line)
    for cell, result in zip(cells, calculated, strict=True):
        if cell.data_type == "f" and result.value is None and result.data_type == "n":
            raise RowmillError(
                f"the formula in {cell.coordinate} has no stored result; open the workbook in a spreadsheet program,"
                " and save it again"
            )
    return calculated


def _text_and_type(cell: Any) -> tuple[str, str | None]:
    match value := cell.value:
        case None:
            return "", None
        case str() if cell.number_format == TEXT_FORMAT:
            return unescape(value), "text"
        case str():
            return unescape(value), "any" if value else None
        case bool():
            return str(value).lower(), "boolean"
        case int() if value >= 0 and re.fullmatch("00+", cell.number_format):
            # A format such as 00000 shows a code with its leading zeros.
            return str(value).zfill(len(cell.number_format)), "any"
        case int() | float():
            return str(value).removesuffix(".0"), "number"
        case datetime() if value.time() != time() or "h" in cell.number_format.lower():
            return value.isoformat(" "), "timestamp"
        case date():
            return value.isoformat()[:10], "date"
        case timedelta():
            return f"PT{value.total_seconds():f}S", "interval"
        case _:
            return value.isoformat(), "time"
