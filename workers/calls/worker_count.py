"""Deciding how many of the fleet's workers a pipeline's backlog needs. No I/O, and the readings are passed in.

While a rate limit holds the calls back, another worker adds no throughput, and only makes each chunk and flush smaller.
So each worker with a share of the backlog names the number of workers that is enough, and the highest number counts.
"""

import math
from typing import NamedTuple

from registry.queue.chunks import FEWEST_WORKERS

# A number is decided after a period of this length. Readings that are further apart belong to different backlogs.
_PERIOD_SECONDS, _STALE_SECONDS = 1.0, 5.0
# The workers are enough if calls wait for the limits for this share of the time.
_LIMITED_SHARE = 0.9
_MAX_GROWTH = 4
# The share of its capacity to which a worker is filled.
_FULL_LOAD = 0.7
# After a shortage, the number does not fall for a while, since the load does not show every cause, such as a slow
# target. That time grows with each shortage.
_FIRST_HOLD_SECONDS, _HOLD_GROWTH, _MAX_HOLD_SECONDS = 2.0, 4, 300.0


class Reading(NamedTuple):
    """What a worker knows when it claims a chunk."""

    at: float
    # Running totals: the time in which the pipeline's calls have waited for a limit anywhere in the fleet, and the CPU
    # time of this process.
    limited_seconds: float
    cpu_seconds: float
    # The share in use of this process's calls in flight, or of its memory for requests, whichever is higher.
    fullness: float
    # The workers that share the backlog.
    workers: int


class WorkerCount:
    """One worker's number for one pipeline."""

    def __init__(self) -> None:
        self._readings: list[Reading] = []
        self._noted_at = -math.inf
        self._enough: int | None = None
        self._held_until = 0.0
        self._hold_seconds = _FIRST_HOLD_SECONDS

    def enough(self, now: float) -> int | None:
        """Return the number of workers that is enough, or None if this worker cannot tell yet."""
        return self._enough if now - self._noted_at < _STALE_SECONDS else None

    def forget(self) -> None:
        """Note that the last readings tell nothing, because the backlog has ended or its first answer is awaited."""
        self._readings, self._noted_at, self._enough = [], -math.inf, None

    def note(self, reading: Reading) -> None:
        since_last, self._noted_at = reading.at - self._noted_at, reading.at
        if since_last >= _STALE_SECONDS:
            # The rate limiter has not been asked lately, so this reading's total is old.
            self._readings, self._enough = [], None
            return
        self._readings.append(reading)
        if reading.at - self._readings[0].at >= _PERIOD_SECONDS:
            self._enough = max(FEWEST_WORKERS, self._decide())
            self._readings = [reading]

    def _decide(self) -> int:
        first, last = self._readings[0], self._readings[-1]
        seconds, workers = last.at - first.at, [reading.workers for reading in self._readings]
        limited_share = (last.limited_seconds - first.limited_seconds) / seconds
        if limited_share < _LIMITED_SHARE:
            self._held_until = last.at + self._hold_seconds
            self._hold_seconds = min(_MAX_HOLD_SECONDS, self._hold_seconds * _HOLD_GROWTH)
            return math.ceil(min(workers) / max(limited_share, 1 / _MAX_GROWTH))
        load = max((last.cpu_seconds - first.cpu_seconds) / seconds, *(reading.fullness for reading in self._readings))
        needed = math.ceil(sum(workers) / len(workers) * load / _FULL_LOAD)
        return max(needed, last.workers) if last.at < self._held_until else needed
