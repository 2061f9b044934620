"""SQL for the grains that a pipeline's source still has."""

from registry.db.database import Transaction
from registry.erasure.former_plans import Follower
from registry.plans import grains


def exists(tx: Transaction, table: str) -> bool:
    return bool(tx.value("SELECT to_regclass(%(table)s) IS NOT NULL", table=table))


def present(tx: Transaction, follower: Follower, *, may_read_views: bool) -> str:
    """Return a query with a `grain` for each row of the source, filtered or not. A dropped source has no rows.

    A cursor's source may be a view, which is a user's SQL. Without `may_read_views`, the cursor's copy is read instead.
    """
    plan = follower.plan
    if plan.cursor and not may_read_views:
        grain = grains.grain_of_image(plan, "image")
        return f"SELECT {grain} AS grain FROM rowmill.seen WHERE pipeline_id = {follower.pipeline.id}"
    if not exists(tx, plan.source):
        return 'SELECT NULL::text COLLATE "C" AS grain WHERE false'
    return f"SELECT {grains.grain_of_row(plan, 'source')} AS grain FROM {plan.source} s"
