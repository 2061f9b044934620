"""Anthropic's messages."""

from itertools import count
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from rowmill.testing.simulator.attachments import Attachment, from_base64, from_url
from rowmill.testing.simulator.calls import BilledTokens, Block, CacheControl, Cap, Message, ReceivedCall
from rowmill.testing.simulator.dialects.dialect import REFUSAL, SimulatedDialect, StopReason, bearer_token
from rowmill.testing.simulator.reasoning import Thinking, claude_reasons
from rowmill.testing.simulator.wire import HttpReply, RequestHead

_MESSAGE = b'{"id":"msg_%d","type":"message","role":"assistant","model":%b,"content":[%b],"stop_sequence":null,%b%b}'
_USAGE = (
    b',"usage":{"input_tokens":%d,"cache_creation_input_tokens":%d,"cache_read_input_tokens":%d,'
    b'"output_tokens":%d,"output_tokens_details":{"thinking_tokens":%d},"service_tier":"%b","speed":"%b"}'
)
_THINKING = b'{"type":"thinking","thinking":"","signature":"simulated"}'
_REFUSED = b'"stop_reason":"refusal","stop_details":{"type":"refusal","category":%b,"explanation":"%b"}'
_STOPS: dict[StopReason, bytes] = {
    "stop": b'"stop_reason":"end_turn","stop_details":null',
    "reasoning_only": b'"stop_reason":"end_turn","stop_details":null',
    "schema_failure": b'"stop_reason":"schema_enforcement_failed","stop_details":null',
    "length": b'"stop_reason":"max_tokens","stop_details":null',
    "refusal": _REFUSED % (b"null", REFUSAL.encode()),
    "content_filter": _REFUSED % (b'"general_harms"', b"The request was blocked by a content filter."),
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_MAX_CACHE_MARKERS = 4


class _Format(Struct):
    type: Literal["json_schema"]
    schema: Raw


class _OutputConfig(Struct):
    format: _Format | None = None


class _Request(Struct):
    model: str
    max_tokens: Cap
    messages: Annotated[list[Message], Meta(min_length=1)]
    system: str | list[Block] = ""
    output_config: _OutputConfig | None = None
    cache_control: CacheControl | None = None
    speed: Literal["standard", "fast"] | None = None
    stream: bool = False
    thinking: Thinking | None = None
    # OpenAI's fields, which Anthropic refuses.
    reasoning_effort: None = None
    n: None = None


_decode = msgspec.json.Decoder(_Request).decode
_encode = msgspec.json.encode
_serials = count(1)


class SimulatedAnthropic(SimulatedDialect):
    limit_headers = tuple(
        b"anthropic-ratelimit-%b-limit" % name for name in (b"requests", b"input-tokens", b"output-tokens")
    )

    def _fill(self, call: ReceivedCall) -> None:
        request = _decode(call.body)
        call.model, call.cap = request.model, request.max_tokens
        if "anthropic-version" not in call.head.headers:
            raise ValueError("anthropic-version: header is required")
        if request.stream:
            raise ValueError("The simulator does not stream.")
        call.reasons = claude_reasons(call.model, request.thinking, request.max_tokens)
        for message in request.messages:
            if message.role not in ("user", "assistant"):
                raise ValueError(f'messages: Unexpected role "{message.role}".')
        if isinstance(request.system, str):
            system = [Message("system", request.system)] if request.system.strip() else []
        else:
            system = [Message("system", [block]) for block in request.system]
        messages = system + request.messages
        call.speed, call.needs_cache_markers = request.speed, True
        call.attachments = [
            _attachment(block) for message in messages for block in message.blocks() if block.type != "text"
        ]
        call.caches_all = request.cache_control is not None
        _check_blocks(messages, call.caches_all)
        wanted = request.output_config.format if request.output_config else None
        call.read_messages(messages, wanted.schema if wanted else None, "anthropic")

    def _error_body(self, status: int, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        error = {"type": kind, "message": message}
        return _encode({"type": "error", "error": error, "request_id": f"req_{next(_serials)}"})

    def key(self, head: RequestHead) -> str:
        return head.headers.get("x-api-key") or bearer_token(head)

    def completion(self, call: ReceivedCall, text: str, stop: StopReason, usage: BilledTokens | None) -> HttpReply:
        serial = next(_serials)
        content = b'{"type":"text","text":%b}' % _encode(text) if text else b""
        if usage is not None and usage.reasoning:
            content = b",".join(filter(None, [_THINKING, content]))
        stated = b""
        if usage is not None:
            # Unlike OpenAI's count, this one leaves out what was read from the cache or written to it.
            plain = usage.input - usage.cached - usage.cache_write
            tier, speed = b"batch" if call.batch else b"standard", (call.speed or "standard").encode()
            stated = _USAGE % (plain, usage.cache_write, usage.cached, usage.output, usage.reasoning, tier, speed)
        body = _MESSAGE % (serial, _encode(call.model), content, _STOPS[stop], stated)
        return HttpReply(200, body, b"request-id: req_%d\r\n" % serial)

    def wrong_key(self, head: RequestHead) -> HttpReply:
        return self.error(401, f"invalid x-api-key: {self.key(head)}")

    def out_of_credit(self) -> HttpReply:
        return self.error(402, "Your credit balance is too low to access the API.")

    def unknown_model(self, call: ReceivedCall) -> HttpReply:
        return self.error(404, f"model: {call.model}")

    def context_length(self) -> HttpReply:
        return self.error(400, "prompt is too long: 200001 tokens > 200000 maximum")

    def error_in_200(self) -> HttpReply:
        return HttpReply(200, self._error_body(529, "Overloaded"))


def _attachment(block: Block) -> Attachment:
    if block.type not in ("image", "document") or block.source is None:
        raise ValueError(f"messages: Input tag '{block.type}' does not match any of the expected tags.")
    kind: Literal["image", "document"] = "image" if block.type == "image" else "document"
    if block.source.type == "base64":
        return from_base64(kind, block.source.media_type, block.source.data)
    return from_url(kind, block.source.url) if block.source.type == "url" else Attachment(kind, block.source.data)


def _check_blocks(messages: list[Message], markers: int) -> None:
    for message in messages:
        if isinstance(message.content, str):
            _check_text(message.content)
            continue
        for block in message.content or ():
            if block.cache_control is not None:
                markers += 1
            if block.type == "text":
                _check_text(block.text)
    if markers > _MAX_CACHE_MARKERS:
        raise ValueError(f"A maximum of {_MAX_CACHE_MARKERS} blocks with cache_control may be provided.")


def _check_text(text: str) -> None:
    if not text:
        raise ValueError("messages: text content blocks must be non-empty")
    if text.isspace():
        raise ValueError("messages: text content blocks must contain non-whitespace text")
