"""Publishes those of a SQL pipeline's tables that are on connections, in one transaction for each connection."""

from collections.abc import Callable, Mapping

from registry.connectors import Connections
from registry.connectors.connector import require_writable
from registry.db.database import Transaction
from registry.errors import RowmillError
from registry.kinds.sql.building import attributing_errors_to
from registry.kinds.sql.nodes import Graph, Node
from registry.settings.model import Settings
from registry.tables.remote import owners
from registry.tables.remote.dialect import RemoteDialect, Shape, dialect_of
from registry.tables.remote.output import RemoteOutput
from registry.tables.workspace import Staged, Workspace
from registry.tables.writes import RefreshScope, TableWrite, Written


def locate(tx: Transaction, settings: Settings, graph: Graph) -> None:
    """Set `publishes_to` in each node whose table is on a connection. Raises NodeFailed."""
    read = {name for node in graph.nodes for name in node.needs.values()}
    for node in graph.nodes:
        if node.write and (connection := owners.connection_of(tx, settings, node.write.table)):
            node.publishes_to = connection
            with attributing_errors_to(node):
                require_writable(connection, settings.connection(connection))
                _refuse_unsupported(node.write, is_read=node.name in read)


def _refuse_unsupported(write: TableWrite, *, is_read: bool) -> None:
    if write.predicates:
        raise RowmillError("a table on a connection takes neither where nor on; use key or replace_partitions")
    if is_read and write.mode == "merge":
        raise RowmillError(
            "other statements cannot read a table that keeps its rows on a connection;"
            " keep the rows in a table of this database, and publish a copy of that table"
        )


class Delivery:
    """The writes of one run or check to other databases. Nothing that they write stays without `commit`."""

    def __init__(self, connections: Connections, graph: Graph, pipeline: str) -> None:
        self._connections, self._pipeline = connections, pipeline
        self._nodes = [node for node in graph.nodes if node.publishes_to]
        self._dialects: dict[str, RemoteDialect] = {}

    def dialect(self, node: Node) -> RemoteDialect:
        """Call this only after the graph's sources have been extracted, which closes their read-only connections."""
        assert node.publishes_to
        if node.publishes_to not in self._dialects:
            self._dialects[node.publishes_to] = dialect_of(self._connections.remote(node.publishes_to, to_write=True))
        return self._dialects[node.publishes_to]

    def shape(self, node: Node) -> Shape | None:
        assert node.write
        return self.dialect(node).shape(node.write.table.name)

    def claim(self, tx: Transaction, node: Node, *, adopt: bool) -> None:
        assert node.write
        owners.claim(tx, self._pipeline, node.write.table, self.shape(node), adopt=adopt)

    def check(self, space: Workspace, node: Node, staged: Staged, refresh: RefreshScope = "no") -> RemoteOutput:
        """Check that the node's table would accept the rows. Raises NodeFailed."""
        assert node.write
        space.tx.allow_pauses()
        with attributing_errors_to(node):
            return RemoteOutput(space, self.dialect(node), self._pipeline, node.write, staged, refresh)

    def write(
        self, space: Workspace, staged: Mapping[str, Staged], refresh: RefreshScope, receipt: str | None
    ) -> dict[str, Written]:
        """Write every table. `receipt` names the run, and is None in a dry run. Raises NodeFailed."""
        outputs = {node.name: self.check(space, node, staged[node.name], refresh) for node in self._nodes}
        written = {}

        def for_each_table(action: Callable[[RemoteOutput], None]) -> None:
            for node in self._nodes:
                with attributing_errors_to(node):
                    action(outputs[node.name])

        for_each_table(RemoteOutput.send)
        if receipt:
            # MariaDB commits when a table is created or altered, so no row is written until all tables fit.
            for_each_table(RemoteOutput.fit)
        for node in self._nodes:
            with attributing_errors_to(node):
                is_possible = outputs[node.name].fits if receipt is None else self._is_due(node, receipt)
                written[node.name] = (
                    outputs[node.name].write() if is_possible else Written.by_key(staged[node.name].rows)
                )
        return written

    def _is_due(self, node: Node, receipt: str) -> bool:
        """False if an earlier attempt of the run has appended the rows. Any other write can simply be repeated."""
        assert node.write
        return node.write.mode != "append" or self.dialect(node).remote.is_first_delivery(receipt)

    def commit(self) -> None:
        for dialect in self._dialects.values():
            dialect.remote.commit()
