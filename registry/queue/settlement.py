"""Settling claims: what every transform does to the queue once it has written its results to the target."""

from collections.abc import Sequence

from registry.db.database import Transaction
from registry.queue import claims, dead_letters, pending, skipped
from registry.queue.groups import readiness
from registry.queue.outcomes import Dead, Keep, Outcome, Remove, Wait, Write, of_type
from registry.state.pipelines import Pipeline


def settle(tx: Transaction, pipeline: Pipeline, outcomes: Sequence[Outcome]) -> None:
    """Record each outcome and end its claim.

    Call this in the transaction that wrote the target, with the claims' leases fenced. A result and the end of its
    claim then commit together, and only under a lease that is still held.
    """
    plan = pipeline.deployed
    pending.hand_back(tx, pipeline.id, of_type(Wait, outcomes))
    dead_letters.record(tx, pipeline, of_type(Dead, outcomes))
    mended = [o.claim.grain for o in outcomes if o.claim.has_dead_letter and type(o) in (Write, Remove, Keep)]
    dead_letters.forget(tx, pipeline.id, mended)
    if pipeline.skips_history:
        skipped.forget(tx, pipeline.id, [o.claim.grain for o in outcomes if type(o) in (Write, Keep, Dead)])
        skipped.forget_deleted(tx, pipeline.id, plan, [o.claim.grain for o in of_type(Remove, outcomes)])
    if plan.group:
        readiness.settle(tx, pipeline.id, plan.group, outcomes)
    claims.end(tx, pipeline.id, [outcome.claim.grain for outcome in outcomes])
