"""Telling a bad row from a bad provider.

A failure that could be either is held in doubt. It is the row's if a call that started later succeeds. With no
other traffic to judge by, a probe is sent: the same request with no row in it.
"""

import time
from typing import NamedTuple

from registry.providers.faults import Fault
from workers.calls.work import Call

# After this many failures in a row, no more rows are sent until there is a verdict.
_HALTING_STREAK = 4
_PATIENCE_SECONDS = 0.3
_PROBES_FOR_AN_OUTAGE = 3


class Doubt(NamedTuple):
    call: Call
    fault: Fault
    at: float


class FaultAttributor:
    def __init__(self) -> None:
        self.doubts: list[Doubt] = []
        self.is_probing = False
        self._streak = 0
        self._failed_probes = 0
        self._probe_at = 0.0

    @property
    def is_halting(self) -> bool:
        return self._streak >= _HALTING_STREAK

    def doubt(self, call: Call, fault: Fault) -> None:
        now = time.monotonic()
        if not self.doubts:
            self._probe_at = now + _PATIENCE_SECONDS
        self.doubts.append(Doubt(call, fault, now))
        self._streak += 1

    def vouch(self, started_at: float) -> list[Doubt]:
        """A call that started then has succeeded. Returns the failures that this shows to be their rows' own."""
        self._streak = self._failed_probes = 0
        guilty = [doubt for doubt in self.doubts if doubt.at <= started_at]
        self.doubts = self.doubts[len(guilty) :]
        return guilty

    def wants_a_probe(self, flying: int, last_start: float) -> bool:
        if not self.doubts or self.is_probing or time.monotonic() < self._probe_at:
            return False
        return not flying or last_start < self.doubts[0].at

    def probe_failed(self) -> bool:
        """Returns whether it is an outage."""
        self._failed_probes += 1
        self._probe_at = time.monotonic() + _PATIENCE_SECONDS * self._failed_probes
        return self._failed_probes >= _PROBES_FOR_AN_OUTAGE

    def dismiss(self) -> list[Doubt]:
        """There will be no verdict against these rows."""
        doubts, self.doubts = self.doubts, []
        self._streak = self._failed_probes = 0
        return doubts
