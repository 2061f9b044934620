"""Anthropic's message batches."""

from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import uuid4

import msgspec
from msgspec import Meta, Raw, Struct

from rowmill.testing.simulator.batches.batch import WINDOW_SECONDS, BatchResults, SimulatedBatch
from rowmill.testing.simulator.batches.endpoints import EndpointError, Endpoints, index_of
from rowmill.testing.simulator.calls import ReceivedCall
from rowmill.testing.simulator.dialects import SimulatedAnthropic
from rowmill.testing.simulator.models import Models
from rowmill.testing.simulator.wire import HttpReply, RequestHead

_RESULT = b'{"custom_id":"%b","result":{"type":"%b"%b}}\n'


class _Request(Struct):
    custom_id: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]{1,64}\Z")]
    params: Raw


class _CreateRequest(Struct):
    requests: Annotated[list[_Request], Meta(min_length=1, max_length=100_000)]


class AnthropicBatch(SimulatedBatch):
    dialect = SimulatedAnthropic()

    def __init__(self, requests: list[tuple[str, ReceivedCall]], models: Models) -> None:
        super().__init__(f"msgbatch_{uuid4().hex}", requests, models)
        self.results: bytes | None = None
        self._counts = {"processing": len(requests), "succeeded": 0, "errored": 0, "canceled": 0, "expired": 0}

    def describe(self, head: RequestHead) -> dict[str, Any]:
        status, times, has_ended = self.progress.status, self.times, self.results is not None
        url = f"http://{head.headers.get('host')}/v1/messages/batches/{self.id}/results"
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": "ended" if has_ended else "canceling" if status == "cancelling" else "in_progress",
            "request_counts": dict(self._counts),
            "created_at": _moment(times["validating"]),
            "expires_at": _moment(times["validating"] + WINDOW_SECONDS),
            "cancel_initiated_at": _moment(times.get("cancelling")),
            "ended_at": _moment(times[status]) if has_ended else None,
            "archived_at": None,
            "results_url": url if has_ended else None,
        }

    def _publish(self, results: BatchResults) -> None:
        lines = []
        for custom_id, reply in results:
            if reply is None:
                kind, detail = "expired" if self.progress.status == "expired" else "canceled", b""
            # Not by status: a result has no way to carry an error inside a success.
            elif reply.body.startswith(b'{"type":"error"'):
                kind, detail = "errored", b',"error":' + reply.body
            else:
                kind, detail = "succeeded", b',"message":' + reply.body
            self._counts[kind] += 1
            lines.append(_RESULT % (custom_id.encode(), kind.encode(), detail))
        self._counts["processing"] = 0
        self.results = b"".join(lines)


class AnthropicBatches(Endpoints[AnthropicBatch]):
    dialect = AnthropicBatch.dialect
    cursor = "after_id"
    max_page = 1000
    too_late_status = 400

    def stored(self, text: bytes) -> list[str]:
        """Return the ids of the batches whose results hold this text."""
        return [batch.id for batch in self._batches.values() if text in (batch.results or b"")]

    def _check_head(self, head: RequestHead) -> None:
        if "anthropic-version" not in head.headers:
            raise EndpointError(400, "anthropic-version: header is required")

    def _read(self, head: RequestHead, body: bytes) -> AnthropicBatch:
        head = msgspec.structs.replace(head, target="/v1/messages", path="/v1/messages")
        calls: dict[str, ReceivedCall] = {}
        for position, request in enumerate(msgspec.json.decode(body, type=_CreateRequest).requests):
            if request.custom_id in calls:
                raise ValueError(f"requests.{position}.custom_id: '{request.custom_id}' is not unique in the batch")
            calls[request.custom_id] = self.dialect.read(head, bytes(request.params))
        return AnthropicBatch(list(calls.items()), self._models)

    def _check_queue(self, batch: AnthropicBatch) -> None:
        if not batch.fits_queue():
            raise EndpointError(429, "This batch would exceed the limit on batch requests in the processing queue.")

    def _serve_action(self, head: RequestHead, batch: AnthropicBatch, action: list[str]) -> HttpReply:
        if (head.method, action) == ("DELETE", []):
            if batch.results is None:
                raise EndpointError(400, f"The batch '{batch.id}' cannot be deleted before it has ended.")
            del self._batches[batch.id]
            return HttpReply(200, msgspec.json.encode({"id": batch.id, "type": "message_batch_deleted"}))
        if (head.method, action) != ("GET", ["results"]):
            return super()._serve_action(head, batch, action)
        if batch.results is None:
            raise EndpointError(404, f"The batch '{batch.id}' has no results yet.")
        return HttpReply(200, batch.results, content_type="application/x-jsonl")

    def _slice_page(self, ids: list[str], query: dict[str, str], limit: int) -> tuple[list[str], bool]:
        if "before_id" not in query:
            return super()._slice_page(ids, query, limit)
        end = index_of(query["before_id"], ids)
        return ids[max(0, end - limit) : end], end > limit


def _moment(at: float | None) -> datetime | None:
    return None if at is None else datetime.fromtimestamp(at, UTC)
