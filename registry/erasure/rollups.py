"""Erasing a deleted row from a rollup's history. A refresh takes it out of everything else that a rollup keeps."""

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.erasure import source_rows
from registry.erasure.reach import Reached
from registry.erasure.report import Erased
from registry.state import pipeline_updates
from registry.transforms.rollup import history


def erase_history(tx: Transaction, reached: Reached, report: Erased) -> None:
    """Erase the row from a rollup's history, and report what the rollup still holds of it."""
    plan, pipeline = reached.plan, reached.pipeline
    if plan.recipe.is_keyed_by_source or not reached.follower.has_written:
        return
    target = TableName.parse(plan.target)
    if reached.follower.is_former:
        if source_rows.exists(tx, plan.target):
            report.remains(pipeline.name, f"the row's share of {target}, which no pipeline updates any more")
        return
    if not plan.recipe.keeps_history:
        return
    identity = [column.name for column in plan.row_identity]
    is_known = reached.key is not None and bool(identity) and set(identity) <= reached.key.keys()
    if is_known and reached.key and (erased := history.erase_row(tx, pipeline.id, plan, reached.key)):
        report.count(pipeline.name, "rows of its history", erased)
        pipeline_updates.request_reconcile(tx, pipeline.id)
    if unnamed := history.count_kept(tx, pipeline.id, only_unnamed=is_known):
        report.remains(
            pipeline.name, f"copies of deleted rows in its history that may hold the row's data: {unnamed:,}"
        )
    if history.has_totals(tx, pipeline.id):
        report.remains(
            pipeline.name,
            f"the row's share of the totals in {target}, and its group's key, because the rollup keeps history",
        )
