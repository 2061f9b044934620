"""The simulated provider: how it behaves under each fault, and what it counts meanwhile."""

import time
from typing import NamedTuple

from tests.chaos.forms import LEASE_SECONDS
from tests.chaos.pipelines import BATCHED, BUDGETED

# Longer than a lease, so that only heartbeats keep a slow call's rows from being taken back.
SLOW_SECONDS = LEASE_SECONDS + 1
# At this mean and spread, fewer than one ordinary answer in a billion takes longer.
ORDINARY_SECONDS = 1
_LATENCY = {"latency_ms": 60, "sigma": 0.5}
_SAMPLE_SECONDS, _COUNTS_A_SECOND = 0.04, 2

RULES = {
    "provider 503": [{"status": 503}],
    "provider disconnect": [{"fault": "disconnect"}],
    "provider 429": [{"status": 429, "retry_after": 1}],
    "slow answers": [{"share": 0.03, "latency_ms": SLOW_SECONDS * 1000}, {"share": 0.2, "latency_ms": 600}],
    "garbled answers": [{"share": 0.3, "fault": "garbled"}, {"share": 0.5, "fault": "muddle"}],
}
# All probes are the same request. The simulator does not count a scripted answer among its repeats.
PROBE = "ping"
_PROBE_RULE = {"contains": PROBE, "answer": "{}"}


class Sample(NamedTuple):
    """At some moment between `since` and `until`, this many calls were in flight."""

    since: float
    until: float
    in_flight: int


class Provider:
    def __init__(self, sim, pipes, form):
        # Each batch expires with some of it done, so that the load goes on among the faults.
        self._batches = {"batch_seconds": 1, "batch_finishes": form.rows // 200}
        self._sim = sim
        self._pipes = pipes
        self.samples = []
        self._counts = []
        self.behave()

    def behave(self, *rules):
        # A row that is bought again travels in another pack, which only the recorded calls can show.
        for name, pipe in self._pipes.items():
            behaviour = _LATENCY | (self._batches if name == BATCHED else {})
            pipe.behave(*_before_probes(rules), record=name == "packed", use_all_tokens=name in BUDGETED, **behaviour)

    def in_flight(self):
        return self._sim.stats()["in_flight"]

    def requests(self):
        return {name: pipe.calls for name, pipe in self._pipes.items()}

    def batched(self):
        return self._pipes[BATCHED].stats["batched"]

    def ended(self):
        stats = {name: pipe.stats for name, pipe in self._pipes.items()}
        return {name: each["requests"] - each["in_flight"] for name, each in stats.items()}

    def count_calls(self, stopping):
        while not stopping.wait(1 / _COUNTS_A_SECOND):
            self._counts.append((time.time(), self.requests()))

    def busiest_second(self, name, since, until):
        """The most calls that a pipeline made in one second of this period."""
        counts = [requests[name] for at, requests in self._counts if since <= at <= until]
        return max(
            (after - before for before, after in zip(counts, counts[_COUNTS_A_SECOND:], strict=False)), default=0
        )

    def watch(self, stopping):
        """A new peak is seen whenever it happened. Anything below the peak is seen only if a sample meets it."""
        peak, since = 0, time.time()
        while not stopping.wait(_SAMPLE_SECONDS):
            stats = self._sim.stats()
            if stats["peak_in_flight"] > peak:
                peak = stats["peak_in_flight"]
                self.samples.append(Sample(since, stats["now"], peak))
            since = stats["now"]
            self.samples.append(Sample(since, since, stats["in_flight"]))


def _before_probes(rules):
    """A probe fails as any call does. A rule that only delays would give it an answer that counts as a repeat."""
    failing = [rule for rule in rules if "latency_ms" not in rule]
    return [*failing, _PROBE_RULE, *(rule for rule in rules if rule not in failing)]
