"""A model's limit on tokens a minute, counted as each provider counts it."""

import math


class TokenBucket:
    """Holds `burst_seconds` of a limit, and refills steadily. It starts full."""

    def __init__(self, per_minute: int, burst_seconds: float) -> None:
        self.per_minute = per_minute
        self._capacity = self._level = per_minute / 60 * burst_seconds
        self._at: float | None = None

    def remaining(self, now: float) -> float:
        elapsed, self._at = now - (now if self._at is None else self._at), now
        self._level = min(self._capacity, self._level + elapsed * self.per_minute / 60)
        return self._level

    def wait(self, tokens: int, now: float) -> int:
        """Return the whole seconds until the bucket holds these tokens, or is full."""
        missing = min(tokens, self._capacity) - self.remaining(now)
        return max(0, math.ceil(missing * 60 / self.per_minute))

    def take(self, tokens: int) -> None:
        self._level -= tokens
