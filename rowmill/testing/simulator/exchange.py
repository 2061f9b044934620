"""One live call's life, from its arrival to its reply."""

import asyncio
import time
from typing import Any

from msgspec import structs

from rowmill.testing.simulator.behaviour import Rule
from rowmill.testing.simulator.calls import ReceivedCall
from rowmill.testing.simulator.dialects import SimulatedDialect
from rowmill.testing.simulator.models import Models
from rowmill.testing.simulator.replies import NORMALLY, rejection, reply_to
from rowmill.testing.simulator.wire import HttpConnection, HttpReply


class Exchange:
    """Serves one live call.

    As with a real provider, a client that leaves during the latency is still billed. A held call whose client leaves is
    not.
    """

    __slots__ = ("_call", "_connection", "_dialect", "_model", "_record", "_total")

    def __init__(
        self, connection: HttpConnection, dialect: SimulatedDialect, call: ReceivedCall, models: Models
    ) -> None:
        self._connection = connection
        self._dialect = dialect
        self._call = call
        self._model = models[call.model]
        self._total = models.load
        self._record: dict[str, Any] | None = None

    def begin(self, loop: asyncio.AbstractEventLoop) -> None:
        model, now = self._model, time.monotonic()
        model.counts.requests += 1
        model.counts.per_second[int(time.time())] += 1
        if model.behaviour.record:
            self._record = model.record(self._call)
        # Rejections are sent at once, and never count as in flight.
        if refusal := rejection(self._dialect, self._call, model) or self._throttled(now):
            self._send(refusal)
            return
        self._change_load(1, now)
        rule = model.rule_for(self._call)
        if rule.fault in ("hang", "hold"):
            self._connection.on_lost = self._abandon
            if rule.fault == "hold":
                model.held[self] = lambda: self._resume(loop, rule.latency_ms)
        elif latency_ms := model.latency_ms() if rule.latency_ms is None else rule.latency_ms:
            loop.call_later(latency_ms / 1000, self._finish, rule)
        else:
            self._finish(rule)

    def _throttled(self, now: float) -> HttpReply | None:
        if wait := self._model.admit_call(self._call, now):
            message = f"Rate limit reached for {self._call.model}. Please try again in {wait}s."
            return self._dialect.error(429, message, wait)
        return None

    def _resume(self, loop: asyncio.AbstractEventLoop, latency_ms: float | None) -> None:
        self._connection.on_lost = None
        if latency_ms:
            loop.call_later(latency_ms / 1000, self._finish, NORMALLY)
        else:
            self._finish(NORMALLY)

    def _abandon(self) -> None:
        self._model.held.pop(self, None)
        self._change_load(-1, time.monotonic())

    def _finish(self, rule: Rule) -> None:
        reply = reply_to(self._dialect, self._call, self._model, rule)
        self._change_load(-1, time.monotonic())
        if reply is None:
            self._connection.drop()
        else:
            self._send(reply)

    def _change_load(self, by: int, now: float) -> None:
        self._model.load.change(by, now)
        self._total.change(by, now)

    def _send(self, reply: HttpReply) -> None:
        self._model.counts.statuses[reply.status] += 1
        behaviour = self._model.behaviour
        if behaviour.states_limits and (behaviour.rpm or behaviour.tpm or behaviour.output_tpm):
            limits = zip(
                self._dialect.limit_headers, (behaviour.rpm, behaviour.tpm, behaviour.output_tpm), strict=False
            )
            stated = b"".join(b"%b: %d\r\n" % (name, limit) for name, limit in limits if limit)
            reply = structs.replace(reply, headers=reply.headers + stated)
        if self._record is not None:
            self._record["status"] = reply.status
        self._connection.send(reply)
