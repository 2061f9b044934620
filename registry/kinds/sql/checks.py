"""Checking a SQL pipeline against the live database and the settings, before it is deployed."""

from collections.abc import Mapping

from registry.connectors import connections
from registry.db.catalog import Catalog
from registry.db.database import Database, Transaction
from registry.db.names import TableName
from registry.errors import Invalid, Location, Problem, RowmillError, Unreachable
from registry.kinds.kind import DeployOptions
from registry.kinds.run_kind import CheckedWorkflow, Problems
from registry.kinds.sql import deliveries, graphs
from registry.kinds.sql.building import Build, NodeFailed
from registry.kinds.sql.declaration import SqlPipeline
from registry.kinds.sql.deliveries import Delivery
from registry.kinds.sql.nodes import Graph
from registry.kinds.watches import capturable, named_by
from registry.plans.workflow import Watch, Workflow
from registry.runs.run_limiter import RunLimiter
from registry.tables import outputs
from registry.tables.workspace import Workspace

_CHECK_SECONDS = 60


def check(
    db: Database, tx: Transaction, declaration: SqlPipeline, options: DeployOptions, problems: Problems
) -> CheckedWorkflow:
    """Claim the tables that the pipeline writes, dry-run it on no rows, and return its workflow."""
    graph = graphs.outline(declaration, db.settings.connections)
    if not graph.writes:
        raise Invalid(declaration.missing_fields())
    tx.script(f"SET LOCAL idle_in_transaction_session_timeout = '{2 * _CHECK_SECONDS}s'")
    deliveries.locate(tx, db.settings, graph)
    with connections(db, _limiter(db, declaration)) as remotes:
        delivery = Delivery(remotes, graph, declaration.name)
        writes = _claim_tables(tx, declaration.name, graph, delivery, problems, adopt=options.adopt)
    reads = [facts.table for table in graph.reads if (facts := Catalog(tx).facts(table))]
    watches, notes = _watches(tx, declaration, reads, writes, problems), []
    if not problems:
        with problems.at():
            notes = _dry_run(db, tx, declaration, graph, options.create_tables)
    trigger, run_names = declaration.trigger, declaration.run_names
    if run_names and trigger.kind in ("schedule", "after"):
        problems.append(Problem(("trigger",), f"gives no value for run.{run_names[0]}; use vars or fn.today()"))
    remote_reads = [
        f"{node.connection}.{node.name.removeprefix(f'{node.connection}.')}" for node in graph.nodes if node.connection
    ]
    workflow = Workflow(
        schedule=trigger.schedule,
        after=trigger.follows,
        starts=[],
        overlap="coalesce",
        watches=watches,
        parameters=dict.fromkeys(run_names),
        reads=[*map(str, reads), *remote_reads],
        writes=list(map(str, writes)),
    )
    return CheckedWorkflow(workflow, notes)


def _limiter(db: Database, declaration: SqlPipeline) -> RunLimiter:
    limits = declaration.limits.model_copy(update={"seconds": None, "bytes": None})
    return RunLimiter(db.settings, limits, at_most=_CHECK_SECONDS)


def _claim_tables(
    tx: Transaction, name: str, graph: Graph, delivery: Delivery, problems: Problems, *, adopt: bool
) -> list[TableName]:
    """Claim and return the written tables, except those whose names depend on a run's values."""
    writes = []
    for node in graph.nodes:
        if node.write and not node.write.is_dynamic:
            try:
                if node.publishes_to:
                    writes.append(node.write.table)
                    delivery.claim(tx, node, adopt=adopt)
                else:
                    writes.append(outputs.qualified(tx, node.write.table))
                    outputs.claim(tx, name, writes[-1], adopt=adopt)
            except Unreachable:
                raise
            except RowmillError as error:
                fault = str(error)
                problems.append(
                    node.select.problem(fault) if node.type == "table" else Problem(("destination",), fault)
                )
    return writes


def _dry_run(db: Database, tx: Transaction, declaration: SqlPipeline, graph: Graph, create_tables: bool) -> list[str]:
    """Run the graph on no rows, so that PostgreSQL checks every name and type. Returns notes.

    No existing table is written. Missing tables of this database are kept only with `create_tables`.
    """
    limiter, build, notes = _limiter(db, declaration), Build(graph), []
    with connections(db, limiter) as remotes:
        build.extract(remotes, max_rows=0)
        delivery = Delivery(remotes, graph, declaration.name)
        with tx.connection.transaction(force_rollback=not create_tables):
            workspace = Workspace(db, tx, limiter)
            workspace.sandbox.admit(tx, graph.reads)
            workspace.reset_session()
            build.stage(workspace, max_rows=0)
            for node in graph.nodes:
                try:
                    if not node.publishes_to:
                        build.dry_run_one(workspace, declaration.name, node, keep=create_tables)
                    elif node.write and not node.write.is_dynamic:
                        delivery.check(workspace, node, build.staged[node.name])
                except NodeFailed as failed:
                    if not failed.needs_full_refresh:
                        raise
                    notes.append(failed.problems[0].message)
            tx.script(f"DISCARD TEMP; {db.preamble(bulk=True)}")
    return notes


def _watches(
    tx: Transaction, declaration: SqlPipeline, reads: list[TableName], writes: list[TableName], problems: Problems
) -> list[Watch]:
    """Return the tables whose changes start runs: the sources that ask for it, or all inputs of a change trigger."""
    wanted: list[tuple[Location, TableName, Mapping[str, str]]] = [
        (("sources", alias), TableName.parse(source.table), source.run_mapping or {})
        for alias, source in declaration.sources.items()
        if source.trigger_on_update
    ]
    wanted += [(at, table, {}) for at, table in named_by(declaration.trigger)]
    if declaration.trigger.kind == "change" and not wanted:
        wanted = [(("trigger",), table, {}) for table in dict.fromkeys(reads) if table not in writes]
        if not wanted:
            problems.append(Problem(("trigger",), "kind: change needs a source in this database"))
    watches = {}
    for at, name, run_mapping in wanted:
        with problems.at(*at):
            watch = _watch(tx, name, declaration.run_names, run_mapping, writes)
            watches[watch.table] = watch
    return list(watches.values())


def _watch(
    tx: Transaction, name: TableName, run_names: list[str], run_mapping: Mapping[str, str], writes: list[TableName]
) -> Watch:
    """Check that a table can carry capture triggers, and that it has a column for each value of a run."""
    table = capturable(tx, name)
    if table.name in writes:
        raise RowmillError(f"{name} cannot start runs: it is the pipeline's own table")
    columns = {value: value for value in run_names if value in table.attributes} | dict(run_mapping)
    if unknown := [column for column in columns.values() if column not in table.attributes]:
        raise RowmillError(table.lacks(unknown[0]))
    if unmapped := [value for value in run_names if value not in columns]:
        raise RowmillError(
            f"an update of {name} gives no value for run.{unmapped[0]}; name its column under run_mapping"
        )
    return Watch(table.name.sql, {value: columns[value] for value in run_names})
