"""Looking at a SQL pipeline without running it: its graph, its problems and its first rows."""

from collections.abc import Mapping
from datetime import UTC, datetime

import psycopg

from registry.connectors import connections
from registry.db.database import Database
from registry.errors import Invalid, NotFound, Problem, RowmillError, suggest
from registry.kinds.outlines import REMOTE_ROWS, OutlineNode, Sample, Sketch
from registry.kinds.sql import deliveries, graphs
from registry.kinds.sql.building import Build
from registry.kinds.sql.declaration import SqlPipeline
from registry.runs.run_limiter import RunLimiter
from registry.tables import workspace
from registry.tables.workspace import Workspace

SAMPLE_ROWS = 50
_SECONDS = 60


def sketch(db: Database, declaration: SqlPipeline) -> Sketch:
    """Return the graph, and the problems that PostgreSQL finds when it runs the graph on no rows. Raises Invalid."""
    graph = graphs.outline(declaration, db.settings.connections)
    limiter, build, problems = RunLimiter(db.settings, at_most=_SECONDS), Build(graph), []
    try:
        with connections(db, limiter) as remotes:
            build.extract(remotes, max_rows=0)
            # The grants are rolled back too, since this declaration may never be saved.
            with db.transaction(bulk=True) as tx:
                deliveries.locate(tx, db.settings, graph)
                (space := Workspace(db, tx, limiter)).sandbox.admit(tx, graph.reads)
                space.reset_session()
                build.stage(space, max_rows=0)
                raise psycopg.Rollback
    except Invalid as invalid:
        problems = invalid.problems
    except RowmillError as error:
        problems = [Problem((), str(error))]
    nodes = [
        OutlineNode(
            node.name,
            node.type,
            list(node.needs.values()),
            [*map(str, node.reads.values()), *filter(None, [node.connection])],
            str(node.write.table) if node.write else None,
            build.staged[node.name].columns if node.name in build.staged else {},
        )
        for node in graph.nodes
    ]
    return Sketch(problems, nodes, declaration.run_names)


def sample(
    db: Database, name: str, declaration: SqlPipeline, only: str | None, values: Mapping[str, str]
) -> list[Sample]:
    """Return the first rows of each table and stage, or `only` of one table, stage or file. Raises Invalid."""
    placeholders = graphs.values_for(declaration, values, datetime.now(UTC))
    graph = graphs.compile_graph(declaration, db.settings.connections, placeholders)
    shown = [node for node in graph.nodes if only in (None, node.name) or only == node.select.at[-1]]
    if only and not shown:
        known = [*declaration.files, *(node.name for node in graph.nodes)]
        raise NotFound(f"{name} has no table, stage or file {only!r}{suggest(only, known)}")
    needed = graph.up_to([node.name for node in shown])
    limiter, build = RunLimiter(db.settings, declaration.limits, at_most=_SECONDS), Build(needed)
    with connections(db, limiter) as remotes:
        build.extract(remotes, max_rows=REMOTE_ROWS)
        with workspace.opened(db, limiter, needed.reads, is_dry=True) as space:
            build.stage(space, max_final_rows=SAMPLE_ROWS)
            rows = {node.name: space.texts(build.staged[node.name], SAMPLE_ROWS) for node in shown}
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
