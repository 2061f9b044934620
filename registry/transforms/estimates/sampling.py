"""Counting a source's rows and their distinct requests. A large table is sampled.

A row's identity is a hash of its inputs, or of its group. Rows with the same identity make the same request.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from math import sqrt

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, escape_percent, quoted
from registry.plans import grains
from registry.plans.joins import joined_rows
from registry.plans.plan import Plan
from registry.transforms.estimates.ranges import Range, around, exactly

sql = Statements(__file__)

# Standard errors on each side of a sampled figure.
SIGMAS = 3
# If a sample's high estimate exceeds its low one by this factor, a table that takes about a second to count is counted
# in full.
_TOLERABLE_SPREAD = 1.5
_COUNTABLE_BYTES, _COUNTABLE_ROWS = 512 << 20, 1_500_000
_ROWS_A_PAGE = 50


@dataclass(frozen=True)
class Effort:
    """How much of a table is read."""

    rows: int
    bytes: int
    # How many distinct requests, or groups, are picked to be built in full.
    picks: int
    group_picks: int
    may_count_all: bool


THOROUGH = Effort(100_000, 48 << 20, 2000, 200, may_count_all=True)
ROUGH = Effort(20_000, 12 << 20, 200, 50, may_count_all=False)


class _Tally(Struct, frozen=True):
    rows: int
    pages: int
    oldest: datetime | None
    # The number of identities seen in all, on exactly one page, and on exactly two.
    seen: tuple[int, int, int]
    picks: dict[str, bool]


@dataclass(frozen=True)
class RowCounts:
    """The counted or extrapolated numbers of grains and identities."""

    grains: Range
    # The identities that were seen, those seen on a single page, and the estimated number that the sample missed.
    seen: int
    rare: int
    unseen: Range
    # A random choice of identities, each given by a grain, with whether it was seen on a single page.
    picks: dict[str, bool]
    oldest: datetime | None
    is_sampled: bool

    @property
    def distinct(self) -> Range:
        return exactly(self.seen) + self.unseen


def take(
    tx: Transaction, plan: Plan, wanted: str, effort: Effort, limit: int | None = None, *, inputs: Sequence[str] = ()
) -> RowCounts:
    """Count the eligible rows `s` that match `wanted`, or only the first `limit` grains that a backfill would take.

    `inputs` is SQL for the texts that make up a row's identity.
    """
    wanted = f"{wanted} AND {grains.eligible(plan)}"
    if limit:
        return _of_all(tx, plan, _first(plan, wanted, limit), "true", effort, inputs)
    ((has_pages, size),) = tx.tuples(sql("source"), table=plan.source)
    rows = tx.estimate(escape_percent(f"SELECT FROM {plan.source}"))
    share = min(effort.bytes / max(1, size), effort.rows / max(1, rows))
    if has_pages and share < 0.8:
        is_countable = effort.may_count_all and size <= _COUNTABLE_BYTES and rows <= _COUNTABLE_ROWS
        counted = _of_sample(tx, plan, wanted, effort, inputs, share, counts_rows=is_countable)
        if not is_countable or counted.distinct.high <= counted.distinct.low * _TOLERABLE_SPREAD:
            return counted
    return _of_all(tx, plan, plan.rows, wanted, effort, inputs)


def _first(plan: Plan, wanted: str, limit: int) -> str:
    key = grains.key_columns(plan, "source")
    distinct = f"DISTINCT ON ({key[0]})" if plan.group else ""
    order = comma_separated(f"{column} DESC" for column in key)
    return f"(SELECT {distinct} * FROM {plan.rows} s WHERE {wanted} ORDER BY {order} LIMIT {limit})"


def _tally(
    tx: Transaction, statement: str, plan: Plan, rows: str, wanted: str, effort: Effort, inputs: Sequence[str]
) -> _Tally:
    """Run one of the counting statements over `rows`."""
    grain = grains.grain_of_row(plan, "source") if plan.recipe.is_keyed_by_source else "''::text"
    texts = [grain] if plan.group else inputs
    identity = "0"
    for text in texts:
        identity = f"""hashtextextended(coalesce({text}, '') COLLATE "C", {identity})"""
    time = f"s.{quoted(plan.time_column.name)}::timestamptz" if plan.time_column else "NULL::timestamptz"
    return tx.one(
        _Tally,
        sql(
            statement,
            identity=f"{identity}::bigint",
            grain=grain,
            time=f"greatest('epoch', least(now(), {time}))",
            rows=rows,
            wanted=wanted,
            tally=sql.script("tally", picks=str(effort.group_picks if plan.group else effort.picks)),
        ),
    )


def _of_all(tx: Transaction, plan: Plan, rows: str, wanted: str, effort: Effort, inputs: Sequence[str]) -> RowCounts:
    counted = _tally(tx, "of_all", plan, rows, wanted, effort, inputs)
    seen = counted.seen[0]
    return RowCounts(
        exactly(seen if plan.group else counted.rows), seen, 0, Range(), counted.picks, counted.oldest, False
    )


def _of_sample(
    tx: Transaction, plan: Plan, wanted: str, effort: Effort, inputs: Sequence[str], share: float, *, counts_rows: bool
) -> RowCounts:
    sample = f"({sql.script('sample', source=plan.source, percent=f'{share * 100:.9f}')})"
    counted = _tally(tx, "of_sample", plan, joined_rows(sample, plan.joins), wanted, effort, inputs)
    if counts_rows:
        counts = f"SELECT (SELECT count(*) FROM {sample} s)::float8 / nullif(count(*), 0) FROM {plan.source}"
        share = min(0.99, tx.value(escape_percent(counts)) or share)
    seen, once, twice = counted.seen
    error = SIGMAS * sqrt((1 - share) / max(1, counted.pages))
    rows = around(counted.rows / share, error) if counted.rows else Range(0, 0, SIGMAS * _ROWS_A_PAGE / share)
    # The upper bound assumes that each identity seen once is unique. Chao's estimator gives the lower bound.
    most = once * (1 - share) / share
    denominator = 2 * twice + once * share / (1 - share)
    least = around(once**2 / denominator, error + SIGMAS * sqrt(4 / once + 2 / denominator)) if once else Range()
    unseen = Range(least.low, sqrt(least.expected * most), most * (1 + error) if counted.rows else rows.high)
    return RowCounts(
        exactly(seen) + unseen if plan.group else rows, seen, once, unseen, counted.picks, counted.oldest, True
    )
