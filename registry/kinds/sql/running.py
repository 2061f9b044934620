"""Runs a SQL pipeline: it reads one snapshot, and writes all of its tables in a database or none."""

from collections.abc import Mapping
from hashlib import sha256

from registry.connectors import connections
from registry.errors import counted
from registry.kinds.sql import deliveries, graphs
from registry.kinds.sql.building import Build, NodeFailed
from registry.kinds.sql.declaration import SqlPipeline
from registry.kinds.sql.deliveries import Delivery
from registry.kinds.sql.nodes import Node
from registry.runs import runs, steps
from registry.runs.leased_run import LeasedRun, RunOutcome
from registry.tables import workspace
from registry.tables.workspace import Staged
from registry.tables.writes import RefreshScope, Written


def run_sql_pipeline(leased_run: LeasedRun, declaration: SqlPipeline) -> RunOutcome:
    db, run = leased_run.db, leased_run.run

    def record_start(node: Node) -> None:
        with leased_run.transaction() as tx:
            tx.script("SET LOCAL synchronous_commit = off")
            steps.record(
                tx, run.id, node.name, "running", log=[f"reading from {node.connection}"] if node.connection else []
            )

    def record_staged(node: Node, staged: Staged) -> None:
        with leased_run.transaction() as tx:
            tx.script("SET LOCAL synchronous_commit = off")
            line = f"staged {counted(staged.rows)} of {counted(len(staged.columns), 'column')}"
            steps.record(tx, run.id, node.name, "succeeded", figures={"rows_read": staged.rows}, log=[line])

    assert run.started_at
    graph = graphs.compile_graph(
        declaration, db.settings.connections, graphs.values_for(declaration, run.values, run.started_at)
    )
    with leased_run.transaction() as tx:
        steps.create(
            tx, run.id, [(node.name, node.type, list(node.needs.values())) for node in graph.nodes], afresh=True
        )
    refresh: RefreshScope = "no" if not run.full_refresh else "columns" if run.values else "rows"
    build, written = Build(graph, record_start, record_staged, refresh), {}
    receipt = None if run.dry_run else sha256(f"{run.id} {run.queued_at.timestamp()}".encode()).hexdigest()[:32]
    try:
        if db.settings.connections:
            with db.transaction() as tx:
                deliveries.locate(tx, db.settings, graph)
        with connections(db, leased_run.limiter) as remotes:
            build.extract(remotes)
            with workspace.opened(db, leased_run.limiter, graph.reads, is_dry=run.dry_run) as space:
                build.stage(space)
                # Other databases are slower to write, so they come before this database's tables are locked.
                delivery = Delivery(remotes, graph, run.pipeline)
                written = delivery.write(space, build.staged, refresh, receipt)
                written |= build.publish(space, run.pipeline)
                leased_run.limiter.check()
                if not run.dry_run:
                    # This commits with the rows, so that a repeated attempt knows whether they were published.
                    leased_run.fence(space.tx)
                    runs.note_published(space.tx, run, written)
                    # After a crash between these commits and this database's, the next attempt writes everything again.
                    delivery.commit()
    except NodeFailed as failed:
        with leased_run.transaction() as tx:
            is_local = not any(node.publishes_to for node in graph.nodes)
            effect = "no table was changed" if is_local else "no new rows were published"
            steps.record(tx, run.id, failed.name, "failed", str(failed), log=[str(failed), effect])
        raise
    return record_published(leased_run, written)


def record_published(leased_run: LeasedRun, written: Mapping[str, Written]) -> RunOutcome:
    """Record what was written to each table. A repeated attempt of a run that has published does only this."""
    run = leased_run.run
    with leased_run.transaction() as tx:
        for name, rows in written.items():
            figures, line = rows.figures(is_dry=run.dry_run), rows.log_line(is_dry=run.dry_run)
            steps.record(tx, run.id, name, "succeeded", figures=figures, log=[line])
    return RunOutcome("succeeded")
