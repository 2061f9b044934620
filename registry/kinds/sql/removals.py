"""Finds the rows that a table has kept so far, and that a new version of its SQL pipeline would remove."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import psycopg

from registry.connectors import connections
from registry.db.catalog import Catalog
from registry.db.database import Database, Transaction
from registry.db.errors import message_for_user
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import Invalid, Problem, RowmillError, counted
from registry.kinds.sql import graphs
from registry.kinds.sql.building import Build
from registry.kinds.sql.declaration import SqlPipeline
from registry.kinds.sql.nodes import Node
from registry.runs.run_limiter import RunLimiter
from registry.state import pipelines
from registry.tables import outputs, workspace
from registry.tables.publishing import rows_not_given, shown_key
from registry.tables.workspace import Staged, Workspace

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
    except Invalid:
        return []  # Deploying reports these problems.
    with db.transaction() as tx:
        nodes = _ceasing_to_keep_rows(db, tx, declaration, graph.nodes)
    if not nodes:
        return []
    needed = graph.up_to([node.name for node in nodes])
    limiter, build = RunLimiter(db.settings, declaration.limits), Build(needed)
    try:
        with connections(db, limiter) as remotes:
            build.extract(remotes)
            with workspace.opened(db, limiter, needed.reads, is_dry=True) as space:
                build.stage(space)
                removals = [_count(space, node, build.staged[node.name]) for node in nodes]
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
        if not (write and write.key and write.replaces_every_row and (facts := Catalog(tx).facts(write.table))):
            continue
        before = deployed.get(facts.table)
        # A destination that overwrites a table from its first version on is the user's explicit choice.
        has_kept_rows = not before.replaces_every_row if before else node.type == "table"
        may_be_ours = facts.writable and facts.kind in "rp" and facts.schema != "rowmill"
        if has_kept_rows and may_be_ours and tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {facts.table.sql})")):
            ceasing.append(node)
    return ceasing


def _count(space: Workspace, node: Node, staged: Staged) -> Removal:
    assert node.write
    key = node.write.key
    if (query := rows_not_given(space, node.write, staged)) is None:
        # The table lacks a column of the new key, so no run changes it before a full refresh.
        return Removal(node, 0, "")
    columns = comma_separated(map(quoted, key))
    examples = space.rows(
        f"SELECT json_build_array({columns}), count(*) OVER () FROM ({query}) q ORDER BY {columns} LIMIT {MAX_EXAMPLES}"
    )
    rows = examples[0][1] if examples else 0
    shown = [shown_key(key, values) for values, _ in examples]
    if rows > len(shown):
        shown.append(f"and {rows - len(shown):,} more")
    return Removal(node, rows, "; ".join(shown))
