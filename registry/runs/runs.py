"""A run's life: queued, taken by a worker, perhaps put aside and taken again, and finished."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.errors import RowmillError, suggest
from registry.state import counters, pipelines
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.tables.writes import Written

sql = Statements(__file__)

RunState = Literal["queued", "running", "succeeded", "with_warnings", "failed", "skipped", "cancelled"]
Cause = Literal["manual", "deploy", "schedule", "change", "after", "job"]
GOOD: tuple[RunState, ...] = ("succeeded", "with_warnings")

MAX_QUEUED_JOB_RUNS, MAX_QUEUED_RUNS = 3, 1000
MAX_DEPTH = 3
MAX_MESSAGE_CHARACTERS = 4000


class Run(Struct, frozen=True):
    id: int
    pipeline: str
    kind: str
    generation: int
    state: RunState
    # Why it failed, was skipped or stopped early.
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


class RunRecord(Run, frozen=True):
    pipeline_id: int
    depth: int
    cancelled_by: str | None
    crashes: int
    retries: int
    published: dict[str, Written] | None


def select(where: str, tail: str = "") -> str:
    """A statement that gives runs `r` of pipelines `p`."""
    return sql.script("runs", where=where, tail=tail)


def by_id(tx: Transaction, run_id: int) -> RunRecord | None:
    return tx.first(RunRecord, select("r.id = %(id)s"), id=run_id)


def latest(tx: Transaction, pipeline_ids: Sequence[int]) -> dict[int, Run]:
    """Each pipeline's newest run that has started."""
    found = tx.all(RunRecord, select(f"r.id = ANY(ARRAY({sql('latest')}))"), ids=pipeline_ids) if pipeline_ids else []
    return {run.pipeline_id: public(run) for run in found}


def public(run: RunRecord) -> Run:
    return Run(*(getattr(run, member) for member in Run.__struct_fields__))


def checked_values(name: str, parameters: Mapping[str, str | None], given: Mapping[str, str]) -> dict[str, str]:
    for member in given.keys() - parameters.keys():
        raise RowmillError(f"{name} takes no value {member!r}{suggest(member, parameters)}")
    values = dict(parameters) | dict(given)
    if missing := [member for member, value in values.items() if value is None]:
        raise RowmillError(
            f"{name} needs a value for {', '.join(f'run.{m}' for m in missing)}; give it with --set {missing[0]}=VALUE"
        )
    return {member: value for member, value in values.items() if value is not None}


def queue(
    tx: Transaction,
    pipeline: Pipeline,
    cause: Cause,
    started_by: str,
    values: Mapping[str, str],
    *,
    full_refresh: bool = False,
    dry_run: bool = False,
    parent: RunRecord | None = None,
) -> int | None:
    """The pipeline must be locked. Returns the run, unless one that is queued already does the same."""
    overlap = pipeline.workflow.overlap if pipeline.workflow else "coalesce"
    ((running, queued, has_twin),) = tx.tuples(sql("under_way"), id=pipeline.id, cause=cause)
    skipped = None
    if cause in ("schedule", "after") and overlap == "coalesce" and has_twin:
        return None
    # A step waits its turn, since the job that it belongs to depends on it.
    if overlap == "skip" and running + queued and not parent:
        skipped = "another run was still going, and its overlap is skip"
    elif (
        queued
        >= (most := MAX_QUEUED_JOB_RUNS if overlap == "queue" and not parent else MAX_QUEUED_RUNS) + (not running)
        and cause != "change"
    ):
        skipped = f"{most:,} runs were waiting already"
    run_id: int | None = tx.value(
        sql("queue"),
        id=pipeline.id,
        generation=pipeline.working_generation if dry_run else pipeline.generation,
        cause=cause,
        started_by=started_by,
        values=as_json(values),
        full_refresh=full_refresh,
        dry_run=dry_run,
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
    """Nobody is there to be refused, so a run that lacks a value is queued, and fails by its name."""
    if pipeline.workflow is None:
        return  # It cannot be decoded. That holds the pipeline, and must not fail the run that it follows.
    defaults = {name: value for name, value in pipeline.workflow.parameters.items() if value is not None}
    queue(tx, pipeline, cause, started_by, defaults | dict(values or {}))


def take(tx: Transaction, lease: Lease) -> RunRecord | None:
    """A run that starts now is of the generation that is deployed now."""
    run_id = tx.value(sql("take"), lease_id=lease.id)
    return by_id(tx, run_id) if run_id else None


def cancellation(tx: Transaction, lease: Lease) -> list[str | None]:
    """Nothing if the lease is lost, and otherwise who has cancelled its run."""
    return tx.column(sql("standing"), **lease._asdict())


def has_run(tx: Transaction, pipeline: Pipeline) -> bool:
    return bool(tx.value(sql("has_run"), id=pipeline.id, generation=pipeline.generation))


def snooze(tx: Transaction, run: RunRecord, seconds: float, *, is_retry: bool = False) -> None:
    tx.run(sql("put_aside"), id=run.id, seconds=seconds, retries=run.retries + 1 if is_retry else 0)


def note_published(tx: Transaction, run: RunRecord, written: Mapping[str, Written]) -> None:
    tx.run(sql("note_published"), id=run.id, written=as_json(written))


def cancel(tx: Transaction, run_id: int, actor: str) -> None:
    """A running one is stopped by its worker."""
    state = tx.value(sql("cancel"), id=run_id, actor=actor)
    if state == "queued" and (run := by_id(tx, run_id)):
        finish(tx, run, "cancelled", f"cancelled by {actor}")


def finish(tx: Transaction, run: RunRecord, state: RunState, message: str | None = None) -> None:
    message = message and message[:MAX_MESSAGE_CHARACTERS].replace("\0", "")
    values: dict[str, Any] = {"id": run.id, "state": state, "message": message, "pipeline_id": run.pipeline_id}
    tx.run(sql("finish"), **values)
    for child_id in tx.column(sql("awaited_children"), id=run.id):
        cancel(tx, child_id, f"run {run.id} of {run.pipeline}")
    if run.dry_run or not (ended := by_id(tx, run.id)):
        return
    counters.add(
        tx, run.pipeline_id, {f"runs:{state}": 1, "run_seconds": ended.seconds or 0, "rows_written": ended.rows_written}
    )
    tx.run(sql("note_progress"), wrote=ended.rows_written > 0, **values)
    if state in GOOD:
        tx.run(sql("remember"), **values)
        for name in tx.column(sql("followers"), name=run.pipeline):
            trigger(tx, pipelines.locked(tx, name), "after", f"job:{run.pipeline}")
