"""What the fleet is doing with each pipeline."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.statements import Statements
from registry.operations import backfills
from registry.operations.arguments import PAGE, PageSize
from registry.operations.backfills import BackfillRun
from registry.operations.runtime_status import RuntimeStatus, runtime_status
from registry.providers.pricing import NANO, dollars
from registry.queue.outcomes import Stage
from registry.runs import runs as workflow_runs
from registry.runs.runs import Run
from registry.settings.model import Settings
from registry.spend import budgets
from registry.state import access, counters, pipelines, stalls
from registry.state import processes as fleet
from registry.state.pipelines import PauseCause, Pipeline

sql = Statements(__file__)

# Longer queues are estimated, because counting them would take longer than a status may.
EXACT_UP_TO = 100_000


class Queue(Struct, frozen=True):
    computing: int
    awaiting_write: int
    # The part of `computing` that workers hold.
    in_flight: int
    unscanned_changes: int


class Groups(Struct, frozen=True):
    """Those with changes that no evaluation has seen, and how they divide."""

    pending: int
    ready: int
    waiting: int
    at_cap: int


class Spend(Struct, frozen=True):
    calls: int = 0
    tokens: int = 0
    failed_calls: int = 0
    usd: float = 0.0


class BudgetUse(Struct, frozen=True):
    scope: budgets.Scope
    period: budgets.Period
    unit: Literal["calls", "tokens", "usd"]
    used: float
    limit: float


class Breaker(Struct, frozen=True):
    cause: PauseCause
    reason: str
    opened_at: datetime
    age_seconds: float
    # The next probe, which lifts the pause if it succeeds.
    lifts_at: datetime


class Firings(Struct, frozen=True):
    cron: str | None
    timezone: str | None
    last_run_at: datetime | None
    next_run_at: datetime | None
    consecutive_failures: int
    last_error: str | None
    last_error_at: datetime | None


class Progress(Struct, frozen=True):
    state: Literal["up_to_date", "catching_up"]
    data_up_to: datetime | None
    caught_up_at: datetime | None
    last_write_at: datetime | None
    rows_written: int


class Position(Struct, frozen=True):
    # The id of the change up to which the log has been scanned.
    cursor: int
    materialized_through: datetime | None
    drained_at: datetime | None
    # For capture by cursor: the last row that every open transaction has left behind, and the last full comparison.
    version: str | None
    identity: list[str] | None
    compared_at: datetime | None


class Notice(Struct, frozen=True):
    title: Literal["Waiting for its input", "Rebuild needed"]
    message: str


class Status(Struct, frozen=True):
    name: str
    enabled: bool
    generation: int | None
    working_generation: int
    status: RuntimeStatus
    reason: str | None
    lag_seconds: float
    backpressured: bool
    dead_letters: int
    dead_letters_by_stage: dict[Stage, int]
    queue: Queue
    groups: Groups | None
    spend_today: Spend
    budgets: list[BudgetUse]
    breaker: Breaker | None
    schedule: Firings
    progress: Progress
    position: Position
    backfill: BackfillRun | None
    # Of a SQL pipeline or a job.
    last_run: Run | None
    queued_runs: int
    notices: list[Notice]


class _Figures(Struct, frozen=True):
    id: int
    now: datetime
    last_write_at: datetime | None
    drained_at: datetime | None
    last_error: str | None
    last_error_at: datetime | None
    consecutive_failures: int
    pending: int
    answered: int
    changes: int
    awaits_check: bool
    claims: int
    cursor_position: list[str] | None
    compared_at: datetime | None
    writers: list[str]
    rebuilt_writers: list[str]
    scanned_through: int
    oldest_change_at: datetime | None
    oldest_mark_at: datetime | None
    log_due_at: datetime | None
    dirty_groups: int
    due_groups: int
    capped_groups: int
    dead_letters: dict[Stage, int]
    unfinished_runs: int
    queued_runs: int
    oldest_run_at: datetime | None


def status(db: Database, name: str) -> Status:
    """What the fleet is doing with a pipeline: its status, lag, queue, dead letters and spend."""
    with db.transaction() as tx:
        return survey(tx, db.settings, [pipelines.named(tx, name)])[0]


def statuses(db: Database, *, after: str | None = None, limit: PageSize = PAGE) -> list[Status]:
    """Every pipeline's status, by name."""
    with db.transaction() as tx:
        return survey(tx, db.settings, pipelines.every(tx, after, limit))


def survey(tx: Transaction, settings: Settings, wanted: Sequence[Pipeline]) -> list[Status]:
    ids = [pipeline.id for pipeline in wanted]
    figures = {row.id: row for row in tx.all(_Figures, sql("figures"), ids=ids, most=EXACT_UP_TO)}
    spend = {name: Spend(*figures) for name, *figures in tx.tuples(sql("spend_today"), nano=NANO)}
    processes, usage, totals = fleet.processes(tx), budgets.usage(tx), counters.read(tx, ids)
    runs, stalled = backfills.unfinished(tx, wanted), stalls.current(tx)
    last_runs = workflow_runs.latest(tx, [pipeline.id for pipeline in wanted if pipeline.works_in_runs])

    def of(pipeline: Pipeline, found: _Figures) -> Status:
        run = runs.get(pipeline.id)
        state, reason = runtime_status(pipeline, settings, processes, found.now, stalled.get(pipeline.id))
        if (
            pipeline.kind == "job"
            and pipeline.enabled
            and (lapse := access.revoked_author(tx, pipeline.id, pipeline.generation))
        ):
            state, reason = "held", lapse
        due = (
            _earliest(found.oldest_mark_at, found.log_due_at, found.oldest_run_at)
            if pipeline.enabled or pipeline.scanning
            else None
        )
        # While a walk is under way, nothing can be said of the rows that it has yet to reach.
        is_whole = pipeline.started_at and not pipeline.hold_reason and (run is None or run.kind == "requested")
        is_whole = is_whole and not found.awaits_check
        through = (_earliest(found.oldest_mark_at, found.oldest_change_at) or found.now) if is_whole else None
        waiting = _count(tx, "pending", pipeline, found.pending)
        is_behind = bool(waiting or found.claims or found.changes or found.unfinished_runs or run or not is_whole)
        schedule = pipeline.schedule
        version, identity = (
            (found.cursor_position[0], found.cursor_position[1:]) if found.cursor_position else (None, None)
        )
        return Status(
            name=pipeline.name,
            enabled=pipeline.enabled,
            generation=pipeline.generation,
            working_generation=pipeline.working_generation,
            status=state,
            reason=reason,
            lag_seconds=max(0.0, (found.now - due).total_seconds()) if due else 0.0,
            backpressured=pipeline.backpressured,
            dead_letters=sum(found.dead_letters.values()),
            dead_letters_by_stage=found.dead_letters,
            queue=Queue(
                waiting - found.answered + found.claims,
                found.answered,
                found.claims,
                _count(tx, "changes", pipeline, found.changes),
            ),
            groups=_groups(found, waiting + found.claims) if pipeline.plan and pipeline.plan.group else None,
            spend_today=spend.get(pipeline.name, Spend()),
            budgets=_budget_use(settings, pipeline, usage),
            breaker=_breaker(pipeline, found.now),
            schedule=Firings(
                schedule.cron if schedule else None,
                schedule.timezone if schedule else None,
                pipeline.fired_at,
                pipeline.next_firing_at if pipeline.enabled else None,
                found.consecutive_failures,
                found.last_error,
                found.last_error_at,
            ),
            progress=Progress(
                "catching_up" if is_behind else "up_to_date",
                through,
                found.drained_at if is_behind else found.now,
                found.last_write_at,
                int(totals[pipeline.id].get("rows_written", 0)),
            ),
            position=Position(
                found.scanned_through, through, found.drained_at, version, identity or None, found.compared_at
            ),
            backfill=run,
            last_run=last_runs.get(pipeline.id),
            queued_runs=found.queued_runs,
            notices=_notices(pipeline, found, is_behind),
        )

    # A pipeline may have been deleted between two of the statements.
    return [of(pipeline, figures[pipeline.id]) for pipeline in wanted if pipeline.id in figures]


def _earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def _count(tx: Transaction, table: str, pipeline: Pipeline, counted: int) -> int:
    if counted < EXACT_UP_TO:
        return counted
    return max(counted, tx.estimate(f"SELECT FROM rowmill.{table} WHERE pipeline_id = {pipeline.id}"))


def _notices(pipeline: Pipeline, found: _Figures, is_behind: bool) -> list[Notice]:
    if found.rebuilt_writers:
        rebuilt = f"{', '.join(found.rebuilt_writers)} was rebuilt after this pipeline last wrote"
        return [Notice("Rebuild needed", f"{rebuilt}; its next run follows that, or `rowmill scan {pipeline.name}`")]
    if found.writers and not is_behind:
        return [Notice("Waiting for its input", f"it has read everything that {', '.join(found.writers)} has written")]
    return []


def _groups(found: _Figures, queued: int) -> Groups:
    waiting = found.dirty_groups - found.due_groups - found.capped_groups
    return Groups(found.dirty_groups + queued, found.due_groups + queued, waiting, found.capped_groups)


def _breaker(pipeline: Pipeline, now: datetime) -> Breaker | None:
    if not (pipeline.pause_cause and pipeline.pause_reason and pipeline.paused_at and pipeline.probe_at):
        return None
    age = (now - pipeline.paused_at).total_seconds()
    return Breaker(pipeline.pause_cause, pipeline.pause_reason, pipeline.paused_at, age, pipeline.probe_at)


def _budget_use(settings: Settings, pipeline: Pipeline, usage: list[budgets.Usage]) -> list[BudgetUse]:
    if pipeline.plan is None:
        return []
    spent = [entry for entry in usage if not entry.reserved]
    return [
        BudgetUse(ceiling.scope, ceiling.period, "usd", dollars(ceiling.used(spent)), dollars(ceiling.limit))
        if ceiling.measure == "nanodollars"
        else BudgetUse(ceiling.scope, ceiling.period, ceiling.measure, ceiling.used(spent), ceiling.limit)
        for ceiling in budgets.ceilings(settings, pipeline)
        if not ceiling.backfills_only
    ]
