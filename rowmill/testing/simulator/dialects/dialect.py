"""The interface of a simulated provider's dialect: reading requests, and writing replies and errors."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Literal

import msgspec

from rowmill.testing.simulator.calls import BilledTokens, ReceivedCall
from rowmill.testing.simulator.wire import HttpReply, RequestHead

StopReason = Literal["stop", "length", "refusal", "content_filter", "reasoning_only", "schema_failure"]

REFUSAL = "I'm sorry, I can't help with that."


class _Named(msgspec.Struct):
    model: str


class SimulatedDialect(ABC):
    # The headers that state the limits on requests, tokens and output tokens a minute.
    limit_headers: tuple[bytes, ...]

    def read(self, head: RequestHead, body: bytes, deployment: str = "") -> ReceivedCall:
        """Parse a request. If the provider would refuse the request, the call has a `request_error`."""
        call = ReceivedCall(head, body, deployment)
        try:
            self._fill(call)
        except (ValueError, RecursionError) as error:
            call.request_error = str(error)
            # Even a malformed request belongs in its model's stats.
            with suppress(ValueError, RecursionError):
                call.model = call.model or msgspec.json.decode(body, type=_Named).model
        return call

    def error(self, status: int, message: str, retry_after: float | None = None) -> HttpReply:
        headers = b"" if retry_after is None else b"retry-after: %.15g\r\n" % retry_after
        return HttpReply(status, self._error_body(status, message), headers)

    def blocked_prompt(self) -> HttpReply | None:
        """Return the reply to a blocked prompt, or None if this provider's filter stops the answer instead."""
        return None

    def spent_cap(self) -> HttpReply | None:
        """Return the error for a cap that reasoning has used up, or None if this provider has no such error."""
        return None

    def embeddings(self, call: ReceivedCall, vectors: list[bytes], usage: BilledTokens | None) -> HttpReply:
        """Return the reply that holds these JSON values. Only a dialect that reads calls for embeddings has one."""
        raise NotImplementedError

    @abstractmethod
    def _fill(self, call: ReceivedCall) -> None: ...

    @abstractmethod
    def _error_body(self, status: int, message: str) -> bytes: ...

    @abstractmethod
    def key(self, head: RequestHead) -> str: ...

    @abstractmethod
    def completion(self, call: ReceivedCall, text: str, stop: StopReason, usage: BilledTokens | None) -> HttpReply: ...

    @abstractmethod
    def wrong_key(self, head: RequestHead) -> HttpReply: ...

    @abstractmethod
    def out_of_credit(self) -> HttpReply: ...

    @abstractmethod
    def unknown_model(self, call: ReceivedCall) -> HttpReply: ...

    @abstractmethod
    def context_length(self) -> HttpReply: ...

    @abstractmethod
    def error_in_200(self) -> HttpReply: ...


def bearer_token(head: RequestHead) -> str:
    scheme, _, token = head.headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""
