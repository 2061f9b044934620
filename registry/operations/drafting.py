"""Help with writing a SQL pipeline or a job: its graph, its problems, and a SQL pipeline's first rows."""

from datetime import UTC, datetime
from typing import Any

import psycopg
from msgspec import Struct

from registry.connectors import connections
from registry.db.database import Database
from registry.db.retries import restarts_after_giving_way
from registry.declarations.workflows import RunLimits
from registry.errors import Invalid, NotFound, Problem, RowmillError, invalid_declaration, suggest
from registry.kinds.job.declaration import Job
from registry.kinds.parsing import parse_declaration
from registry.kinds.sql import graphs
from registry.kinds.sql.building import Build
from registry.kinds.sql.declaration import SqlPipeline
from registry.operations.running import Values
from registry.runs.run_limiter import RunLimiter
from registry.state import pipelines
from registry.tables import workspace
from registry.tables.workspace import Workspace

SAMPLE_ROWS, REMOTE_ROWS = 50, 200
_SECONDS = 60


class Part(Struct, frozen=True):
    """A table, stage or step in the graph."""

    name: str
    type: str
    needs: list[str]
    reads: list[str]
    writes: str | None


class Outline(Struct, frozen=True):
    problems: list[str]
    parts: list[Part]
    # The values that a run needs.
    values: list[str]


class Sample(Struct, frozen=True):
    """The first rows of one table or stage."""

    name: str
    type: str
    columns: dict[str, str]
    # Values are text, and long ones are shortened.
    rows: list[list[str | None]]
    # Whether the sample was built from only the first rows of a table in another database.
    is_partial: bool


def _sql_pipeline(written: Any) -> SqlPipeline:
    if not isinstance(declaration := parse_declaration(written), SqlPipeline):
        raise Invalid([Problem(("kind",), "should be sql")])
    return declaration


def outline(db: Database, written: dict[str, Any]) -> Outline:
    """Return the graph and the problems of a SQL pipeline or a job, which need not be saved. No row is read."""
    try:
        if written.get("kind") == "job":
            return _outline_job(Job.parse(written))
        declaration = _sql_pipeline(written)
        graph = graphs.outline(declaration, db.settings.connections)
    except Invalid as invalid:
        return Outline(list(map(str, invalid.problems)), [], [])
    parts = [
        Part(
            node.name,
            node.type,
            list(node.needs.values()),
            [*map(str, node.reads.values()), *filter(None, [node.connection])],
            str(node.write.table) if node.write else None,
        )
        for node in graph.nodes
    ]
    limiter, build, problems = RunLimiter(db.settings, RunLimits(), at_most=_SECONDS), Build(graph), []
    try:
        with connections(db, limiter) as remotes:
            build.extract(remotes, max_rows=0)
            # The grants are rolled back too, since this declaration may never be saved.
            with db.transaction(bulk=True) as tx:
                (space := Workspace(db, tx, limiter)).sandbox.admit(tx, graph.reads)
                space.reset_session()
                build.stage(space, max_rows=0)
                raise psycopg.Rollback
    except RowmillError as error:
        problems = str(error).splitlines()
    return Outline(problems, parts, declaration.run_names)


def _outline_job(job: Job) -> Outline:
    parts = [
        Part(step.name, step.type, step.needs(), step.reads(), next(map(str, step.writes()), None))
        for step in job.steps
    ]
    return Outline([], parts, [name for name, default in job.parameters.items() if default is None])


@restarts_after_giving_way
def sample(
    db: Database,
    name: str,
    *,
    only: str | None = None,
    values: Values | None = None,
    written: dict[str, Any] | None = None,
) -> list[Sample]:
    """Return the first 50 rows of each table or stage of a SQL pipeline. Nothing is written.

    `only` names one table, stage or file. The working version is used, unless `written` gives a declaration.
    """
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        written = written or pipelines.version(tx, pipeline, pipeline.working_generation)
    try:
        declaration = _sql_pipeline(written)
        graph = graphs.compile_graph(
            declaration, db.settings.connections, graphs.values_for(declaration, values or {}, datetime.now(UTC))
        )
        shown = [node for node in graph.nodes if only in (None, node.name) or only == node.select.at[-1]]
        if only and not shown:
            raise NotFound(
                f"{name} has no table, stage or file"
                f" {only!r}{suggest(only, [*declaration.files, *(n.name for n in graph.nodes)])}"
            )
        needed = graph.up_to([node.name for node in shown])
        limiter, build = RunLimiter(db.settings, declaration.limits, at_most=_SECONDS), Build(needed)
        with connections(db, limiter) as remotes:
            build.extract(remotes, max_rows=REMOTE_ROWS)
            with workspace.opened(db, limiter, needed.reads, is_dry=True) as space:
                build.stage(space, max_final_rows=SAMPLE_ROWS)
                rows = {node.name: space.texts(build.staged[node.name], SAMPLE_ROWS) for node in shown}
    except Invalid as invalid:
        raise invalid_declaration(name, invalid, "fix the declaration before previewing") from None
    truncated = {node.name for node in needed.nodes if node.connection and build.staged[node.name].rows == REMOTE_ROWS}
    return [
        Sample(
            node.name,
            node.type,
            build.staged[node.name].columns,
            rows[node.name],
            any(upstream.name in truncated for upstream in needed.up_to([node.name]).nodes),
        )
        for node in shown
    ]
