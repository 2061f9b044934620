"""What every dialect must be able to read and say."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Literal

import msgspec

from rowmill.testing.simulator.calls import Call, Usage
from rowmill.testing.simulator.wire import Head, Reply

Stop = Literal["stop", "length", "refusal", "content_filter"]

REFUSAL = "I'm sorry, I can't help with that."


class _Named(msgspec.Struct):
    model: str


class Dialect(ABC):
    needs_cache_markers = False

    def read(self, head: Head, body: bytes, deployment: str = "") -> Call:
        """A request that the provider would refuse gives a call with a `flaw`."""
        call = Call(head, body, deployment)
        try:
            self._fill(call)
        except (ValueError, RecursionError) as error:
            call.flaw = str(error)
            # Even a malformed request belongs in its model's stats.
            with suppress(ValueError, RecursionError):
                call.model = call.model or msgspec.json.decode(body, type=_Named).model
        return call

    def error(self, status: int, message: str, retry_after: float | None = None) -> Reply:
        headers = b"" if retry_after is None else b"retry-after: %.15g\r\n" % retry_after
        return Reply(status, self._error_body(status, message), headers)

    def blocked_prompt(self) -> Reply | None:
        """None where the content filter stops the answer instead."""
        return None

    @abstractmethod
    def _fill(self, call: Call) -> None: ...

    @abstractmethod
    def _error_body(self, status: int, message: str) -> bytes: ...

    @abstractmethod
    def key(self, head: Head) -> str: ...

    @abstractmethod
    def completion(self, call: Call, text: str, stop: Stop, usage: Usage | None) -> Reply: ...

    @abstractmethod
    def wrong_key(self, head: Head) -> Reply: ...

    @abstractmethod
    def out_of_credit(self) -> Reply: ...

    @abstractmethod
    def unknown_model(self, call: Call) -> Reply: ...

    @abstractmethod
    def context_length(self) -> Reply: ...

    @abstractmethod
    def error_in_200(self) -> Reply: ...


def bearer_token(head: Head) -> str:
    scheme, _, token = head.headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""
