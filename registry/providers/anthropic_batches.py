"""Anthropic's Message Batches API."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from registry.providers.batch_api import (
    PAGE_SIZE,
    BatchApi,
    CallResponse,
    HttpRequest,
    JsonFile,
    RemoteBatch,
)


class _Batch(Struct):
    id: str
    processing_status: str
    created_at: datetime
    request_counts: dict[str, int]


class _Result(Struct):
    type: str
    message: Raw = Raw(b"null")
    error: dict[str, Any] | None = None


class _ResultLine(Struct):
    custom_id: str
    result: _Result


_PHASES: dict[str, Literal["cancelling", "ended"]] = {"canceling": "cancelling", "ended": "ended"}
# A result has no HTTP status. These are the statuses that its errors have in a live call.
_ERROR_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class AnthropicBatchApi(BatchApi):
    """A batch is created by a single request that holds all of its calls."""

    max_calls = 100_000
    max_bytes = 256 * 10**6
    keeps_token = False

    def encode(self, calls: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
        yield b'{"requests":['
        separator = b""
        for custom_id, body in calls:
            yield b'%b{"custom_id":"%b","params":%b}' % (separator, custom_id.encode(), body)
            separator = b","
        yield b"]}"

    def create(self, content: Path, token: str, upload_id: str | None) -> HttpRequest:
        return HttpRequest("POST", self._batches_url, body=JsonFile(content))

    def list_page(self, after_id: str | None) -> HttpRequest:
        after = {"after_id": after_id} if after_id else {}
        return HttpRequest("GET", self._batches_url, {"limit": PAGE_SIZE, **after})

    def read_batch(self, body: bytes) -> RemoteBatch:
        batch = msgspec.json.decode(body, type=_Batch)
        return RemoteBatch(
            id=batch.id,
            created_at=batch.created_at.timestamp(),
            phase=_PHASES.get(batch.processing_status, "running"),
            calls=sum(batch.request_counts.values()),
            succeeded=batch.request_counts.get("succeeded", 0),
            # The batch's own results_url is ignored, because the key may only go to an address that an operator chose.
            result_urls=[f"{self.batch_url(batch.id)}/results"],
            stored_urls=[self.batch_url(batch.id)],
        )

    def read_result(self, line: bytes) -> tuple[str, CallResponse | None]:
        decoded = msgspec.json.decode(line, type=_ResultLine)
        result = decoded.result
        if result.type == "succeeded":
            return decoded.custom_id, CallResponse(200, result.message)
        if result.type != "errored":
            return decoded.custom_id, None
        error = (result.error or {}).get("error")
        status = _ERROR_STATUSES.get(str(error.get("type")), 500) if isinstance(error, dict) else 500
        return decoded.custom_id, CallResponse(status, msgspec.json.encode(result.error))
