"""Finding a page of a target's rows in a time that does not grow with the target, and with no index of Rowmill's own.

A page in the order of the key walks the key's index, a window at a time, until the page is full or the time is up. A
page in another order needs every row, so a large target is sorted only among the rows with the highest keys. The page
says when either has happened.

A position stands for the gap behind its row. `after` it come the rows that follow, and `before` it that row and the
earlier ones. So the two directions meet exactly, also at a position whose row does not match or has been deleted.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.statements import as_json, comma_separated, escape_percent, literal, quoted
from registry.errors import BadUsage
from registry.operations import row_filters, target_columns, target_rows
from registry.operations.row_filters import ALL_ROWS, RowFilter, Selection
from registry.operations.target_columns import TargetColumn
from registry.operations.target_rows import SelectedRow, TargetRow
from registry.transforms.registered import transform_of
from registry.values import Limits

RowsPerPage = Annotated[int, Limits(ge=1, le=500)]

QUICK_SECONDS, THOROUGH_SECONDS = 0.5, 30
FIRST_WINDOW, LARGEST_WINDOW = 2000, 250_000
SORTED_ROWS = 100_000

Position = Sequence[str | None]


class RowPage(Struct, frozen=True):
    columns: list[TargetColumn]
    # The source columns that fill the inputs.
    inputs: list[str]
    rows: list[TargetRow]
    # Give these as `before` and `after`. None at either end.
    previous: str | None
    next: str | None
    # Set if the time was up before the page was full: the number of rows that were searched. More may match beyond.
    cut_short_after: int | None
    # Set if only this many rows were searched and sorted, those with the highest keys.
    sorted_among: int | None


class _Found(NamedTuple):
    # In the direction in which the page moves. One more than the page holds, if there is one.
    rows: list[SelectedRow]
    stopped_at: Position | None = None
    searched: int | None = None
    sorted_among: int | None = None


@dataclass(frozen=True)
class _Paging:
    """The order of the rows, and the direction in which a page moves through it. NULLs are last in either order."""

    keys: list[str]
    # SQL for the value that comes before the keys, unless the order is that of the key.
    value: str | None
    is_ascending: bool
    is_backward: bool

    @property
    def terms(self) -> list[str]:
        return [self.value, *self.keys] if self.value else self.keys

    @property
    def direction(self) -> str:
        return "ASC" if self.is_ascending != self.is_backward else "DESC"

    def beyond(self, position: Position | None) -> str:
        """The condition that a row lies past a position. It holds only for rows whose value is as NULL as that is."""
        if position is None:
            return "true"
        known = [(term, text) for term, text in zip(self.terms, position, strict=True) if text is not None]
        operator = (">" if self.direction == "ASC" else "<") + ("=" if self.is_backward else "")
        terms, texts = comma_separated(term for term, _ in known), comma_separated(literal(text) for _, text in known)
        return f"({terms}) {operator} ({texts})"

    def up_to(self, position: Position | None) -> str:
        """The opposite of `beyond`, in a form that an index can serve."""
        return replace(self, is_backward=not self.is_backward).beyond(position)

    def ranges(self, position: Position | None) -> list[str]:
        """Conditions for the ranges of rows that lie ahead, in their order. An index could serve each by itself."""
        if self.value is None:
            return [self.beyond(position)]
        values, nulls = f"{self.value} IS NOT NULL", f"{self.value} IS NULL"
        runs = [nulls, values] if self.is_backward else [values, nulls]
        current = nulls if position and position[0] is None else values
        return [f"{current} AND {self.beyond(position)}", *runs[runs.index(current) + 1 :]]


def find(
    db: Database,
    name: str,
    wanted: RowFilter = ALL_ROWS,
    *,
    sort: str | None = None,
    ascending: bool = False,
    after: str | None = None,
    before: str | None = None,
    limit: RowsPerPage = 50,
    thorough: bool = False,
) -> RowPage:
    """Search, filter and sort a target's rows, by descending key unless `sort` names a column. A filter is written
    like `sentiment=negative` or `score>=0.5`. The page says if it was cut short or sorted among only a part of a large
    target; `thorough` then takes up to a minute.
    """
    if after and before:
        raise BadUsage("give after or before, not both")
    with row_filters.selecting(db, name, wanted, reads_all=thorough and bool(sort)) as (tx, selection):
        paging = _paging(tx, selection, sort, is_ascending=ascending, is_backward=bool(before))
        start = _position(before or after, paging)
        if paging.value:
            found = _sorted(tx, selection, paging, start, limit + 1, is_thorough=thorough)
        elif _needs_windows(tx, selection):
            found = _in_windows(
                tx, selection, paging, start, limit + 1, THOROUGH_SECONDS if thorough else QUICK_SECONDS
            )
        else:
            found = _Found(_select(tx, selection, paging, paging.ranges(start), limit + 1))
        rows = target_rows.described(tx, selection.pipeline, found.rows[:limit])

    end = found.stopped_at
    if len(found.rows) > limit:
        end = found.rows[limit if before else limit - 1].position
    onward = as_json(end) if end else None
    return RowPage(
        columns=selection.columns,
        inputs=target_rows.input_names(selection.plan),
        rows=rows[::-1] if before else rows,
        previous=onward if before else after or None,
        next=before or onward,
        cut_short_after=found.searched,
        sorted_among=found.sorted_among,
    )


def _paging(
    tx: Transaction, selection: Selection, sort: str | None, *, is_ascending: bool, is_backward: bool
) -> _Paging:
    keys = transform_of(selection.plan).paging_columns(tx)
    value = target_columns.named(selection.columns, sort).sorted_by if sort and sort != keys[0] else None
    return _Paging([f"t.{quoted(key)}" for key in keys], value, is_ascending, is_backward)


def _position(text: str | None, paging: _Paging) -> Position | None:
    if not text:
        return None
    try:
        values = msgspec.json.decode(text, type=list[str | None])
    except msgspec.DecodeError:
        values = []
    has_nul = any("\0" in value for value in values if value)
    if len(values) != len(paging.terms) or None in values[-len(paging.keys) :] or has_nul:
        raise BadUsage(f"{'before' if paging.is_backward else 'after'} should be the position of a row in this order")
    return values


def _select(
    tx: Transaction, selection: Selection, paging: _Paging, ranges: Sequence[str], limit: int
) -> list[SelectedRow]:
    rows: list[SelectedRow] = []
    for range_ in ranges:
        if room := limit - len(rows):
            condition = f"{range_} AND {selection.condition}"
            rows += target_rows.select(
                tx, selection.pipeline, selection.candidates, condition, paging.terms, paging.direction, room
            )
    return rows


def _needs_windows(tx: Transaction, selection: Selection) -> bool:
    group = selection.plan.group
    if selection.searched and group and not group.is_indexed:
        # Each window would read the whole source.
        return False
    return selection.condition != "true" and not selection.is_listed and not selection.is_cheap(tx, FIRST_WINDOW)


def _in_windows(
    tx: Transaction, selection: Selection, paging: _Paging, start: Position | None, limit: int, seconds: float
) -> _Found:
    deadline, size, searched = time.monotonic() + seconds, FIRST_WINDOW, 0
    rows: list[SelectedRow] = []
    while True:
        end = _end_of_window(tx, selection, paging, start, size)
        rows += _select(tx, selection, paging, [f"{paging.beyond(start)} AND {paging.up_to(end)}"], limit - len(rows))
        searched += size
        if end is None or len(rows) == limit:
            return _Found(rows)
        if time.monotonic() >= deadline:
            return _Found(rows, end, searched)
        start, size = end, min(2 * size, LARGEST_WINDOW)


def _end_of_window(
    tx: Transaction, selection: Selection, paging: _Paging, start: Position | None, size: int
) -> Position | None:
    """Return the position that lies `size` rows ahead in the order of the key, or None if no row lies beyond it."""
    keys, order = comma_separated(paging.keys), comma_separated(f"{key} {paging.direction}" for key in paging.keys)
    around = (
        f"SELECT {keys} FROM {selection.plan.target} t WHERE {paging.beyond(start)}"
        f" ORDER BY {order} OFFSET {size - 1} LIMIT 2"
    )
    texts = comma_separated(f"{key}::text" for key in paging.keys)
    found: list[Position] = tx.tuples(escape_percent(f"SELECT {texts} FROM ({around}) t"))
    if len(found) < 2:
        return None
    return found[1] if paging.is_backward else found[0]


def _sorted(
    tx: Transaction, selection: Selection, paging: _Paging, start: Position | None, limit: int, *, is_thorough: bool
) -> _Found:
    ranges, lowest = paging.ranges(start), None
    by_key = _Paging(paging.keys, None, is_ascending=False, is_backward=False)
    if not (is_thorough or selection.is_listed or _is_cheap_to_sort(tx, selection, paging, limit)):
        lowest = _end_of_window(tx, selection, by_key, None, SORTED_ROWS)
    rows = _select(tx, selection, paging, [f"{each} AND {by_key.up_to(lowest)}" for each in ranges], limit)
    return _Found(rows, sorted_among=SORTED_ROWS if lowest else None)


def _is_cheap_to_sort(tx: Transaction, selection: Selection, paging: _Paging, limit: int) -> bool:
    """An index that gives the order counts only without a condition, since few of its first rows might meet that."""
    if selection.condition != "true":
        return selection.is_cheap(tx)
    first_page = f"SELECT FROM {selection.candidates} t ORDER BY {comma_separated(paging.terms)} LIMIT {limit}"
    cost, _ = row_filters.planned(tx, first_page)
    return cost <= row_filters.CHEAP_COST
