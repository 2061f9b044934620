"""Runs a SQL pipeline: it reads one snapshot, and writes all of its tables in a database or none."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import pairwise
from typing import Any

from registry.connectors import connections
from registry.errors import counted
from registry.kinds.sql import deliveries, graphs
from registry.kinds.sql.building import Build, NodeFailed
from registry.kinds.sql.declaration import SqlPipeline
from registry.kinds.sql.deliveries import Delivery
from registry.kinds.sql.nodes import Node
from registry.runs import runs, steps
from registry.runs.leased_run import LeasedRun, RunOutcome
from registry.runs.states import RunState
from registry.runs.steps import BROKEN_RULES
from registry.tables import broken_rules, workspace
from registry.tables.broken_rules import BrokenRule
from registry.tables.workspace import Staged
from registry.tables.writes import RefreshScope, Written


class _StepRecorder:
    """Records the progress of each node. These transactions are outside the run's own, so they show at once."""

    def __init__(self, leased_run: LeasedRun, nodes: Sequence[Node]) -> None:
        self._leased_run = leased_run
        # For each node, the node that starts as soon as it is staged. One transaction records both events.
        self._successors = {
            node.name: successor.name
            for node, successor in pairwise(nodes)
            if not node.validation and successor.use == "rows" and not successor.connection
        }

    def _record(
        self, node: Node, state: RunState, message: str | None = None, *, starting: str | None = None, **fields: Any
    ) -> None:
        with self._leased_run.transaction() as tx:
            tx.script("SET LOCAL synchronous_commit = off")
            steps.record(tx, self._leased_run.run.id, node.name, state, message, **fields)
            if starting:
                steps.record(tx, self._leased_run.run.id, starting, "running")

    def started(self, node: Node) -> None:
        if node.use == "rows" and node.name not in self._successors.values():
            self._record(node, "running", log=[f"reading from {node.connection}"] if node.connection else [])

    def staged(self, node: Node, staged: Staged) -> None:
        successor = self._successors.get(node.name)
        if node.use == "rows":
            line = f"staged {counted(staged.rows)} of {counted(len(staged.columns), 'column')}"
            self._record(node, "succeeded", figures={"rows_read": staged.rows}, log=[line], starting=successor)
        else:
            self._record(
                node, "skipped", "read as it is" if node.use == "published" else "not needed", starting=successor
            )

    def checked(self, node: Node, broken: list[BrokenRule]) -> None:
        faults = broken_rules.summary(broken)
        self._record(
            node,
            "with_warnings" if broken else "succeeded",
            faults or None,
            figures={BROKEN_RULES: len(broken)},
            log=[] if broken else ["its rows meet their rules"],
            note={BROKEN_RULES: broken} if broken else None,
        )


def run_sql_pipeline(leased_run: LeasedRun, declaration: SqlPipeline) -> RunOutcome:
    db, run = leased_run.db, leased_run.run
    assert run.started_at
    graph = graphs.compile_graph(
        declaration, db.settings.connections, graphs.values_for(declaration, run.values, run.started_at)
    )
    if run.tables:
        graph = graph.starting_at(run.tables)
    with leased_run.transaction() as tx:
        steps.create(
            tx, run.id, [(node.name, node.type, list(node.needs.values())) for node in graph.nodes], afresh=True
        )
    refresh: RefreshScope = "no" if not run.full_refresh else "columns" if run.values else "rows"
    recorder = _StepRecorder(leased_run, graph.nodes)
    build, written = Build(graph, recorder.started, recorder.staged, refresh, recorder.checked), {}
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
                delivery = Delivery(remotes, graph.built, run.pipeline)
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
        warnings = {name: s.message for name, s in steps.of_run(tx, run.id).items() if s.state == "with_warnings"}
        for name, rows in written.items():
            state: RunState = "with_warnings" if name in warnings else "succeeded"
            figures, line = rows.figures(is_dry=run.dry_run), rows.log_line(is_dry=run.dry_run)
            steps.record(tx, run.id, name, state, warnings.get(name), figures=figures, log=[line])
    if warnings:
        return RunOutcome("with_warnings", "; ".join(f"{name}: {message}" for name, message in warnings.items()))
    return RunOutcome("succeeded")
