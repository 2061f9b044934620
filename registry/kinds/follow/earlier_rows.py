"""Carrying a target's rows and their corrections over to an edited plan, or refusing an edit that would lose them."""

from registry.capture.target_triggers import as_own_write
from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import NO_TIME_LIMIT, Statements
from registry.errors import Invalid, Problem
from registry.kinds.follow.compiler import Compiled
from registry.ownership import owners, sources
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue import corrections, releases, respelling
from registry.state import pipeline_updates
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


def _names_other_rows(tx: Transaction, plan: Plan, earlier: Plan) -> bool:
    """Whether a key may now stand for another row. It does not if its table or its column has only been renamed."""
    key = [part.source for part in earlier.key]
    if (plan.source, [part.source for part in plan.key]) == (earlier.source, key):
        return False
    table = Catalog(tx).table(TableName.parse(earlier.source))
    return table is not None and set(key) <= table.attributes.keys()


def refuse_losing_corrections(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan) -> None:
    """Raise Invalid if the new plan may lose corrections, because its rows have other keys or are other rows."""
    if not (count := corrections.count(tx, pipeline_id)):
        return
    if not respelling.keeps_keys(tx, plan, earlier):
        loss = f"gives the rows other keys, which deletes their corrections ({count:,} in all)"
    elif _names_other_rows(tx, plan, earlier):
        loss = f"reads other rows, and keeps a correction ({count:,} in all) only if its key and inputs are found again"
    else:
        return
    at = ("source",) if plan.source != earlier.source else ("trigger",)
    raise Invalid([Problem(at, f"this edit {loss}; add --allow-delete to go on")])


def carry_corrections_over(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan) -> None:
    """Keep the corrections from being applied to rows that they were not made for."""
    if not respelling.keeps_keys(tx, plan, earlier):
        corrections.purge(tx, pipeline_id)
    elif _names_other_rows(tx, plan, earlier):
        corrections.note_all_deleted(tx, pipeline_id)


def remove_unprotected(
    tx: Transaction, pipeline_id: int, compiled: Compiled, earlier: Plan, *, allow_delete: bool
) -> None:
    """Remove the paid rows that show data of a looked-up table whose row-level security the new plan no longer applies.

    They would otherwise keep their values until somebody asks for a backfill. Raises Invalid without `allow_delete`.
    """
    plan, target = compiled.plan, compiled.tables.target
    if not (earlier.recipe.costs_money and plan.target == earlier.target and target and target.facts.is_created):
        return

    def is_protected(table: str) -> bool:
        return bool(sources.find(tx, [TableName.parse(table)]).protected)

    dropped = [join.table for join in earlier.lookups if join.table not in plan.inputs and is_protected(join.table)]
    is_for_owner_only = plan.group and any(map(is_protected, plan.inputs))
    if not dropped or is_for_owner_only or not tx.value(sql("has_rows", target=plan.target)):
        return
    if not allow_delete:
        fault = (
            f"the rows of {target.name} were computed from {TableName.parse(dropped[0])}, whose row-level security"
            " would no longer cover them; choose a new target, or add --allow-delete to replace them with new ones"
        )
        raise Invalid([Problem(("lookups",), fault)])
    releases.revoke(tx, pipeline_id)
    is_new = {each.child.table for each in compiled.children if each.is_new}
    for table in earlier.written_tables:
        if table in plan.written_tables and table not in is_new:
            _change(tx, pipeline_id, table, sql("remove_all", target=table))


def rewrite_misleading(tx: Transaction, pipeline: Pipeline, compiled: Compiled, earlier: Plan) -> None:
    """Have the rows written again whose hashes say that they are current, although their values are not.

    Their answers are normally still stored, so that costs no call.
    """
    plan = compiled.plan
    has_lost_a_column = bool(compiled.missing.keys() & {output.column for output in earlier.recipe.outputs})
    if has_lost_a_column:
        pipeline_updates.request_reconcile(tx, pipeline.id)
    if plan.recipe.is_computed_in_sql:
        return

    def forget_hashes(statement: str, **pieces: str) -> None:
        _change(tx, pipeline.id, plan.target, sql(statement, target=plan.target, **pieces))

    if has_lost_a_column:
        forget_hashes("forget_all_hashes")
    if earlier.recipe.is_computed_in_sql:
        forget_hashes("forget_hashes_left_by_sql")
    if plan.target != earlier.target and plan.recipe.is_correctable:
        forget_hashes("forget_hashes_of_corrected", in_target=grains.has_grain(plan, "target", "c.grain"))


def _change(tx: Transaction, pipeline_id: int, table: str, statement: str) -> None:
    owners.lock_for_writing(tx, table, [NO_TIME_LIMIT, as_own_write(pipeline_id)])
    with tx.reading_whole_tables():
        tx.run(statement, id=pipeline_id)
