"""Deciding whether a failed call is the fault of its row or of the provider. No I/O, and the time is passed in.

A failure that could be either stays *undecided*. If a call that started later succeeds, the failure was the row's.
If there is no other traffic to judge by, a *probe* is sent: the same request with no row in it. If the probes fail
too, it is an outage.
"""

import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from registry.providers.faults import Fault
from registry.state.pipelines import PauseCause
from workers.calls import packing
from workers.calls.decisions import DeadLetter, Decision, EndProbe, FollowUp, Pause, RetryRow, ShowError, SlowDown
from workers.calls.work import Call, Chunk

# After this many undecided failures in a row, no more rows are sent until there is a verdict.
_HALTING_STREAK = 4
# How long other traffic is given to decide a failure, before a probe is sent.
_PROBE_DELAY_SECONDS = 0.3
_PROBES_FOR_AN_OUTAGE = 3
# A provider that has refused every call for longer than this, or asks for a longer wait, is out of service.
_THROTTLED_OUTAGE_SECONDS = 120
# After this many 429s for one row, the row itself may be what the provider refuses.
_SUSPICIOUS_REFUSALS = 3
# If reasoning uses up the output cap in this many calls before any row is answered, the declaration is at fault.
_SPENT_CAPS_FOR_A_PAUSE = 3


class _Undecided(NamedTuple):
    call: Call
    fault: Fault
    failed_at: float


class FaultAttributor:
    """Follows the successes and failures of one pipeline's calls, and returns what each of them leads to."""

    def __init__(self) -> None:
        # Whether the provider has answered since the start or the last pause.
        self.has_answered = False
        self._undecided: list[_Undecided] = []
        self._streak = 0
        self._is_probing = False
        self._failed_probes = 0
        self._probe_at = 0.0
        self._throttled_since: float | None = None
        self._last_answered: Call | None = None
        # These hold `RequestBuilder.digest`, so that an edit of the declaration is judged anew.
        self._answered_digest: str | None = None
        self._spent_caps: Counter[str] = Counter()

    @property
    def is_halting(self) -> bool:
        """Whether so many calls have failed in a row that only probes and repairs may be sent."""
        return self._streak >= _HALTING_STREAK

    @property
    def oldest_undecided(self) -> Call | None:
        return self._undecided[0].call if self._undecided else None

    def after_reply(self, call: Call, started_at: float, *, was_cut: bool = False) -> Sequence[Decision]:
        """Note that the provider replied. Each failure from before `started_at` is now its row's fault."""
        self.has_answered, self._throttled_since = True, None
        if call.requests and not was_cut:
            self._answered_digest = call.chunk.prepared.request_builder.digest
        if len(call.requests) == 1:
            self._last_answered = call
        if call.requests and not self._undecided:
            return ()
        decisions: list[Decision] = []
        if self._undecided:
            self._streak = self._failed_probes = 0
            earlier = [failure for failure in self._undecided if failure.failed_at <= started_at]
            del self._undecided[: len(earlier)]
            for failure in earlier:
                decisions += _blame_row(failure.call, failure.fault)
        if call.is_probe:
            self._is_probing = False
            decisions.append(EndProbe(closes_breaker=call.chunk.tests_the_provider))
        return decisions

    def after_fault(self, call: Call, fault: Fault, now: float) -> list[Decision]:
        """Decide whose fault a failed call is, as far as that can be told yet."""
        if fault.kind == "row":
            return [self._probe_rejected(call, fault)] if call.is_probe else _blame_row(call, fault)
        if fault.kind == "reasoning":
            return self._cap_spent(call, fault, now)
        # The provider's own words may quote the row, so they are shown only if the request held none.
        holds_no_row = call.body == call.chunk.prepared.request_builder.probe()
        decisions: list[Decision] = [ShowError(str(fault) if holds_no_row else fault.summary)]
        if fault.kind == "setup":
            return [*decisions, self._pause("setup", fault)]
        if fault.kind in ("throttled", "transient") and (fault.retry_after or 0) > _THROTTLED_OUTAGE_SECONDS:
            return [*decisions, self._pause("outage", fault)]
        if fault.kind == "throttled":
            return decisions + self._throttled(call, fault, now)
        if fault.kind == "transient" and fault.retry_after:
            decisions.append(SlowDown(fault.retry_after))
        if call.is_probe:
            decisions.append(self._probe_failed(call, fault, now))
        else:
            self._leave_undecided(call, fault, now)
        return decisions

    def wants_probe(self, in_flight: int, last_start: float, now: float) -> bool:
        """Whether a failure is undecided, and no call that is in flight can decide it."""
        if not self._undecided or self._is_probing or now < self._probe_at:
            return False
        return not in_flight or last_start < self._undecided[0].failed_at

    def start_probe(self, chunk: Chunk) -> Call:
        self._is_probing = True
        return packing.probe(chunk)

    def cancel_probe(self) -> None:
        self._is_probing = False

    def dismiss(self) -> list[Call]:
        """Give up on a verdict. Return the undecided calls, whose rows are not to be blamed."""
        calls = [failure.call for failure in self._undecided]
        self._undecided = []
        self._streak = self._failed_probes = 0
        return calls

    def _leave_undecided(self, call: Call, fault: Fault, now: float) -> None:
        if not self._undecided:
            self._probe_at = now + _PROBE_DELAY_SECONDS
        self._undecided.append(_Undecided(call, fault, now))
        self._streak += 1

    def _cap_spent(self, call: Call, fault: Fault, now: float) -> list[Decision]:
        """A probe needs less reasoning than a row, so only the answer for a row shows that the cap can be enough."""
        digest = call.chunk.prepared.format.requests.digest
        if digest == self._answered_digest:
            # The provider works, which is all that a probe asks.
            return list(self.after_reply(call, now)) if call.is_probe else _blame_row(call, fault)
        self._spent_caps[digest] += 1
        if call.is_probe or call.chunk.is_probe or self._spent_caps[digest] >= _SPENT_CAPS_FOR_A_PAUSE:
            return [ShowError(fault.summary), self._pause("reasoning", fault)]
        self._leave_undecided(call, fault, now)
        return []

    def _throttled(self, call: Call, fault: Fault, now: float) -> list[Decision]:
        if self._throttled_since is None:
            self._throttled_since = now
        refused_for = now - self._throttled_since
        slow_down = SlowDown(fault.retry_after or min(30, max(0.5, refused_for)) * random.uniform(1, 1.25))
        if refused_for > _THROTTLED_OUTAGE_SECONDS or call.chunk.tests_the_provider:
            return [slow_down, self._pause("outage", fault)]
        if call.requests and call.refusals + call.requests[0].claims[0].attempts >= _SUSPICIOUS_REFUSALS:
            self._leave_undecided(call, structs.replace(fault, kind="transient"), now)
            return [slow_down]
        return [slow_down, FollowUp(structs.replace(call, refusals=call.refusals + 1))]

    def _probe_failed(self, probe: Call, fault: Fault, now: float) -> Decision:
        if fault.kind == "rejected":
            return self._probe_rejected(probe, fault)
        self._failed_probes += 1
        if probe.chunk.tests_the_provider or self._failed_probes >= _PROBES_FOR_AN_OUTAGE:
            return self._pause("outage", fault)
        self._probe_at = now + _PROBE_DELAY_SECONDS * self._failed_probes
        self._is_probing = False
        return EndProbe()

    def _probe_rejected(self, probe: Call, fault: Fault) -> Decision:
        """Probe again with the last request that was answered, if there is one. Otherwise the set-up is at fault.

        Some requests are invalid without a row, such as one whose row supplies the address of an image.
        """
        known = self._last_answered
        if known and known.chunk.prepared is probe.chunk.prepared and known.body != probe.body and self._undecided:
            return FollowUp(packing.probe(probe.chunk, known.body))
        return self._pause("setup", fault)

    def _pause(self, cause: PauseCause, fault: Fault) -> Pause:
        self.has_answered = False
        return Pause(cause, fault)


def _blame_row(call: Call, fault: Fault) -> list[Decision]:
    """A pack is split, so that its rows are tried alone and only the faulty row is blamed."""
    if len(call.requests) > 1:
        return [FollowUp(part) for part in packing.smaller(call)]
    if fault.kind == "row":
        return [DeadLetter(call, "call", str(fault))]
    if fault.kind == "reasoning":
        return [DeadLetter(call, "validate", str(fault))]
    return [RetryRow(call, fault)]
