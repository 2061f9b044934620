"""Counting a source's rows, and how many of them ask something different. A large table is sampled."""

from dataclasses import dataclass
from datetime import datetime
from math import sqrt

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, escape_percent, quoted
from registry.plans import grains
from registry.plans.plan import Plan, joined_rows
from registry.transforms.chat.estimates.ranges import Range, around, exactly
from registry.transforms.chat.inputs import input_columns

sql = Statements(__file__)

# Standard errors on each side of a sampled figure.
SIGMAS = 3
# A sample that leaves more doubt than this is followed by a full count, where that takes about a second.
_TOLERABLE_DOUBT = 1.5
_COUNTABLE_BYTES, _COUNTABLE_ROWS = 512 << 20, 1_500_000
_ROWS_A_PAGE = 50


@dataclass(frozen=True)
class Effort:
    rows: int
    bytes: int
    # The distinct requests, or groups, that are then built for real.
    picks: int
    group_picks: int
    insists: bool


THOROUGH = Effort(100_000, 48 << 20, 2000, 200, insists=True)
ROUGH = Effort(20_000, 12 << 20, 200, 50, insists=False)


class _Tally(Struct, frozen=True):
    rows: int
    pages: int
    oldest: datetime | None
    # The identities, and those of them that were met on one page and on two.
    met: tuple[int, int, int]
    picks: dict[str, bool]


@dataclass(frozen=True)
class RowCounts:
    grains: Range
    # Identities that were met, and those that the rarely met ones stand for beyond themselves.
    met: int
    rare: int
    unmet: Range
    # A grain for each of some identities, and whether that is a rarely met one.
    picks: dict[str, bool]
    oldest: datetime | None
    is_sampled: bool

    @property
    def distinct(self) -> Range:
        return exactly(self.met) + self.unmet


def take(tx: Transaction, plan: Plan, wanted: str, effort: Effort, limit: int | None = None) -> RowCounts:
    """Of the eligible rows `s` for which `wanted` holds, or of the first `limit` grains that a run would take."""
    wanted = f"{wanted} AND {grains.eligible(plan)}"
    if limit:
        return _of_all(tx, plan, _first(plan, wanted, limit), "true", effort)
    ((has_pages, size),) = tx.tuples(sql("source"), table=plan.source)
    rows = tx.estimate(escape_percent(f"SELECT FROM {plan.source}"))
    share = min(effort.bytes / max(1, size), effort.rows / max(1, rows))
    if has_pages and share < 0.8:
        is_countable = effort.insists and size <= _COUNTABLE_BYTES and rows <= _COUNTABLE_ROWS
        found = _of_sample(tx, plan, wanted, effort, share, counts_rows=is_countable)
        if not is_countable or found.distinct.high <= found.distinct.low * _TOLERABLE_DOUBT:
            return found
    return _of_all(tx, plan, plan.rows, wanted, effort)


def _first(plan: Plan, wanted: str, limit: int) -> str:
    key = grains.key_columns(plan, "source")
    distinct = f"DISTINCT ON ({key[0]})" * bool(plan.group)
    order = comma_separated(f"{column} DESC" for column in key)
    return f"(SELECT {distinct} * FROM {plan.rows} s WHERE {wanted} ORDER BY {order} LIMIT {limit})"


def _tally(tx: Transaction, statement: str, plan: Plan, rows: str, wanted: str, effort: Effort) -> _Tally:
    """Rows have one identity if they would make one request."""
    grain = "''::text" if plan.is_rollup else grains.grain_of_row(plan, "source")
    texts = [grain] if plan.group else input_columns(plan) if plan.calls_a_model else []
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


def _of_all(tx: Transaction, plan: Plan, rows: str, wanted: str, effort: Effort) -> RowCounts:
    found = _tally(tx, "of_all", plan, rows, wanted, effort)
    met = found.met[0]
    return RowCounts(exactly(met if plan.group else found.rows), met, 0, Range(), found.picks, found.oldest, False)


def _of_sample(
    tx: Transaction, plan: Plan, wanted: str, effort: Effort, share: float, *, counts_rows: bool
) -> RowCounts:
    sample = f"({sql.script('sample', source=plan.source, percent=f'{share * 100:.9f}')})"
    found = _tally(tx, "of_sample", plan, joined_rows(sample, plan.joins), wanted, effort)
    if counts_rows:
        counts = f"SELECT (SELECT count(*) FROM {sample} s)::float8 / nullif(count(*), 0) FROM {plan.source}"
        share = min(0.99, tx.value(escape_percent(counts)) or share)
    met, once, twice = found.met
    doubt = SIGMAS * sqrt((1 - share) / max(1, found.pages))
    rows = around(found.rows / share, doubt) if found.rows else Range(0, 0, SIGMAS * _ROWS_A_PAGE / share)
    # At most, each identity that was met once is unique. Chao's estimator gives the least.
    most = once * (1 - share) / share
    echo = 2 * twice + once * share / (1 - share)
    least = around(once**2 / echo, doubt + SIGMAS * sqrt(4 / once + 2 / echo)) if once else Range()
    unmet = Range(least.low, sqrt(least.expected * most), most * (1 + doubt) if found.rows else rows.high)
    return RowCounts(exactly(met) + unmet if plan.group else rows, met, once, unmet, found.picks, found.oldest, True)
