"""Embeddings, as OpenAI, Azure and Ollama serve them."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from rowmill.testing.simulator.calls import BilledTokens, Cap, EmbeddingOrder, ReceivedCall
from rowmill.testing.simulator.dialects.openai import SimulatedAzure, SimulatedOpenAI
from rowmill.testing.simulator.wire import HttpReply

_MAX_TEXTS, _MAX_TOKENS = 2048, 300_000

_Text = Annotated[str, Meta(min_length=1)]
_encode = msgspec.json.encode


class _Request(Struct, forbid_unknown_fields=True):
    input: _Text | Annotated[list[_Text], Meta(min_length=1, max_length=_MAX_TEXTS)]
    model: str = ""
    dimensions: Cap | None = None
    encoding_format: Literal["float", "base64"] = "float"
    user: str | None = None


class _OllamaRequest(Struct):
    input: str | list[str]
    model: str
    dimensions: Cap | None = None
    truncate: bool = True


def _note_order(call: ReceivedCall, request: _Request | _OllamaRequest, *, in_base64: bool, cuts: bool) -> None:
    texts = [request.input] if isinstance(request.input, str) else request.input
    call.model = call.model or request.model
    call.embedding = EmbeddingOrder(texts, request.dimensions, in_base64, cuts)
    call.subject = "\n".join(texts)
    call.size = len(call.subject.encode())


class SimulatedEmbeddings(SimulatedOpenAI):
    def _fill(self, call: ReceivedCall) -> None:
        request = msgspec.json.decode(call.body, type=_Request)
        _note_order(call, request, in_base64=request.encoding_format == "base64", cuts=False)
        if call.size > 4 * _MAX_TOKENS:
            raise ValueError(f"Requested {call.size // 4} tokens, max {_MAX_TOKENS} tokens per request")

    def embeddings(self, call: ReceivedCall, vectors: list[bytes], usage: BilledTokens | None) -> HttpReply:
        parts = [b'{"object":"list","model":%b,"data":[' % _encode(call.model)]
        # The order is reversed, which exposes a client that matches by position.
        for index in reversed(range(len(vectors))):
            parts += b'{"object":"embedding","index":%d,"embedding":' % index, vectors[index], b"},"
        parts[-1] = b"}]"
        if usage:
            parts.append(b',"usage":{"prompt_tokens":%d,"total_tokens":%d}' % (usage.input, usage.input))
        return HttpReply(200, b"".join([*parts, b"}"]))

    def context_length(self) -> HttpReply:
        """Unlike that of a chat, this error has no code."""
        return self.error(400, "This model's maximum context length is 8192 tokens. Please reduce your prompt.")


class SimulatedAzureEmbeddings(SimulatedEmbeddings, SimulatedAzure):
    pass


class SimulatedOllamaEmbeddings(SimulatedEmbeddings):
    def _fill(self, call: ReceivedCall) -> None:
        request = msgspec.json.decode(call.body, type=_OllamaRequest)
        _note_order(call, request, in_base64=False, cuts=request.truncate)

    def _error_body(self, status: int, message: str) -> bytes:
        return _encode({"error": message})

    def embeddings(self, call: ReceivedCall, vectors: list[bytes], usage: BilledTokens | None) -> HttpReply:
        body = b'{"model":%b,"embeddings":[%b],"prompt_eval_count":%d}'
        return HttpReply(200, body % (_encode(call.model), b",".join(vectors), usage.input if usage else 0))

    def context_length(self) -> HttpReply:
        return self.error(400, "the input length exceeds the context length")
