"""Redoing the rows that a drifted student answered in a backfill, within that backfill's `--max-usd` and `--batch`."""

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Transaction
from registry.queue import backfills
from registry.queue.backfills import Backfill, Extent
from registry.spend import budgets
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.distillation import examples
from registry.transforms.distillation.studies import Study


def mark_rows_of_backfills(study: Study) -> bool:
    """Mark the doubted rows that backfills wrote. Returns whether some must wait for another backfill to end."""
    state, is_waiting = study.state, False
    with study.db.transaction() as tx:
        if not examples.doubted_backfills(tx, state.id):
            return False
    with study.db.transaction(bulk=True, lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        pipeline = pipelines.locked(tx, study.pipeline.name)
        for backfill_id in examples.doubted_backfills(tx, state.id):
            backfill = backfills.locked(tx, backfill_id)
            if backfill.finished_at and backfills.has_first_or_requested(tx, pipeline.id):
                is_waiting = True
                continue
            # Otherwise a new mark could merge into a cancelled backfill's mark, which is never claimed.
            backfills.drop_returned_marks(tx, pipeline.id)
            payer = _start_successor(tx, pipeline, backfill) if backfill.finished_at else backfill
            rows = examples.redo_backfilled(tx, state.id, backfill.id, payer)
            backfills.count_more_marks(tx, payer.id, rows)
    return is_waiting


def _start_successor(tx: Transaction, pipeline: Pipeline, ended: Backfill) -> Backfill:
    """Start a backfill without pages, which may spend what the ended one has left of its limit."""
    left = ended.max_nanodollars
    if left is not None:
        left = max(0, left - sum(budgets.backfill_usage(tx, pipeline, ended.id)))
    successor = backfills.start(tx, pipeline, Extent(stale_only=True), by_batch=ended.by_batch, max_nanodollars=left)
    backfills.record_page(tx, successor, "marked", None, 0)
    if ended.state == "cancelled":
        reason = (
            f"audits show drift in rows that a student answered in run {ended.id}, which was cancelled;"
            f" run `rowmill backfill resume {pipeline.name}` to redo them"
        )
        backfills.pause(tx, successor.id, reason)
    return successor
