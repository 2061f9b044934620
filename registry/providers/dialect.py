"""The interface to one kind of provider API. A dialect builds and reads bytes, and the workers do the HTTP."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec

from registry.db.statements import as_json
from registry.providers import faults
from registry.providers.attachments import SizeLimits
from registry.providers.batch_api import BatchApi
from registry.providers.faults import Fault, HeaderLookup
from registry.providers.replies import Reply, as_valid_unicode, is_mostly_reasoning
from registry.providers.schemas import SchemaLimits
from registry.providers.truncation import ContextGuard
from registry.settings.providers import Provider

SYSTEM_ROLES = ("system", "developer")
_SCHEMA_PROMPT = "Answer with one JSON object and nothing else. It must follow this JSON schema:\n"
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# OpenAI may send this with the status 400, in place of a reply that is cut off before its first word.
_CAP_USED_UP = "Could not finish the message because max_tokens"

# Takes a request body, and returns it with a marker for the provider's prompt cache.
CacheMarker = Callable[[bytes], bytes]


class Dialect(ABC):
    """Translates between the chat-completions form, in which users declare requests, and a provider's API."""

    # The most input tokens that the provider bills for text of its own around the messages and the schema.
    wrapping_tokens: ClassVar[int] = 0
    size_limits: ClassVar[SizeLimits] = SizeLimits(image=20_000_000, document=50_000_000)
    # Whether the provider fetches a document from its address. If not, the worker downloads it.
    takes_document_urls: ClassVar[bool] = False
    # The header with the id that the provider's support asks for. Without it, the id in the reply's body is kept.
    request_id_header: ClassVar[str] = "x-request-id"

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.host = urlsplit(provider.base_url).hostname or ""

    @property
    def may_truncate_prompts(self) -> bool:
        """Whether the server may cut a prompt that is too long. The companies' own servers refuse such a prompt."""
        return True

    def context_guard(self) -> ContextGuard | None:
        """Return the check for prompts that exceed the model's context, or None if the server refuses them."""
        context_tokens = self.provider.context_tokens
        return ContextGuard(context_tokens) if context_tokens or self.may_truncate_prompts else None

    def schema_limits(self, model: str) -> SchemaLimits | None:
        """Return the limits on the schema of a request to this model, if any are known."""
        return None

    def least_cap(self, model: str, form: Mapping[str, Any]) -> int:
        """Return the smallest output cap that the provider accepts for a request in this form."""
        return 1

    @abstractmethod
    def url(self, model: str) -> str:
        """Return the address to which a call is posted."""

    @abstractmethod
    def headers(self, api_key: str | None) -> dict[str, str]:
        """Return the headers that every request needs, including the key if there is one."""

    def is_access_token(self, api_key: str) -> bool:
        """Whether a key is a token such as Entra ID's, which goes in `Authorization`. Such a token is a JWT."""
        return bool(self.provider.api_key_command) and api_key.startswith("eyJ") and api_key.count(".") == 2

    @abstractmethod
    def body(
        self, model: str, params: dict[str, Any], messages: list[Any], cap: int, schema: dict[str, Any]
    ) -> dict[str, Any]:
        """Return a call's body, which limits the answer to `cap` tokens and makes it follow `schema`.

        Answers are stored under the hash of the encoded body. Any change, even to the order of its keys, makes users
        buy their answers again, so a correction belongs in `amend`. A repair appends to the body's list `messages`.
        """

    def amend(self, request: dict[str, Any]) -> None:
        """Change a decoded body, in place, into what the provider is sent. The changes are no part of its hash.

        Whether anything changes may depend on the declaration and the settings, but not on a row's values. It must
        neither read nor change `messages`, since the rest is amended only once for all rows.
        """
        # A declaration may state these defaults, and newer models reject `n` even if it is 1.
        request.pop("n", None)
        request.pop("stream", None)

    @abstractmethod
    def decode_reply(self, body: Any) -> Reply | None:
        """Decode the body of a response with the status 200. If it is no reply, return None or let msgspec raise."""

    def classify(self, status: int, body: bytes, header: HeaderLookup, api_key: str | None) -> Fault:
        """Classify a response that is no reply. The default understands the errors of OpenAI and Anthropic."""
        return faults.classify(status, body, header, api_key, datetime.now(UTC))

    def translate_parts(self, request: dict[str, Any]) -> None:  # noqa: B027
        """Turn a decoded body's images and documents, in place, from the chat-completions form into the API's own."""

    def cache_options(self, model: str) -> dict[str, Any]:
        """Return the parameters that are sent, unless they are declared, so that only marked text is cached."""
        return {}

    def cache_marker(self, model: str, form: Mapping[str, Any]) -> CacheMarker | None:
        """Return a function that marks this form's requests for the prompt cache, or None if no marker is needed.

        The marker is added when a request is sent, and is not part of the request's hash.
        """
        return None

    def batch_api(self) -> BatchApi | None:
        """Return the provider's batch API, or None if Rowmill cannot use one."""
        return None

    def read_response(self, status: int, body: Any, header: HeaderLookup, api_key: str | None) -> Reply | Fault:
        """Read the response to a call, whether it was made live or in a batch. `body` is any buffer of bytes."""
        try:
            reply = self.decode_reply(body) if status == 200 else None
        except _UNREADABLE:
            reply = self._read_damaged(body)
        if reply:
            reply.request_id = header(self.request_id_header) or reply.request_id
            if reply.ending == "cut" and is_mostly_reasoning(reply):
                reply.ending = "reasoning"
            return reply
        fault = self.classify(status, bytes(body), header, api_key)
        if fault.kind == "rejected" and fault.message.startswith(_CAP_USED_UP):
            # The model did run, and with no usage the call is booked at its worst cost.
            return Reply("", "reasoning", None)
        return fault

    def _read_damaged(self, body: Any) -> Reply | None:
        """Read a reply whose text is not valid Unicode. Gateways also send errors and pages with the status 200."""
        valid_body, had_bad_bytes = as_valid_unicode(bytes(body))
        with suppress(*_UNREADABLE):
            reply = self.decode_reply(valid_body)
            if reply and had_bad_bytes and reply.ending == "whole" and "\ufffd" in reply.text:
                reply.ending = "discarded"
            return reply
        return None

    def with_schema_prompt(self, messages: list[Any], schema: dict[str, Any]) -> list[Any]:
        """Return the messages with the schema described in words, if the provider's settings ask for that."""
        if not (self.provider.json_mode or self.provider.describe_schema):
            return messages
        instruction = _SCHEMA_PROMPT + as_json(schema)
        first, *rest = messages
        # Many chat templates allow only one system message, and only in first place.
        if first["role"] in SYSTEM_ROLES and isinstance(first["content"], str):
            return [first | {"content": f"{first['content']}\n\n{instruction}"}, *rest]
        return [{"role": "system", "content": instruction}, *messages]
