"""The grace period that beat gives workers after PostgreSQL has been down, read-only or replaced."""

import logging
import time
from datetime import datetime

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database
from registry.queue.batches import batches
from registry.state import promotions

log = logging.getLogger(__name__)


class OutageGrace:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._server_started_at: datetime | None = None
        self._was_interrupted = False
        self._awaits_workers = False
        self._ends_at = 0.0

    @property
    def is_running(self) -> bool:
        """Whether expired leases are left alone, because no worker could renew its leases during the outage."""
        return time.monotonic() < self._ends_at

    @property
    def holds_offers(self) -> bool:
        """Whether offers must wait. After a promotion, budgets lack the lost spend until workers book it again."""
        return self._awaits_workers and self.is_running

    def note_outage(self) -> None:
        self._was_interrupted = True

    def note_contact(self, server_started_at: datetime) -> None:
        """Call this before any other step, at each tick that reaches a writable server."""
        if server_started_at != self._server_started_at or self.holds_offers:
            with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                if promotions.account_for_lost_commits(tx):
                    batches.trace_filling(tx)
                    log.warning("PostgreSQL has failed over")
                self._awaits_workers = promotions.awaits_workers(tx)
        is_new_server = server_started_at != self._server_started_at
        if self._was_interrupted or (is_new_server and (self._server_started_at or self._awaits_workers)):
            self._ends_at = time.monotonic() + self._db.settings.lease_seconds / 2
        self._server_started_at, self._was_interrupted = server_started_at, False
