"""The life of a run: it is queued, taken by a worker, perhaps snoozed and taken again, and finished.

This module is the only writer of `rowmill.runs`.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.expiry import ROWS_AT_ONCE, delete_expired
from registry.db.statements import Statements, as_json
from registry.errors import RowmillError, suggest
from registry.runs import memories, steps
from registry.runs.states import COMPLETE, SUCCESSFUL, RunState, clean_message
from registry.settings.model import Queue
from registry.state import audit, counters, pipelines, progress
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.tables.writes import Written

sql = Statements(__file__)

Cause = Literal["manual", "deploy", "schedule", "change", "after", "job"]


MAX_QUEUED_JOB_RUNS, MAX_QUEUED_RUNS = 3, 1000
# How many levels deep jobs may start other jobs.
MAX_DEPTH = 3

_EXPIRED_MESSAGE = "this run's message and logs have expired"


class Run(Struct, frozen=True):
    id: int
    pipeline: str
    kind: str
    generation: int
    state: RunState
    # Why the run failed, was skipped or stopped early.
    message: str | None
    cause: Cause
    started_by: str
    values: dict[str, str]
    full_refresh: bool
    dry_run: bool
    parent_id: int | None
    rows_read: int
    rows_written: int
    queued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    seconds: float | None
    # The tables that a SQL pipeline's run builds, with those that depend on them. Empty for a run of all tables.
    tables: list[str]


class RunRecord(Run, frozen=True):
    """A run, with the fields that only the fleet needs."""

    pipeline_id: int
    depth: int
    queue: Queue
    cancelled_by: str | None
    crashes: int
    retries: int
    published: dict[str, Written] | None


class FailedRun(Struct, frozen=True):
    id: int
    pipeline_id: int
    # Its first failure, in words that quote no row.
    safe_error: str | None


def select(where: str, tail: str = "") -> str:
    """A statement that selects runs `r`, joined to their pipelines `p`."""
    return sql.script("runs", where=where, tail=tail)


def by_id(tx: Transaction, run_id: int) -> RunRecord | None:
    return tx.first(RunRecord, select("r.id = %(id)s"), id=run_id)


def latest(tx: Transaction, pipeline_ids: Sequence[int]) -> dict[int, Run]:
    """Each pipeline's newest run that has started. A run of only some tables says nothing of the others."""
    records = tx.all(RunRecord, select(f"r.id = ANY(ARRAY({sql('latest')}))"), ids=pipeline_ids) if pipeline_ids else []
    return {run.pipeline_id: public(run) for run in records}


def public(run: RunRecord) -> Run:
    return Run(*(getattr(run, field) for field in Run.__struct_fields__))


def checked_values(name: str, parameters: Mapping[str, str | None], given: Mapping[str, str]) -> dict[str, str]:
    """The parameters' defaults with the given values over them. Raises RowmillError for an unknown or missing value."""
    if unknown := [key for key in given if key not in parameters]:
        raise RowmillError(f"{name} takes no value {unknown[0]!r}{suggest(unknown[0], parameters)}")
    values = dict(parameters) | dict(given)
    if missing := [key for key, value in values.items() if value is None]:
        placeholders = ", ".join(f"run.{key}" for key in missing)
        raise RowmillError(f"{name} needs a value for {placeholders}; give it with --set {missing[0]}=VALUE")
    return {key: value for key, value in values.items() if value is not None}


def queue(
    tx: Transaction,
    pipeline: Pipeline,
    cause: Cause,
    started_by: str,
    values: Mapping[str, str],
    *,
    full_refresh: bool = False,
    dry_run: bool = False,
    tables: Sequence[str] = (),
    parent: RunRecord | None = None,
) -> int | None:
    """Queue a run and return its id, or None if a queued run already does the same. The pipeline must be locked.

    If the run may not wait, because of the pipeline's `overlap` or a full queue, it is recorded as skipped.
    """
    overlap = pipeline.workflow.overlap if pipeline.workflow else "coalesce"
    if cause == "change" or (cause == "after" and pipeline.workflow and pipeline.workflow.awaits):
        # A run that is under way may have read its tables already, so skipping this one would miss the change.
        overlap = "coalesce"
    ((running, queued, has_same_cause),) = tx.tuples(sql("unfinished"), id=pipeline.id, cause=cause)
    if cause in ("schedule", "after") and overlap == "coalesce" and has_same_cause:
        return None
    max_waiting = MAX_QUEUED_JOB_RUNS if overlap == "queue" and not parent else MAX_QUEUED_RUNS
    # While no run is running, the oldest queued run is about to start, and does not count as waiting.
    waiting = queued if running else queued - 1
    skipped = None
    # A run that a job's step starts is never skipped for overlapping, because that job depends on it.
    if overlap == "skip" and (running or queued) and not parent:
        skipped = "another run was still going, and its overlap is skip"
    elif waiting >= max_waiting and cause != "change":
        skipped = f"{max_waiting:,} runs were waiting already"
    run_id: int | None = tx.value(
        sql("queue"),
        id=pipeline.id,
        generation=pipeline.working_generation if dry_run else pipeline.generation,
        cause=cause,
        started_by=started_by,
        values=as_json(values),
        full_refresh=full_refresh,
        dry_run=dry_run,
        tables=list(tables),
        parent=parent and parent.id,
        depth=parent.depth + 1 if parent else 0,
        skipped=skipped,
    )
    if skipped:
        counters.add(tx, pipeline.id, {"runs:skipped": 1})
    return run_id


def trigger(
    tx: Transaction, pipeline: Pipeline, cause: Cause, started_by: str, values: Mapping[str, str] | None = None
) -> None:
    """Queue a run for a trigger.

    There is no user to refuse, so a run that lacks a value is queued anyway, and its failure names the value.
    """
    if pipeline.workflow is None:
        return  # A workflow that cannot be decoded holds its own pipeline, and must not fail the preceding run.
    defaults = {name: value for name, value in pipeline.workflow.parameters.items() if value is not None}
    queue(tx, pipeline, cause, started_by, defaults | dict(values or {}))


def awaiting(tx: Transaction, name: str) -> list[str]:
    """Return the pipelines that run once this one has caught up."""
    return tx.column(sql("awaiting"), name=name)


def watching_any_change(tx: Transaction) -> list[str]:
    """Return the jobs that run on changes, and the pipelines that run once another has caught up."""
    return tx.column(sql("watching_any_change"))


def take(tx: Transaction, lease: Lease) -> RunRecord | None:
    """Start or resume the lease's run. A run that starts now uses the generation that is deployed now."""
    run_id = tx.value(sql("take"), lease_id=lease.id)
    return by_id(tx, run_id) if run_id else None


def cancellation(tx: Transaction, lease: Lease) -> list[str | None]:
    """An empty list if the lease is lost. Otherwise one item, which is who cancelled the run, or None."""
    return tx.column(sql("cancellation"), **lease._asdict())


def has_run(tx: Transaction, pipeline: Pipeline) -> bool:
    return bool(tx.value(sql("has_run"), id=pipeline.id, generation=pipeline.generation))


def snooze(
    tx: Transaction, run: RunRecord, seconds: float, *, is_retry: bool = False, queue: Queue | None = None
) -> None:
    """Release the run until `seconds` have passed. Any snooze but a retry resets the count of retries."""
    tx.run(sql("snooze"), id=run.id, seconds=seconds, retries=run.retries + 1 if is_retry else 0, queue=queue)


def note_published(tx: Transaction, run: RunRecord, written: Mapping[str, Written]) -> None:
    tx.run(sql("note_published"), id=run.id, written=as_json(written))


def note_failure(tx: Transaction, run: RunRecord, message: str) -> None:
    """Store why a job's run was cut short. The run stays unfinished, for the steps that handle a failure."""
    tx.run(sql("note_failure"), id=run.id, message=clean_message(message))


def note_safe_error(tx: Transaction, run_id: int, text: str | None) -> None:
    """Store a failure for notifications, with the name of its step, unless an earlier one is stored.

    `text` must quote no row. It is None if nothing can be said safely.
    """
    text = text or "it failed with an error that may quote a row, and so is not sent"
    tx.run(sql("note_safe_error"), id=run_id, text=clean_message(text))


def safe_error(tx: Transaction, run_id: int) -> str | None:
    text: str | None = tx.value(sql("safe_error"), id=run_id)
    return text


def latest_failed(tx: Transaction, pipeline_ids: Sequence[int]) -> dict[int, FailedRun]:
    """Return each pipeline's latest failed run."""
    return {run.pipeline_id: run for run in tx.all(FailedRun, sql("latest_failed"), ids=pipeline_ids)}


def take_unseen_failures(tx: Transaction) -> dict[int, FailedRun]:
    """Return each pipeline's latest run among those that have failed since the last call."""
    return {run.pipeline_id: run for run in tx.all(FailedRun, sql("take_unseen_failures"))}


def cancel(tx: Transaction, run_id: int, actor: str) -> None:
    """Cancel a queued run now, or ask a running run's worker to stop it."""
    state = tx.value(sql("cancel"), id=run_id, actor=actor)
    if state == "queued" and (run := by_id(tx, run_id)):
        finish(tx, run, "cancelled", f"cancelled by {actor}")


def finish(tx: Transaction, run: RunRecord, state: RunState, message: str | None = None) -> None:
    """End the run and its unfinished steps. After a success, store its memories and queue the jobs that follow it."""
    message = message and clean_message(message)
    tx.run(sql("finish"), id=run.id, state=state, message=message)
    steps.end_unfinished(tx, run.id, state, message)
    for child_id in steps.abandoned_child_runs(tx, run.id):
        cancel(tx, child_id, f"run {run.id} of {run.pipeline}")
    if run.dry_run or not (ended := by_id(tx, run.id)):
        return
    counters.add(
        tx, run.pipeline_id, {f"runs:{state}": 1, "run_seconds": ended.seconds or 0, "rows_written": ended.rows_written}
    )
    is_whole = not run.tables
    progress.note_run(
        tx,
        run.pipeline_id,
        wrote=ended.rows_written > 0,
        succeeded=is_whole and state in COMPLETE,
        failed=is_whole and state == "failed",
        message=message,
    )
    if state in COMPLETE:
        memories.store(tx, run.pipeline_id, run.id)
    if is_whole and state in SUCCESSFUL:
        for name in tx.column(sql("followers"), name=run.pipeline):
            trigger(tx, pipelines.locked(tx, name), "after", audit.job_actor(run.pipeline))


def expire(tx: Transaction, age: timedelta) -> int:
    """Delete old runs that nothing depends on, with their steps. Returns the number of runs deleted."""
    return delete_expired(tx, "runs", "finished_at", age, sql.script("is_unneeded"))


def blank_old(tx: Transaction, age: timedelta) -> int:
    """Erase the messages and logs of some old runs, since they may quote a deleted row. Returns how many."""
    run_ids = tx.column(sql("blank_old"), age=age, message=_EXPIRED_MESSAGE, rows=ROWS_AT_ONCE)
    steps.blank(tx, run_ids)
    return len(run_ids)


def blank_finished(tx: Transaction, pipeline_id: int, message: str) -> int:
    """Erase the messages and logs of a pipeline's finished runs, and return their number."""
    run_ids = tx.column(sql("blank_finished"), id=pipeline_id, message=message)
    steps.blank(tx, run_ids)
    return len(run_ids)
