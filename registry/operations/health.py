"""The one definition of a pipeline's health, which the list of pipelines, a pipeline's page and `status` share.

The runtime status says whether the fleet works on a pipeline. Health also says whether that work succeeds.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.deployment import stalls
from registry.errors import counted
from registry.kinds import registered
from registry.operations.runtime_status import RuntimeStatus, runtime_status
from registry.queue import distillations
from registry.queue.outcomes import Stage
from registry.runs import runs
from registry.settings.model import Settings
from registry.state import processes
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[runs.sql])

_MOST_RETRIES_COUNTED = 10_000

STOOD_DOWN = "audits found that the student had drifted from the model, so the model answers every row"

HealthState = Literal[
    RuntimeStatus, "disabled", "run_failed", "rows_failed", "on_fallback", "retrying", "backfill_paused", "stood_down"
]
HealthLevel = Literal["good", "off", "warning", "error"]

LEVELS: dict[HealthState, HealthLevel] = {
    "running": "good",
    "disabled": "off",
    "over_budget": "warning",
    "backpressured": "warning",
    "rows_failed": "warning",
    "on_fallback": "warning",
    "retrying": "warning",
    "backfill_paused": "warning",
    "stood_down": "warning",
    "paused": "error",
    "held": "error",
    "stalled": "error",
    "not_running": "error",
    "run_failed": "error",
}


class Health(Struct, frozen=True):
    """The worst thing that is true of a pipeline. The state is `running` only if nothing is wrong."""

    state: HealthState
    level: HealthLevel
    reason: str | None


class Failures(Struct, frozen=True):
    id: int
    last_error: str | None
    # Whether the last run that ended by itself has failed.
    has_failed_run: bool
    dead_letters: dict[Stage, int]
    # The rows that wait for another attempt, or are in it.
    retrying: int
    has_work_after_failure: bool
    backfill_pause: str | None


class Assessment(NamedTuple):
    status: RuntimeStatus
    reason: str | None
    health: Health
    failures: Failures


def assess(tx: Transaction, settings: Settings, wanted: Sequence[Pipeline]) -> dict[int, Assessment]:
    """Return each pipeline's runtime status and health, by its id. One that has just been deleted is left out."""
    by_id = {pipeline.id: pipeline for pipeline in wanted}
    fleet_processes, now, stalled = processes.processes(tx), tx.now(), stalls.current(tx)
    stood_down, assessments = stood_down_among(tx, wanted), {}
    for failures in tx.all(Failures, sql("failures"), ids=list(by_id), most=_MOST_RETRIES_COUNTED):
        pipeline = by_id[failures.id]
        status, reason = runtime_status(pipeline, settings, fleet_processes, now, stalled.get(pipeline.id))
        if pipeline.enabled and (revoked := registered.revoked_author(tx, pipeline, pipeline.generation)):
            status, reason = "held", revoked
        state, why = _worst(pipeline, status, reason, failures, has_stood_down=pipeline.id in stood_down)
        assessments[pipeline.id] = Assessment(status, reason, Health(state, LEVELS[state], why), failures)
    return assessments


def stood_down_among(tx: Transaction, wanted: Sequence[Pipeline]) -> set[int]:
    """Return the ids of the pipelines whose student has stood down. Undistilled pipelines cost no query."""
    ids = [pipeline.id for pipeline in wanted if pipeline.plan and pipeline.plan.distill]
    return {state.pipeline_id for state in distillations.current_of(tx, ids) if state.stood_down_at} if ids else set()


def _worst(
    pipeline: Pipeline, status: RuntimeStatus, reason: str | None, failures: Failures, *, has_stood_down: bool
) -> tuple[HealthState, str | None]:
    last_error = f": {failures.last_error}" if failures.last_error else ""
    if not pipeline.enabled and not pipeline.scanning:
        return "disabled", reason
    if status != "running":
        return status, reason
    if failures.has_failed_run:
        return "run_failed", f"its last run failed{last_error}"
    if pipeline.answering_fallback:
        return "on_fallback", reason
    if dead_letters := sum(failures.dead_letters.values()):
        return "rows_failed", f"{counted(dead_letters)} failed, and will not be tried again unless retried or changed"
    if failures.retrying or failures.has_work_after_failure:
        return "retrying", f"an attempt failed, and is being repeated{last_error}"
    if failures.backfill_pause:
        return "backfill_paused", f"its backfill is paused: {failures.backfill_pause}"
    if has_stood_down:
        return "stood_down", STOOD_DOWN
    return "running", None
