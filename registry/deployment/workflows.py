"""Checking a SQL pipeline or a job against the live database and the settings, and making it the one that runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from registry.connectors import connections
from registry.db.catalog import Catalog
from registry.db.database import Database, Transaction
from registry.db.names import TableName
from registry.db.statements import quoted
from registry.errors import Busy, Invalid, Location, Problem, RowmillError, Unreachable
from registry.kinds.job.declaration import Job
from registry.kinds.sql import graphs
from registry.kinds.sql.building import Build, NodeFailed
from registry.kinds.sql.declaration import SqlPipeline
from registry.kinds.sql.graphs import Graph
from registry.plans import firings
from registry.plans.workflow import Watch, Workflow
from registry.runs import runs
from registry.runs.run_limiter import RunLimiter, raised_limits
from registry.state import pipeline_updates, pipelines
from registry.state.pipelines import Pipeline
from registry.tables import outputs
from registry.tables.workspace import Workspace

_CHECK_SECONDS = 60


@dataclass
class Checked:
    workflow: Workflow
    notes: list[str] = field(default_factory=list)


class _Problems(list[Problem]):
    @contextmanager
    def at(self, *at: str | int) -> Iterator[None]:
        try:
            yield
        except Invalid as invalid:
            self.extend(replace(problem, at=(*at, *problem.at)) for problem in invalid.problems)
        except (Busy, Unreachable):
            raise
        except RowmillError as error:
            self.append(Problem(at, str(error)))


def check(
    db: Database, tx: Transaction, declaration: SqlPipeline | Job, *, adopt: bool = False, make_tables: bool = False
) -> Checked:
    """It claims the tables that are written, and with `make_tables` creates the missing ones. Raises Invalid."""
    problems = _Problems(raised_limits(db.settings, declaration.limits))
    if declaration.trigger.job:
        with problems.at("trigger", "job"):
            if not pipelines.named(tx, declaration.trigger.job).works_in_runs:
                raise RowmillError("should be a job or a SQL pipeline")
    checked = (
        _job(db, tx, declaration, adopt, problems)
        if isinstance(declaration, Job)
        else _sql(db, tx, declaration, adopt, make_tables, problems)
    )
    if problems:
        raise Invalid(problems)
    return checked


def _sql(
    db: Database, tx: Transaction, declaration: SqlPipeline, adopt: bool, make_tables: bool, problems: _Problems
) -> Checked:
    graph = graphs.outline(declaration, db.settings.connections)
    if not graph.writes:
        raise Invalid(declaration.missing_fields())
    written = []
    for node in graph.nodes:
        if node.write and not node.write.is_dynamic:
            try:
                written.append(outputs.qualified(tx, node.write.table))
                outputs.claim(tx, declaration.name, written[-1], adopt=adopt)
            except RowmillError as error:
                problems.append(
                    node.select.problem(str(error)) if node.type == "table" else Problem(("destination",), str(error))
                )
    reads = [facts.table for table in graph.reads if (facts := Catalog(tx).facts(table))]
    watches, notes = _watches(tx, declaration, reads, written, problems), []
    if not problems:
        with problems.at():
            notes = _rehearse(db, tx, declaration, graph, make_tables)
    parameters: dict[str, str | None] = dict.fromkeys(declaration.run_names)
    if parameters and declaration.trigger.kind in ("schedule", "after"):
        problems.append(
            Problem(("trigger",), f"gives no value for run.{declaration.run_names[0]}; use vars or fn.today()")
        )
    remote = [
        f"{node.connection}.{node.name.removeprefix(f'{node.connection}.')}" for node in graph.nodes if node.connection
    ]
    trigger = declaration.trigger
    return Checked(
        Workflow(
            trigger.schedule,
            trigger.job,
            [],
            "coalesce",
            watches,
            parameters,
            [*map(str, reads), *remote],
            list(map(str, written)),
        ),
        notes,
    )


def _rehearse(db: Database, tx: Transaction, declaration: SqlPipeline, graph: Graph, make_tables: bool) -> list[str]:
    """A dry run on no rows, in which PostgreSQL checks every name and type. No table that exists is written."""
    limiter, build, notes = (
        RunLimiter(
            db.settings, declaration.limits.model_copy(update={"seconds": None, "bytes": None}), at_most=_CHECK_SECONDS
        ),
        Build(graph),
        [],
    )
    tx.script(f"SET LOCAL idle_in_transaction_session_timeout = '{2 * _CHECK_SECONDS}s'")
    with connections(db, limiter) as remotes:
        build.extract(remotes, max_rows=0)
        with tx.connection.transaction(force_rollback=not make_tables):
            workspace = Workspace(db, tx, limiter)
            workspace.sandbox.admit(tx, graph.reads)
            workspace.reset_session()
            build.stage(workspace, max_rows=0)
            for node in graph.nodes:
                try:
                    build.dry_run_one(workspace, declaration.name, node, keep=make_tables)
                except NodeFailed as failed:
                    if not failed.needs_full_refresh:
                        raise
                    notes.append(failed.problems[0].message)
            tx.script(f"DISCARD TEMP; {db.preamble(bulk=True)}")
    return notes


def _watches(
    tx: Transaction, declaration: SqlPipeline, reads: list[TableName], written: list[TableName], problems: _Problems
) -> list[Watch]:
    asked: dict[Location, tuple[TableName, Mapping[str, str] | None]] = {
        ("sources", alias): (TableName.parse(source.table), source.run_mapping)
        for alias, source in declaration.sources.items()
        if source.trigger_on_update
    }
    if declaration.trigger.kind == "change" and not asked:
        asked = {("trigger", str(table)): (table, None) for table in reads if table not in written}
        problems += [Problem(("trigger",), "kind: change needs a source in this database")] * (not asked)
    watches = {}
    for at, (name, declared) in asked.items():
        with problems.at(*at[: 1 + (at[0] == "sources")]):
            table = Catalog(tx).table(name)
            if table is None or table.facts.kind not in "rp" or table.name in written:
                raise RowmillError(
                    f"{name} cannot start runs: that takes a table of this database, and not the pipeline's own"
                )
            if not table.facts.owned:
                raise RowmillError(
                    f"capture needs the rights of the owner of {name}; GRANT {quoted(table.facts.owner)} TO this role"
                )
            mapping = {each: each for each in declaration.run_names if each in table.attributes} | dict(declared or {})
            for column in mapping.values():
                if column not in table.attributes:
                    raise RowmillError(table.lacks(column))
            for each in (each for each in declaration.run_names if each not in mapping):
                raise RowmillError(
                    f"an update of {name} gives no value for run.{each}; name its column under run_mapping"
                )
            watches[table.name] = Watch(table.name.sql, {each: mapping[each] for each in declaration.run_names})
    return list(watches.values())


def _job(db: Database, tx: Transaction, job: Job, adopt: bool, problems: _Problems) -> Checked:
    problems += job.missing_fields()
    written = []
    for position, step in enumerate(job.steps):
        with problems.at("steps", position):
            step.check(tx, db.settings, job.name)
            for table in step.writes():
                written.append(outputs.qualified(tx, table))
                outputs.claim(tx, job.name, written[-1], adopt=adopt)
    starts = list(dict.fromkeys(filter(None, (step.starts() for step in job.steps))))
    named = [TableName.parse(name) for step in job.steps for name in step.reads()]
    reads = list(dict.fromkeys(str(facts.table if (facts := Catalog(tx).facts(name)) else name) for name in named))
    return Checked(
        Workflow(
            job.trigger.schedule,
            job.trigger.job,
            starts,
            job.overlap,
            [],
            job.parameters,
            reads,
            list(dict.fromkeys(map(str, written))),
        )
    )


def install(tx: Transaction, pipeline: Pipeline, workflow: Workflow, generation: int) -> Pipeline:
    """The registry and the pipeline must be locked. Raises Invalid."""
    earlier = pipeline.workflow
    if earlier is None or earlier.schedule != workflow.schedule:
        pipeline_updates.schedule_firing(tx, pipeline.id, firings.next_firing(workflow.schedule, tx.now()))
    if earlier is None or earlier.watches != workflow.watches:
        pipeline_updates.request_reconcile(tx, pipeline.id)
    pipeline = pipeline_updates.install_workflow(tx, pipeline, workflow, generation)
    outputs.release(tx, pipeline.name, [TableName.parse(table).sql for table in workflow.writes])
    _refuse_endless_runs(tx)
    return pipeline


def _refuse_endless_runs(tx: Transaction) -> None:
    workflows = {each.name: each.workflow for each in pipelines.every(tx) if each.workflow}
    follows = {
        name: [*each.starts, *(other for other, its in workflows.items() if its.after == name)]
        for name, each in workflows.items()
    }
    try:
        order = list(TopologicalSorter(follows).static_order())
    except CycleError as error:
        raise Invalid(
            [Problem((), f"these would run each other in a loop: {' -> '.join(reversed(error.args[1]))}")]
        ) from None
    levels: dict[str, int] = {}
    for name in (name for name in order if name in workflows and workflows[name].overlap != "coalesce"):
        levels[name] = 1 + max((levels.get(started, 0) for started in workflows[name].starts), default=0)
        if levels[name] > runs.MAX_DEPTH:
            raise Invalid(
                [
                    Problem(
                        ("steps",), f"jobs may nest {runs.MAX_DEPTH} levels deep, and {name} would have {levels[name]}"
                    )
                ]
            )
