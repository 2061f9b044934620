"""What a worker puts back into PostgreSQL after a restart or a failover, which may have lost its last commits."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta

from registry.db import promotions
from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.spend import answers, budgets
from registry.spend.budgets import Reservation
from registry.state import leases
from workers.calls.work import Chunk

log = logging.getLogger(__name__)

# A standby that was further behind than this has lost spend that no worker remembers.
_REMEMBERED_SECONDS = 300
# A reservation is dated a moment before it commits.
_COMMIT_DELAY = timedelta(seconds=0.1)


class FailoverRecovery:
    def __init__(self, db: Database, holder: str) -> None:
        self._db = db
        self._holder = holder
        self._server_started_at: datetime | None = None
        # For each chunk that has ended lately: when, on which server it was taken, and what it reserved.
        self._ended: deque[tuple[float, datetime | None, list[Reservation]]] = deque()

    def remember(self, chunk: Chunk) -> None:
        """Call it when the chunk has ended."""
        if chunk.reservations:
            self._ended.append((time.monotonic(), chunk.lease.server_started_at, chunk.reservations))

    def run(self, chunks: Sequence[Chunk]) -> None:
        """Call it with the open chunks before each heartbeat, since a heartbeat tells beat that this is done."""
        with self._db.transaction() as tx:
            server_started_at = promotions.server_started_at(tx)
        if self._server_started_at not in (None, server_started_at):
            earlier = [chunk for chunk in chunks if chunk.lease.server_started_at != server_started_at]
            # One transaction for all would hold leases while it waits for spend, and deadlock with the flushes.
            for chunk in earlier:
                with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                    self._restore(tx, chunk)
            with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                self._book_lost_spend(tx, earlier)
        self._server_started_at = server_started_at
        while self._ended and self._ended[0][0] < time.monotonic() - _REMEMBERED_SECONDS:
            self._ended.popleft()

    def _restore(self, tx: Transaction, chunk: Chunk) -> None:
        """Start no more of its calls, and announce again those in flight, so that no other chunk buys them too."""
        chunk.is_lost = True
        seconds = self._db.settings.lease_seconds
        if leases.restore(tx, chunk.lease, self._holder, chunk.prepared.pipeline.id, seconds):
            answers.ask(tx, chunk.lease.id, chunk.announced)

    def _book_lost_spend(self, tx: Transaction, open_chunks: Sequence[Chunk]) -> None:
        """A reservation that survived still holds the worst cost of the calls whose receipts were lost."""
        last_commit = promotions.last_surviving_commit(tx)
        if last_commit is None:
            return
        known = [(chunk.lease.server_started_at, chunk.reservations) for chunk in open_chunks]
        known += [(server, reservations) for _, server, reservations in self._ended.copy()]
        # A chunk that has just ended is in both lists.
        late = {
            reservation.id: reservation
            for server, reservations in known
            for reservation in reservations
            if server == self._server_started_at and reservation.made_at > last_commit - _COMMIT_DELAY
        }
        if lost := budgets.book_lost(tx, list(late.values())):
            log.warning("booked lost spend again", extra={"calls": sum(late[id_].cost.calls for id_ in lost)})
