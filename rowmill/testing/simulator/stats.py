"""What the simulator counts, so that a client's own account can be checked against it."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

BatchStatus = Literal["validating", "failed", "in_progress", "completed", "expired", "cancelling", "cancelled"]

_TALLIES = ("requests", "batches", "batched", "repeats", "texts", "limited_tokens")


class Load:
    """Calls in flight, and their integral over time, which includes the calls that have not ended."""

    __slots__ = ("_busy", "_since", "in_flight", "peak")

    def __init__(self) -> None:
        self.in_flight = 0
        self.reset()

    def reset(self) -> None:
        self.peak = self.in_flight
        self._busy = 0.0
        self._since = time.monotonic()

    def change(self, by: int, now: float) -> None:
        self._busy += self.in_flight * (now - self._since)
        self._since = now
        self.in_flight += by
        if self.in_flight > self.peak:
            self.peak = self.in_flight

    def busy_seconds(self) -> float:
        return self._busy + self.in_flight * (time.monotonic() - self._since)


class Bill(msgspec.Struct):
    answered: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0


class BatchProgress(msgspec.Struct):
    id: str
    status: BatchStatus
    requests: int
    answered: int = 0


class ModelCounts(msgspec.Struct):
    requests: int = 0
    batches: int = 0
    batched: int = 0
    repeats: int = 0
    # The texts that it has embedded.
    texts: int = 0
    # What has counted toward `tpm`.
    limited_tokens: int = 0
    live: Bill = msgspec.field(default_factory=Bill)
    batch: Bill = msgspec.field(default_factory=Bill)
    statuses: defaultdict[int, int] = msgspec.field(default_factory=lambda: defaultdict(int))
    per_second: defaultdict[int, int] = msgspec.field(default_factory=lambda: defaultdict(int))


def report(counts: Sequence[ModelCounts], load: Load, held: int) -> dict[str, Any]:
    statuses: Counter[int] = Counter()
    per_second: Counter[int] = Counter()
    for model in counts:
        statuses.update(model.statuses)
        per_second.update(model.per_second)
    sums = {name: sum(getattr(model, name) for model in counts) for name in _TALLIES}
    for name in Bill.__struct_fields__:
        sums[name] = sum(getattr(model.live, name) for model in counts)
        sums[f"batch_{name}"] = sum(getattr(model.batch, name) for model in counts)
    return sums | {
        "statuses": statuses,
        "per_second": dict(sorted(per_second.items())),
        "in_flight": load.in_flight,
        "peak_in_flight": load.peak,
        "busy_seconds": load.busy_seconds(),
        "held": held,
        "now": time.time(),
    }
