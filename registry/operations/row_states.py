"""The state of one row of a pipeline, and why it has no result or an old one."""

from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS
from registry.db.statements import Statements
from registry.errors import counted
from registry.operations.runtime_status import fleet_trouble
from registry.plans import grains
from registry.plans.distill import STUDENT
from registry.plans.plan import Plan
from registry.queue.outcomes import FOREIGN_ROW, Stage
from registry.state import processes
from registry.state.pipelines import Pipeline
from registry.transforms.explanations import Derivation, WrittenRow, for_grain

sql = Statements(__file__)

RowState = Literal[
    "up_to_date",
    "outdated",
    "waiting",
    "over_budget",
    "dead_letter",
    "filtered_out",
    "sampled_out",
    "skipped",
    "deleted",
]


class RowFailure(Struct, frozen=True):
    """The dead letter of an explained row."""

    id: int
    stage: Stage
    error: str
    raw_answer: str | None
    failed_at: datetime
    is_discarded: bool


class RowStatus(NamedTuple):
    state: RowState
    reason: str
    failure: RowFailure | None = None


class Queued(Struct, frozen=True):
    """What the queue holds for one grain."""

    now: datetime
    is_claimed: bool
    is_marked: bool
    is_live: bool
    is_forced: bool
    attempts: int
    is_in_batch: bool
    is_backfill_paused: bool
    is_group_unready: bool
    is_group_capped: bool
    is_skipped: bool
    is_loading: bool
    failure: RowFailure | None


def read_queue(tx: Transaction, pipeline: Pipeline, grain: str) -> Queued:
    return tx.one(Queued, sql("queued"), id=pipeline.id, grain=grain)


def of_grain(
    tx: Transaction,
    pipeline: Pipeline,
    grain: str,
    queued: Queued,
    row: WrittenRow | None,
    derivation: Derivation,
) -> RowStatus:
    """Judge a grain by the source, the queue and the target's row. Its state is `deleted` if the source lacks it."""
    by_transform = RowStatus("filtered_out", derivation.exclusion) if derivation.exclusion else None
    if excluded := by_transform or _exclusion(tx, pipeline.deployed, grain):
        tail = "; its row in the target is about to be removed" if row and row.generation else ""
        return RowStatus(excluded.state, excluded.reason + tail)
    is_written = row is not None and row.generation is not None
    needs_result = derivation.have_inputs_changed or not is_written
    if queued.failure and not (queued.is_marked or queued.is_claimed):
        return _failed(pipeline, queued.failure)
    if queued.is_skipped and not (is_written or queued.is_marked or queued.is_claimed):
        return RowStatus(
            "skipped", "it was there before `--from-now`, and gets a result when it changes or a backfill asks"
        )
    if row and not is_written and not pipeline.adopted:
        return RowStatus("waiting", FOREIGN_ROW)
    if needs_result or queued.is_forced:
        return _waiting(tx, pipeline, queued)
    if row and row.is_outdated:
        writer = row.system.get("_answered_by") or "an earlier version"
        writer = "an earlier version's student" if writer == STUDENT else writer
        return RowStatus("outdated", f"{writer} wrote it; `rowmill backfill start {pipeline.name} --stale` redoes it")
    return RowStatus("up_to_date", "its result was computed from the inputs that it has now")


def of_rollup_row(tx: Transaction, pipeline: Pipeline, row: WrittenRow | None) -> RowStatus:
    """Judge a rollup's row. Which rows a logged change touches is not known before the refresh."""
    if tx.value(sql("has_work"), id=pipeline.id) or not pipeline.started_at:
        return RowStatus(
            "waiting", _pipeline_obstacle(tx, pipeline) or "changes that may touch it wait for the next refresh"
        )
    if row is None:
        return RowStatus("filtered_out", "no row that the rollup counts has this key, or `having` leaves the group out")
    return RowStatus("up_to_date", "every change of the source has been counted")


def _exclusion(tx: Transaction, plan: Plan, grain: str) -> RowStatus | None:
    """Return why the grain does not belong in the target, by the first condition that none of its rows meets."""
    what = "member" if plan.group else "row"
    passes_filter = f"{plan.filter or 'true'} IS TRUE"
    is_sampled = grains.eligible(structs.replace(plan, filter=None, joins=[]))
    tests = [
        ("true", RowStatus("deleted", f"the source has no {what} with this key")),
        (passes_filter, RowStatus("filtered_out", f"the filter lets no {what} with this key pass")),
        (is_sampled, RowStatus("sampled_out", f"it is not among the sample_fraction of {plan.sample_fraction:g}")),
        (grains.eligible(plan), RowStatus("waiting", "an enrichment that it reads has no result for it yet")),
    ]
    rows = f"SELECT FROM {plan.rows} s WHERE {grains.has_grain(plan, 'source', 'c.grain')}"
    try:
        with tx.savepoint():
            (met,) = for_grain(tx, "SELECT " + ", ".join(f"EXISTS ({rows} AND {test})" for test, _ in tests), grain)
    except ROW_ERRORS:
        # The filter fails on the row, which its dead letter or the pipeline's last error reports.
        return None
    return next((status for (_, status), is_met in zip(tests, met, strict=True) if not is_met), None)


def _failed(pipeline: Pipeline, failure: RowFailure) -> RowStatus:
    if failure.is_discarded:
        return RowStatus(
            "dead_letter", "it failed and its dead letter was discarded; `rowmill redo` asks again", failure
        )
    reason = (
        f"it failed at the stage {failure.stage}; `rowmill dlq requeue {pipeline.name} --id {failure.id}` tries again"
    )
    return RowStatus("dead_letter", reason, failure)


def _waiting(tx: Transaction, pipeline: Pipeline, queued: Queued) -> RowStatus:
    if queued.is_claimed:
        return RowStatus("waiting", "a worker is computing it now")
    is_backfills = not queued.is_live if queued.is_marked else queued.is_loading
    blocks = [pipeline.over_budget_until, pipeline.backfill_over_budget_until if is_backfills else None]
    if pipeline.active and not queued.is_in_batch and any(until and until > queued.now for until in blocks):
        return RowStatus("over_budget", pipeline.budget_reason or "the budget is spent")
    return RowStatus("waiting", _pipeline_obstacle(tx, pipeline) or _place_in_queue(pipeline, queued))


def _pipeline_obstacle(tx: Transaction, pipeline: Pipeline) -> str | None:
    """Return what keeps the whole pipeline from working, if anything does."""
    if hold := pipeline.copy_hold or pipeline.hold_reason:
        return f"the pipeline is held: {hold}"
    if not pipeline.active:
        return f"the pipeline is disabled; run `rowmill enable {pipeline.name}`"
    if pipeline.pause_reason:
        return f"the pipeline is paused: {pipeline.pause_reason}"
    return fleet_trouble(processes.processes(tx))


def _place_in_queue(pipeline: Pipeline, queued: Queued) -> str:
    reasons = [
        (queued.is_in_batch, "its request is in a provider's batch"),
        (queued.is_backfill_paused, "its backfill is paused"),
        (queued.attempts > 0, f"it has failed {counted(queued.attempts, 'time')}, and will be tried again"),
        (queued.is_marked, "it is in the queue"),
        (queued.is_group_capped, "its group has reached its cost_ceiling for today"),
        (queued.is_group_unready, "its group is not ready; `rowmill groups show` gives the conditions"),
        (queued.is_loading, "a backfill has not reached it yet"),
        (pipeline.schedule is not None, "its change waits for the next time of the schedule"),
    ]
    return next((reason for applies, reason in reasons if applies), "its change has not been scanned yet")
