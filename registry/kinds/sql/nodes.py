"""A compiled SQL pipeline: a graph of SELECTs, some of which write a table."""

from dataclasses import dataclass, field

from registry.db.names import TableName
from registry.languages.sql.selects import Select
from registry.tables.writes import TableWrite


@dataclass
class Node:
    """One SELECT of the pipeline, and the table that it writes, if any."""

    name: str
    # One of "table", "source view" and "stage".
    type: str
    select: Select
    connection: str | None = None
    write: TableWrite | None = None
    # Each table name in the SELECT resolves either to another node (`needs`) or to a table of this database (`reads`).
    needs: dict[TableName, str] = field(default_factory=dict)
    reads: dict[TableName, TableName] = field(default_factory=dict)
    # The placeholders in a statement's own text, such as `run.day`.
    placeholders: list[str] = field(default_factory=list)
    # The connection that holds the written table. Finding it takes a database, so `deliveries.locate` sets it.
    publishes_to: str | None = None


@dataclass(frozen=True)
class Graph:
    # Each node comes after the nodes that it needs.
    nodes: list[Node]

    @property
    def reads(self) -> list[TableName]:
        """The tables of this database that the graph reads."""
        predicates = [select for node in self.nodes if node.write for select in node.write.predicates]
        named = [table for node in self.nodes for table in node.reads.values()]
        return list(dict.fromkeys(named + [table for select in predicates for table in select.tables]))

    @property
    def writes(self) -> list[TableWrite]:
        return [node.write for node in self.nodes if node.write]

    def up_to(self, names: list[str]) -> "Graph":
        """The part of the graph that these nodes need, including the nodes themselves."""
        wanted = set(names)
        for node in reversed(self.nodes):
            if node.name in wanted:
                wanted.update(node.needs.values())
        return Graph([node for node in self.nodes if node.name in wanted])
