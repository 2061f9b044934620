"""Builds a SQL pipeline's graph in a workspace, for a run, a dry run, a preview, or a check without rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import psycopg

from registry.connectors import Connections
from registry.db.errors import CONFLICTS, is_disconnect, is_lock_timeout, message_for_user
from registry.db.retries import retry
from registry.db.spool import Spool
from registry.errors import Invalid, RowmillError, Unreachable
from registry.kinds.sql.nodes import Graph, Node
from registry.runs.run_limiter import Stopped
from registry.tables.outputs import NeedsFullRefresh
from registry.tables.publishing import after_merge, dry_run, publish
from registry.tables.workspace import Staged, Workspace
from registry.tables.writes import RefreshScope, TableWrite, Written

_LOCK_ATTEMPTS = 25


class NodeFailed(Invalid):
    """An error in one node of the graph, located in that node's SELECT."""

    def __init__(self, node: Node, cause: Exception) -> None:
        text = message_for_user(cause)
        if isinstance(cause, psycopg.errors.DependentObjectsStillExist):
            text += f": {cause.diag.message_detail}"
        text = text if isinstance(cause, NeedsFullRefresh) else f"{node.name}: {text}"
        super().__init__(cause.problems if isinstance(cause, Invalid) else [node.select.problem(text)])
        self.name, self.needs_full_refresh = node.name, isinstance(cause, NeedsFullRefresh)


@contextmanager
def attributing_errors_to(node: Node) -> Iterator[None]:
    try:
        yield
    except (Stopped, Unreachable, *CONFLICTS):
        raise
    except (RowmillError, psycopg.Error) as error:
        if is_disconnect(error):
            raise
        raise NodeFailed(node, error) from None


class Build:
    """Extracts, stages and publishes the nodes of a graph, in that order. Its methods raise NodeFailed."""

    def __init__(
        self,
        graph: Graph,
        on_start: Callable[[Node], None] = lambda _: None,
        on_staged: Callable[[Node, Staged], None] = lambda *_: None,
        refresh: RefreshScope = "no",
    ) -> None:
        self._refresh = refresh
        self._readable: dict[str, str] = {}
        self._graph, self._on_start, self._on_staged = graph, on_start, on_staged
        self._spools: dict[str, Spool] = {}
        self.staged: dict[str, Staged] = {}

    def extract(self, connections: Connections, max_rows: int | None = None) -> None:
        """Spool the rows of the nodes that read other databases, before this database's snapshot is taken."""
        for node in self._graph.nodes:
            if node.connection:
                self._on_start(node)
                with attributing_errors_to(node):
                    self._spools[node.name] = connections.spool(node.connection, node.select.text, max_rows)
        connections.close()

    def stage(self, workspace: Workspace, max_rows: int | None = None, max_final_rows: int | None = None) -> None:
        """Stage every node's rows. `max_final_rows` replaces `max_rows` for the nodes that no other node reads."""
        needed = {name for node in self._graph.nodes for name in node.needs.values()}
        for node in self._graph.nodes:
            relations = {written: resolved.sql for written, resolved in node.reads.items() if written != resolved}
            relations |= {written: self._readable[name] for written, name in node.needs.items()}
            with attributing_errors_to(node):
                if node.connection:
                    staged = workspace.load(self._spools[node.name])
                else:
                    self._on_start(node)
                    staged = workspace.select(
                        node.select,
                        relations,
                        max_rows if node.name in needed or max_final_rows is None else max_final_rows,
                    )
                if node.name in needed:
                    keeps_rows = max_rows is None and self._refresh != "rows"
                    table = (
                        after_merge(workspace, node.write, staged)
                        if node.write and node.write.mode == "merge" and keeps_rows
                        else staged.table
                    )
                    workspace.tx.script(f"ANALYZE {table}; GRANT SELECT ON {table} TO {workspace.sandbox.role}")
                    self._readable[node.name] = table
            self.staged[node.name] = staged
            self._on_staged(node, staged)

    def _write_of(self, node: Node) -> TableWrite:
        assert node.write
        return replace(node.write, sources=self._graph.up_to([node.name]).reads)

    def _publish_one(self, workspace: Workspace, pipeline: str, node: Node) -> Written:
        with attributing_errors_to(node):
            return publish(workspace, pipeline, self._write_of(node), self.staged[node.name], self._refresh)

    def dry_run_one(self, workspace: Workspace, pipeline: str, node: Node, *, keep: bool) -> None:
        """Check that the node's table would accept its rows. With `keep`, a missing table is created."""
        if node.write and not node.write.is_dynamic:
            with attributing_errors_to(node), workspace.tx.savepoint():
                dry_run(workspace, pipeline, self._write_of(node), self.staged[node.name], keep=keep)

    def publish(self, workspace: Workspace, pipeline: str) -> dict[str, Written]:
        """Write all tables of this database, or none.

        If one table's lock is not available, the other tables' locks are released too, so a run never joins a deadlock.
        """
        tables = [node for node in self._graph.nodes if node.write and not node.publishes_to]

        def publish_all() -> dict[str, Written]:
            with workspace.tx.savepoint():
                return {node.name: self._publish_one(workspace, pipeline, node) for node in tables}

        return retry(
            publish_all,
            on=is_lock_timeout,
            pause=0.2,
            attempts=_LOCK_ATTEMPTS,
            before_pause=lambda _: workspace.limiter.check(),
        )
