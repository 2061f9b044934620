"""Scripting the simulated model of a test, and reading the calls that it received."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rowmill.testing.simulator import Simulator
from rowmill.testing.simulator.behaviour import ALL_MODELS, CallFault


@dataclass(frozen=True)
class RecordedCall:
    """A request that reached the simulator."""

    model: str
    # The last user message. A repair has the prompt of the request that it repairs.
    prompt: str
    body: dict[str, Any]
    is_repair: bool
    # The reply's HTTP status, or None if no reply was sent.
    status: int | None


class SimulatedModel:
    """Answers for every model of every provider.

    `when` is text that the prompt must contain. If several scripts match a call, a fault or a raw reply takes
    precedence over an answer, and otherwise the latest script wins.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self.reset()

    def answer(self, fields: Mapping[str, Any], *, when: str | None = None) -> None:
        """Answer with these values. The simulator makes up valid values for the other outputs."""
        self._simulator.script(answers=[{"contains": when, "fields": dict(fields)}])

    def reply(self, text: str, *, when: str | None = None, times: int | None = None) -> None:
        """Reply with exactly this text, which need not be valid."""
        self._simulator.script(rules=[{"contains": when, "times": times, "answer": text}])

    def fail(self, fault: CallFault | int, *, when: str | None = None, times: int | None = None) -> None:
        """Fail with an HTTP status or a named fault, for the next `times` matching calls or for all of them."""
        effect = {"status": fault} if isinstance(fault, int) else {"fault": fault}
        self._simulator.script(rules=[{"contains": when, "times": times, **effect}])

    def reset(self) -> None:
        """Forget every script. The recorded calls stay."""
        self._simulator.configure(ALL_MODELS, record=True)

    @property
    def calls(self) -> list[RecordedCall]:
        """Every call so far, oldest first."""
        return [
            RecordedCall(call["model"], call["subject"], call["body"], call["repair"], call["status"])
            for call in self._simulator.calls()
        ]
