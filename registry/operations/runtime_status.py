"""Deciding a pipeline's runtime status."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from registry.db.database import Transaction
from registry.db.errors import READ_ONLY_MESSAGE
from registry.db.schema import SCHEMA_VERSION
from registry.deployment.stalls import Stall
from registry.errors import RowmillError
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.state.processes import Process
from registry.state.processes import processes as read_processes

RuntimeStatus = Literal["running", "paused", "held", "stalled", "over_budget", "backpressured", "not_running"]


def runtime_status(
    pipeline: Pipeline, settings: Settings, processes: Sequence[Process], now: datetime, stall: Stall | None
) -> tuple[RuntimeStatus, str | None]:
    """Return the first status that applies to the pipeline, and the reason for it."""
    if not pipeline.enabled and not pipeline.scanning:
        return "not_running", "it is disabled" if pipeline.generation else "it is disabled, and only a draft"
    workers = [process for process in processes if process.alive and process.role == "worker"]
    if reason := pipeline.copy_hold or pipeline.hold_reason or _mismatch(pipeline, settings, workers):
        return "held", reason
    # Without budget the breaker cannot probe, so the budget is reported instead of the pause.
    is_over_budget = pipeline.over_budget_until and pipeline.over_budget_until > now
    if pipeline.paused_at and not pipeline.fallback and not is_over_budget:
        also = f"; nor can a fallback answer: {pipeline.fallback_failure}" if pipeline.fallback_failure else ""
        return "paused", f"{pipeline.pause_reason}{also}"
    trouble = fleet_trouble(processes)
    if stall and not trouble:
        return "stalled", stall.reason
    if until := pipeline.out_of_budget_until(now):
        return "over_budget", f"{pipeline.budget_reason}; it continues at {until:%Y-%m-%d %H:%M} UTC"
    if trouble:
        return "not_running", trouble
    if pipeline.storage_digest is None and pipeline.contract_digest is None:
        return "not_running", "capture is waiting for a lock on the source"
    if pipeline.backpressured:
        return "backpressured", "its queue is full, so new changes wait in the log until it has drained"
    if fallback := pipeline.answering_fallback:
        return "running", f"its fallback {fallback} answers in place of {pipeline.pause_reason}"
    return "running", None


def _mismatch(pipeline: Pipeline, settings: Settings, workers: Sequence[Process]) -> str | None:
    environments = {worker.environment for worker in workers} or {settings.environment}
    if (pipeline.plan is None or pipeline.plan.recipe.costs_money) and pipeline.environment not in environments:
        return (
            f"it was enabled in the environment {pipeline.environment!r} and this is {min(environments)!r}; "
            f"`rowmill resume {pipeline.name}` lets it run here"
        )
    if workers and all(worker.schema_version != SCHEMA_VERSION for worker in workers):
        return f"every worker is older than the schema ({SCHEMA_VERSION}); upgrade them"
    return None


def require_fleet(tx: Transaction, purpose: str) -> None:
    """Raise RowmillError if the fleet can do no work. `purpose` says what it is needed for."""
    if trouble := fleet_trouble(read_processes(tx)):
        raise RowmillError(f"{purpose}, and {trouble}")


def fleet_trouble(processes: Sequence[Process]) -> str | None:
    """Return why the fleet can do no work, or None if it can."""
    if any(process.trouble == READ_ONLY_MESSAGE for process in processes):
        return READ_ONLY_MESSAGE
    for role, command in ("worker", "rowmill worker"), ("beat", "rowmill beat"):
        alive = [process for process in processes if process.alive and process.role == role]
        if not alive:
            return f"no {role} is running; start `{command}`, or `rowmill up` for the whole fleet"
        if role == "worker" and not any("default" in process.queues for process in alive):
            return f"no worker takes the queue default; start `{command}`"
        if all(process.trouble for process in alive):
            return f"no {role} makes progress: {alive[0].trouble}"
    return None
