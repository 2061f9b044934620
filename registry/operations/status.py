"""What the fleet is doing with each pipeline."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import cache

from msgspec import Struct

from registry.capture import changes
from registry.db.database import Database, Transaction
from registry.db.statements import Statements
from registry.errors import PipelineDeleted, counted
from registry.kinds import registered
from registry.operations import backfills, health
from registry.operations.arguments import PAGE, PageSize
from registry.operations.status_fields import (
    Breaker,
    BudgetUse,
    Firings,
    Groups,
    Notice,
    PipelineProgress,
    Position,
    Queue,
    Spend,
    Status,
)
from registry.providers.pricing import NANO, dollars
from registry.queue import pending
from registry.runs import runs
from registry.runs.runs import Run
from registry.settings.model import Settings
from registry.spend import budgets
from registry.state import counters, pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.distillation.report import DistillationReport, reports

sql = Statements(__file__, uses=[changes.sql])

# Longer queues are estimated, because counting them would take longer than a status may.
EXACT_UP_TO = 100_000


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
    write_backs: int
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
    unfinished_runs: int
    queued_runs: int
    oldest_run_at: datetime | None


def status(db: Database, name: str) -> Status:
    """Report a pipeline's status, lag, queue, dead letters and spend."""
    with db.transaction() as tx:
        if surveyed := survey(tx, db.settings, [pipelines.named(tx, name)]):
            return surveyed[0]
    raise PipelineDeleted(name)


def statuses(db: Database, *, after: str | None = None, limit: PageSize = PAGE) -> list[Status]:
    """List every pipeline's status, by name."""
    with db.transaction() as tx:
        return survey(tx, db.settings, pipelines.every(tx, after, limit))


def survey(tx: Transaction, settings: Settings, wanted: Sequence[Pipeline]) -> list[Status]:
    """Return the status of each of these pipelines, with queries that cover all of them at once.

    One that has just been deleted is left out.
    """
    ids = [pipeline.id for pipeline in wanted]
    figures = {row.id: row for row in tx.all(_Figures, sql("figures"), ids=ids, most=EXACT_UP_TO)}
    spend = {name: Spend(*figures) for name, *figures in tx.tuples(sql("spend_today"), nano=NANO)}
    spent_under, totals = _spending(budgets.usage(tx)), counters.read(tx, ids)
    open_backfills, assessed = backfills.unfinished(tx, wanted), health.assess(tx, settings, wanted)
    last_runs = runs.latest(tx, [pipeline.id for pipeline in wanted if registered.KINDS[pipeline.kind].has_runs])
    distilled = reports(tx, wanted)

    def describe(pipeline: Pipeline, row: _Figures) -> Status:
        backfill = open_backfills.get(pipeline.id)
        state, reason, its_health, failures = assessed[pipeline.id]
        settle = timedelta(seconds=(pipeline.plan and pipeline.plan.settle_seconds) or 0)
        settling = pending.settling(tx, pipeline.id, EXACT_UP_TO) if settle else pending.Settling()
        oldest_mark_at = _earliest(row.oldest_mark_at, settling.since)
        # A change is late once it could have settled, so the lag of a row that is never quiet goes on growing.
        due = _earliest(oldest_mark_at and oldest_mark_at + settle, row.log_due_at, row.oldest_run_at)
        if not (pipeline.enabled or pipeline.scanning):
            due = None
        # During a first load or a reconciliation, nothing is known of the rows that it has not reached.
        is_complete = (
            pipeline.started_at and not pipeline.hold_reason and (backfill is None or backfill.kind == "requested")
        )
        is_complete = is_complete and not row.awaits_check
        through = (_earliest(oldest_mark_at, row.oldest_change_at) or row.now) if is_complete else None
        waiting = _count(tx, "pending", pipeline, row.pending)
        is_behind = bool(
            waiting
            or row.write_backs
            or row.claims
            or row.changes
            or row.unfinished_runs
            or backfill
            or not is_complete
        )
        waits_for_paused_backfill = backfill and backfill.state == "paused" and due is None
        is_stopped = state not in ("running", "backpressured") or waits_for_paused_backfill
        schedule, last_run = pipeline.schedule, last_runs.get(pipeline.id)
        version, identity = (row.cursor_position[0], row.cursor_position[1:]) if row.cursor_position else (None, None)
        return Status(
            name=pipeline.name,
            enabled=pipeline.enabled,
            generation=pipeline.generation,
            working_generation=pipeline.working_generation,
            status=state,
            reason=reason,
            health=its_health,
            lag_seconds=max(0.0, (row.now - due).total_seconds()) if due else 0.0,
            backpressured=pipeline.backpressured,
            dead_letters=sum(failures.dead_letters.values()),
            dead_letters_by_stage=failures.dead_letters,
            queue=Queue(
                waiting - row.answered + row.claims,
                row.answered + _count(tx, "write_backs", pipeline, row.write_backs),
                row.claims,
                _count(tx, "changes", pipeline, row.changes),
                settling.rows,
                failures.retrying,
            ),
            groups=_groups(row, waiting + row.claims) if pipeline.plan and pipeline.plan.group else None,
            spend_today=spend.get(pipeline.name, Spend()),
            budgets=_budget_use(settings, pipeline, spent_under),
            breaker=_breaker(pipeline, row.now),
            schedule=Firings(
                schedule.cron if schedule else None,
                schedule.timezone if schedule else None,
                pipeline.fired_at,
                pipeline.next_firing_at if pipeline.enabled else None,
                row.consecutive_failures,
                row.last_error,
                row.last_error_at,
            ),
            progress=PipelineProgress(
                "up_to_date" if not is_behind else "stopped" if is_stopped else "catching_up",
                through,
                row.drained_at if is_behind else row.now,
                row.last_write_at,
                int(totals[pipeline.id].get("rows_written", 0)),
            ),
            position=Position(row.scanned_through, through, row.drained_at, version, identity or None, row.compared_at),
            backfill=backfill,
            served_model=pipeline.plan.recipe.served_model if pipeline.plan else None,
            last_run=last_run,
            queued_runs=row.queued_runs,
            awaits_first_run=_awaits_first_run(tx, pipeline, last_run),
            notices=[
                *_notices(pipeline, row, is_behind),
                *_settling_notices(settling, settle, row.now),
                *_distillation_notices(distilled.get(pipeline.id)),
            ],
            distillation=distilled.get(pipeline.id),
        )

    existing = figures.keys() & assessed.keys()
    return [describe(pipeline, figures[pipeline.id]) for pipeline in wanted if pipeline.id in existing]


def _awaits_first_run(tx: Transaction, pipeline: Pipeline, last_run: Run | None) -> bool:
    if not pipeline.works_in_runs or (last_run and last_run.generation == pipeline.generation):
        return False
    return not runs.has_run(tx, pipeline)


def _earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def _count(tx: Transaction, table: str, pipeline: Pipeline, rows: int) -> int:
    if rows < EXACT_UP_TO:
        return rows
    return max(rows, tx.estimate(f"SELECT FROM rowmill.{table} WHERE pipeline_id = {pipeline.id}"))


def _notices(pipeline: Pipeline, row: _Figures, is_behind: bool) -> list[Notice]:
    if row.rebuilt_writers:
        rebuilt = f"{', '.join(row.rebuilt_writers)} was rebuilt after this pipeline last wrote"
        return [Notice("Rebuild needed", f"{rebuilt}; its next run follows that, or `rowmill scan {pipeline.name}`")]
    if row.writers and not is_behind:
        return [Notice("Waiting for its input", f"it has read everything that {', '.join(row.writers)} has written")]
    return []


def _settling_notices(settling: pending.Settling, settle: timedelta, now: datetime) -> list[Notice]:
    if settling.since is None:
        return []
    message = (
        f"{counted(settling.rows)} changed within the last {settle.total_seconds():,g} s;"
        f" the oldest change has waited {(now - settling.since).total_seconds():,.0f} s"
    )
    return [Notice("Waiting for rows to settle", message)]


def _distillation_notices(report: DistillationReport | None) -> list[Notice]:
    return [Notice("Distillation", report.reason)] if report and report.reason else []


def _groups(row: _Figures, queued: int) -> Groups:
    waiting = row.dirty_groups - row.due_groups - row.capped_groups
    return Groups(row.dirty_groups + queued, row.due_groups + queued, waiting, row.capped_groups)


def _breaker(pipeline: Pipeline, now: datetime) -> Breaker | None:
    if not (pipeline.pause_cause and pipeline.pause_reason and pipeline.paused_at and pipeline.probe_at):
        return None
    age = (now - pipeline.paused_at).total_seconds()
    return Breaker(
        pipeline.pause_cause,
        pipeline.pause_reason,
        pipeline.paused_at,
        age,
        pipeline.probe_at,
        pipeline.answering_fallback,
    )


def _spending(usage: list[budgets.Usage]) -> Callable[[budgets.Ceiling], int]:
    """Return a function that gives what is spent under a ceiling, without going through every pipeline's usage."""
    spent = defaultdict[tuple[budgets.Scope, str], list[budgets.Usage]](list)
    for entry in usage:
        if not entry.reserved:
            spent["pipeline", entry.pipeline].append(entry)
            spent["provider", entry.provider].append(entry)
    return cache(lambda ceiling: ceiling.used(spent[ceiling.scope, ceiling.owner]))


def _budget_use(
    settings: Settings, pipeline: Pipeline, spent_under: Callable[[budgets.Ceiling], int]
) -> list[BudgetUse]:
    if pipeline.plan is None:
        return []
    return [
        BudgetUse(ceiling.scope, ceiling.period, "usd", dollars(spent_under(ceiling)), dollars(ceiling.limit))
        if ceiling.measure == "nanodollars"
        else BudgetUse(ceiling.scope, ceiling.period, ceiling.measure, spent_under(ceiling), ceiling.limit)
        for ceiling in budgets.ceilings(settings, pipeline)
        if not ceiling.backfills_only
    ]
