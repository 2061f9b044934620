"""Choosing the tables whose changes start the runs of a SQL pipeline or a job."""

from msgspec import structs

from registry.db.catalog import Catalog, CatalogTable
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import quoted
from registry.declarations.triggers import RunTrigger
from registry.errors import Location, RowmillError
from registry.plans.workflow import Watch, Workflow
from registry.runs import runs
from registry.state import pipeline_updates, pipelines
from registry.state.pipelines import Pipeline


def named_by(trigger: RunTrigger) -> list[tuple[Location, TableName]]:
    """Return the tables that a change trigger lists, each with its place in the declaration."""
    return [(("trigger", "tables", n), TableName.parse(table)) for n, table in enumerate(trigger.tables)]


def capturable(tx: Transaction, name: TableName) -> CatalogTable:
    """Return a table that can carry capture triggers. Raises RowmillError."""
    table = Catalog(tx).table(name)
    if table is None or table.facts.kind not in "rp":
        raise RowmillError(f"{name} cannot start runs: that takes a table of this database, and not a view")
    if not table.facts.owned:
        raise RowmillError(
            f"capture needs the rights of the owner of {name}; GRANT {quoted(table.facts.owner)} TO this role"
        )
    return table


def any_change_of(tx: Transaction, name: TableName) -> Watch:
    return Watch(capturable(tx, name).name.sql, {}, logs_once=True)


def awaiting(tx: Transaction, workflow: Workflow, followed: Pipeline) -> Workflow:
    """Make a workflow run once an enrichment or an aggregate has changed its target and caught up."""
    watch = any_change_of(tx, TableName.parse(followed.deployed.target))
    return structs.replace(workflow, after=None, awaits=followed.name, watches=[watch])


def follow_moved_target(tx: Transaction, followed: Pipeline) -> None:
    """Have the workflows that await a pipeline watch the target that it has now."""
    for name in runs.awaiting(tx, followed.name) if followed.plan else ():
        follower = pipelines.locked(tx, name)
        if follower.workflow and follower.generation:
            workflow = awaiting(tx, follower.workflow, followed)
            if workflow != follower.workflow:
                pipeline_updates.install_workflow(tx, follower, workflow, follower.generation)
                pipeline_updates.request_reconcile(tx, follower.id)
