"""Finds the rows that a table has kept so far, and that a new version of its SQL pipeline would remove."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import psycopg

from registry.connectors import connections
from registry.db.catalog import Catalog, TableFacts
from registry.db.database import Database, Transaction
from registry.db.errors import message_for_user
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import Invalid, Problem, RowmillError, counted
from registry.kinds.sql import deliveries, graphs
from registry.kinds.sql.building import Build
from registry.kinds.sql.declaration import SqlPipeline
from registry.kinds.sql.deliveries import Delivery
from registry.kinds.sql.nodes import Graph, Node
from registry.runs.run_limiter import RunLimiter
from registry.state import pipelines
from registry.tables import outputs, workspace
from registry.tables.publishing import rows_not_given, shown_key
from registry.tables.remote.output import keys_not_given
from registry.tables.workspace import Staged, Workspace
from registry.tables.writes import TableWrite

MAX_EXAMPLES = 5


@dataclass(frozen=True)
class Removal:
    """The rows that the first run of a new version would remove from one table."""

    node: Node
    # None if the SELECT failed.
    rows: int | None
    # The first keys that would be removed, or the reason why the SELECT failed.
    detail: str

    def problem(self) -> Problem:
        assert self.node.write
        table, is_statement = self.node.write.table, self.node.type == "table"
        if self.rows is None:
            effect = f"this version may remove rows from {table}, and counting them failed: {self.detail}"
        else:
            effect = f"this version removes {counted(self.rows)} from {table} that it no longer gives ({self.detail})"
        keep = "write KEEP ROWS after its KEY" if is_statement else "set mode: merge"
        message = f"{effect}; {keep} to keep them, or add --allow-delete to go on"
        return self.node.select.problem(message) if is_statement else Problem(("destination", "mode"), message)


@restarts_after_giving_way
def find(db: Database, declaration: SqlPipeline, values: Mapping[str, str]) -> list[Removal]:
    """Run the SELECTs of the tables that would stop keeping rows, and change nothing."""
    try:
        graph = graphs.compile_graph(
            declaration,
            db.settings.connections,
            graphs.values_for(declaration, values, datetime.now(UTC), lenient=True),
        )
        with db.transaction() as tx:
            deliveries.locate(tx, db.settings, graph)
    except Invalid:
        return []  # Deploying reports these problems.
    with db.transaction() as tx:
        nodes = _ceasing_to_keep_rows(db, tx, declaration, graph.nodes)
    nodes = _without_missing_remote_tables(db, declaration, Graph(nodes))
    if not nodes:
        return []
    needed = graph.up_to([node.name for node in nodes])
    limiter, build = RunLimiter(db.settings, declaration.limits), Build(needed)
    try:
        with connections(db, limiter) as remotes:
            build.extract(remotes)
            with workspace.opened(db, limiter, needed.reads, is_dry=True) as space:
                build.stage(space)
                delivery = Delivery(remotes, needed, declaration.name)
                removals = [_count(space, delivery, node, build.staged[node.name]) for node in nodes]
    except (RowmillError, psycopg.DataError, psycopg.ProgrammingError) as error:
        cause = message_for_user(error)
        return [Removal(node, None, cause) for node in nodes]
    return [removal for removal in removals if removal.rows]


def _ceasing_to_keep_rows(db: Database, tx: Transaction, declaration: SqlPipeline, nodes: list[Node]) -> list[Node]:
    """The nodes that would overwrite a table with rows, where the deployed version keeps that table's rows."""
    deployed = {}
    if (stored := pipelines.find(tx, declaration.name)) and stored.kind == "sql" and stored.generation:
        with suppress(RowmillError):
            earlier = SqlPipeline.parse(pipelines.version(tx, stored, stored.generation))
            writes = graphs.outline(earlier, db.settings.connections).writes
            deployed = {outputs.qualified(tx, write.table): write for write in writes}
    ceasing = []
    for node in nodes:
        write = node.write
        if not (write and write.key and write.replaces_every_row):
            continue
        facts = Catalog(tx).facts(write.table)
        before = deployed.get(facts.table if facts else write.table)
        # A destination that overwrites a table from its first version on is the user's explicit choice.
        has_kept_rows = not before.replaces_every_row if before else node.type == "table"
        if has_kept_rows and (node.publishes_to or (facts and _has_rows_to_lose(tx, facts))):
            ceasing.append(node)
    return ceasing


def _has_rows_to_lose(tx: Transaction, facts: TableFacts) -> bool:
    may_be_ours = facts.writable and facts.kind in "rp" and facts.schema != "rowmill"
    return may_be_ours and bool(tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {facts.table.sql})")))


def _without_missing_remote_tables(db: Database, declaration: SqlPipeline, graph: Graph) -> list[Node]:
    """A table that does not exist yet loses no rows, so its SELECT need not run."""
    with connections(db, RunLimiter(db.settings, declaration.limits)) as remotes:
        delivery = Delivery(remotes, graph, declaration.name)
        return [node for node in graph.nodes if not node.publishes_to or delivery.shape(node)]


def _count(space: Workspace, delivery: Delivery, node: Node, staged: Staged) -> Removal:
    assert node.write
    if node.publishes_to:
        rows, examples = keys_not_given(space, delivery.dialect(node), node.write, staged, MAX_EXAMPLES)
    else:
        rows, examples = _local_keys_not_given(space, node.write, staged)
    shown = [shown_key(node.write.key, values) for values in examples]
    if rows > len(shown):
        shown.append(f"and {rows - len(shown):,} more")
    return Removal(node, rows, "; ".join(shown))


def _local_keys_not_given(
    space: Workspace, write: TableWrite, staged: Staged
) -> tuple[int, Sequence[Sequence[object]]]:
    if (query := rows_not_given(space, write, staged)) is None:
        # The table lacks a column of the new key, so no run changes it before a full refresh.
        return 0, []
    columns = comma_separated(map(quoted, write.key))
    examples = space.rows(
        f"SELECT json_build_array({columns}), count(*) OVER () FROM ({query}) q ORDER BY {columns} LIMIT {MAX_EXAMPLES}"
    )
    return examples[0][1] if examples else 0, [values for values, _ in examples]
