"""Marking a backfill's grains, one page at a time as workers make room.

A first load or a reconciliation starts with the target, the dead letters and the groups, where it looks for orphans:
grains that the source no longer holds. Every backfill then goes through the source, newest first.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from typing import get_args

from msgspec import structs
from psycopg.errors import QueryCanceled

from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS
from registry.db.statements import Statements, comma_separated, escape_percent, literal, quoted
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue import backfills, corrections, distillations, lookup_edits, pending
from registry.queue.backfills import Backfill, BackfillPosition, Extent, Phase
from registry.queue.copies import Copies
from registry.queue.groups import readiness
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[distillations.sql, lookup_edits.sql, pending.sql, readiness.sql])

_NEXT_PHASE: dict[Phase, Phase] = dict(pairwise(get_args(Phase)))
# Up to these sizes, sorting a table for each page and counting its rows each take tens of milliseconds.
_SORTABLE_BYTES = 32 << 20
_COUNTABLE_BYTES = 128 << 20
_COUNT_TIMEOUT_MS = 2000


def needing_a_page(tx: Transaction, pipeline_ids: list[int]) -> list[tuple[int, int]]:
    """Return the id and the pipeline's id of each backfill of these pipelines that has less than a page queued."""
    return tx.tuples(sql("needing_a_page"), ids=pipeline_ids)


@dataclass(frozen=True)
class _Traversal:
    """How one phase of a backfill reads its table. The fields are SQL over the table's alias."""

    table: str
    alias: str
    # The sort expressions, each with its type.
    order: dict[str, str]
    grain: str
    wanted: str
    # `wanted` without the user's filter, for a page on which the filter raises an error. Workers then isolate the row.
    candidate: str
    within: str = "true"


def advance(tx: Transaction, pipeline: Pipeline, backfill_id: int, rows: int) -> None:
    """Examine the next `rows` rows and mark those that the backfill covers. The pipeline must be locked."""
    backfill = backfills.locked(tx, backfill_id)
    if backfill.state != "running" or backfill.phase == "marked":
        return
    plan = pipeline.deployed
    if backfill.first_day and not plan.time_column:
        backfills.fail(tx, backfill.id, "its time column is gone")
        return
    if backfill.phase == "target" and backfill.position is None:
        # Child rows and corrections may belong to grains that have no row in the target, which no page would meet.
        if Copies(pipeline).remove_orphans(tx, rows):
            return
        if plan.recipe.is_correctable and corrections.exist(tx, pipeline.id):
            corrections.find_deleted(tx, pipeline.id, plan)
    # Otherwise a new mark could merge into a cancelled backfill's mark, which is never claimed.
    backfills.drop_returned_marks(tx, pipeline.id)
    if backfill.kind == "lookup_edit":
        _advance_lookup_edit(tx, pipeline, backfill, rows)
        return
    if plan.distill and _may_choose_rows(backfill) and distillations.begin_rounds(tx, pipeline.id, backfill.id):
        return
    # The source's pages may have to wait for distillation's rounds, which `needing_a_page` knows.
    _advance_phase(tx, pipeline, backfill if plan.distill else _past_empty_phases(tx, pipeline, backfill), rows)


def _past_empty_phases(tx: Transaction, pipeline: Pipeline, backfill: Backfill) -> Backfill:
    """Go straight to the source if nothing can be an orphan, so that a first load's first page marks rows."""
    if backfill.phase != "target" or backfill.position:
        return backfill
    has_rows = tx.value(sql("may_have_orphans", target=pipeline.deployed.target), id=pipeline.id)
    return backfill if has_rows else structs.replace(backfill, phase="source")


def _advance_phase(tx: Transaction, pipeline: Pipeline, backfill: Backfill, rows: int) -> None:
    plan = pipeline.deployed
    traversal = (
        _source_traversal(tx, pipeline, backfill)
        if backfill.phase == "source"
        else _orphan_traversal(pipeline, backfill.phase)
    )
    try:
        with tx.savepoint():
            estimate = _estimate(tx, plan, traversal) if backfill.phase == "source" and backfill.total is None else None
            examined, marked, last = _mark_page(tx, plan, backfill, traversal, traversal.wanted, rows)
    except ROW_ERRORS:
        estimate = None
        examined, marked, last = _mark_page(tx, plan, backfill, traversal, traversal.candidate, rows)

    more = examined == rows and backfill.marked + marked != backfill.row_limit
    phase, position = (
        (backfill.phase, BackfillPosition(list(traversal.order), last)) if more else (_NEXT_PHASE[backfill.phase], None)
    )
    backfills.record_page(
        tx, backfill, phase, position, marked, estimate and min(estimate, backfill.row_limit or estimate)
    )


def _may_choose_rows(backfill: Backfill) -> bool:
    """Whether distillation may choose which of the rows to pay for, before the source's pages are marked."""
    is_whole = backfill.row_limit is None and backfill.force != "answers"
    return is_whole and backfill.phase == "source" and backfill.kind in ("first_load", "requested")


def _advance_lookup_edit(tx: Transaction, pipeline: Pipeline, backfill: Backfill, rows: int) -> None:
    """Mark rows that refer to the edited keys. They need not be eligible, since the edit may have ended that.

    A pass with few enough rows finds them by index, and marks them at once. A larger pass goes through the source,
    because each page would otherwise have to sort all the rows that are left.
    """
    plan = pipeline.deployed
    if not plan.lookups:
        # The edit of the declaration that removed them has had every row compared.
        lookup_edits.purge(tx, pipeline.id)
        backfills.record_page(tx, backfill, "marked", None, 0)
        return
    lookup_edits.begin_pass(tx, pipeline.id)
    referring = lookup_edits.referring_rows(pipeline.id, plan)
    grain = grains.grain_of_row(plan, "source")
    table, wanted, estimate = plan.rows, f"{grain} IS NOT NULL AND {covers(pipeline, backfill)}", None
    if backfill.position is None and lookup_edits.are_few(tx, pipeline.id, plan):
        table, rows = referring, lookup_edits.MOST_AT_ONCE
    else:
        if backfill.total is None:
            estimate = _count(tx, plan, referring, wanted, is_countable=True)
        wanted += f" AND {lookup_edits.refers(pipeline.id, plan)}"
    traversal = _Traversal(table, "s", _by_key(plan, "source"), grain, wanted, wanted)
    examined, marked, last = _mark_page(tx, plan, backfill, traversal, wanted, rows)

    position = BackfillPosition(list(traversal.order), last) if examined == rows else None
    has_more = position is not None or lookup_edits.end_pass(tx, pipeline.id)
    backfills.record_page(tx, backfill, "source" if has_more else "marked", position, marked, estimate)


def window(plan: Plan, extent: Extent) -> str:
    """Return SQL for whether the source row `s` lies within the extent's days."""
    if not (extent.first_day and extent.last_day):
        return "true"
    time = f"s.{quoted(plan.time_column.name)}" if plan.time_column else "NULL::date"
    return f"{time} >= '{extent.first_day}' AND {time} < '{extent.last_day + timedelta(days=1)}'"


def rough_total(tx: Transaction, plan: Plan, wanted: str) -> int:
    """Return the planner's estimate of the eligible rows that meet the condition `wanted`."""
    return tx.estimate(escape_percent(f"SELECT FROM {plan.rows} s WHERE {grains.eligible(plan)} AND {wanted}"))


def _mark_page(
    tx: Transaction, plan: Plan, backfill: Backfill, traversal: _Traversal, wanted: str, rows: int
) -> tuple[int, int, list[str]]:
    """Mark one page. Returns the rows examined, the grains marked, and the position of the last row."""
    within = traversal.within
    if backfill.position and backfill.position.order == list(traversal.order):
        after = (
            f"{literal(text)}::{type_}"
            for text, type_ in zip(backfill.position.after, traversal.order.values(), strict=True)
        )
        within += f" AND ({comma_separated(traversal.order)}) < ({comma_separated(after)})"
    statement = sql(
        "page",
        table=f"{traversal.table} {traversal.alias}",
        alias=traversal.alias,
        grain=traversal.grain,
        wanted=wanted,
        position=comma_separated(f"{expression}::text" for expression in traversal.order),
        within=within,
        order=comma_separated(f"{expression} DESC" for expression in traversal.order),
    )
    ((examined, marked, last),) = tx.tuples(
        statement,
        id=backfill.pipeline_id,
        backfill_id=backfill.id,
        force=backfill.force,
        rows=rows,
        left=backfill.row_limit and backfill.row_limit - backfill.marked,
        # A group has many rows, a view or a target may give a key twice, and a row may refer to two edited rows.
        may_repeat=bool(plan.group or plan.cursor or plan.has_rows_per_grain or backfill.kind == "lookup_edit"),
        # The other kinds may start over under the same id, and marking a group twice costs them no call.
        once_a_group=bool(plan.group) and backfill.phase == "source" and backfill.kind in ("first_load", "requested"),
    )
    return examined, marked, last


def newest_first(plan: Plan) -> str:
    """Return an ORDER BY list that puts the newest of the source's rows `s` first."""
    order = [f"{column} DESC" for column in grains.key_columns(plan.by_row, "source")]
    if plan.time_column:
        direction = "DESC" if plan.time_is_indexed else "DESC NULLS LAST"
        order.insert(0, f"s.{quoted(plan.time_column.name)} {direction}")
    # A rollup's plan has no key, and its source may have no time column. Any order will do then.
    return comma_separated(order) or "true::boolean"


def _by_key(plan: Plan, side: grains.Side) -> dict[str, str]:
    plan = plan.by_row if side == "source" else plan
    types = (part.type if side == "source" else part.target_type for part in plan.key)
    return dict(zip(grains.key_columns(plan, side), types, strict=True))


def _orphan_traversal(pipeline: Pipeline, phase: Phase) -> _Traversal:
    plan = pipeline.deployed

    def is_orphan(grain: str) -> str:
        if plan.group and not plan.group.is_indexed:
            # Each lookup would read the whole source. Workers read it only once for each chunk.
            return "true"
        in_source = f"{grains.has_grain(plan, 'source', grain)} AND {grains.eligible(plan)}"
        return f"NOT EXISTS (SELECT FROM {plan.rows} s WHERE {in_source} OFFSET 0)"

    if phase in ("dead_letters", "groups"):
        within = f"d.pipeline_id = {pipeline.id}"
        return _Traversal(f"rowmill.{phase}", "d", {"d.grain": "text"}, "d.grain", is_orphan("d.grain"), "true", within)
    grain, ours = grains.grain_of_row(plan, "target"), "t._generation IS NOT NULL"
    return _Traversal(plan.target, "t", _by_key(plan, "target"), grain, f"{ours} AND {is_orphan(grain)}", ours)


def covers(pipeline: Pipeline, extent: Extent) -> str:
    """Return SQL for whether a backfill of this extent covers the source row `s`, provided that the row is eligible."""
    plan = pipeline.deployed
    grain = grains.grain_of_row(plan, "source")
    written = f"SELECT FROM {plan.target} t WHERE {grains.same_row(plan)}"
    conditions = [f"{grain} IS NOT NULL" if plan.group else "true", window(plan, extent)]
    if extent.stale_only:
        conditions.append(f"EXISTS ({written} AND {pipeline.is_stale} OFFSET 0)")
    if extent.row_limit and extent.force != "answers":
        # Otherwise each step of a rollout would take the same rows again.
        if not extent.stale_only:
            conditions.append(f"NOT EXISTS ({written} AND NOT {pipeline.is_stale} OFFSET 0)")
        conditions.append(
            f"NOT EXISTS (SELECT FROM rowmill.dead_letters d WHERE d.pipeline_id = {pipeline.id} AND d.grain = {grain}"
            f" AND d.generation >= {pipeline.question_generation} OFFSET 0)"
        )
    # Whether a skipped group has changed can be told only from all of its rows, so workers decide that.
    if pipeline.skips_history and extent.kind != "requested" and not plan.group:
        conditions.append(
            f"NOT EXISTS (SELECT FROM rowmill.skipped k WHERE k.pipeline_id = {pipeline.id} AND k.grain = {grain}"
            f" AND (k.digest = {grains.row_digest(plan)}) IS NOT FALSE OFFSET 0)"
        )
    return " AND ".join(conditions)


def _source_traversal(tx: Transaction, pipeline: Pipeline, backfill: Backfill) -> _Traversal:
    plan = pipeline.deployed
    order, within = _by_key(plan, "source"), "true"
    if plan.time_column:
        time = f"s.{quoted(plan.time_column.name)}"
        by_time = {time if plan.time_is_indexed else f"coalesce({time}, '-infinity')": plan.time_column.type} | order
        if _goes_by_time(tx, plan, backfill, list(by_time)):
            order, within = by_time, window(plan, backfill)
    grain, candidate = grains.grain_of_row(plan, "source"), covers(pipeline, backfill)
    return _Traversal(plan.rows, "s", order, grain, f"{candidate} AND {grains.eligible(plan)}", candidate, within)


def _goes_by_time(tx: Transaction, plan: Plan, backfill: Backfill, by_time: list[str]) -> bool:
    """Whether to read the source in the order of its time column, and not of its key.

    That order is used only where it matters to the user, because a row whose time is updated can jump past the
    backfill's position. Such a row then has only its live mark.
    """
    if backfill.position:
        return backfill.position.order == by_time
    if backfill.kind != "first_load" and backfill.first_day is None:
        return False
    # A serial key is already in the order of time, and has no ties.
    is_serial = [part.base[:3] for part in plan.by_row.key] == ["int"]
    if plan.time_is_indexed and (backfill.first_day or not is_serial):
        return True
    return bool(0 < tx.value(sql("size"), table=plan.source) <= _SORTABLE_BYTES)


def _estimate(tx: Transaction, plan: Plan, traversal: _Traversal) -> int:
    """Return how many grains the backfill will mark: a count for a small table, and otherwise an estimate."""
    is_small = 0 < tx.value(sql("size"), table=plan.source) <= _COUNTABLE_BYTES
    return _count(tx, plan, plan.rows, traversal.wanted, is_countable=is_small)


def _count(tx: Transaction, plan: Plan, rows: str, wanted: str, *, is_countable: bool) -> int:
    """Count the grains of the wanted rows. If that cannot be done quickly, return the planner's estimate."""
    grain = f"DISTINCT {grains.key_columns(plan, 'source')[0]}" if plan.group else ""
    query = escape_percent(f"SELECT {grain} FROM {rows} s WHERE {wanted}")
    if is_countable:
        # A slow filter makes even a small table too slow to count. The rollback restores the statement timeout.
        with suppress(QueryCanceled), tx.connection.transaction(force_rollback=True), tx.reading_whole_tables():
            tx.script(f"SET LOCAL statement_timeout = {_COUNT_TIMEOUT_MS}")
            return int(tx.value(f"SELECT count(*) FROM ({query}) wanted"))
    return tx.estimate(query)
