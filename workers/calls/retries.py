"""Deciding whether a row whose call failed by its own fault is retried or becomes a dead letter."""

import random
from math import ceil

from registry.providers.faults import Fault
from registry.queue.outcomes import Claim, Dead, Wait

_MAX_RETRY_SECONDS = 20
# For this long after a retried row succeeded, the provider counts as flaky, and rows get twice their attempts.
_FLAKY_SECONDS = 60


class RetryPolicy:
    """Counts a row's attempts, and backs off exponentially between them."""

    def __init__(self, max_attempts: int, retry_seconds: float) -> None:
        self._max_attempts = max_attempts
        self._retry_seconds = retry_seconds
        self._flaky_until = 0.0

    def note_successful_retry(self, now: float) -> None:
        self._flaky_until = now + _FLAKY_SECONDS

    def outcome(self, claim: Claim, fault: Fault, now: float) -> Wait | Dead:
        if fault.kind == "transient":
            used = 1
            allowed = 2 * self._max_attempts if now < self._flaky_until else self._max_attempts
        else:
            # A timeout is slow and may be billed, and a rejection seldom clears. Each is tried only once more.
            used = ceil(self._max_attempts / 2)
            allowed = self._max_attempts
        if claim.attempts + used >= allowed:
            return Dead(claim, "call", f"it keeps failing while other calls succeed: {fault}")
        seconds = min(_MAX_RETRY_SECONDS, self._retry_seconds * 2 ** min(claim.attempts, 20))
        return Wait(claim, seconds * random.uniform(0.5, 1.5), used)
