"""Turning a reviewer's search, filters and mark into SQL over a target.

A reviewer writes no SQL. Filters name only the target's columns, and a search reads only what Rows shows of the source.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal

import psycopg
from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.errors import server_message
from registry.db.statements import escape_percent, literal, quoted
from registry.errors import BadUsage, RowmillError
from registry.operations import target_columns, target_rows
from registry.operations.target_columns import TargetColumn
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue import stale_rows
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.values import Limits

RowMark = Literal["stale", "failed", "corrected", "needs_review", "fallback", "student"]

MAX_FILTERS, MAX_CHARACTERS = 20, 1000
MAX_SECONDS = 60
# A statement is cheap if the planner expects it to cost no more than reading about 200,000 rows in sequence.
CHEAP_COST = 8000
# The planner does not know how long texts are, so a search is cheap only among this many rows.
CHEAPLY_SEARCHED_ROWS = 20_000

_TEST = re.compile(
    r"\s*(?P<operator>!=|<=|>=|=|<|>|~)\s*(?P<value>.*)|\s+(?P<null>is (not )?null)\s*", re.DOTALL | re.IGNORECASE
)


class RowFilter(Struct, frozen=True):
    """Which of a target's rows are wanted. A row must meet all that is given."""

    # Text that the key, an output or a source value contains, in any letter case.
    search: Annotated[str, Limits(max_length=MAX_CHARACTERS)] | None = None
    # Each is a column, one of = != < <= > >= ~ and a value; or a column and `is null` or `is not null`.
    filters: Annotated[list[str], Limits(max_length=MAX_FILTERS)] | None = None
    mark: RowMark | None = None

    def __post_init__(self) -> None:
        texts = [self.search or "", *(self.filters or ())]
        if any("\0" in text or len(text) > MAX_CHARACTERS for text in texts):
            raise BadUsage(f"a search or a filter may hold {MAX_CHARACTERS:,} characters, and no NUL")
        if len(self.filters or ()) > MAX_FILTERS:
            raise BadUsage(f"at most {MAX_FILTERS} filters may be given")


ALL_ROWS = RowFilter()


@dataclass(frozen=True)
class Selection:
    """A filter as SQL. The wanted rows are those of `candidates`, under the alias `t`, that meet `condition`."""

    pipeline: Pipeline
    columns: list[TargetColumn]
    # The target, or only those of its rows that one of Rowmill's own tables lists.
    candidates: str
    filtered: str | None
    searched: str | None

    @property
    def plan(self) -> Plan:
        return self.pipeline.deployed

    @property
    def condition(self) -> str:
        return " AND ".join(filter(None, [self.filtered, self.searched])) or "true"

    @property
    def is_listed(self) -> bool:
        return self.candidates != self.plan.target

    def is_cheap(self, tx: Transaction, most_searched: int = CHEAPLY_SEARCHED_ROWS) -> bool:
        """Whether one statement can find all the wanted rows quickly, as in a small target or through an index."""
        cost, rows = planned(tx, f"SELECT FROM {self.candidates} t WHERE {self.filtered or 'true'}")
        return cost <= CHEAP_COST and (self.searched is None or rows <= most_searched)


def planned(tx: Transaction, query: str) -> tuple[float, int]:
    """Return the cost and the number of rows that the planner expects of a query."""
    plan = tx.value(f"EXPLAIN (FORMAT JSON) {escape_percent(query)}")[0]["Plan"]
    return plan["Total Cost"], plan["Plan Rows"]


@contextmanager
def selecting(
    db: Database, name: str, wanted: RowFilter, *, reads_all: bool
) -> Iterator[tuple[Transaction, Selection]]:
    """Open a read-only transaction in which to read the wanted rows. Raises RowmillError if that takes too long.

    `reads_all` says that one statement will go through the whole target.
    """
    try:
        with db.transaction(bulk=True) as tx:
            tx.script(
                f"SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '{MAX_SECONDS}s';"
                " SET LOCAL work_mem = '64MB'"
            )
            yield tx, _selection(tx, pipelines.named(tx, name), wanted, reads_all)
    except psycopg.errors.QueryCanceled:
        raise RowmillError(
            f"reading those rows of {name} takes more than {MAX_SECONDS} s; narrow them, or index the column"
        ) from None


def marks_of(plan: Plan) -> list[RowMark]:
    """Return the marks that the rows of this plan can have."""
    marks: list[RowMark] = ["stale", "failed"] if plan.recipe.is_keyed_by_source else []
    if plan.recipe.is_correctable:
        marks += ["corrected", "needs_review"]
    if plan.records_answerer:
        marks += ["fallback", "student"]
    return marks


def _selection(tx: Transaction, pipeline: Pipeline, wanted: RowFilter, reads_all: bool) -> Selection:
    plan = pipeline.deployed
    columns = target_columns.of(tx, plan)
    conditions = [_checked_condition(tx, plan, columns, text) for text in wanted.filters or ()]
    candidates = plan.target
    if wanted.mark and wanted.mark not in marks_of(plan):
        conditions.append("false")
    elif wanted.mark in ("failed", "corrected", "needs_review"):
        rows = f"SELECT * FROM {plan.target} t WHERE {grains.has_grain(plan, 'target', 'c.grain')} OFFSET 0"
        candidates = f"(SELECT t.* FROM ({_listed_grains(pipeline, wanted.mark)}) c, LATERAL ({rows}) t)"
    elif wanted.mark == "stale":
        unfinished = f"SELECT grain FROM ({stale_rows.query(pipeline.id, plan)}) stale"
        conditions.append(
            f"({target_rows.is_outdated(pipeline)} OR {grains.grain_of_row(plan, 'target')} IN ({unfinished}))"
        )
    elif wanted.mark:
        conditions.append(f"{target_rows.answered_by(plan)} = {literal(wanted.mark)}")
    text = (wanted.search or "").strip()
    searched = _search_condition(plan, columns, text, reads_all) if text else None
    return Selection(pipeline, columns, candidates, " AND ".join(conditions) or None, searched)


def _listed_grains(pipeline: Pipeline, mark: RowMark) -> str:
    if mark == "failed":
        return (
            f"SELECT DISTINCT grain FROM ({stale_rows.query(pipeline.id, pipeline.deployed)}) s WHERE reason = 'failed'"
        )
    among = "inputs_changed_at IS NOT NULL" if mark == "needs_review" else "true"
    return f"SELECT DISTINCT grain FROM rowmill.corrections WHERE pipeline_id = {pipeline.id} AND {among}"


def _checked_condition(tx: Transaction, plan: Plan, columns: list[TargetColumn], text: str) -> str:
    condition = _condition(columns, text)
    try:
        planned(tx, f"SELECT FROM {plan.target} t WHERE {condition}")
    except psycopg.DataError as error:
        raise BadUsage(f"the filter {text!r}: {server_message(error)}") from None
    return condition


def _condition(columns: list[TargetColumn], text: str) -> str:
    column, test = _parse(columns, text.lstrip())
    operator, value = test["operator"], test["value"]
    if test["null"]:
        return f"{column.sql} {test['null'].upper()}"
    if operator == "~":
        return _contains(column.sql, value)
    if column.kind == "list" and operator in ("=", "!="):
        has_item = f"({literal(value)} = ANY({column.sql}::text[]))"
        return f"{has_item} IS TRUE" if operator == "=" else f"{has_item} IS NOT TRUE"
    return f"{column.compared} {'IS DISTINCT FROM' if operator == '!=' else operator} {literal(value)}"


def _parse(columns: list[TargetColumn], text: str) -> tuple[TargetColumn, re.Match[str]]:
    """Split a filter into its column and its test. A column's name may itself hold an operator."""
    known = target_columns.with_time(columns)
    for name in sorted(known, key=len, reverse=True):
        if text.startswith(name) and (test := _TEST.fullmatch(text, len(name))):
            return known[name], test
    if test := _TEST.search(text):
        return target_columns.named(columns, text[: test.start()]), test
    raise BadUsage(f"the filter {text!r} should be a column, one of = != < <= > >= ~ and a value, such as score>=0.5")


def _contains(value: str, text: str) -> str:
    pattern = "%" + re.sub(r"[\\%_]", r"\\\g<0>", text) + "%"
    # ILIKE refuses a nondeterministic collation, and folds only ASCII under "C".
    return f'{value}::text COLLATE "default" ILIKE {literal(pattern)}'


def _search_condition(plan: Plan, columns: list[TargetColumn], text: str, reads_all: bool) -> str:
    places = [_contains(column.sql, text) for column in columns]
    reads = [column for column in target_rows.source_columns(plan) if column.base != "bytea"]
    if reads and not plan.has_rows_per_grain:
        found = " OR ".join(_contains(f"s.{quoted(column.name)}", text) for column in reads)
        members = f"{plan.rows} s WHERE ({found}) AND {grains.eligible(plan) if plan.group else 'true'}"
        if plan.group and not plan.group.is_indexed:
            matching = f"SELECT {grains.grain_of_row(plan, 'source')} FROM {members}"
            places.append(f"{grains.grain_of_row(plan, 'target')} IN ({matching})")
        else:
            # OFFSET keeps the planner from searching the whole source for the sake of a few rows of the target.
            offset = "" if reads_all else "OFFSET 0"
            places.append(f"EXISTS (SELECT FROM {members} AND {grains.same_row(plan)} {offset})")
    return f"({' OR '.join(places)})"
