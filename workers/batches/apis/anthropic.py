"""Anthropic's Message Batches API."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from workers.batches.client import PAGE, READ_BYTES, BatchApi, Named, Page, Remote, Result, segment

_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class _Batch(Struct):
    id: str
    processing_status: str
    created_at: datetime
    request_counts: dict[str, int]


class _Result(Struct):
    type: str
    message: Raw = Raw(b"null")
    error: dict[str, Any] | None = None


class _Line(Struct):
    custom_id: str
    result: _Result


class Anthropic(BatchApi):
    def encode(self, requests: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
        yield b'{"requests":['
        for position, (custom_id, body) in enumerate(requests):
            yield b'%b{"custom_id":"%b","params":%b}' % (b"," * (position > 0), custom_id.encode(), body)
        yield b"]}"

    def prepare(self, content: Path, token: str) -> Callable[[], Remote]:
        def create() -> Remote:
            headers = {"content-type": "application/json", "content-length": str(content.stat().st_size)}
            with content.open("rb") as file:
                request = self._upload("", content).headers(headers)
                stream = iter(partial(file.read, READ_BYTES), b"")
                return self._remote(self._ask(_Batch, request.body_stream(stream)))

        return create

    def get(self, remote_id: str) -> Remote:
        return self._remote(self._ask(_Batch, self._request("GET", f"/{segment(remote_id)}")))

    def cancel(self, remote_id: str) -> None:
        self._ask(Named, self._request("POST", f"/{segment(remote_id)}/cancel"))

    def _page(self, after: str | None) -> tuple[list[Remote], bool]:
        request = self._request("GET", "").query({"limit": PAGE, **({"after_id": after} if after else {})})
        page = self._ask(Page[_Batch], request)
        return [self._remote(batch) for batch in page.data], page.has_more

    def is_ours(self, remote: Remote, token: str, calls: int) -> bool | None:
        """A batch carries no label here. Only its results tell whose it is."""
        if remote.calls != calls:
            return False
        if remote.phase != "ended":
            return None
        return any(result.custom_id.startswith(token) for result in islice(self.results(remote), 1))

    def _remote(self, batch: _Batch) -> Remote:
        status, counts = batch.processing_status, batch.request_counts
        return Remote(
            batch.id,
            batch.created_at.timestamp(),
            "ended" if status == "ended" else "cancelling" if status == "canceling" else "running",
            sum(counts.values()),
            counts.get("succeeded", 0),
            # Not its results_url: the key goes to no address that an operator did not choose.
            [f"/{segment(batch.id)}/results"],
        )

    def _result(self, line: bytes) -> Result:
        found = msgspec.json.decode(line, type=_Line)
        result = found.result
        if result.type == "succeeded":
            return Result(found.custom_id, self._outcome(200, result.message))
        if result.type != "errored":
            return Result(found.custom_id, None)
        error = (result.error or {}).get("error")
        status = _STATUSES.get(str(error.get("type")), 500) if isinstance(error, dict) else 500
        return Result(found.custom_id, self._outcome(status, msgspec.json.encode(result.error)))
