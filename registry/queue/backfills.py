"""Walks mark grains without a change to prompt them: the first load, a reconciliation, a requested backfill.

A walk marks one page at a time, as workers make room. It goes through the target and the dead letters for what
the source no longer holds, and then through the source, newest first.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Literal, get_args

from msgspec import Struct, structs
from psycopg.errors import QueryCanceled

from registry.capture import repeated_keys
from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS
from registry.db.statements import Statements, as_json, comma_separated, escape_percent, literal, quoted
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue import cancellations, skipped
from registry.queue.outcomes import Force
from registry.state import leases, pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__)

BackfillKind = Literal["first_load", "reconcile", "requested"]
BackfillState = Literal["running", "paused", "done", "failed", "cancelled"]
Phase = Literal["target", "dead_letters", "groups", "source", "marked"]

_NEXT_PHASE: dict[Phase, Phase] = dict(pairwise(get_args(Phase)))
# Up to these sizes, sorting a table for each page and counting its rows each take tens of milliseconds.
_SORTABLE_BYTES = 32 << 20
_COUNTABLE_BYTES = 128 << 20
_COUNT_TIMEOUT_MS = 2000


class BackfillPosition(Struct, frozen=True):
    order: list[str]
    after: list[str]


class Extent(Struct, frozen=True, kw_only=True):
    """Which rows a run is for."""

    kind: BackfillKind = "requested"
    first_day: date | None = None
    last_day: date | None = None
    stale_only: bool = False
    row_limit: int | None = None
    force: Force = "none"


class Backfill(Extent, frozen=True, kw_only=True):
    id: int
    pipeline_id: int
    state: BackfillState
    reason: str | None
    by_batch: bool
    max_nanodollars: int | None
    phase: Phase
    position: BackfillPosition | None
    total: int | None
    marked: int
    started_at: datetime
    finished_at: datetime | None


def start(
    tx: Transaction, pipeline: Pipeline, extent: Extent, *, by_batch: bool = False, max_nanodollars: int | None = None
) -> Backfill:
    return tx.one(
        Backfill,
        sql("start"),
        id=pipeline.id,
        name=pipeline.name,
        phase="source" if extent.kind == "requested" else "target",
        by_batch=by_batch,
        max_nanodollars=max_nanodollars,
        **structs.asdict(extent),
    )


def has_backfilled(tx: Transaction, pipeline: Pipeline) -> bool:
    return bool(tx.value("SELECT EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s)", id=pipeline.id))


def reconcile(tx: Transaction, pipeline: Pipeline) -> None:
    """Compare every row from the start. The very first such walk is the first load."""
    leases.mark_in_flight_again(tx, pipeline.id)
    if not has_backfilled(tx, pipeline):
        start(tx, pipeline, Extent(kind="first_load"))
    elif not tx.run(sql("restart_reconcile"), id=pipeline.id):
        start(tx, pipeline, Extent(kind="reconcile"))


def skip_history(tx: Transaction, pipeline: Pipeline, *, keeping_changes: bool = False) -> int:
    """Record the rows that exist now, so that no walk but a requested one marks them until they change.

    With `keeping_changes`, a row whose change is still on its way is not history.
    """
    plan = pipeline.deployed
    if not plan.group:
        repeated_keys.require_none(tx, plan)
    pipelines.update(tx, pipeline.id, skips_history=True, revision=pipeline.revision + 1)
    return skipped.record(tx, pipeline.id, plan, keeping_changes=keeping_changes)


def needing_a_page(tx: Transaction, pipeline_ids: list[int]) -> list[tuple[int, int]]:
    """These pipelines' runs that have less than a page queued, each with its pipeline."""
    return tx.tuples(sql("needing_a_page"), ids=pipeline_ids)


def finish_served(tx: Transaction) -> None:
    tx.run(sql("finish"))


@dataclass(frozen=True)
class _Route:
    """One table's part of a walk, as SQL over its alias."""

    table: str
    alias: str
    # Expressions and their types.
    order: dict[str, str]
    grain: str
    wanted: str
    # What is left of `wanted` when the filter raises an error on some row. Workers then find that row.
    candidate: str
    within: str = "true"


def advance(tx: Transaction, pipeline: Pipeline, backfill_id: int, rows: int) -> None:
    """Mark the next page, of this many rows. The pipeline must be locked."""
    run = tx.one(Backfill, "SELECT * FROM rowmill.backfills WHERE id = %(id)s FOR NO KEY UPDATE", id=backfill_id)
    if run.state != "running" or run.phase == "marked":
        return
    plan = pipeline.deployed
    if run.first_day and not plan.time_column:
        tx.run(sql("fail"), id=run.id, reason="its time column is gone")
        return
    # A new mark would merge into one of a cancelled backfill, which is never claimed.
    cancellations.drop_returned_marks(tx, pipeline.id)
    route = _source_route(tx, pipeline, run) if run.phase == "source" else _orphan_route(pipeline, run.phase)
    try:
        with tx.savepoint():
            estimate = _estimate(tx, plan, route) if run.phase == "source" and run.total is None else None
            seen, marked, last = _mark_page(tx, plan, run, route, route.wanted, rows)
    except ROW_ERRORS:
        estimate = None
        seen, marked, last = _mark_page(tx, plan, run, route, route.candidate, rows)

    more = seen == rows and run.marked + marked != run.row_limit
    phase, position = (run.phase, BackfillPosition(list(route.order), last)) if more else (_NEXT_PHASE[run.phase], None)
    record_page(tx, run, phase, position, marked, estimate and min(estimate, run.row_limit or estimate))


def record_page(
    tx: Transaction,
    run: Backfill,
    phase: Phase,
    position: BackfillPosition | None,
    marked: int,
    estimate: int | None = None,
) -> None:
    values = {"phase": phase, "position": position and as_json(position), "marked": marked, "estimate": estimate}
    tx.run(sql("advance"), id=run.id, **values)


def window(plan: Plan, run: Extent) -> str:
    """Whether the source row `s` lies in the run's days."""
    if not (run.first_day and run.last_day):
        return "true"
    time = f"s.{quoted(plan.time_column.name)}" if plan.time_column else "NULL::date"
    return f"{time} >= '{run.first_day}' AND {time} < '{run.last_day + timedelta(days=1)}'"


def rough_total(tx: Transaction, plan: Plan, wanted: str) -> int:
    return tx.estimate(escape_percent(f"SELECT FROM {plan.rows} s WHERE {grains.eligible(plan)} AND {wanted}"))


def _mark_page(
    tx: Transaction, plan: Plan, run: Backfill, route: _Route, wanted: str, rows: int
) -> tuple[int, int, list[str]]:
    within = route.within
    if run.position and run.position.order == list(route.order):
        after = (
            f"{literal(text)}::{type_}" for text, type_ in zip(run.position.after, route.order.values(), strict=True)
        )
        within += f" AND ({comma_separated(route.order)}) < ({comma_separated(after)})"
    statement = sql(
        "page",
        table=f"{route.table} {route.alias}",
        alias=route.alias,
        grain=route.grain,
        wanted=wanted,
        position=comma_separated(f"{expression}::text" for expression in route.order),
        within=within,
        order=comma_separated(f"{expression} DESC" for expression in route.order),
    )
    ((seen, marked, last),) = tx.tuples(
        statement,
        id=run.pipeline_id,
        backfill_id=run.id,
        force=run.force,
        rows=rows,
        left=run.row_limit and run.row_limit - run.marked,
        # A group has many rows, and a view may give a key twice.
        may_repeat=bool(plan.group or plan.cursor),
        # A reconciliation may start over under the same id, and marking a group twice costs it no call.
        once_a_group=plan.group is not None and run.phase == "source" and run.kind != "reconcile",
    )
    return seen, marked, last


def newest_first(plan: Plan) -> str:
    """An order for the source's rows `s`."""
    order = [f"{column} DESC" for column in grains.key_columns(plan.by_row, "source")]
    if plan.time_column:
        order.insert(0, f"s.{quoted(plan.time_column.name)} DESC" + " NULLS LAST" * (not plan.time_is_indexed))
    return comma_separated(order)


def _by_key(plan: Plan, side: grains.Side) -> dict[str, str]:
    plan = plan.by_row if side == "source" else plan
    types = (part.type if side == "source" else part.target_type for part in plan.key)
    return dict(zip(grains.key_columns(plan, side), types, strict=True))


def _orphan_route(pipeline: Pipeline, phase: Phase) -> _Route:
    plan = pipeline.deployed

    def is_orphan(grain: str) -> str:
        if plan.group and not plan.group.is_indexed:
            return "true"  # Looking each one up would read the source each time. Workers read it once a chunk.
        found = f"{grains.has_grain(plan, 'source', grain)} AND {grains.eligible(plan)}"
        return f"NOT EXISTS (SELECT FROM {plan.rows} s WHERE {found} OFFSET 0)"

    if phase in ("dead_letters", "groups"):
        within = f"d.pipeline_id = {pipeline.id}"
        return _Route(f"rowmill.{phase}", "d", {"d.grain": "text"}, "d.grain", is_orphan("d.grain"), "true", within)
    grain, ours = grains.grain_of_row(plan, "target"), "t._generation IS NOT NULL"
    return _Route(plan.target, "t", _by_key(plan, "target"), grain, f"{ours} AND {is_orphan(grain)}", ours)


def covers(pipeline: Pipeline, run: Extent) -> str:
    """SQL: whether the run is for the source's row `s`, provided that it is eligible."""
    plan = pipeline.deployed
    grain = grains.grain_of_row(plan, "source")
    written = f"SELECT FROM {plan.target} t WHERE {grains.same_row(plan)}"
    conditions = [f"{grain} IS NOT NULL" if plan.group else "true", window(plan, run)]
    if run.stale_only:
        conditions.append(f"EXISTS ({written} AND {pipeline.is_stale} OFFSET 0)")
    if run.row_limit and run.force != "answers":
        # Otherwise each step of a rollout would take the same rows again.
        conditions += [f"NOT EXISTS ({written} AND NOT {pipeline.is_stale} OFFSET 0)"] * (not run.stale_only)
        conditions.append(
            f"NOT EXISTS (SELECT FROM rowmill.dead_letters d WHERE d.pipeline_id = {pipeline.id} AND d.grain = {grain}"
            f" AND d.generation >= {pipeline.question_generation} OFFSET 0)"
        )
    # Whether a skipped group has changed can be told only from all of its rows, so workers decide that.
    if pipeline.skips_history and run.kind != "requested" and not plan.group:
        conditions.append(
            f"NOT EXISTS (SELECT FROM rowmill.skipped k WHERE k.pipeline_id = {pipeline.id} AND k.grain = {grain}"
            f" AND (k.digest = {grains.row_digest(plan)}) IS NOT FALSE OFFSET 0)"
        )
    return " AND ".join(conditions)


def _source_route(tx: Transaction, pipeline: Pipeline, run: Backfill) -> _Route:
    plan = pipeline.deployed
    order, within = _by_key(plan, "source"), "true"
    if plan.time_column:
        time = f"s.{quoted(plan.time_column.name)}"
        by_time = {time if plan.time_is_indexed else f"coalesce({time}, '-infinity')": plan.time_column.type} | order
        if _goes_by_time(tx, plan, run, list(by_time)):
            order, within = by_time, window(plan, run)
    grain, candidate = grains.grain_of_row(plan, "source"), covers(pipeline, run)
    return _Route(plan.rows, "s", order, grain, f"{candidate} AND {grains.eligible(plan)}", candidate, within)


def _goes_by_time(tx: Transaction, plan: Plan, run: Backfill, by_time: list[str]) -> bool:
    """Only where order matters: a row whose time is updated jumps past the walk, and only its live mark is left."""
    if run.position:
        return run.position.order == by_time
    if run.kind != "first_load" and run.first_day is None:
        return False
    # A serial key is in time's order already, and has none of its ties.
    is_serial = [part.base[:3] for part in plan.by_row.key] == ["int"]
    if plan.time_is_indexed and (run.first_day or not is_serial):
        return True
    return bool(0 < tx.value(sql("size"), table=plan.source) <= _SORTABLE_BYTES)


def _estimate(tx: Transaction, plan: Plan, route: _Route) -> int:
    """The rows that the walk will mark: counted in a small table, and taken from the planner in a large one."""
    grain = f"DISTINCT {grains.key_columns(plan, 'source')[0]}" if plan.group else ""
    query = escape_percent(f"SELECT {grain} FROM {plan.rows} s WHERE {route.wanted}")
    if 0 < tx.value(sql("size"), table=plan.source) <= _COUNTABLE_BYTES:
        # A slow filter makes even a small table too slow to count. The rollback restores the statement timeout.
        with suppress(QueryCanceled), tx.connection.transaction(force_rollback=True), tx.reading_whole_tables():
            tx.script(f"SET LOCAL statement_timeout = {_COUNT_TIMEOUT_MS}")
            return int(tx.value(f"SELECT count(*) FROM ({query}) wanted"))
    return tx.estimate(query)
