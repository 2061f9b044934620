"""OpenAI's Batch API: a file of requests goes up, and files of results come down."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct
from pyreqwest.multipart import FormBuilder, PartBuilder

from registry.providers import faults
from registry.providers.faults import Fault
from workers.batches.client import PAGE, BatchApi, Named, Page, Remote, Result, segment

_CHAT = "/v1/chat/completions"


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
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: _Errors | None = None
    metadata: dict[str, Any] | None = None


class _Response(Struct):
    status_code: int
    body: Raw


class _Line(Struct):
    custom_id: str
    response: _Response | None = None
    error: _Error | None = None


class OpenAI(BatchApi):
    def encode(self, requests: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
        line = b'{"custom_id":"%b","method":"POST","url":"%b","body":%b}\n'
        return (line % (custom_id.encode(), _CHAT.encode(), body) for custom_id, body in requests)

    def prepare(self, content: Path, token: str) -> Callable[[], Remote]:
        part = PartBuilder.from_sync_file(content).file_name(f"rowmill-{token}.jsonl")
        form = FormBuilder().text("purpose", "batch").part("file", part)
        file = self._ask(Named, self._upload("/files", content).multipart(form))
        order = {
            "input_file_id": file.id,
            "endpoint": _CHAT,
            "completion_window": "24h",
            "metadata": {"rowmill": token},
        }
        return lambda: self._remote(self._ask(_Batch, self._request("POST", "/batches").body_json(order)))

    def get(self, remote_id: str) -> Remote:
        return self._remote(self._ask(_Batch, self._request("GET", f"/batches/{segment(remote_id)}")))

    def cancel(self, remote_id: str) -> None:
        self._ask(Named, self._request("POST", f"/batches/{segment(remote_id)}/cancel"))

    def _page(self, after: str | None) -> tuple[list[Remote], bool]:
        request = self._request("GET", "/batches").query({"limit": PAGE, **({"after": after} if after else {})})
        page = self._ask(Page[_Batch], request)
        return [self._remote(batch) for batch in page.data], page.has_more

    def is_ours(self, remote: Remote, token: str, calls: int) -> bool | None:
        return remote.token == token

    def _remote(self, batch: _Batch) -> Remote:
        has_ended = batch.status in ("completed", "failed", "expired", "cancelled")
        counts, files = batch.request_counts or _Counts(), (batch.output_file_id, batch.error_file_id)
        return Remote(
            batch.id,
            batch.created_at,
            "ended" if has_ended else "cancelling" if batch.status in ("cancelling", "finalizing") else "running",
            counts.total,
            counts.completed,
            [f"/files/{segment(file)}/content" for file in files if file],
            (batch.metadata or {}).get("rowmill"),
            self._failure(batch.errors or _Errors()) if batch.status == "failed" else None,
        )

    def _failure(self, errors: _Errors) -> Fault:
        error = errors.data[0] if errors.data else _Error()
        is_full = error.code in ("token_limit_exceeded", "request_limit_exceeded")
        return faults.classify(429 if is_full else 400, lambda _: None, msgspec.json.encode(error), self._key)

    def _result(self, line: bytes) -> Result:
        found = msgspec.json.decode(line, type=_Line)
        if found.response:
            return Result(found.custom_id, self._outcome(found.response.status_code, found.response.body))
        if found.error and found.error.code in ("batch_expired", "batch_cancelled"):
            return Result(found.custom_id, None)
        return Result(found.custom_id, self._outcome(500, msgspec.json.encode(found.error)))
