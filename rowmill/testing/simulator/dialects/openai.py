"""Chat completions, as OpenAI serves them and as Azure and DIAL do."""

import re
import time
from itertools import count
from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from rowmill.testing.simulator import reasoning
from rowmill.testing.simulator.answers import NO_SCHEMA
from rowmill.testing.simulator.attachments import Attachment, from_url
from rowmill.testing.simulator.calls import BilledTokens, Block, Cap, Message, ReceivedCall
from rowmill.testing.simulator.dialects.dialect import REFUSAL, SimulatedDialect, StopReason, bearer_token
from rowmill.testing.simulator.schemas import Strictness
from rowmill.testing.simulator.wire import HttpReply, RequestHead

_COMPLETION = (
    b'{"id":"chatcmpl-%d","object":"chat.completion","created":%d,"model":%b,"service_tier":"%b","choices":[{"index":0,'
    b'"message":{"role":"assistant","content":%b,"refusal":%b},"logprobs":null,"finish_reason":"%b"}]%b}'
)
_USAGE = (
    b',"usage":{"prompt_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d},'
    b'"completion_tokens":%d,"completion_tokens_details":{"reasoning_tokens":%d},"total_tokens":%d}'
)
_BILLED_AS_TEXT = ("text", "refusal", "input_audio")
_WITH_BREAKPOINTS = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_INVALID = "invalid_request_error"


class _JsonSchema(Struct):
    name: str
    schema: Raw
    strict: bool | None = None


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _CacheOptions(Struct):
    mode: Literal["implicit", "explicit"] = "implicit"


class _Request(Struct):
    messages: Annotated[list[Message], Meta(min_length=1)]
    model: str = ""
    max_tokens: Cap | None = None
    max_completion_tokens: Cap | None = None
    response_format: _Format | None = None
    service_tier: Literal["auto", "default", "flex", "scale", "priority", "fast"] | None = None
    prompt_cache_options: _CacheOptions | None = None
    stream: bool | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    n: int | None = None
    temperature: float | None = None


_decode = msgspec.json.Decoder(_Request).decode
_encode = msgspec.json.encode
_serials = count(1)


class SimulatedOpenAI(SimulatedDialect):
    strictness: ClassVar[Strictness] = "openai"
    limit_headers = (b"x-ratelimit-limit-requests", b"x-ratelimit-limit-tokens")

    def _fill(self, call: ReceivedCall) -> None:
        request = _decode(call.body)
        call.model = call.model or request.model
        call.cap = request.max_completion_tokens or request.max_tokens
        if not call.model:
            raise ValueError("You must provide a model parameter.")
        if request.stream:
            raise ValueError("The simulator does not stream.")
        call.tier, call.limits_count_the_cap = request.service_tier or "auto", True
        blocks = [block for message in request.messages for block in message.blocks()]
        if blocks:
            call.attachments = [_attachment(block) for block in blocks if block.type not in _BILLED_AS_TEXT]
        _read_cache_rules(call, request.prompt_cache_options, blocks)
        call.reasons = reasoning.gpt_reasons(call.model, request.reasoning_effort)
        if reasoning.OPENAI_REASONING_MODEL.match(call.model):
            _check_for_reasoning_model(call, request)
        wanted = request.response_format
        if wanted and wanted.type == "json_schema":
            if (given := wanted.json_schema) is None:
                raise ValueError("Missing required parameter: 'response_format.json_schema'.")
            call.read_messages(request.messages, given.schema, self.strictness if given.strict else "lenient")
            return
        call.read_messages(request.messages, None, "lenient")
        is_untold = wanted and wanted.type == "json_object" and call.answers is NO_SCHEMA
        if is_untold and not any("json" in message.text().lower() for message in request.messages):
            raise ValueError("'messages' must contain the word 'json' to use the format 'json_object'.")

    def _error_body(self, status: int, message: str) -> bytes:
        if status == 429:
            return _error(message, "requests", "rate_limit_exceeded")
        if status == 401:
            return _error(message, _INVALID, "invalid_api_key")
        return _error(message, "server_error" if status >= 500 else _INVALID, None)

    def key(self, head: RequestHead) -> str:
        return bearer_token(head)

    def completion(self, call: ReceivedCall, text: str, stop: StopReason, usage: BilledTokens | None) -> HttpReply:
        serial = next(_serials)
        content = b"null" if stop in ("refusal", "content_filter") else _encode(text)
        if stop == "reasoning_only":
            content = b'"","reasoning_content":%b' % _encode(f"The request is clear, so I answer:\n{text}")
        if stop in ("reasoning_only", "schema_failure"):
            stop = "stop"
        refusal, reason = (_encode(REFUSAL), b"stop") if stop == "refusal" else (b"null", stop.encode())
        stated = b""
        if usage is not None:
            total = usage.input + usage.output
            stated = _USAGE % (usage.input, usage.cached, usage.cache_write, usage.output, usage.reasoning, total)
        tier = b"priority" if call.tier == "fast" else (call.tier or "default").encode()
        body = _COMPLETION % (serial, int(time.time()), _encode(call.model), tier, content, refusal, reason, stated)
        return HttpReply(200, body, b"x-request-id: req_%d\r\n" % serial)

    def wrong_key(self, head: RequestHead) -> HttpReply:
        return self.error(401, f"Incorrect API key provided: {self.key(head)}.")

    def spent_cap(self) -> HttpReply:
        message = "Could not finish the message because max_tokens or model output limit was reached."
        return HttpReply(400, _error(message, _INVALID, None))

    def out_of_credit(self) -> HttpReply:
        message = "You exceeded your current quota, please check your plan and billing details."
        return HttpReply(429, _error(message, "insufficient_quota", "insufficient_quota"))

    def unknown_model(self, call: ReceivedCall) -> HttpReply:
        message = f"The model `{call.model}` does not exist or you do not have access to it."
        return HttpReply(404, _error(message, _INVALID, "model_not_found"))

    def context_length(self) -> HttpReply:
        message = "This model's maximum context length is 128000 tokens. Please reduce the length of the messages."
        return HttpReply(400, _error(message, _INVALID, "context_length_exceeded", param="messages"))

    def error_in_200(self) -> HttpReply:
        return HttpReply(200, _encode({"error": {"code": 502, "message": "The provider failed while generating."}}))


class SimulatedAzure(SimulatedOpenAI):
    strictness = "azure"

    def _error_body(self, status: int, message: str) -> bytes:
        return _encode({"error": {"code": str(status), "message": message}})

    def key(self, head: RequestHead) -> str:
        return head.headers.get("api-key") or bearer_token(head)

    def wrong_key(self, head: RequestHead) -> HttpReply:
        return self.error(401, f"Access denied due to invalid subscription key: {self.key(head)}.")

    def unknown_model(self, call: ReceivedCall) -> HttpReply:
        message = f"The API deployment {call.model} does not exist for this resource."
        return HttpReply(404, _encode({"error": {"code": "DeploymentNotFound", "message": message}}))

    def blocked_prompt(self) -> HttpReply:
        message = "The response was filtered due to the prompt triggering the content management policy."
        inner = {"code": "ResponsibleAIPolicyViolation"}
        return HttpReply(400, _error(message, None, "content_filter", param="prompt", status=400, innererror=inner))


def _check_for_reasoning_model(call: ReceivedCall, request: _Request) -> None:
    if request.max_tokens is not None:
        raise ValueError("Unsupported parameter: 'max_tokens' is not supported with this model.")
    if request.n is not None:
        raise ValueError("Unsupported parameter: 'n' is not supported with this model.")
    if call.reasons and request.temperature not in (None, 1):
        raise ValueError("Unsupported value: 'temperature' must be 1 while this model reasons.")
    if call.head.query().get("api-version", "v1") < "2024-12":
        raise ValueError(f"Model {call.model} is enabled only for api versions 2024-12-01-preview and later.")


def _attachment(block: Block) -> Attachment:
    if block.type == "image_url" and block.image_url:
        return from_url("image", block.image_url.url)
    if block.type != "file" or block.file is None:
        raise ValueError(f"Invalid value: '{block.type}'. It is no type of content part.")
    if block.file.file_id:
        return Attachment("document", block.file.file_id)
    if not (block.file.filename and (block.file.file_data or "").startswith("data:")):
        raise ValueError("Invalid file data: expected a filename and a Base64 data URL.")
    return from_url("document", block.file.file_data or "")


def _read_cache_rules(call: ReceivedCall, options: _CacheOptions | None, blocks: list[Block]) -> None:
    """From GPT-5.6, only what ends at a breakpoint is cached, and by default the whole prompt ends at one."""
    if _WITH_BREAKPOINTS.search(call.model):
        call.needs_cache_markers, call.caches_all = True, options is None or options.mode == "implicit"
    elif options or any(block.prompt_cache_breakpoint for block in blocks):
        raise ValueError("Prompt cache options and breakpoints are not supported on this model.")


def _error(message: str, kind: str | None, code: str | None, **more: object) -> bytes:
    return _encode({"error": {"message": message, "type": kind, "param": None, "code": code, **more}})
