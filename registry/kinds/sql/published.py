"""Reads the rows that earlier runs have published, in this database or on a connection."""

from collections.abc import Mapping
from typing import NamedTuple

from registry.connectors import Connections
from registry.db.catalog import Catalog
from registry.db.spool import Spool
from registry.db.statements import comma_separated, quoted
from registry.errors import RowmillError
from registry.kinds.sql.nodes import Node
from registry.tables import outputs
from registry.tables.publishing import TableWriter
from registry.tables.remote.dialect import dialect_of
from registry.tables.workspace import Staged, Workspace


class _Rows(NamedTuple):
    # A SELECT of the rows, with the columns and types that the node's own SELECT gives.
    query: str
    # The columns that the table lacks, and which are NULL in the query.
    lacking: list[str]


class PublishedRows:
    """The tables of one run's nodes, as they are before the run. Call `extract` for each node first."""

    def __init__(self) -> None:
        self._spools: dict[str, Spool] = {}

    def extract(self, connections: Connections, node: Node) -> None:
        """Copy the node's table to a file, if it is on a connection and exists."""
        if not (node.write and node.publishes_to):
            return
        remote, name = connections.remote(node.publishes_to), node.write.table.name
        if dialect_of(remote).shape(name):
            self._spools[node.name] = connections.spool(node.publishes_to, f"SELECT * FROM {remote.quoted(name)}")

    def view(self, space: Workspace, node: Node, staged: Staged) -> str:
        """A view of the node's table, which other nodes read in place of its SELECT. Raises RowmillError."""
        rows = self._rows(space, node, staged.columns)
        if rows is None or rows.lacking:
            fault = f"has no column {rows.lacking[0]} yet" if rows else "has not been published yet"
            raise RowmillError(f"this run reads it, but it {fault}; run that table too, or the whole pipeline")
        return space.view_of(rows.query)

    def after_write(self, space: Workspace, node: Node, staged: Staged) -> str:
        """A table of the rows that the node's table would hold. The write is made on a copy of that table."""
        assert node.write
        if (rows := self._rows(space, node, staged.columns)) is None:
            return staged.table
        copy = space.table_of(rows.query)
        space.tx.script(f"ANALYZE {copy}; GRANT SELECT ON {copy} TO {space.sandbox.role}")
        staged.require_columns([*node.write.key, *node.write.partition_by])
        with space.limiter.uncounted():
            TableWriter(space, node.write, staged, copy, staged.columns).write(is_empty=False, is_whole=False)
        return copy

    def _rows(self, space: Workspace, node: Node, wanted: Mapping[str, str]) -> _Rows | None:
        assert node.write
        if node.name in self._spools:
            table = space.load(self._spools[node.name])
            space.tx.script(f"ANALYZE {table.table}")
        elif not node.publishes_to and (
            facts := Catalog(space.tx).facts(outputs.qualified(space.tx, node.write.table))
        ):
            table = space.described(facts.table.sql, 0)
        else:
            return None
        convert = _from_another_database if node.publishes_to else _from_this_database
        values = {
            name: convert(quoted(name), table.columns[name], type_) if name in table.columns else f"NULL::{type_}"
            for name, type_ in wanted.items()
        }
        select_list = comma_separated(f"{value} AS {quoted(name)}" for name, value in values.items())
        lacking = [name for name in wanted if name not in table.columns]
        return _Rows(f"SELECT {select_list} FROM {table.table}", lacking)


def _from_this_database(column: str, stored: str, wanted: str) -> str:
    """SQL that gives a stored value its original type. An enum, for example, is stored as text."""
    return column if stored == wanted else f"{column}::{wanted}"


def _from_another_database(column: str, stored: str, wanted: str) -> str:
    """The same for a database that lacks some types. MariaDB stores a boolean as a number, and an array as JSON."""
    if wanted.endswith("]") and not stored.endswith("]"):
        return f"(SELECT v FROM json_to_record(json_build_object('v', {column}::json)) AS r (v {wanted}))"
    return column if stored == wanted else f"{column}::text::{wanted}"
