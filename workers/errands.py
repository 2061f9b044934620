"""Leases whose work blocks, and so runs on threads of its own."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import psycopg

from registry.database import OWN_LOCK_TIMEOUT_MS, outline
from registry.errors import Unreachable
from registry.ledger import leases
from registry.ledger.leases import Kind, Lease, Offer
from workers.shop import Shop

log = logging.getLogger(__name__)


class Errands:
    def __init__(self, shop: Shop, kind: Kind, threads: int, work: Callable[[Lease, Offer], None]) -> None:
        self._shop = shop
        self._db = shop.db
        self._work = work
        self._threads = ThreadPoolExecutor(threads, kind)
        self._running: set[Future[None]] = set()
        self.lease_ids: set[int] = set()

    @property
    def is_idle(self) -> bool:
        return not self._running

    def offer(self, offer: Offer) -> None:
        """One that has lapsed by the time a thread is free is simply not taken."""
        future = self._threads.submit(self._serve, offer)
        self._running.add(future)
        future.add_done_callback(self._running.discard)

    def _serve(self, offer: Offer) -> None:
        try:
            with self._db.transaction() as tx:
                if not self._shop.takes_work:
                    leases.decline(tx, [offer.id])
                lease = leases.take(tx, offer.id, self._shop.member.id, self._db.settings.lease_seconds)
            if lease:
                self._hold(lease, offer)
        except (psycopg.Error, Unreachable) as error:
            log.warning(f"{offer.kind} failed", extra={"pipeline_id": offer.pipeline_id, "error": outline(error)})
        except Exception:
            log.exception(f"{offer.kind} failed", extra={"pipeline_id": offer.pipeline_id})

    def _hold(self, lease: Lease, offer: Offer) -> None:
        self.lease_ids.add(lease.id)
        try:
            self._work(lease, offer)
        finally:
            self.lease_ids.discard(lease.id)
        with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            leases.end(tx, [lease.id])
