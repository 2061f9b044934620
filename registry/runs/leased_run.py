"""A run while one worker holds its lease."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from registry.db import retries
from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.db.errors import ReadOnlyServer
from registry.runs.run_limiter import Interrupted, RunLimiter
from registry.runs.runs import RunRecord
from registry.runs.states import RunState
from registry.settings.model import Queue
from registry.state import leases
from registry.state.leases import Lease

# How often a run is retried when a server cannot be reached. The waits double from `retry_seconds`.
MAX_RETRIES = 5
_READ_ONLY_WAIT_SECONDS = 60


class RunOutcome(NamedTuple):
    """The state in which a run ends."""

    state: RunState
    message: str | None = None
    # For a failure that no step has recorded: the message for notifications, which quotes no row.
    safe_message: str | None = None


class Snooze(NamedTuple):
    """A wait, during which the run is only a row in the database and occupies no worker."""

    seconds: float
    is_retry: bool = False
    # The queue on which the run goes on, if that changes.
    queue: Queue | None = None


@dataclass(frozen=True)
class LeasedRun:
    db: Database
    lease: Lease
    run: RunRecord
    limiter: RunLimiter
    console_url: str

    def fence(self, tx: Transaction) -> None:
        """Raise Interrupted unless this worker still holds the lease, and keep the lease until `tx` ends."""
        if not leases.fence(tx, [self.lease]):
            raise Interrupted

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Open a transaction that is fenced by the lease."""
        with ExitStack() as opened:
            tx = self._begin(opened)
            self.fence(tx)
            yield tx

    def _begin(self, opened: ExitStack) -> Transaction:
        """Wait out a short read-only spell, so that a step which has sent its email can still record that."""
        return retries.retry(
            lambda: opened.enter_context(self.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS)),
            on=ReadOnlyServer,
            seconds=_READ_ONLY_WAIT_SECONDS,
        )

    def retry(self) -> Snooze:
        return Snooze(self.db.settings.retry_seconds * 2**self.run.retries, is_retry=True)
