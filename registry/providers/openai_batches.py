"""OpenAI's Batch API."""

from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from registry.providers.batch_api import (
    PAGE_SIZE,
    BatchApi,
    CallResponse,
    FileForm,
    HttpRequest,
    RemoteBatch,
    path_segment,
)


class _Error(Struct):
    code: str | None = None
    message: str | None = None


class _Errors(Struct):
    data: list[_Error] | None = None


class _Counts(Struct):
    total: int = 0
    completed: int = 0


class _Batch(Struct):
    id: str
    status: str
    created_at: float
    request_counts: _Counts | None = None
    input_file_id: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: _Errors | None = None
    metadata: dict[str, Any] | None = None


class _Response(Struct):
    status_code: int
    body: Raw


class _ResultLine(Struct):
    custom_id: str
    response: _Response | None = None
    error: _Error | None = None


# An upload is deleted when its batch ends. This removes one that a killed worker left, a day after a batch's window.
_UPLOAD_EXPIRY = {"expires_after[anchor]": "created_at", "expires_after[seconds]": str(2 * 86_400)}
_PHASES: dict[str, Literal["cancelling", "ended"]] = {
    **dict.fromkeys(("cancelling", "finalizing"), "cancelling"),
    **dict.fromkeys(("completed", "failed", "expired", "cancelled"), "ended"),
}


class OpenAIBatchApi(BatchApi):
    """Requests are uploaded as a file of JSON lines, and results are downloaded as such files."""

    max_calls = 50_000
    max_bytes = 200 * 10**6
    keeps_token = True
    _endpoint = "/v1/chat/completions"

    def __init__(self, base_url: str, *, uploads_expire: bool) -> None:
        super().__init__(f"{base_url}/batches")
        self._files_url = f"{base_url}/files"
        self._upload_fields = {"purpose": "batch"} | (_UPLOAD_EXPIRY if uploads_expire else {})

    def for_embeddings(self) -> BatchApi:
        api = copy(self)
        api._endpoint = "/v1/embeddings"
        return api

    def encode(self, calls: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
        line = b'{"custom_id":"%b","method":"POST","url":"%b","body":%b}\n'
        return (line % (custom_id.encode(), self._endpoint.encode(), body) for custom_id, body in calls)

    def upload(self, content: Path, token: str) -> HttpRequest:
        form = FileForm(self._upload_fields, content, f"rowmill-{token}.jsonl")
        return HttpRequest("POST", self._files_url, body=form)

    def upload_url(self, upload_id: str) -> str:
        return f"{self._files_url}/{path_segment(upload_id)}"

    def create(self, content: Path, token: str, upload_id: str | None) -> HttpRequest:
        body = {
            "input_file_id": upload_id,
            "endpoint": self._endpoint,
            "completion_window": "24h",
            "metadata": {"rowmill": token},
        }
        return HttpRequest("POST", self._batches_url, body=body)

    def list_page(self, after_id: str | None) -> HttpRequest:
        return HttpRequest("GET", self._batches_url, {"limit": PAGE_SIZE, **({"after": after_id} if after_id else {})})

    def read_batch(self, body: bytes) -> RemoteBatch:
        batch = msgspec.json.decode(body, type=_Batch)
        counts, file_ids = batch.request_counts or _Counts(), (batch.output_file_id, batch.error_file_id)
        return RemoteBatch(
            id=batch.id,
            created_at=batch.created_at,
            phase=_PHASES.get(batch.status, "running"),
            calls=counts.total,
            succeeded=counts.completed,
            result_urls=[f"{self.upload_url(file_id)}/content" for file_id in file_ids if file_id],
            stored_urls=[self.upload_url(file_id) for file_id in (batch.input_file_id, *file_ids) if file_id],
            token=(batch.metadata or {}).get("rowmill"),
            error=_batch_error(batch) if batch.status == "failed" else None,
        )

    def read_result(self, line: bytes) -> tuple[str, CallResponse | None]:
        result = msgspec.json.decode(line, type=_ResultLine)
        if result.response:
            return result.custom_id, CallResponse(result.response.status_code, result.response.body)
        if result.error and result.error.code in ("batch_expired", "batch_cancelled"):
            return result.custom_id, None
        return result.custom_id, CallResponse(500, msgspec.json.encode(result.error))


def _batch_error(batch: _Batch) -> CallResponse:
    error = batch.errors.data[0] if batch.errors and batch.errors.data else _Error()
    is_queue_full = error.code in ("token_limit_exceeded", "request_limit_exceeded")
    return CallResponse(429 if is_queue_full else 400, msgspec.json.encode(error))
