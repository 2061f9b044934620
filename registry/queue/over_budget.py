"""Pausing a pipeline or a backfill whose reservation was refused.

A pause only keeps workers from claiming rows that they could not pay for. The limit itself is enforced by
`budgets.reserve`, so lifting a pause too early is harmless.
"""

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.queue import backfills, breaker, pending
from registry.spend.budgets import BackfillLimitReached, Refusal
from registry.state import pipeline_updates
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[pending.sql])


def pause(tx: Transaction, pipeline: Pipeline, refusal: Refusal) -> None:
    """Pause the backfill, or block the pipeline until its budget's period ends.

    Nothing is claimed from a blocked pipeline, so it is not blocked while paid answers wait to be written. Nor does
    this wait for a locked row, since the transaction holds budgets that other pipelines share. In both cases the next
    refusal tries again.
    """
    if isinstance(refusal, BackfillLimitReached):
        backfills.pause_at_limit(tx, refusal.backfill_id, refusal.reason)
        return
    ceiling = refusal.ceiling
    if pipeline.asked_fallback and ceiling.scope == "provider" and not ceiling.backfills_only:
        # A block would also stop the probes of the declared model, whose provider may have budget left.
        breaker.skip_fallback(tx, pipeline, refusal.reason)
        return
    pipeline_updates.block_on_budget(
        tx,
        pipeline,
        refusal.reason,
        ceiling.period,
        only_backfills=ceiling.backfills_only,
        unless=sql.script("has_unwritten_answers", pipeline_id=str(pipeline.id)),
    )


def unblock_answered(tx: Transaction) -> None:
    """Unblock the pipelines whose paid answers reached the queue just after the block. Writing them costs nothing."""
    pipeline_updates.lift_budget_blocks_where(tx, sql.script("has_unwritten_answers", pipeline_id="p.id"))
