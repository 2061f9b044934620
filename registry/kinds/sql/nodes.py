"""A compiled SQL pipeline: a graph of SELECTs, some of which write a table."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from registry.db.names import TableName
from registry.declarations.rules import Rules
from registry.errors import Location, NotFound, suggest
from registry.languages.sql.selects import Select
from registry.tables.writes import TableWrite

# What a run takes from a node: the "rows" of its SELECT. A run of some tables takes the rows that another table has
# "published", and only the "columns" of the nodes behind that table.
Use = Literal["rows", "published", "columns"]


@dataclass(frozen=True)
class Validation:
    """The rules that a node's rows must meet."""

    rules: Rules
    at: Location
    # Fills in the placeholders of a rule's SELECT, and parses it.
    parse: Callable[[str], Select]
    # The names by which the rules refer to the checked rows.
    own_names: list[TableName]


@dataclass
class Node:
    """One SELECT of the pipeline, and the table that it writes, if any."""

    name: str
    # One of "table", "source view" and "stage".
    type: str
    select: Select
    connection: str | None = None
    write: TableWrite | None = None
    # Each table name in the SELECT or the rules resolves to another node (`needs`) or to a local table (`reads`).
    needs: dict[TableName, str] = field(default_factory=dict)
    reads: dict[TableName, TableName] = field(default_factory=dict)
    # The placeholders in a statement's own text, such as `run.day`.
    placeholders: list[str] = field(default_factory=list)
    # The connection that holds the written table. Finding it takes a database, so `deliveries.locate` sets it.
    publishes_to: str | None = None
    validation: Validation | None = None
    use: Use = "rows"

    def writes(self, table: TableName) -> bool:
        own = self.write.table if self.write else None
        return own is not None and table.name == own.name and table.schema in (None, own.schema or "public")


def named(nodes: Collection[Node], name: str) -> Node:
    """Find a table, or else a view or a stage. Raises NotFound."""
    try:
        table = TableName.parse(name)
    except ValueError:
        table = TableName(None, name)
    found = [node for node in nodes if node.name == name or TableName(None, node.name) == table or node.writes(table)]
    if not found:
        known = [*(node.name for node in nodes), *(str(node.write.table) for node in nodes if node.write)]
        raise NotFound(f"the pipeline defines no table, view or stage {name!r}{suggest(name, known)}")
    return next((node for node in found if node.write), found[0])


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

    def starting_at(self, names: Collection[str]) -> "Graph":
        """The graph of a run that builds only these nodes and those that depend on them. Raises NotFound.

        The views and stages that they read are built too, and the other tables are read as they are.
        """
        uses: dict[str, Use] = {named(self.nodes, name).name: "rows" for name in names}
        for node in self.nodes:
            if not uses.keys().isdisjoint(node.needs.values()):
                uses[node.name] = "rows"
        read_by_built: set[str] = set()
        needed = self.up_to(list(uses)).nodes
        for node in reversed(needed):
            if node.name in read_by_built:
                uses.setdefault(node.name, "published" if node.write else "rows")
            if uses.setdefault(node.name, "columns") == "rows":
                read_by_built.update(node.needs.values())
        return Graph([replace(node, use=uses[node.name]) for node in needed])

    @property
    def built(self) -> "Graph":
        """The nodes whose rows a run computes, checks and publishes."""
        return Graph([node for node in self.nodes if node.use == "rows"])
