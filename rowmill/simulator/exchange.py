"""One call's life, from its arrival to its reply."""

import asyncio
import time
from typing import Any

import msgspec

from rowmill.simulator.behaviour import Rule
from rowmill.simulator.calls import Call
from rowmill.simulator.dialects import Dialect, Stop
from rowmill.simulator.models import Models
from rowmill.simulator.wire import Connection, Reply

_WRAPPINGS = {
    "fenced": b"```json\n%b\n```",
    "think": b"The request wants an object like {this}. I should answer with that alone.\n</think>\n\n%b",
}
_PROSE = b"Certainly! Here is what I make of it."
_NORMALLY = Rule()


class Exchange:
    """A client that leaves during the latency is still billed, as by a real provider. A held call is not."""

    __slots__ = ("_call", "_connection", "_dialect", "_model", "_record", "_total")

    def __init__(self, connection: Connection, dialect: Dialect, call: Call, models: Models) -> None:
        self._connection = connection
        self._dialect = dialect
        self._call = call
        self._model = models[call.model]
        self._total = models.load
        self._record: dict[str, Any] | None = None

    def begin(self, loop: asyncio.AbstractEventLoop) -> None:
        model, now = self._model, time.monotonic()
        self._note_arrival()
        if rejection := self._rejection(now):
            self._send(rejection)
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

    def _note_arrival(self) -> None:
        model, call, at = self._model, self._call, time.time()
        model.counts.requests += 1
        model.counts.per_second[int(at)] += 1
        if model.behaviour.record:
            self._record = {
                "at": at,
                "path": call.head.target,
                "headers": call.head.headers,
                "body": _parsed(call.body),
                "subject": call.subject,
                "items": call.items,
                "repair": call.is_repair,
                "status": None,
            }
            model.calls.append(self._record)

    def _rejection(self, now: float) -> Reply | None:
        """These are immediate, and never count as in flight."""
        dialect, call, api_key = self._dialect, self._call, self._model.behaviour.api_key
        if api_key is not None and dialect.key(call.head) != api_key:
            return dialect.wrong_key(call)
        if call.flaw:
            return dialect.error(400, call.flaw)
        if wait := self._model.admit(now):
            return dialect.error(429, f"Rate limit reached for {call.model}. Please try again in {wait}s.", wait)
        return None

    def _resume(self, loop: asyncio.AbstractEventLoop, latency_ms: float | None) -> None:
        self._connection.on_lost = None
        if latency_ms:
            loop.call_later(latency_ms / 1000, self._finish, _NORMALLY)
        else:
            self._finish(_NORMALLY)

    def _abandon(self) -> None:
        self._model.held.pop(self, None)
        self._change_load(-1, time.monotonic())

    def _finish(self, rule: Rule) -> None:
        reply = self._reply(rule)
        self._change_load(-1, time.monotonic())
        if reply is None:
            self._connection.drop()
        else:
            self._send(reply)

    def _reply(self, rule: Rule) -> Reply | None:
        dialect, call = self._dialect, self._call
        match rule.fault:
            case None if rule.answer is None:
                self._model.note_good_answer(call)
                return self._billed(call.answer())
            case None:
                return self._billed((rule.answer or "").encode())
            case "fenced" | "think" as wrapping:
                return self._billed(_WRAPPINGS[wrapping] % call.answer())
            case "garbled":
                return self._billed(_PROSE)
            case "muddle":
                return self._billed(call.muddled_answer())
            case "length":
                return self._billed(call.answer(), "length")
            case "refusal":
                return self._billed(b"", "refusal")
            case "content_filter":
                return dialect.blocked_prompt() or self._billed(b"", "content_filter")
            case "status":
                message = f"The request with key {dialect.key(call.head)} failed. Its prompt was: {call.subject}"
                return dialect.error(rule.status or 500, message, rule.retry_after)
            case "quota":
                return dialect.out_of_credit()
            case "unknown_model":
                return dialect.unknown_model(call)
            case "context_length":
                return dialect.context_length()
            case "error_in_200":
                return dialect.error_in_200()
            case "disconnect" | "hang" | "hold":
                return None

    def _billed(self, text: bytes, stop: Stop = "stop") -> Reply:
        usage = self._model.bill(self._call, text, to_cap=stop == "length")
        return self._dialect.completion(self._call, text.decode(), stop, usage)

    def _change_load(self, by: int, now: float) -> None:
        self._model.load.change(by, now)
        self._total.change(by, now)

    def _send(self, reply: Reply) -> None:
        self._model.counts.statuses[reply.status] += 1
        if self._record is not None:
            self._record["status"] = reply.status
        self._connection.send(reply)


def _parsed(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")
