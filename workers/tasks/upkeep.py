"""The upkeep of targets: work on a target as a whole, such as building an index. The transform says what is due.

A pipeline whose transform needs none gets one upkeep if the first release has left it answers that name no row.
"""

from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.db.errors import CONFLICTS
from registry.erasure import relinking
from registry.errors import Busy, RowmillError, Unreachable
from registry.queue import upkeep
from registry.state import pipelines, progress
from registry.state.leases import Lease, Offer
from registry.transforms.registered import transform_of
from registry.transforms.transform import NextUpkeep
from workers.context import WorkerContext

# The pause after a lock could not be taken, and after an obstacle that somebody must remove.
_BUSY_SECONDS, _OBSTACLE_SECONDS = 1, 10


def keep_up(context: WorkerContext, _: Lease, offer: Offer) -> None:
    """Do a pipeline's upkeep if it is due, and then end it or set the time of the next."""
    db, pipeline_id = context.db, offer.pipeline_id
    assert pipeline_id
    with db.transaction() as tx:
        was_due_at = upkeep.due_since(tx, pipeline_id)
        pipeline = pipelines.by_id(tx, pipeline_id)
    if not (was_due_at and pipeline and pipeline.plan):
        return
    obstacle = None
    try:
        if pipeline.plan.recipe.needs_upkeep:
            following = transform_of(pipeline.plan).keep_up(db, pipeline, lambda: context.is_stopping)
        elif not pipeline.plan.recipe.costs_money or relinking.relink(db, pipeline, lambda: context.is_stopping):
            with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                upkeep.finish(tx, pipeline_id, was_due_at=was_due_at)
            return
        else:
            following = NextUpkeep(0)
    except (*CONFLICTS, Busy):
        following = NextUpkeep(_BUSY_SECONDS, is_awaited=True)
    except Unreachable:
        raise
    except RowmillError as error:
        following, obstacle = NextUpkeep(_OBSTACLE_SECONDS, is_awaited=True), str(error)
    with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        upkeep.postpone(tx, pipeline_id, following.seconds, following.is_awaited, obstacle, was_due_at=was_due_at)
        if obstacle:
            progress.note_error(tx, pipeline_id, obstacle, 0)
