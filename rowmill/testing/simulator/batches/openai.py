"""OpenAI's batches. What is wrong with a file shows only after the batch has been accepted."""

from typing import Annotated, Any, Literal
from uuid import uuid4

import msgspec
from msgspec import Meta, Raw, Struct

from rowmill.testing.simulator.batches.batch import WINDOW_SECONDS, BatchResults, SimulatedBatch
from rowmill.testing.simulator.batches.endpoints import Endpoints
from rowmill.testing.simulator.batches.files import Files
from rowmill.testing.simulator.calls import ReceivedCall
from rowmill.testing.simulator.dialects import SimulatedOpenAI
from rowmill.testing.simulator.dialects.embeddings import SimulatedEmbeddings
from rowmill.testing.simulator.models import Models
from rowmill.testing.simulator.wire import RequestHead

_MAX_REQUESTS = 50_000
_MAX_ERRORS = 100
_STAMPED = ("in_progress", "completed", "failed", "expired", "cancelling", "cancelled")
_FINISHED = (
    b'{"id":"batch_req_%b","custom_id":%b,"response":{"status_code":%d,"request_id":"req_%b","body":%b},"error":null}\n'
)
_UNFINISHED = b'{"id":"batch_req_%b","custom_id":%b,"response":null,"error":%b}\n'
_REASONS = {
    "expired": "This request could not be executed before the completion window expired.",
    "cancelled": "This request was not executed because the batch was cancelled.",
}

_Key = Annotated[str, Meta(max_length=64)]
_Value = Annotated[str, Meta(max_length=512)]


class _CreateRequest(Struct):
    input_file_id: str
    endpoint: Literal["/v1/chat/completions", "/v1/embeddings"]
    completion_window: Literal["24h"]
    metadata: Annotated[dict[_Key, _Value], Meta(max_length=16)] | None = None


class _Line(Struct):
    custom_id: Annotated[str, Meta(min_length=1)]
    method: Literal["POST"]
    url: str
    body: Raw


class _Error(Struct):
    code: str
    message: str
    line: int | None = None
    param: str | None = None


_DIALECTS = {"/v1/chat/completions": SimulatedOpenAI(), "/v1/embeddings": SimulatedEmbeddings()}
_decode_line = msgspec.json.Decoder(_Line).decode
_encode = msgspec.json.encode


class OpenAIBatch(SimulatedBatch):
    def __init__(self, head: RequestHead, order: _CreateRequest, content: bytes, models: Models, files: Files) -> None:
        requests, self._errors = _read_lines(head, order.endpoint, content)
        super().__init__(f"batch_{uuid4().hex}", requests, models)
        self.dialect = _DIALECTS[order.endpoint]
        self._order = order
        self._files = files
        self._counts = {"total": 0, "completed": 0, "failed": 0}
        self._file_ids: dict[str, str | None] = {"output_file_id": None, "error_file_id": None}

    def start(self) -> None:
        if not self._errors and not self.fits_queue():
            message = f"Enqueued token limit reached for {self.model_name}. Try again once some batches have completed."
            self._errors.append(_Error("token_limit_exceeded", message))
        if self._errors:
            self.fail()
        else:
            self._counts["total"] = self.progress.requests
            super().start()

    def describe(self, head: RequestHead) -> dict[str, Any]:
        times: dict[str, int] = {status: int(at) for status, at in self.times.items()}
        return {
            "id": self.id,
            "object": "batch",
            "model": self.model_name or None,
            "status": self.progress.status,
            "errors": {"object": "list", "data": self._errors} if "failed" in times else None,
            "request_counts": dict(self._counts),
            "created_at": times["validating"],
            "expires_at": times["validating"] + WINDOW_SECONDS,
            "finalizing_at": times.get("completed"),
            **{f"{status}_at": times.get(status) for status in _STAMPED},
            **msgspec.structs.asdict(self._order),
            **self._file_ids,
        }

    def _publish(self, results: BatchResults) -> None:
        status = self.progress.status
        reason = _encode({"code": f"batch_{status}", "message": _REASONS.get(status)})
        lines: dict[str, list[bytes]] = {"output": [], "error": []}
        for position, (custom_id, reply) in enumerate(results):
            id = b"%b%d" % (self.id[-16:].encode(), position)
            if reply is None:
                lines["error"].append(_UNFINISHED % (id, _encode(custom_id), reason))
            else:
                line = _FINISHED % (id, _encode(custom_id), reply.status, id, reply.body)
                lines["output" if reply.status == 200 else "error"].append(line)
        self._counts |= {"completed": len(lines["output"]), "failed": len(lines["error"])}
        for kind, content in lines.items():
            if content:
                file = self._files.add(f"{self.id}_{kind}.jsonl", "batch_output", b"".join(content), self.model)
                self._file_ids[f"{kind}_file_id"] = file.id


class OpenAIBatches(Endpoints[OpenAIBatch]):
    dialect = SimulatedOpenAI()
    cursor = "after"
    max_page = 100
    too_late_status = 409

    def __init__(self, models: Models, files: Files) -> None:
        super().__init__(models)
        self._files = files

    def _read(self, head: RequestHead, body: bytes) -> OpenAIBatch:
        order = msgspec.json.decode(body, type=_CreateRequest)
        file = self._files.get(order.input_file_id)
        if file is None or file.purpose != "batch":
            raise ValueError(f"Invalid 'input_file_id': no file '{order.input_file_id}' has the purpose 'batch'.")
        return OpenAIBatch(head, order, file.content, self._models, self._files)


def _read_lines(
    head: RequestHead, endpoint: str, content: bytes
) -> tuple[list[tuple[str, ReceivedCall]], list[_Error]]:
    head = msgspec.structs.replace(head, target=endpoint, path=endpoint)
    requests: list[tuple[str, ReceivedCall]] = []
    errors: list[_Error] = []
    seen: set[str] = set()
    for number, text in enumerate(content.splitlines(), 1):
        try:
            line = _decode_line(text)
        except (ValueError, RecursionError) as error:
            errors.append(_Error("invalid_json_line", str(error), number))
            continue
        call = _DIALECTS[endpoint].read(head, bytes(line.body))
        requests.append((line.custom_id, call))
        if line.custom_id in seen:
            errors.append(_Error("duplicate_custom_id", "The custom_id is not unique.", number, "custom_id"))
        elif line.url != endpoint:
            errors.append(_Error("mismatched_endpoint", "The url is not the batch's endpoint.", number, "url"))
        elif call.model != requests[0][1].model:
            errors.append(_Error("mismatched_model", "A batch must use a single model.", number, "body.model"))
        seen.add(line.custom_id)
    if not content:
        errors.append(_Error("empty_file", "The input file is empty."))
    if len(requests) > _MAX_REQUESTS:
        errors.insert(0, _Error("too_many_requests", f"A batch may hold at most {_MAX_REQUESTS} requests."))
    return requests, errors[:_MAX_ERRORS]
