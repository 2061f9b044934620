"""Starting, reading and cancelling the runs of SQL pipelines and jobs."""

from datetime import date
from typing import Annotated

import msgspec
from msgspec import Struct, structs

from registry.db.database import Database, Transaction
from registry.errors import NotFound, RowmillError
from registry.kinds import registered
from registry.operations.arguments import Generation, Id, PageSize
from registry.plans.workflow import WorkflowKind
from registry.runs import runs, steps
from registry.runs.runs import Run, RunRecord
from registry.runs.states import COMPLETE, SUCCESSFUL, RunState
from registry.runs.steps import BROKEN_RULES, StepState
from registry.state import audit, pipelines
from registry.state.shown import Shown
from registry.tables.broken_rules import BrokenRule
from registry.values import Limits

RunValues = Annotated[dict[str, Annotated[str, Limits(max_length=10_000)]], Limits(max_length=100)]
RunTables = Annotated[list[Annotated[str, Limits(max_length=200)]], Limits(max_length=100)]


class RunDetails(Run, frozen=True):
    steps: list[StepState]


class OffendingRows(Struct, frozen=True):
    """A rule that a table or a step has broken, and some of the rows that break it."""

    step: str
    fault: str
    columns: list[str]
    rows: list[list[str | None]]


class RunFilter(Struct, frozen=True):
    """A filter on runs."""

    kind: WorkflowKind | None = None
    state: RunState | None = None
    # Text in `started_by`.
    started_by: str | None = None
    # The range of UTC days on which the runs were queued.
    first_day: date | None = None
    last_day: date | None = None


ANY_RUN = RunFilter()


def start(
    db: Database,
    actor: str,
    name: str,
    *,
    values: RunValues | None = None,
    full_refresh: bool = False,
    dry_run: bool = False,
    tables: RunTables | None = None,
    generation: Generation | None = None,
) -> Run:
    """Queue a run of a SQL pipeline or a job. A dry run uses the working version, and writes nothing. With `tables`,
    a SQL pipeline builds only these and the tables that depend on them. With `generation`, the run is refused
    if another has been deployed since.
    """

    def work(tx: Transaction) -> Run:
        pipeline = pipelines.locked(tx, name)
        pipeline.require_resumed()
        if not registered.KINDS[pipeline.kind].has_runs:
            raise RowmillError(f"{name} follows its source by itself; `rowmill scan {name}` has it catch up now")
        if dry_run:
            written = pipelines.version(tx, pipeline, pipeline.working_generation)
            parameters = registered.load_run_kind(pipeline.kind).dry_run_parameters(written)
        else:
            Shown(deployed=generation).require_current(pipeline)
            pipeline.require_enabled()
            pipeline.require_readable()
            assert pipeline.workflow
            parameters = pipeline.workflow.parameters
            if reason := pipeline.hold_reason or registered.revoked_author(tx, pipeline, pipeline.generation):
                raise RowmillError(f"{name} is held: {reason}")
        given = runs.checked_values(name, parameters, values or {})
        chosen = []
        if tables:
            written = pipelines.version(tx, pipeline, pipeline.working_generation if dry_run else pipeline.generation)
            chosen = registered.load_run_kind(pipeline.kind).tables_to_run(db, written, tables)
        run_id = runs.queue(
            tx, pipeline, "manual", actor, given, full_refresh=full_refresh, dry_run=dry_run, tables=chosen
        )
        details = {"tables": chosen} if chosen else {}
        audit.record(tx, actor, name, "run", run=run_id, full_refresh=full_refresh, dry_run=dry_run, **details)
        return runs.public(_run_by_id(tx, run_id or 0))

    return db.retry_on_lock(work)


def _run_by_id(tx: Transaction, run_id: int) -> RunRecord:
    if run := runs.by_id(tx, run_id):
        return run
    raise NotFound(f"there is no run {run_id}; `rowmill runs list` shows the runs")


def recent(
    db: Database,
    name: str | None = None,
    search: RunFilter = ANY_RUN,
    *,
    limit: PageSize = 100,
    before: Id | None = None,
) -> list[Run]:
    """List the runs of SQL pipelines and jobs, the newest first."""
    conditions = {
        "r.pipeline_id = %(id)s": name,
        "p.kind = %(kind)s": search.kind,
        "r.state = %(state)s": search.state,
        "strpos(lower(r.started_by), lower(%(started_by)s)) > 0": search.started_by,
        "r.queued_at >= %(first_day)s::date": search.first_day,
        "r.queued_at < %(last_day)s::date + 1": search.last_day,
        "r.id < %(before)s": before,
    }
    statement = runs.select(
        " AND ".join(text for text, value in conditions.items() if value) or "true",
        "ORDER BY r.id DESC LIMIT %(limit)s",
    )
    with db.transaction() as tx:
        pipeline_id = pipelines.named(tx, name).id if name else None
        return tx.all(Run, statement, id=pipeline_id, limit=limit, before=before, **structs.asdict(search))


def show(db: Database, run_id: Id) -> RunDetails:
    """Return one run, with the state, rows and log of each table or step."""
    with db.transaction() as tx:
        run, step_states = _run_by_id(tx, run_id), list(map(steps.public, steps.of_run(tx, run_id).values()))
    if run.finished_at and run.state not in COMPLETE and run.published is None and not run.dry_run:
        step_states = list(map(_as_unwritten, step_states))
    return RunDetails(**structs.asdict(runs.public(run)), steps=step_states)


def _as_unwritten(step: StepState) -> StepState:
    """A table is recorded as succeeded once it is computed, but it is written only together with all the others."""
    if step.type != "table" or step.state not in SUCCESSFUL:
        return step
    return structs.replace(step, state="skipped", message="computed, but not written, because the run ended first")


def offending_rows(db: Database, run_id: Id) -> list[OffendingRows]:
    """Return the rules that a run's rows have broken, each with some of those rows."""
    with db.transaction() as tx:
        step_states = steps.of_run(tx, _run_by_id(tx, run_id).id).values()
    return [
        OffendingRows(step.name, broken.fault, broken.columns, broken.rows)
        for step in step_states
        if step.note and step.figures.get(BROKEN_RULES)
        for broken in msgspec.convert(step.note.get(BROKEN_RULES, []), list[BrokenRule])
    ]


def cancel(db: Database, actor: str, run_id: Id) -> Run:
    """Stop a run. Its statement is cancelled, and a SQL pipeline's tables stay as they were."""

    def work(tx: Transaction) -> Run:
        if (run := _run_by_id(tx, run_id)).finished_at:
            raise RowmillError(f"run {run_id} has ended already, as {run.state}")
        runs.cancel(tx, run_id, actor)
        audit.record(tx, actor, run.pipeline, "cancel run", run=run_id)
        return runs.public(_run_by_id(tx, run_id))

    return db.retry_on_lock(work)
