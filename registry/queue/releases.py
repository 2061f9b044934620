"""Ending leases, together with the claims, requests in flight and reservations that are held under them."""

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.queue import claims
from registry.spend import in_flight, reservations
from registry.state import leases

sql = Statements(__file__, uses=[leases.sql, in_flight.sql, reservations.sql])


def end(tx: Transaction, lease_ids: list[int]) -> None:
    """End leases whose claims are all settled."""
    tx.run(sql("end"), ids=lease_ids)


def release(tx: Transaction, lease_ids: list[int], pipeline_ids: list[int], *, crashes: int = 0) -> int:
    """End leases that may still have claims in these pipelines. Returns the number of grains that are pending again."""
    grains = claims.release(tx, lease_ids, pipeline_ids, crashes=crashes)
    end(tx, lease_ids)
    return grains


def recover(tx: Transaction, lease_seconds: float, *, offers_only: bool = False) -> int:
    """End the expired leases. Returns the number of grains that were taken back from silent workers."""
    expired = leases.lock_expired(tx, lease_seconds, offers_only=offers_only)
    if not expired:
        return 0
    pipeline_ids = sorted({lease.pipeline_id for lease in expired if lease.holder and lease.pipeline_id})
    # A failover brings back leases that had ended well. A crash counted on their rows would keep those out of batches.
    blameless = [lease.id for lease in expired if lease.is_from_earlier_server]
    grains = claims.release(tx, blameless, pipeline_ids)
    return grains + release(tx, [lease.id for lease in expired], pipeline_ids, crashes=1)


def revoke(tx: Transaction, pipeline_id: int) -> None:
    """End a pipeline's leases, so that the writes of whatever is in flight are refused."""
    release(tx, leases.lock_all(tx, pipeline_id), [pipeline_id])
