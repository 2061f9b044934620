"""Tells a last row of totals from a row of data that happens to be named `Total`."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import isclose

from registry.errors import RowmillError
from registry.files.margins import filled, footer_length, is_numeric, is_total

# A sum may have been taken before its parts were rounded.
_TOLERANCE = 0.02

Cells = Sequence[str]
# Reads the table again, and yields all cells of the column at this position.
ColumnReader = Callable[[int], Iterable[str]]


def checked_footer_length(tail: Sequence[Cells], column: ColumnReader) -> int:
    """Like `footer_length`, but refuses a total that fits the columns above it and is not their sum."""
    length = footer_length(tail)
    data, footer = tail[: len(tail) - length], tail[len(tail) - length :]
    for row in footer:
        if is_total(row, data) and _fits(row, data) and not _has_a_sum(row, footer, column):
            raise RowmillError(
                f"the row {' '.join(filled(row))!r:.60} at its end looks like a total, but is not the sum of the rows"
                " above; add --keep-footer if it is data, or remove it"
            )
    return length


def _fits(row: Cells, data: Sequence[Cells]) -> bool:
    """Whether the row's label stands below other names, and the row fills every column that all others fill."""
    label = next(position for position, cell in enumerate(row) if cell.strip())
    if all(map(is_numeric, filled([above[label] for above in data]))):
        return False
    return not any(not cell.strip() and all(above[n].strip() for above in data) for n, cell in enumerate(row))


def _has_a_sum(row: Cells, footer: Sequence[Cells], column: ColumnReader) -> bool:
    """One sum is enough, because other columns may hold averages."""
    for position in (n for n, cell in enumerate(row) if _amount(cell, ".") or _amount(cell, ",")):
        sums = {mark: -sum(_amount(below[position], mark) for below in footer) for mark in ".,"}
        for cell in column(position):
            for mark in sums:
                sums[mark] += _amount(cell, mark)
        if any(sum_ and isclose(sum_, _amount(row[position], mark), rel_tol=_TOLERANCE) for mark, sum_ in sums.items()):
            return True
    return False


def _amount(cell: str, decimal_mark: str) -> float:
    """The cell's number if it has this decimal mark, or 0 if it holds no number."""
    with suppress(ValueError):
        size = float(re.sub(rf"[^\d{decimal_mark}]", "", cell).replace(",", "."))
        return -size if re.search("[-(\u2212]", cell) else size
    return 0
