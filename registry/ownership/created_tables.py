"""Setting the owner and the row-level security of each kind of table that Rowmill creates."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements
from registry.ownership import owners, row_security, sources
from registry.ownership.row_security import RowSource
from registry.plans.joins import Join, ancestors
from registry.plans.plan import Plan
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


def protect_target(
    tx: Transaction, pipeline_id: int, plan: Plan, *, is_new: bool = False, new_children: Collection[str] = ()
) -> None:
    """Set the owner and the policy of a pipeline's target and child tables, unless Rowmill did not create them."""
    _protect_rows(tx, pipeline_id, plan, is_new=is_new, is_child=False)
    for child in plan.of_child_tables:
        _protect_rows(tx, pipeline_id, child, is_new=child.target in new_children, is_child=True)


def _protect_rows(tx: Transaction, pipeline_id: int, plan: Plan, *, is_new: bool, is_child: bool) -> None:
    table, read = TableName.parse(plan.target), sources.find(tx, map(TableName.parse, plan.inputs))
    if is_new:
        owners.mark_target(tx, plan.target)
    rows = None
    if read.protected and _has_a_row_for_each_row(plan):
        rows = RowSource(pipeline_id, plan.source, plan.key, list(_protected_joins(tx, plan, {plan.target})))
    _protect(tx, table, read, rows and replace(rows, is_child=is_child), is_new=is_new)


def _has_a_row_for_each_row(plan: Plan) -> bool:
    return plan.recipe.is_keyed_by_source and not plan.group


def _protected_joins(tx: Transaction, plan: Plan, seen: set[str]) -> Iterator[list[Join]]:
    """Yield the joins whose row-level security hides more than the source's does, each after those that lead to it.

    An enrichment whose policy only repeats the source's is skipped. The target's readers then need no grant on it, and
    a row that it lacks hides nothing.
    """
    for join in plan.joins:
        name = TableName.parse(join.table)
        if join.table in seen or not sources.find(tx, [name]).protected:
            continue
        if join.is_lookup:
            yield [*ancestors(plan.joins, join), join]
            continue
        writer = tx.first(Pipeline, sql("writer"), target=join.table, source=plan.source)
        if writer and _has_a_row_for_each_row(writer.deployed) and row_security.has_only_derived_policy(tx, name):
            yield from _protected_joins(tx, writer.deployed, seen | {join.table})
        else:
            yield [join]


def protect_output(
    tx: Transaction, table: TableName, reads: Iterable[TableName], *, is_new: bool = False, is_emptied: bool = False
) -> None:
    """Set the owner and the policy of a table of a SQL pipeline or a job, before rows from `reads` are written to it.

    The sources of earlier runs still count, unless the table is new or is being emptied.
    """
    recorded: list[str] | None = tx.value(sql("recorded_sources"), table=table.sql)
    earlier = [] if is_new or is_emptied else recorded or []
    names = list(dict.fromkeys(earlier + [source.sql for source in reads if source != table]))
    if names != recorded:
        tx.run(sql("record_sources"), table=table.sql, sources=names)
    _protect(tx, table, sources.find(tx, map(TableName.parse, names)), None, is_new=is_new)


def hand_over_loaded(tx: Transaction, table: TableName) -> None:
    """Give a table that was loaded from a file to the application's owner."""
    owners.hand_over(tx, table, sources.find(tx, ()))


def _protect(tx: Transaction, table: TableName, read: sources.Sources, rows: RowSource | None, *, is_new: bool) -> None:
    if is_new:
        owners.revoke_default_grants(tx, table, read)
    if (facts := Catalog(tx).facts(table)) and facts.is_created:
        owners.hand_over(tx, table, read)
        row_security.follow(tx, table, read, rows)


def release(tx: Transaction, pipeline: Pipeline) -> None:
    """Remove the policies that a deleted pipeline has put on its tables."""
    names = [pipeline.target] if pipeline.target else tx.column(sql("outputs"), pipeline=pipeline.name)
    names += [child.table for child in pipeline.plan.child_tables] if pipeline.plan else []
    row_security.remove(tx, pipeline.id, [TableName.parse(name) for name in names])
