"""Anthropic's Messages API."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from registry.db.statements import as_json
from registry.providers import attachments, caching, reasoning, schemas
from registry.providers.anthropic_batches import AnthropicBatchApi
from registry.providers.attachments import SizeLimits
from registry.providers.batch_api import (
    BatchApi,
)
from registry.providers.dialect import SYSTEM_ROLES, CacheMarker, Dialect
from registry.providers.replies import ENDINGS, ContentBlock, Reply, Tokens, reported, text_of

_VERSION = "2023-06-01"
_CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}


class _OutputDetails(Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens_details: _OutputDetails | None = None
    speed: Any = None


class _Message(Struct, gc=False):
    content: list[ContentBlock]
    stop_reason: str | None = None
    usage: _Usage | None = None
    id: Any = None
    model: Any = None


_NO_DETAILS = _OutputDetails()
_decode_message = msgspec.json.Decoder(_Message, strict=False).decode


class Anthropic(Dialect):
    wrapping_tokens = 500
    # In Base64, an image may have 10 MB and a whole request 32 MB.
    size_limits = SizeLimits(image=7_500_000, document=23_000_000)
    takes_document_urls = True
    request_id_header = "request-id"

    @property
    def may_truncate_prompts(self) -> bool:
        return self.host != "api.anthropic.com"

    def schema_limits(self, model: str) -> schemas.SchemaLimits:
        return schemas.ANTHROPIC_LIMITS

    def least_cap(self, model: str, form: Mapping[str, Any]) -> int:
        has_budget = form.get("reasoning_effort", "none") != "none" and reasoning.takes_thinking_budget(model)
        return reasoning.LEAST_THINKING_BUDGET + 1 if has_budget else 1

    def url(self, model: str) -> str:
        return f"{self.provider.base_url.removesuffix('/v1')}/v1/messages"

    def headers(self, api_key: str | None) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION}
        if api_key and self.is_access_token(api_key):
            headers["authorization"] = f"Bearer {api_key}"
        elif api_key:
            headers["x-api-key"] = api_key
        return headers

    def body(
        self, model: str, params: dict[str, Any], messages: list[Any], cap: int, schema: dict[str, Any]
    ) -> dict[str, Any]:
        messages = self.with_schema_prompt(messages, schema)
        body = {"model": model, **params, "max_tokens": cap}
        if stop := body.pop("stop", None):
            body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if not self.provider.json_mode:
            output_format = {"type": "json_schema", "schema": schema}
            body["output_config"] = body.get("output_config", {}) | {"format": output_format}
        system_contents = [message["content"] for message in messages if message["role"] in SYSTEM_ROLES]
        if system := [block for content in system_contents for block in caching.as_blocks(content)]:
            body["system"] = system
        body["messages"] = [message for message in messages if message["role"] not in SYSTEM_ROLES]
        return body

    def translate_parts(self, request: dict[str, Any]) -> None:
        for message in request["messages"]:
            if isinstance(message["content"], list):
                message["content"] = [_in_own_form(part) for part in message["content"]]

    def amend(self, request: dict[str, Any]) -> None:
        super().amend(request)
        reasoning.spell_for_anthropic(request)
        if not self.provider.json_mode:
            schemas.drop_keywords(request["output_config"]["format"]["schema"], schemas.BOUND_KEYWORDS)

    def decode_reply(self, body: Any) -> Reply:
        message = _decode_message(body)
        tokens: Tokens | None = None
        if usage := message.usage:
            cached, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
            thinking = (usage.output_tokens_details or _NO_DETAILS).thinking_tokens or 0
            tokens = (usage.input_tokens + cached + written, cached, written, usage.output_tokens, thinking)
        model, request_id = reported(message.model), reported(message.id)
        # Of Anthropic's tiers only the speed has prices of its own. Its priority capacity is paid for in advance.
        tier = reported(usage.speed) if usage else None
        ending = ENDINGS.get(message.stop_reason, "whole")
        return Reply(text_of(message.content), ending, tokens, model, request_id, tier)

    def cache_marker(self, model: str, form: Mapping[str, Any]) -> CacheMarker | None:
        places_its_own = '"cache_control"' in as_json(form)
        last_text = None if places_its_own else caching.last_cacheable_text(form)
        return partial(caching.mark_after, last_text, _CACHE_CONTROL) if last_text else None

    def batch_api(self) -> BatchApi:
        return AnthropicBatchApi(f"{self.url('')}/batches")


def _in_own_form(part: Any) -> Any:
    """Translate an image or a document from the chat-completions form. Any other part is returned as it is."""
    is_foreign = isinstance(part, dict) and part.get("type") in ("image_url", "file")
    kind, url = (attachments.location_of(part) if is_foreign else None) or (None, None)
    if url is None:
        return part
    file = attachments.inline_file(url)
    source = (
        {"type": "base64", "media_type": file.media_type, "data": file.base64} if file else {"type": "url", "url": url}
    )
    return {"type": kind, "source": source} | {name: part[name] for name in _CACHE_CONTROL if name in part}


DIALECT = Anthropic
