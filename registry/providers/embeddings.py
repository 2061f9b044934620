"""The requests and replies of providers' embedding APIs.

A vector is the bytes of little-endian 32-bit floats, as Base64 delivers them. It never becomes Python's floats.
"""

import binascii
import json
import re
import sys
from array import array
from contextlib import suppress
from math import nan
from typing import Any
from urllib.parse import urlsplit

import msgspec
import pybase64
from msgspec import Raw, Struct, structs

from registry.errors import RowmillError
from registry.providers.batch_api import BatchApi
from registry.providers.dialects import dialect_of
from registry.providers.faults import Fault, HeaderLookup
from registry.providers.pricing import Cost
from registry.providers.replies import Reply
from registry.settings.providers import Provider

FLOAT_BYTES = 4

_MAX_BATCH_TEXTS = 50_000
_OLLAMA_PORT = 11434
# Unlike those of chats, these errors have no code.
_TOO_LONG = re.compile(r"context length|maximum (?:input|number of tokens)|too (?:long|many tokens)", re.IGNORECASE)
_ENVELOPE_BYTES = 256 * 1024
# A number in indented JSON, and the longest vector of any model that the reply's size must allow for.
_BYTES_PER_NUMBER, _MOST_DIMENSIONS = 40, 8192


class VectorReply(Reply, kw_only=True, gc=False):
    """The vectors of a reply, by the index of their texts."""

    vectors: dict[int, bytes]
    # False if the reply only lists its vectors in order, so that a missing one would shift the others.
    is_indexed: bool = True

    def for_texts(self, count: int) -> list[bytes | None]:
        """Return each text's vector. If the reply cannot be matched to that many texts, it gives none."""
        vectors = self.vectors
        if not all(0 <= index < count for index in vectors) or not (self.is_indexed or len(vectors) == count):
            return [None] * count
        return [vectors.get(index) for index in range(count)]


def flaw(vector: bytes, dimensions: int | None) -> str | None:
    """Say what makes a vector useless for a search, if anything does."""
    if not vector or len(vector) % FLOAT_BYTES:
        return "the model's vector is not a list of 32-bit numbers"
    if dimensions and len(vector) != dimensions * FLOAT_BYTES:
        return f"the model's vector has {len(vector) // FLOAT_BYTES:,} dimensions, and {dimensions:,} are expected"
    # A number's last byte holds its sign and most of its exponent. These values mean NaN, infinity or above 1e38.
    high_bytes = vector[FLOAT_BYTES - 1 :: FLOAT_BYTES]
    if b"\x7f" in high_bytes or b"\xff" in high_bytes:
        return "the model's vector holds NaN or infinity"
    return None if high_bytes.strip(b"\x00\x80") else "the model's vector is all zeros, and so has no direction"


_decode_vector = msgspec.json.Decoder(bytes | list[float | None]).decode


class _Item(Struct, gc=False):
    embedding: Raw
    index: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    total_tokens: int | None = None


class _OpenAIReply(Struct, gc=False):
    data: list[_Item]
    usage: _Usage | None = None


class _OllamaReply(Struct, gc=False):
    embeddings: list[Raw]
    prompt_eval_count: int | None = None


class EmbeddingApi:
    """OpenAI's Embeddings API, which Azure, DIAL and most other servers copy."""

    # OpenAI takes 2,048 texts, but a reply to so many is 17 MB, and saves nothing more.
    max_texts = 512
    # OpenAI takes 300,000 tokens in a call, and no token is shorter than a byte.
    max_bytes = 300_000

    def __init__(self, provider: Provider, model: str, dimensions: int | None) -> None:
        self._provider, self._model, self._dimensions = provider, model, dimensions
        self._dialect = dialect_of(provider)
        self.max_texts = provider.max_embedding_texts or self.max_texts
        fields = {"model": model, **self._options(), **({"dimensions": dimensions} if dimensions else {})}
        self._start = msgspec.json.encode(fields)[:-1] + b',"input":'

    def _options(self) -> dict[str, Any]:
        return {"encoding_format": self._provider.embeddings or "base64"}

    def batch_api(self) -> BatchApi | None:
        api = self._dialect.batch_api()
        return api and api.for_embeddings()

    @property
    def max_batch_calls(self) -> int:
        return _MAX_BATCH_TEXTS // self.max_texts

    @property
    def url(self) -> str | None:
        """It is beside the address of chat completions, or None for an API that has no such address."""
        before, found, after = self._dialect.url(self._model).rpartition("/chat/completions")
        return f"{before}/embeddings{after}" if found else None

    def body(self, texts: bytes) -> bytes:
        """Return the body of a call. `texts` is a JSON array."""
        return b"%b%b}" % (self._start, texts)

    def max_reply_bytes(self, worst: Cost) -> int:
        """Return the most bytes to read of a response. A text takes at least four bytes of its request."""
        request_bytes = worst.input_tokens
        texts = min(self.max_texts, request_bytes // 4 + 1)
        return _ENVELOPE_BYTES + 2 * request_bytes + texts * _MOST_DIMENSIONS * _BYTES_PER_NUMBER

    def read_response(self, status: int, body: Any, header: HeaderLookup, api_key: str | None) -> Reply | Fault:
        if status == 200:
            try:
                return self._decode(body)
            except (msgspec.DecodeError, ValueError, RecursionError):
                pass  # Gateways send errors with the status 200.
        fault = self._dialect.classify(status, bytes(body), header, api_key)
        if fault.kind in ("row", "rejected") and _TOO_LONG.search(fault.message):
            return structs.replace(fault, kind="row", summary="the text is too long for the model; add or lower split")
        return fault

    def _decode(self, body: Any) -> VectorReply:
        reply: _OpenAIReply = _decoded(body, _OpenAIReply)
        tokens = (reply.usage.prompt_tokens or reply.usage.total_tokens) if reply.usage else None
        if all(item.index is None for item in reply.data):
            return _reply(dict(enumerate(_as_bytes(item.embedding) for item in reply.data)), tokens, is_indexed=False)
        # Servers that are built on Protocol Buffers leave out an index of 0.
        vectors = {item.index or 0: _as_bytes(item.embedding) for item in reply.data}
        return _reply(vectors if len(vectors) == len(reply.data) else {}, tokens, is_indexed=True)


class OllamaEmbeddingApi(EmbeddingApi):
    """Ollama's own API. Its copy of OpenAI's cuts long texts silently, and only this one can be told not to."""

    # Its models often run on a CPU, and a call must end within the provider's timeout.
    max_texts = 64
    max_bytes = 32_000

    def _options(self) -> dict[str, Any]:
        return {"truncate": False}

    def batch_api(self) -> None:
        return None

    @property
    def url(self) -> str:
        return f"{self._provider.base_url.removesuffix('/v1')}/api/embed"

    def _decode(self, body: Any) -> VectorReply:
        reply: _OllamaReply = _decoded(body, _OllamaReply)
        return _reply(dict(enumerate(map(_as_bytes, reply.embeddings))), reply.prompt_eval_count, is_indexed=False)


def embedding_api(name: str, provider: Provider, model: str, dimensions: int | None) -> EmbeddingApi:
    """Return the API of the provider of this name. Raises RowmillError if it has none."""
    looks_like_ollama = name == "ollama" or urlsplit(provider.base_url).port == _OLLAMA_PORT
    is_ollama = provider.embeddings == "ollama" if provider.embeddings else looks_like_ollama
    api = (OllamaEmbeddingApi if is_ollama else EmbeddingApi)(provider, model, dimensions)
    if api.url is None:
        raise RowmillError(f"the provider {name} has no API for embeddings; name another, or a local/ model")
    return api


def _decoded(body: Any, type_: Any) -> Any:
    try:
        return msgspec.json.decode(body, type=type_)
    except msgspec.DecodeError:
        # Python's servers write NaN as a bare word, which is not JSON. Only that text should fail.
        return msgspec.json.decode(msgspec.json.encode(json.loads(bytes(body))), type=type_)


def _reply(vectors: dict[int, bytes], tokens: int | None, *, is_indexed: bool) -> VectorReply:
    return VectorReply("", "whole", (tokens, 0, 0, 0, 0) if tokens else None, vectors=vectors, is_indexed=is_indexed)


def _as_bytes(value: Raw) -> bytes:
    text = memoryview(value)
    if text[0] == ord('"'):
        # This is ten times as fast as the decoder below, which is still needed if the server has escaped its slashes.
        with suppress(binascii.Error):
            return pybase64.b64decode(text[1:-1], validate=True)
    vector: bytes | list[float | None] = _decode_vector(value)
    if isinstance(vector, bytes):
        return vector
    numbers = array("f", [nan if number is None else number for number in vector])
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers.tobytes()
