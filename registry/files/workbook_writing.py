"""Writes an Excel workbook with one sheet and no formulas.

A value that Excel's numbers and dates cannot hold exactly is written as text.
"""

import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import IO, Any

import xlsxwriter

from registry.db.database import Transaction
from registry.db.statements import comma_separated, quoted
from registry.errors import RowmillError
from registry.subprocesses.temporary import temporary_folder

MAX_ROWS = 1_048_576
# The number format of a cell that holds text, whatever the text looks like.
TEXT_FORMAT = "@"

_MAX_DIGITS = 15
_NUMBER_FORMATS = {
    "date": "yyyy-mm-dd",
    "timestamp without time zone": "yyyy-mm-dd hh:mm:ss",
    "time without time zone": "hh:mm:ss",
}
# Excel counts a 29 February 1900 that never was, and its times end at milliseconds.
_EXACT_TIME = re.compile(r"((?!1900-0[12])(19|[2-9]\d)\d\d-\d\d-\d\d)? ?((?!24)\d\d:\d\d:\d\d(\.\d{1,3})?)?")
_NEEDS_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4})|[\x00-\x08\x0b-\x1f\ufffe\uffff]")

# Writes a value, given as PostgreSQL's text, to a row and a column. Returns XlsxWriter's code, which is 0 for success.
CellWriter = Callable[[int, int, str], int]


class _Float(float):
    """XlsxWriter formats a number with 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(self)


def write(tx: Transaction, table: str, columns: Mapping[str, str], file: IO[bytes]) -> int:
    query = f"COPY (SELECT {comma_separated(map(quoted, columns))} FROM {table}) TO STDOUT"
    with (
        temporary_folder() as folder,
        xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}) as book,
        tx.connection.cursor() as cursor,
    ):
        # With a fixed date, the same rows give the same bytes, so a write can be repeated after a crash.
        book.set_properties({"created": datetime(2000, 1, 1, tzinfo=UTC)})
        sheet, names = book.add_worksheet(), list(columns)
        # XlsxWriter's own function misses the second of two codes that share an underscore, as in _x0041_x0042_.
        sheet._escape_control_characters = _escaped
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(columns) - 1, 20)
        bold = book.add_format({"bold": True})
        for position, name in enumerate(names):
            sheet.write_string(0, position, name, bold)
        writers = [_cell_writer(book, sheet, re.sub(r"\(.*\)", "", type_)) for type_ in columns.values()]
        with cursor.copy(query) as stream:
            for row, values in enumerate(stream.rows(), 1):
                if row == MAX_ROWS:
                    raise RowmillError(f"a workbook holds up to {MAX_ROWS - 1:,} rows; use CSV or Parquet")
                for position, value in enumerate(values):
                    if value is not None and writers[position](row, position, value):
                        raise RowmillError(
                            f"{names[position]} is too long in row {row:,}, as a cell holds up to 32,767 characters;"
                            " use CSV or Parquet"
                        )
        return cursor.rowcount


def _escaped(value: object) -> str:
    """Write as _xHHHH_ each character that XML cannot hold, and each underscore that would start such a code."""
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))


def _cell_writer(book: Any, sheet: Any, type_: str) -> CellWriter:
    if type_ == "boolean":
        return lambda row, column, text: sheet.write_boolean(row, column, text == "t")
    if type_ in ("smallint", "integer", "bigint", "numeric", "real", "double precision"):
        is_float = type_ in ("real", "double precision")

        def write_number(row: int, column: int, text: str) -> Any:
            number = _Float(text)
            is_exact = is_float or (len(text.strip("-0.").replace(".", "")) <= _MAX_DIGITS and _is_same(number, text))
            if math.isfinite(number) and is_exact:
                return sheet.write_number(row, column, number)
            return sheet.write_string(row, column, text)

        return write_number
    if type_ in _NUMBER_FORMATS:
        shown = book.add_format({"num_format": _NUMBER_FORMATS[type_]})
        parse = time.fromisoformat if type_ == "time without time zone" else datetime.fromisoformat

        def write_time(row: int, column: int, text: str) -> Any:
            if _EXACT_TIME.fullmatch(text):
                return sheet.write_datetime(row, column, parse(text), shown)
            return sheet.write_string(row, column, text)

        return write_time
    # Excel has no time zones. Without the format of text, a load infers the type again.
    as_text = None if type_ == "timestamp with time zone" else book.add_format({"num_format": TEXT_FORMAT})
    return lambda row, column, text: sheet.write_string(row, column, text, as_text)


def _is_same(number: float, text: str) -> bool:
    return abs(number) < 10**_MAX_DIGITS and Decimal(repr(number)) == Decimal(text)
