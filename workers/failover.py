"""What a worker puts back into PostgreSQL after a restart or a failover, which may have lost its last commits."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Protocol

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.spend import in_flight, reservations
from registry.spend.reservations import Reservation
from registry.state import leases, promotions

log = logging.getLogger(__name__)

# How long ended chunks are remembered. If a standby was further behind than this, some spend is not booked again.
_REMEMBERED_SECONDS = 300
# A reservation is dated a moment before it commits.
_COMMIT_DELAY = timedelta(seconds=0.1)


class RecoverableChunk(Protocol):
    """What recovery needs of a chunk."""

    lease: leases.Lease
    announced: list[str]
    reservations: list[Reservation]

    @property
    def pipeline_id(self) -> int: ...

    def mark_lost(self) -> None: ...


class FailoverRecovery:
    """Restores the leases, announced requests and spend of this worker's chunks when it meets a new server."""

    def __init__(self, db: Database, holder: str) -> None:
        self._db = db
        self._holder = holder
        self._server_started_at: datetime | None = None
        # For each chunk that ended lately: when it ended, the start time of its server, and its reservations.
        self._ended: deque[tuple[float, datetime | None, list[Reservation]]] = deque()

    def remember(self, chunk: RecoverableChunk) -> None:
        """Keep the reservations of a chunk that has ended, in case a failover loses them."""
        if chunk.reservations:
            self._ended.append((time.monotonic(), chunk.lease.server_started_at, chunk.reservations))

    def run(self, chunks: Sequence[RecoverableChunk]) -> None:
        """Restore what was lost, if the server has changed. `chunks` are the open chunks.

        Call this before each heartbeat, because beat takes a heartbeat as the sign that recovery is done.
        """
        with self._db.transaction() as tx:
            server_started_at = promotions.server_started_at(tx)
        if self._server_started_at not in (None, server_started_at):
            earlier = [chunk for chunk in chunks if chunk.lease.server_started_at != server_started_at]
            # A single transaction would lock the leases while it waits for the spend rows, and deadlock with flushes.
            for chunk in earlier:
                with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                    self._restore(tx, chunk)
            with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                self._book_lost_spend(tx, earlier)
        self._server_started_at = server_started_at
        while self._ended and self._ended[0][0] < time.monotonic() - _REMEMBERED_SECONDS:
            self._ended.popleft()

    def _restore(self, tx: Transaction, chunk: RecoverableChunk) -> None:
        """Stop the chunk's waiting calls, and announce its requests again so that no other chunk buys them too."""
        chunk.mark_lost()
        seconds = self._db.settings.lease_seconds
        if leases.restore(tx, chunk.lease, self._holder, chunk.pipeline_id, seconds):
            in_flight.announce(tx, chunk.lease.id, chunk.announced)

    def _book_lost_spend(self, tx: Transaction, open_chunks: Sequence[RecoverableChunk]) -> None:
        """Book again the reservations that the failover lost.

        A reservation that survived needs nothing: it still holds the worst cost of calls whose receipts were lost.
        """
        last_commit = promotions.last_surviving_commit(tx)
        if last_commit is None:
            return
        known = [(chunk.lease.server_started_at, chunk.reservations) for chunk in open_chunks]
        known += [(server, made) for _, server, made in self._ended.copy()]
        # A chunk that has just ended is in both lists.
        late = {
            reservation.id: reservation
            for server, made in known
            for reservation in made
            if server == self._server_started_at and reservation.made_at > last_commit - _COMMIT_DELAY
        }
        if lost := reservations.book_lost(tx, list(late.values())):
            log.warning("booked lost spend again", extra={"calls": sum(late[id_].cost.calls for id_ in lost)})
