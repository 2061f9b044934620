"""Compiles either form of a SQL pipeline to one graph of SELECTs, without a database."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from registry.connectors import connector_class
from registry.db.names import TableName
from registry.declarations.rules import DATA, Rules
from registry.errors import Invalid, Location, NotFound, Problem, suggest
from registry.kinds import loops
from registry.kinds.sql import partial_runs
from registry.kinds.sql.fields import MAX_NODES, Destination, SqlFields
from registry.kinds.sql.nodes import Graph, Node, Validation, named
from registry.languages import templates
from registry.languages.sql import lexing, scripts, selects
from registry.languages.sql.lexing import TextError
from registry.languages.sql.selects import Select
from registry.languages.templates import Values
from registry.settings.model import Connection
from registry.tables.writes import Mode, TableWrite


def compile_graph(declaration: SqlFields, connections: Mapping[str, Connection] | None, values: Values) -> Graph:
    """Compile the graph of one run. Without `connections`, their names are not checked. Raises Invalid."""
    return _Compiler(declaration, connections, values).compile()


def values_for(declaration: SqlFields, given: Mapping[str, str], now: datetime, *, lenient: bool = False) -> Values:
    """The values of all placeholders. With `lenient`, each run value that is not given gets a stand-in."""
    stand_ins = dict.fromkeys(declaration.run_names if lenient else ())
    return (
        templates.under("vars", declaration.vars)
        | templates.under("run", stand_ins | dict(given))
        | templates.functions(now)
    )


def outline(declaration: SqlFields, connections: Mapping[str, Connection] | None = None) -> Graph:
    """Compile the graph with stand-ins for the run values, for callers that need only its shape."""
    return compile_graph(declaration, connections, values_for(declaration, {}, datetime.now(UTC), lenient=True))


class _Compiler:
    def __init__(self, declaration: SqlFields, connections: Mapping[str, Connection] | None, values: Values) -> None:
        self._declaration, self._connections, self._values = declaration, connections, values
        self._nodes: dict[str, Node] = {}
        self._problems: list[Problem] = []
        self._aliases = {alias: TableName.parse(source.table) for alias, source in declaration.sources.items()}

    def compile(self) -> Graph:
        for at, text in self._declaration.scripts:
            with self._collecting_problems(at, 1):
                for definition in scripts.definitions(text, self._syntax_of):
                    self._define(at, definition)
        for node in list(self._nodes.values()):
            self._link(node, node.select.tables, list(self._nodes))
            self._refuse_view_of_table(node)
        self._add_stages()
        if not self._problems:
            for name, rules in self._declaration.checks.items():
                self._add_rules(name, rules)
        if len(self._nodes) > MAX_NODES:
            self._problems.append(Problem((), f"a pipeline may have {MAX_NODES} tables, views and stages"))
        if self._problems:
            raise Invalid(self._problems)

        def refusal(loop: list[str]) -> Invalid:
            return Invalid(
                [self._nodes[loop[0]].select.problem(f"these read each other in a loop: {' -> '.join(loop)}")]
            )

        needs = {name: node.needs.values() for name, node in self._nodes.items()}
        nodes = [self._nodes[name] for name in loops.in_order(needs, refusal)]
        if problems := partial_runs.problems(self._declaration, nodes):
            raise Invalid(problems)
        return Graph(nodes)

    @contextmanager
    def _collecting_problems(self, at: Location, line: int | None) -> Iterator[None]:
        try:
            yield
        except (ValueError, NotFound) as error:
            self._problems.append(Problem(at, str(error), line and line + getattr(error, "line", 1) - 1))

    def _syntax_of(self, connection: str) -> lexing.Syntax:
        """An unknown connection is reported later, so its statement only has to be skipped over."""
        settings = (self._connections or {}).get(connection)
        return connector_class(settings).SYNTAX if settings else lexing.POSTGRESQL

    def _select(self, text: str, at: Location, line: int | None, connection: str | None = None) -> Select:
        if connection is None:
            return selects.parsed(templates.fill_sql(text, self._values), at, line)
        if self._connections is None:
            return Select(text, at, line)
        if connection not in self._connections:
            hint = suggest(connection, self._connections) or f"; add [connections.{connection}] to rowmill.toml"
            raise TextError(f"no connection is named {connection!r}{hint}", "", 0)
        return Select(templates.fill_sql(text, self._values, self._syntax_of(connection)), at, line)

    def _define(self, at: Location, definition: scripts.Definition) -> None:
        name = definition.name.name
        if name in self._nodes:
            self._problems.append(Problem(at, f"{name} is defined twice", definition.line))
        with self._collecting_problems(at, definition.body_line):
            select = self._select(definition.body, at, definition.body_line, definition.connection)
            mode: Mode = "merge" if definition.keeps_rows else "overwrite"
            write = None if definition.is_view else TableWrite(definition.name, mode, definition.key)
            type_ = "source view" if definition.is_view else "table"
            self._nodes[name] = Node(
                name, type_, select, definition.connection, write, placeholders=templates.names_in(definition.body)
            )

    def _link(self, node: Node, tables: list[TableName], visible: list[str]) -> None:
        """Resolve each table that the node names to a `visible` node, a connection's table or a local table."""
        for table in tables:
            other = self._nodes.get(table.name) if table.name in visible else None
            is_its_table = other and other.write and table.schema == (other.write.table.schema or "public")
            # `CREATE OR REFRESH TABLE reports.orders AS SELECT … FROM orders` is no loop.
            shares_only_its_name = other is node and node.write and node.write.table.schema and not table.schema
            if other and (table.schema is None or is_its_table) and not shares_only_its_name:
                node.needs[table] = other.name
                continue
            resolved = self._aliases.get(table.name, table) if table.schema is None else table
            if resolved.schema and resolved.schema in (self._connections or ()):
                node.needs[table] = self._add_remote_table(resolved, resolved.schema, node.select)
            else:
                node.reads[table] = resolved

    def _refuse_view_of_table(self, node: Node) -> None:
        tables = [name for name in node.needs.values() if self._nodes[name].write]
        if tables and node.type == "source view":
            fault = f"a source view may not read {tables[0]}, which the pipeline builds; make {node.name} a TABLE too"
            self._problems.append(node.select.problem(fault))

    def _add_rules(self, name: str, rules: Rules) -> None:
        """Give a node its rules. What the rules read counts as read by the node, and so is staged before it."""
        at = ("validate", name)
        with self._collecting_problems(at, None):
            node = named(self._nodes.values(), name)
            if node.validation:
                raise ValueError(f"{node.name} has rules under {node.validation.at[1]} already")
            parse = partial(self._select, at=at, line=None)
            tables = parse(rules.count_query).tables
            own_names = [table for table in tables if table in (DATA, TableName(None, node.name)) or node.writes(table)]
            node.validation = Validation(rules, at, parse, own_names)
            names = list(self._nodes)
            visible = names[: names.index(node.name)] if node.type == "stage" else names
            self._link(node, [table for table in tables if table not in own_names], visible)

    def _add_remote_table(self, table: TableName, connection: str, reader: Select) -> str:
        assert self._connections
        name = connector_class(self._connections[connection]).quoted(table.name)
        select = Select(f"SELECT * FROM {name}", reader.at, reader.line)
        return self._nodes.setdefault(str(table), Node(str(table), "source view", select, connection)).name

    def _add_stages(self) -> None:
        declaration = self._declaration
        earlier: list[str] = []
        for position, stage in enumerate(declaration.stages):
            at = ("stages", position, "sql")
            with self._collecting_problems(at, 1):
                node = self._nodes[stage.name] = Node(stage.name, "stage", self._select(stage.sql, at, 1))
                self._link(node, node.select.tables, earlier)
                earlier.append(stage.name)
        if declaration.destination and earlier:
            with self._collecting_problems(("destination",), None):
                self._nodes[earlier[-1]].write = self._write(declaration.destination)

    def _write(self, destination: Destination) -> TableWrite:
        def predicate(field_name: str) -> Select | None:
            text = getattr(destination, field_name)
            return text and self._select(f"SELECT ({text}\n)", ("destination", field_name), None)

        def as_name(value: str) -> str:
            if not re.fullmatch(r"[\w-]*", value):
                raise ValueError(f"a value in a table's name may hold only letters, digits, _ and -, not {value!r:.60}")
            return value

        table = TableName.parse(
            templates.fill(destination.table, {k: "0" if v is None else v for k, v in self._values.items()}, as_name)
        )
        is_dynamic = any(not name.startswith("vars.") for name in templates.names_in(destination.table))
        return TableWrite(
            table,
            destination.mode,
            destination.key,
            destination.partition_by,
            None if (destination.where or "").strip().lower() == "true" else predicate("where"),
            predicate("on"),
            is_dynamic,
        )
