"""Builds a SQL pipeline's graph in a workspace, for a run, a dry run, a preview, or a check without rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import psycopg

from registry.connectors import Connections
from registry.db.errors import CONFLICTS, is_disconnect, is_lock_timeout, message_for_user
from registry.db.names import TableName
from registry.db.retries import retry
from registry.db.spool import Spool
from registry.errors import Invalid, RowmillError, Unreachable
from registry.kinds.sql import validation
from registry.kinds.sql.nodes import Graph, Node
from registry.kinds.sql.published import PublishedRows
from registry.runs.run_limiter import Stopped
from registry.tables import new_tables
from registry.tables.broken_rules import BrokenRule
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
    """Extracts, stages and publishes the nodes of a graph, in that order. Its methods raise NodeFailed.

    Only a run gives `on_checked`. It has its rows checked against their rules, and must then call `publish`.
    """

    def __init__(
        self,
        graph: Graph,
        on_start: Callable[[Node], None] = lambda _: None,
        on_staged: Callable[[Node, Staged], None] = lambda *_: None,
        refresh: RefreshScope = "no",
        on_checked: Callable[[Node, list[BrokenRule]], None] | None = None,
    ) -> None:
        self._refresh, self._on_checked = refresh, on_checked
        self._published = PublishedRows()
        self._readable: dict[str, str] = {}
        self._graph, self._on_start, self._on_staged = graph, on_start, on_staged
        # The nodes that other nodes read.
        self._needed = {name for node in graph.nodes for name in node.needs.values()}
        self._spools: dict[str, Spool] = {}
        self.staged: dict[str, Staged] = {}

    def extract(self, connections: Connections, max_rows: int | None = None) -> None:
        """Spool the rows of the nodes that read other databases, before this database's snapshot is taken."""
        for node in self._graph.nodes:
            if node.connection:
                self._on_start(node)
                with attributing_errors_to(node):
                    limit = max_rows if node.use == "rows" else 0
                    self._spools[node.name] = connections.spool(node.connection, node.select.text, limit)
        for node in self._graph.nodes:
            if node.use == "published" or self._checks_kept_rows(node):
                with attributing_errors_to(node):
                    self._published.extract(connections, node)
        connections.close()

    def stage(self, workspace: Workspace, max_rows: int | None = None, max_final_rows: int | None = None) -> None:
        """Stage every node's rows. `max_final_rows` replaces `max_rows` for the nodes that no other node reads."""
        for node in self._graph.nodes:
            limit = max_rows if node.name in self._needed or max_final_rows is None else max_final_rows
            with attributing_errors_to(node):
                staged = self.staged[node.name] = self._stage_one(workspace, node, limit if node.use == "rows" else 0)
                if node.name in self._needed:
                    self._readable[node.name] = self._rows_for_readers(workspace, node, has_all_rows=max_rows is None)
                self._on_staged(node, staged)
                if node.validation and max_rows == 0:
                    validation.require_valid_rules(workspace, node.validation, staged, self._relations(node))
                self._check_rules(workspace, node)

    def _relations(self, node: Node) -> dict[TableName, str]:
        """The relations that stand for the names in a node's SQL."""
        relations = {written: resolved.sql for written, resolved in node.reads.items() if written != resolved}
        return relations | {written: self._readable[name] for written, name in node.needs.items()}

    def _stage_one(self, workspace: Workspace, node: Node, max_rows: int | None) -> Staged:
        if node.connection:
            return workspace.load(self._spools[node.name])
        self._on_start(node)
        relations, staged = self._relations(node), None
        if self._on_checked and max_rows is None and node.write and not node.publishes_to:
            staged = new_tables.stage(workspace, node.write, node.select, relations, is_read=node.name in self._needed)
        return staged or workspace.select(node.select, relations, max_rows)

    def _rows_for_readers(self, workspace: Workspace, node: Node, *, has_all_rows: bool) -> str:
        """The relation under which other nodes read this one."""
        staged = self.staged[node.name]
        if node.use == "published":
            return self._published.view(workspace, node, staged)
        table = staged.table
        if (
            node.use == "rows"
            and node.write
            and node.write.mode == "merge"
            and has_all_rows
            and self._refresh != "rows"
        ):
            table = after_merge(workspace, node.write, staged)
        workspace.tx.script(f"ANALYZE {table}; GRANT SELECT ON {table} TO {workspace.sandbox.role}")
        return table

    def _checks_kept_rows(self, node: Node) -> bool:
        """Whether the node has rules to check, and its table keeps rows that this run does not give."""
        if not (self._on_checked and node.validation and node.write and node.use == "rows"):
            return False
        return not (node.write.replaces_every_row or (self._refresh == "rows" and node.write.gives_every_row))

    def _check_rules(self, workspace: Workspace, node: Node) -> None:
        """Check the rows that readers would find in the node's table. Raises Invalid, unless the rules only warn."""
        if not (self._on_checked and node.validation and node.use == "rows"):
            return
        staged = self.staged[node.name]
        table = self._published.after_write(workspace, node, staged) if self._checks_kept_rows(node) else staged.table
        check = validation.rule_check(workspace, node.validation, table, self._relations(node))
        broken = check.broken_rules(list(staged.columns), node.write.key if node.write else ())
        self._on_checked(node, broken)
        if broken and node.validation.rules.on_failure == "fail":
            raise validation.failure(node.validation, broken)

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
        tables = [node for node in self._graph.built.nodes if node.write and not node.publishes_to]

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
