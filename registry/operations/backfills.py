"""Starting, pausing, resuming, cancelling and listing backfills."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import Literal

from msgspec import Struct, structs

from registry.db.database import Database, Transaction
from registry.db.statements import Statements
from registry.errors import NotFound, Outdated, RowmillError, counted
from registry.operations.arguments import Generation, Id, PageSize, RowSelection, Usd
from registry.providers.pricing import dollars, nanodollars
from registry.queue import backfills
from registry.queue.batches import batches
from registry.spend import budgets
from registry.spend.prices import require_dollars
from registry.state import audit, pipeline_updates, pipelines
from registry.state.pipelines import Pipeline
from registry.state.shown import Shown

sql = Statements(__file__)

BackfillStatus = Literal["running", "paused", "queued", "done", "failed", "cancelled"]
# A person's request, its limit in dollars, or the state of its pipeline. Only the last ends by itself.
PausedBy = Literal["request", "limit", "pipeline"]


class BackfillReport(Struct, frozen=True):
    """The settings and the progress of a first load, a backfill or a reconciliation."""

    id: int
    kind: backfills.BackfillKind
    state: BackfillStatus
    reason: str | None
    paused_by: PausedBy | None
    first_day: date | None
    last_day: date | None
    stale_only: bool
    force: bool
    limit: int | None
    max_usd: float | None
    by_batch: bool
    # The batches that are at the provider, or are being sent there.
    batches_out: int
    rows_done: int
    # An estimate until the last row has been reached.
    rows_total: int | None
    rows_per_second: float | None
    seconds_left: float | None
    dead_letters: int
    started_at: datetime
    finished_at: datetime | None


class _BackfillRow(backfills.Backfill, frozen=True, kw_only=True):
    now: datetime
    owed: int
    dead_letters: int
    batches_out: int


def start(
    db: Database,
    actor: str,
    name: str,
    rows: RowSelection,
    *,
    max_usd: Usd | None = None,
    batch: bool = False,
    generation: Generation | None = None,
) -> BackfillReport:
    """Start a backfill. Only rows whose request has changed are paid for, unless `force` is set.

    With `generation`, the one that was estimated, it is refused if another has been deployed since.
    """
    # The SQL parser and the providers' dialects are too slow to load for a status.
    from registry.operations import estimating
    from registry.queue.batches import staging
    from registry.transforms.estimates.prices import refuse_above

    rows.require_choice()
    extent = estimating.extent_of(rows)

    def lock_and_check(tx: Transaction) -> Pipeline:
        pipeline = pipelines.locked(tx, name)
        Shown(deployed=generation).require_current(pipeline)
        pipeline.require_enabled()
        estimating.check_extent(tx, pipeline, extent)
        if batch:
            staging.require_offered(db.settings, pipeline.deployed)
        if backfill := current(tx, pipeline):
            what = "its first load" if backfill.kind == "first_load" else "a backfill"
            raise RowmillError(
                f"{name} has {what} that is {backfill.state} (run {backfill.id}); wait for it, or run `rowmill backfill"
                f" cancel {name}`"
            )
        return pipeline

    def work(tx: Transaction) -> BackfillReport:
        pipeline = lock_and_check(tx)
        backfill = backfills.start(
            tx, pipeline, extent, by_batch=batch, max_nanodollars=None if max_usd is None else nanodollars(max_usd)
        )
        options = structs.asdict(rows) | {"max_usd": max_usd, "batch": batch}
        audit.record(
            tx,
            actor,
            name,
            "backfill start",
            run=backfill.id,
            **{k: v for k, v in options.items() if v is not None and v is not False},
        )
        return _report(tx, pipeline, backfill.id)

    if max_usd is not None:
        db.retry_on_lock(lock_and_check)
        price = estimating.estimate(db, name, rows, deployed=True, forecast=False)
        refuse_above(max_usd, {name: [price]}, by_batch=batch)
    return db.retry_on_lock(work)


def pause(db: Database, actor: str, name: str, *, run: Id | None = None) -> BackfillReport:
    """Pause the current backfill, or only the one whose id is `run`. Live changes are still processed."""

    def change(tx: Transaction, pipeline: Pipeline, backfill: backfills.Backfill) -> None:
        backfills.pause(tx, backfill.id, f"paused by {actor}")

    return _control(db, actor, name, run, "pause", change)


def resume(db: Database, actor: str, name: str, *, max_usd: Usd | None = None, run: Id | None = None) -> BackfillReport:
    """Resume the paused backfill, or only `run`. `max_usd` sets a new limit on its total cost since its start."""

    def change(tx: Transaction, pipeline: Pipeline, backfill: backfills.Backfill) -> None:
        pipeline.require_enabled()
        if pipeline.paused_at and not pipeline.fallback:
            raise RowmillError(f"{name} itself is paused: {pipeline.pause_reason}; run `rowmill resume {name}` first")
        # An edit may have named a model without a price since the backfill started.
        if (max_usd is not None or backfill.max_nanodollars is not None) and pipeline.deployed.recipe.costs_money:
            require_dollars(db.settings, pipeline.deployed)
        if max_usd is not None:
            backfills.set_terms(tx, backfill.id, max_nanodollars=nanodollars(max_usd))
        backfills.resume(tx, backfill.id)

    return _control(db, actor, name, run, "resume", change)


def cancel(db: Database, actor: str, name: str, *, run: Id | None = None) -> BackfillReport:
    """Cancel the current backfill, or only `run`. Written rows stay. The rest of a first load is skipped history."""

    def change(tx: Transaction, pipeline: Pipeline, backfill: backfills.Backfill) -> None:
        if backfill.kind == "lookup_edit":
            raise RowmillError(
                f"{name} is following an edit of a looked-up table, and cancelling would leave its rows out of date;"
                f" run `rowmill backfill pause {name}`, or undo the edit, after which the other rows cost nothing"
            )
        backfills.cancel(tx, backfill.id)
        pipeline_updates.lift_budget_blocks(tx, pipeline.id)
        # A reconciliation's marks may have merged into the dropped ones, so another reconciliation is needed.
        if backfill.kind == "first_load" or tx.value(
            sql("overlaps_a_reconciliation"), id=pipeline.id, since=backfill.started_at
        ):
            pipeline_updates.request_reconcile(tx, pipeline.id)
        if backfill.kind == "first_load":
            backfills.skip_history(tx, pipeline, keeping_changes=True)

    return _control(db, actor, name, run, "cancel", change)


def set_first_load_terms(tx: Transaction, pipeline: Pipeline, batch: bool, max_usd: float | None) -> None:
    """Set the batch mode and the cost limit of an unfinished first load. The pipeline must be locked."""
    ceiling = None if max_usd is None else nanodollars(max_usd)
    if not backfills.has_backfilled(tx, pipeline):
        backfills.start(tx, pipeline, backfills.Extent(kind="first_load"), by_batch=batch, max_nanodollars=ceiling)
    elif (backfill := current(tx, pipeline)) and backfill.kind == "first_load":
        backfills.set_terms(tx, backfill.id, by_batch=batch, max_nanodollars=ceiling)
    elif batch:
        raise RowmillError(
            f"{pipeline.name} has had its first load; use `rowmill backfill start {pipeline.name} --all --batch`"
        )


def _control(
    db: Database,
    actor: str,
    name: str,
    run: int | None,
    action: str,
    change: Callable[[Transaction, Pipeline, backfills.Backfill], None],
) -> BackfillReport:
    def work(tx: Transaction) -> BackfillReport:
        pipeline = pipelines.locked(tx, name)
        backfill = current(tx, pipeline, run=run) if action == "cancel" else None
        preferred: backfills.BackfillState = "paused" if action == "resume" else "running"
        backfill = backfill or current(tx, pipeline, lookup_edits=True, preferred=preferred, run=run)
        if backfill is None and run:
            raise Outdated(f"backfill {run} of {name} is not running or paused; nothing was changed")
        if backfill is None:
            raise NotFound(f"{name} has no backfill that is running or paused; see `rowmill backfill list {name}`")
        if not pipeline.deployed.recipe.is_keyed_by_source and action != "resume":
            raise RowmillError(
                f"{name} is a rollup, which is built in one transaction; `rowmill disable {name}` stops it"
            )
        change(tx, pipeline, backfill)
        batches.poll_now(tx, pipeline.id)
        audit.record(tx, actor, name, f"backfill {action}", run=backfill.id)
        return _report(tx, pipeline, backfill.id)

    return db.retry_on_lock(work, bulk=True)


def current(
    tx: Transaction,
    pipeline: Pipeline,
    *,
    lookup_edits: bool = False,
    preferred: backfills.BackfillState = "running",
    run: int | None = None,
) -> backfills.Backfill | None:
    """Return the unfinished first load or backfill, locked so that it cannot finish while it is being changed.

    With `lookup_edits` there can be two, and one in the `preferred` state is chosen. With `run`, only the
    one of that id is.
    """
    kinds = ["first_load", "requested", "lookup_edit"] if lookup_edits else ["first_load", "requested"]
    return tx.first(backfills.Backfill, sql("current"), id=pipeline.id, kinds=kinds, preferred=preferred, run=run)


def recent(db: Database, name: str, limit: PageSize = 20, before: Id | None = None) -> list[BackfillReport]:
    """List a pipeline's first load and backfills, the newest first."""
    with db.transaction() as tx:
        return _list(tx, pipelines.named(tx, name), limit, before)


def unfinished(tx: Transaction, wanted: Sequence[Pipeline]) -> dict[int, BackfillReport]:
    """Return each pipeline's oldest unfinished backfill, by the pipeline's id."""
    by_id = {pipeline.id: pipeline for pipeline in wanted}
    rows = tx.all(_BackfillRow, sql("progress"), ids=list(by_id), finished_too=False, limit=None, before=None)
    # A requested backfill must not hide that rows are out of date.
    editing = {row.pipeline_id for row in rows if row.kind == "lookup_edit"}
    shown = [row for row in rows if row.kind != "requested" or row.pipeline_id not in editing]
    return {row.pipeline_id: _describe(by_id[row.pipeline_id], row) for row in shown}


def _list(tx: Transaction, pipeline: Pipeline, limit: int, before: int | None) -> list[BackfillReport]:
    rows = tx.all(_BackfillRow, sql("progress"), ids=[pipeline.id], finished_too=True, limit=limit, before=before)
    return [_describe(pipeline, row) for row in rows]


def _report(tx: Transaction, pipeline: Pipeline, backfill_id: int) -> BackfillReport:
    return _list(tx, pipeline, 1, backfill_id + 1)[0]


def _describe(pipeline: Pipeline, row: _BackfillRow) -> BackfillReport:
    state: BackfillStatus = "queued" if row.state == "done" and row.owed else row.state
    reason = row.reason
    paused_by: PausedBy | None = None
    if state == "paused":
        paused_by = "limit" if budgets.is_backfill_refusal(reason) else "request"
    # These pauses are stored on the pipeline only, so the backfill continues by itself when they end.
    if state == "running" and (reason := _pipeline_pause_reason(pipeline, row.now) or reason):
        state, paused_by = "paused", "pipeline"
    elif state == "queued":
        reason = f"it has {counted(row.owed, 'group')} left, each waiting for its condition or its daily ceiling"
    done = max(0, row.marked - row.owed)
    total = row.marked if row.state == "done" else row.total if row.total is None else max(row.total, row.marked)
    rate = done / ((row.finished_at or row.now) - row.started_at).total_seconds() if done else None
    left = (total - done) / rate if total is not None and rate and state == "running" and not row.by_batch else None
    return BackfillReport(
        row.id,
        row.kind,
        state,
        reason,
        paused_by,
        row.first_day,
        row.last_day,
        row.stale_only,
        row.force == "answers",
        row.row_limit,
        None if row.max_nanodollars is None else dollars(row.max_nanodollars),
        row.by_batch,
        row.batches_out,
        done,
        total,
        rate,
        left,
        row.dead_letters,
        row.started_at,
        None if state == "queued" else row.finished_at,
    )


def _pipeline_pause_reason(pipeline: Pipeline, now: datetime) -> str | None:
    if not pipeline.enabled and not pipeline.scanning:
        return "the pipeline is disabled"
    if pipeline.copy_hold:
        return "the pipeline is held"
    if pipeline.hold_reason or pipeline.pause_reason:
        return f"the pipeline is {'held' if pipeline.hold_reason else 'paused'}"
    return pipeline.budget_reason if pipeline.out_of_budget_until(now) else None
