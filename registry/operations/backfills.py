"""Replaying history through a pipeline, and controlling the run that does it."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from registry import pipelines
from registry.database import Database, Transaction
from registry.declarations.names import TableName
from registry.errors import NotFound, RowmillError
from registry.ledger import walks
from registry.money import budgets
from registry.operations import audit
from registry.pipelines import Pipeline
from registry.sql import Statements

sql = Statements(__file__)

State = Literal["running", "paused", "queued", "done", "failed", "cancelled"]


class Run(Struct, frozen=True):
    id: int
    kind: walks.Kind
    state: State
    reason: str | None
    first_day: date | None
    last_day: date | None
    stale_only: bool
    force: bool
    rows_done: int
    # An estimate until the last row has been reached.
    rows_total: int | None
    rows_per_second: float | None
    seconds_left: float | None
    dead_letters: int
    started_at: datetime
    finished_at: datetime | None


class _Row(walks.Backfill, frozen=True):
    now: datetime
    done: int
    dead_letters: int
    owes_groups: bool


def start(
    db: Database, actor: str, name: str, days: tuple[date, date] | None, *, stale: bool = False, force: bool = False
) -> Run:
    """Without `days`, every row. Only rows whose request differs are paid for, unless `force` is set."""

    def work(tx: Transaction) -> Run:
        pipeline = pipelines.locked(tx, name)
        pipeline.require_enabled()
        if days and pipeline.deployed.is_rollup:
            raise RowmillError(f"{name} is a rollup, which is rebuilt whole; use --all")
        if days:
            _check_window(pipeline, *days, today=tx.now().date())
        if current := _current(tx, pipeline):
            what = "its first load" if current.kind == "first_load" else "a backfill"
            raise RowmillError(
                f"{name} has {what} that is {current.state} (run {current.id}); "
                f"wait for it, or run `rowmill backfill cancel {name}`"
            )
        run = walks.start(
            tx, pipeline, "requested", force="answers" if force else "inputs", days=days, stale_only=stale
        )
        audit.record(tx, actor, name, "backfill start", run=run.id, days=days, stale=stale, force=force)
        return _report(tx, pipeline, run.id)

    return db.insist(work)


def _check_window(pipeline: Pipeline, first: date, last: date, today: date) -> None:
    if pipeline.deployed.time_column is None:
        source = TableName.parse(pipeline.deployed.source)
        raise RowmillError(f"{source} has no one obvious time column; declare time_column, or use --all")
    if last < first:
        raise RowmillError(f"the window ends on {last}, before it starts on {first}")
    if last > today:
        raise RowmillError(f"the window ends on {last}, in the future; today is {today} in UTC")


def pause(db: Database, actor: str, name: str) -> Run:
    def change(tx: Transaction, pipeline: Pipeline, run: walks.Backfill) -> None:
        _set_state(tx, run, "paused", f"paused by {actor}")

    return _control(db, actor, name, "pause", change)


def resume(db: Database, actor: str, name: str) -> Run:
    def change(tx: Transaction, pipeline: Pipeline, run: walks.Backfill) -> None:
        pipeline.require_enabled()
        if pipeline.paused_at:
            raise RowmillError(f"{name} itself is paused: {pipeline.pause_reason}; run `rowmill resume {name}` first")
        _set_state(tx, run, "running", None)

    return _control(db, actor, name, "resume", change)


def cancel(db: Database, actor: str, name: str) -> Run:
    """What is written stays. The rest of a first load becomes skipped history, so that no later walk pays for it."""

    def change(tx: Transaction, pipeline: Pipeline, run: walks.Backfill) -> None:
        tx.run(sql("drop_marks"), run=run.id)
        budgets.unblock(tx, pipeline.id)
        # Its marks may have stood for a reconciliation's too.
        if run.kind == "first_load" or tx.value(sql("overlaps_a_reconciliation"), id=pipeline.id, since=run.started_at):
            pipelines.update(tx, pipeline.id, storage_digest=None)
        if run.kind == "first_load":
            walks.skip_history(tx, pipeline, keeping_changes=True)

    return _control(db, actor, name, "cancel", change)


def _control(
    db: Database, actor: str, name: str, action: str, change: Callable[[Transaction, Pipeline, walks.Backfill], None]
) -> Run:
    def work(tx: Transaction) -> Run:
        pipeline = pipelines.locked(tx, name)
        run = _current(tx, pipeline)
        if run is None:
            raise NotFound(f"{name} has no backfill that is running or paused; see `rowmill backfill list {name}`")
        if pipeline.deployed.is_rollup and action != "resume":
            raise RowmillError(
                f"{name} is a rollup, which is built in one transaction; `rowmill disable {name}` stops it"
            )
        change(tx, pipeline, run)
        audit.record(tx, actor, name, f"backfill {action}", run=run.id)
        return _report(tx, pipeline, run.id)

    return db.insist(work, bulk=True)


def _current(tx: Transaction, pipeline: Pipeline) -> walks.Backfill | None:
    """Locked, so that it cannot finish while it is being changed."""
    statement = (
        "SELECT * FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND kind <> 'reconcile'"
        " FOR NO KEY UPDATE"
    )
    return tx.first(walks.Backfill, statement, id=pipeline.id)


def _set_state(tx: Transaction, run: walks.Backfill, state: walks.State, reason: str | None) -> None:
    statement = "UPDATE rowmill.backfills SET state = %(state)s, reason = %(reason)s WHERE id = %(id)s"
    tx.run(statement, id=run.id, state=state, reason=reason)


def recent(db: Database, name: str, limit: int = 20) -> list[Run]:
    with db.transaction() as tx:
        return _runs(tx, pipelines.named(tx, name), limit)


def unfinished(tx: Transaction, wanted: Sequence[Pipeline]) -> dict[int, Run]:
    """For each pipeline that has any, its oldest unfinished run."""
    by_id = {pipeline.id: pipeline for pipeline in wanted}
    rows = tx.all(_Row, sql("runs"), ids=list(by_id), finished_too=False, limit=None)
    return {row.pipeline_id: _describe(by_id[row.pipeline_id], row) for row in rows}


def _runs(tx: Transaction, pipeline: Pipeline, limit: int | None) -> list[Run]:
    rows = tx.all(_Row, sql("runs"), ids=[pipeline.id], finished_too=True, limit=limit)
    return [_describe(pipeline, row) for row in rows]


def _report(tx: Transaction, pipeline: Pipeline, run_id: int) -> Run:
    return next(run for run in _runs(tx, pipeline, None) if run.id == run_id)


def _describe(pipeline: Pipeline, row: _Row) -> Run:
    state: State = "queued" if row.state == "done" and row.owes_groups else row.state
    reason = row.reason
    # These pauses are the pipeline's and are not stored on the run, so it goes on by itself when they lift.
    if state == "running" and (reason := _obstacle(pipeline, row.now)):
        state = "paused"
    done = max(0, row.done)
    total = done if row.state == "done" else row.total if row.total is None else max(row.total, row.marked)
    rate = done / ((row.finished_at or row.now) - row.started_at).total_seconds() if done else None
    left = (total - done) / rate if total is not None and rate and state == "running" else None
    return Run(
        row.id,
        row.kind,
        state,
        reason,
        row.first_day,
        row.last_day,
        row.stale_only,
        row.force == "answers",
        done,
        total,
        rate,
        left,
        row.dead_letters,
        row.started_at,
        row.finished_at,
    )


def _obstacle(pipeline: Pipeline, now: datetime) -> str | None:
    if not pipeline.enabled and not pipeline.scanning:
        return "the pipeline is disabled"
    if pipeline.hold_reason or pipeline.pause_reason:
        return f"the pipeline is {'held' if pipeline.hold_reason else 'paused'}"
    return pipeline.budget_reason if pipeline.out_of_budget_until(now) else None
