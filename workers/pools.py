"""Leases whose work blocks, and so runs on threads of its own."""

from collections.abc import Callable

from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.state import leases
from registry.state.leases import Lease, Offer
from workers.context import WorkerContext


class BlockingLeasePool:
    """Takes a lease, lists it for the heartbeat to renew while its work runs, and ends it."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._db = context.db
        self.lease_ids: set[int] = set()

    def serve(self, work: Callable[[Lease, Offer], None], offer: Offer) -> None:
        with self._db.transaction() as tx:
            if not self._context.takes_work:
                leases.decline(tx, [offer.id])
            lease = leases.take(tx, offer.id, self._context.process.id, self._db.settings.lease_seconds)
        if lease:
            self._hold(work, lease, offer)

    def _hold(self, work: Callable[[Lease, Offer], None], lease: Lease, offer: Offer) -> None:
        self.lease_ids.add(lease.id)
        try:
            work(lease, offer)
        finally:
            self.lease_ids.discard(lease.id)
        with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            leases.end(tx, [lease.id])
