"""A run of a SQL pipeline: one snapshot, and all of its tables or none."""

from collections.abc import Mapping

from registry.connectors import connections
from registry.errors import counted
from registry.kinds.sql import graphs
from registry.kinds.sql.building import Build, Failed
from registry.kinds.sql.declaration import SqlPipeline
from registry.kinds.sql.graphs import Node
from registry.runs import runs, steps
from registry.runs.leased_run import End, Tenure
from registry.tables import workspace
from registry.tables.workspace import Staged
from registry.tables.writes import Refresh, Written


def carry_out(tenure: Tenure, declaration: SqlPipeline) -> End:
    db, run = tenure.db, tenure.run

    def began(node: Node) -> None:
        with tenure.transaction() as tx:
            tx.script("SET LOCAL synchronous_commit = off")
            steps.record(
                tx, run.id, node.name, "running", log=[f"reading from {node.connection}"] if node.connection else []
            )

    def ended(node: Node, staged: Staged) -> None:
        with tenure.transaction() as tx:
            tx.script("SET LOCAL synchronous_commit = off")
            line = f"staged {counted(staged.rows)} of {counted(len(staged.columns), 'column')}"
            steps.record(tx, run.id, node.name, "succeeded", figures={"rows_read": staged.rows}, log=[line])

    assert run.started_at
    graph = graphs.compile_graph(
        declaration, db.settings.connections, graphs.values_for(declaration, run.values, run.started_at)
    )
    with tenure.transaction() as tx:
        steps.lay_out(
            tx, run.id, [(node.name, node.type, list(node.needs.values())) for node in graph.nodes], afresh=True
        )
    refresh: Refresh = "no" if not run.full_refresh else "columns" if run.values else "rows"
    build, written = Build(graph, began, ended, refresh), {}
    try:
        with connections(db, tenure.allowance) as remotes:
            build.extract(remotes)
            with workspace.opened(db, tenure.allowance, graph.reads, is_dry=run.dry_run) as space:
                build.stage(space)
                written = build.publish(space, run.pipeline)
                tenure.allowance.check()
                if not run.dry_run:
                    # In the same transaction, so that a run which is tried again knows whether it has published.
                    tenure.fence(space.tx)
                    runs.note_published(space.tx, run, written)
    except Failed as failed:
        with tenure.transaction() as tx:
            steps.record(tx, run.id, failed.name, "failed", str(failed), log=[str(failed), "no table was changed"])
        raise
    return conclude(tenure, written)


def conclude(tenure: Tenure, written: Mapping[str, Written]) -> End:
    run = tenure.run
    with tenure.transaction() as tx:
        for name, rows in written.items():
            figures, line = rows.figures(is_dry=run.dry_run), rows.log_line(is_dry=run.dry_run)
            steps.record(tx, run.id, name, "succeeded", figures=figures, log=[line])
    return End("succeeded")
