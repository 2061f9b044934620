"""Releasing the claims, requests in flight and reservations whose lease does not exist. Nothing else would."""

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.queue import releases

sql = Statements(__file__)


def release(tx: Transaction) -> int:
    """Release these rows as the end of their lease would have. Returns the number of grains that are pending again."""
    orphans = tx.tuples(sql("orphans"))
    if not orphans:
        return 0
    lease_ids = sorted({lease_id for lease_id, _ in orphans})
    pipeline_ids = sorted({pipeline_id for _, pipeline_id in orphans if pipeline_id is not None})
    return releases.release(tx, lease_ids, pipeline_ids)
