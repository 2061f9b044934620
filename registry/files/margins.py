"""Finds where the data starts and ends in a table that a person laid out: its title, its header and its footer."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from registry.errors import RowmillError
from registry.files.headings import MAX_COLUMNS, column_names
from registry.files.sheets import Source

# How many of the last rows `footer_length` should be given.
TAIL_ROWS = 200

_NUMERIC = re.compile(r"[-+]?\d[\d.,:/ -]*")
_AMOUNT = re.compile(r"\W{0,3}\d[\d.,' \xa0\u202f]*\W{0,3}")
_TOTAL_WORDS = "(grand )?totals?|sum|summe|gesamt|gesamtergebnis|totale|totaal|total général"
_TOTAL = re.compile(f"({_TOTAL_WORDS}) ?:?", re.I)
_SUMMARY = re.compile(rf"\b({_TOTAL_WORDS}|subtotals?|average|mean|count)\b", re.I)
_MAX_FOOTER_ROWS = 5


class Row(NamedTuple):
    """A row that is not empty."""

    # The number of the line on which it ends.
    line: int
    cells: list[str]


class Top(NamedTuple):
    title: list[str]
    headings: list[str]
    # The number of lines above the data.
    lines: int


def filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def is_numeric(cell: str) -> bool:
    """Whether the cell looks like a number, a date or a time."""
    return bool(_NUMERIC.fullmatch(cell.strip()))


def is_above_numbers(headings: Sequence[str], data: Sequence[Sequence[str]]) -> bool:
    """Whether a word stands above a column of numbers or dates, which shows that its row is a header."""
    return any(
        filled(column) and all(map(is_numeric, filled(column))) and not is_numeric(heading)
        for heading, *column in zip(headings, *data, strict=True)
    )


def commonest_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of values in a row, and how many rows have that number."""
    return max(Counter(len(row.cells) for row in rows).items(), key=lambda item: item[::-1], default=(0, 0))


def names_columns_of(table: Collection[str], cells: Sequence[str]) -> bool:
    return bool(table) and len(cells) <= MAX_COLUMNS and set(column_names(cells, table)) <= set(table)


def find_top(rows: Sequence[Row], source: Source, skipped_lines: int = 0) -> Top:
    """Find the title and the header in a file's first rows. `skipped_lines` are known to be neither."""
    options, skipped_lines = source.options, max(skipped_lines, source.options.skip_rows or 0)
    if not (below := [row for row in rows if row.line > skipped_lines]):
        raise RowmillError(f"it has no rows after row {options.skip_rows}" if options.skip_rows else "it is empty")
    first = below[0] if options.skip_rows is not None or not options.header else _header(below, source.table)
    title = [" ".join(filled(row.cells)) for row in rows if row.line < first.line]
    if options.header:
        return Top(title, first.cells, first.line)
    # As in COPY, rows without a header fill all of a table's columns in their order.
    if len(source.table) == len(first.cells) and not any(re.fullmatch(r"column_\d+", name) for name in source.table):
        return Top(title, list(source.table), skipped_lines)
    return Top(title, [""] * len(first.cells), skipped_lines)


def _header(rows: Sequence[Row], table: Collection[str]) -> Row:
    """The first row that names most columns."""
    width = commonest_width(rows)[0]
    used = len({n for row in rows if len(row.cells) == width for n, cell in enumerate(row.cells) if cell.strip()})
    for row in rows:
        cells = filled(row.cells)
        if len(cells) == width and names_columns_of(table, cells):
            return row
        # pandas and pivot tables write no heading above the column of row labels.
        if len(row.cells) == width > 1 and not row.cells[0].strip() and len(cells) == width - 1:
            return row
        is_most = 2 * len(cells) > used and len(cells) > 1 and not any(map(is_numeric, cells))
        if is_most or len(cells) >= used:
            # A heading may be a year, but a row that starts with a number is data.
            if is_numeric(cells[0]):
                raise RowmillError(
                    f"line {row.line} looks like data; add --no-header if no row names the columns, or --skip-rows"
                    f" {row.line - 1} if this one does"
                )
            _refuse_a_title_that_may_be_the_header(rows, row)
            return row
    raise RowmillError("no row names its columns; add --no-header, or --skip-rows with the number of rows above it")


def _refuse_a_title_that_may_be_the_header(rows: Sequence[Row], header: Row) -> None:
    """A row of several cells just above the supposed header may be the true one, with some headings missing."""
    position, width = rows.index(header), len(header.cells)
    if position == 0:
        return
    above = rows[position - 1]
    if above.line < header.line - 1 or len(above.cells) != width or len(filled(above.cells)) < 2:
        return
    below = [row.cells for row in rows[position + 1 :] if len(row.cells) == width]
    if not is_above_numbers(header.cells, below[: len(below) - footer_length(below)]):
        raise RowmillError(
            f"line {above.line} is either a title, or a header that leaves some columns without a name; add"
            f" --skip-rows {above.line} if it is a title, or --skip-rows {above.line - 1} if it is the header"
        )


def footer_length(tail: Sequence[Sequence[str]]) -> int:
    """How many of these last rows of a table are totals and notes."""
    for length in range(min(_MAX_FOOTER_ROWS, len(tail) - 1), 0, -1):
        data, footer = tail[:-length], tail[-length:]
        if all(is_total(row, data) or _is_summary(row, data) or _is_note(row, data) for row in footer):
            return length
    return 0


def is_total(row: Sequence[str], data: Sequence[Sequence[str]]) -> bool:
    """Whether the row has only a label such as `Total`, and amounts. A label that recurs above is a category."""
    label, *amounts = filled(row) or [""]
    if not (_TOTAL.fullmatch(label) and amounts and all(map(_AMOUNT.fullmatch, amounts))):
        return False
    position = [cell.strip() for cell in row].index(label)
    return not any(above[position].strip() == label for above in data)


def _is_summary(row: Sequence[str], data: Sequence[Sequence[str]]) -> bool:
    """Whether the row has a label such as `Total (2 rows)` or `Average` in a first column of numbers or dates."""
    return bool(_SUMMARY.search(row[0])) and all(is_numeric(above[0]) for above in data)


def _is_note(row: Sequence[str], data: Sequence[Sequence[str]]) -> bool:
    """Whether the row has only some words, in a first column that holds numbers or dates."""
    is_alone = len(row) > 1 and not filled(row[1:])
    has_words = bool(re.search(r"[^\W\d]{2}\W* [^\W\d]{2}", row[0]))
    return is_alone and has_words and all(is_numeric(above[0]) for above in data)
