"""OpenAI's Chat Completions API, which most other servers also speak."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from registry.db.statements import as_json
from registry.providers import caching, reasoning, schemas
from registry.providers.batch_api import (
    BatchApi,
)
from registry.providers.dialect import CacheMarker, Dialect
from registry.providers.openai_batches import OpenAIBatchApi
from registry.providers.replies import (
    ENDINGS,
    REASONING_END,
    REASONING_START,
    ContentBlock,
    Reply,
    Tokens,
    reported,
    text_of,
)


class _TokenDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Message(Struct, gc=False):
    content: str | list[ContentBlock] | None = None
    refusal: str | None = None
    # Servers that separate the model's reasoning use one of these names.
    reasoning_content: Any = None
    reasoning: Any = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    finish_reason: str | None = None


class _Completion(Struct, gc=False):
    choices: list[_Choice]
    usage: _Usage | None = None
    error: Any = None
    id: Any = None
    model: Any = None
    service_tier: Any = None


_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
# GPT-5.6 and later.
_WITH_BREAKPOINTS = re.compile(r"(?:^|[/:])gpt-(?:5\.(?:[6-9]|\d\d)|[6-9](?!\d))")
# Azure's own hosts, also in its government clouds, and those of API Management.
_AZURE_HOST = re.compile(r"\.(?:azure\.(?:com|us|cn)|azure-api\.(?:net|us|cn)|microsoft\.(?:com|us))$")
# OpenRouter is not among these, because it may drop the middle of a prompt.
_REFUSES_LONG_PROMPTS = re.compile(
    r"api\.(?:deepseek\.com|groq\.com|mistral\.ai)|generativelanguage\.googleapis\.com"
    r"|bedrock-runtime\.[a-z0-9-]+\.amazonaws\.com"
)
_OPENAI_MODEL = re.compile(r"gpt-\d|o\d\b")
_OPENAI_REASONING_MODEL = re.compile(r"gpt-[5-9]|o\d\b")
# With these, the server stopped the model for a reason of its own.
_FAILED_ENDINGS = ("error", "abort", "aborted", "insufficient_system_resource")
_NO_DETAILS = _TokenDetails()
_decode_completion = msgspec.json.Decoder(_Completion, strict=False).decode


class OpenAI(Dialect):
    @property
    def is_openai_host(self) -> bool:
        return self.host.endswith("api.openai.com")

    @property
    def is_azure_host(self) -> bool:
        return bool(_AZURE_HOST.search(self.host))

    @property
    def follows_azure(self) -> bool:
        """Whether Azure's rules for schemas apply. Its address /openai/v1 can be used with this dialect too."""
        return self.is_azure_host

    @property
    def may_truncate_prompts(self) -> bool:
        return not (self.is_openai_host or self.is_azure_host or _REFUSES_LONG_PROMPTS.fullmatch(self.host))

    def schema_limits(self, model: str) -> schemas.SchemaLimits | None:
        if self.follows_azure:
            return schemas.AZURE_LIMITS
        return schemas.OPENAI_LIMITS if self.is_openai_host or _OPENAI_MODEL.match(model) else None

    def url(self, model: str) -> str:
        return f"{self.provider.base_url}/chat/completions"

    def headers(self, api_key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {api_key}"} if api_key else {}

    def body(
        self, model: str, params: dict[str, Any], messages: list[Any], cap: int, schema: dict[str, Any]
    ) -> dict[str, Any]:
        response_format = (
            {"type": "json_object"}
            if self.provider.json_mode
            else {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
        )
        return {
            "model": model,
            **params,
            self._cap_field(): cap,
            "response_format": response_format,
            "messages": self.with_schema_prompt(messages, schema),
        }

    def _cap_field(self) -> str:
        """OpenAI's reasoning models refuse max_tokens, while servers such as Ollama would ignore its successor."""
        is_first_party = self.host.endswith(("api.openai.com", ".azure.com"))
        return self.provider.token_cap_field or ("max_completion_tokens" if is_first_party else "max_tokens")

    def needs_completion_cap(self, model: str) -> bool:
        """Whether to send max_completion_tokens, although the request is hashed with max_tokens."""
        return self.is_azure_host or bool(_OPENAI_REASONING_MODEL.match(model))

    def amend(self, request: dict[str, Any]) -> None:
        super().amend(request)
        reasoning.spell_for_openai(request, self.host)
        if "seed" in request and self.host == "api.mistral.ai":
            request["random_seed"] = request.pop("seed")
        if (
            "max_tokens" in request
            and not self.provider.token_cap_field
            and self.needs_completion_cap(request["model"])
        ):
            request["max_completion_tokens"] = request.pop("max_tokens")
        if self.follows_azure and not self.provider.json_mode:
            schema = request["response_format"]["json_schema"]["schema"]
            schemas.drop_keywords(schema, ("format", *schemas.BOUND_KEYWORDS))

    def decode_reply(self, body: Any) -> Reply | None:
        completion = _decode_completion(body)
        if completion.error or not completion.choices or completion.choices[0].finish_reason in _FAILED_ENDINGS:
            return None
        choice, usage = completion.choices[0], completion.usage
        tokens: Tokens | None = None
        if usage and usage.prompt_tokens and usage.completion_tokens is not None:
            input_details = usage.prompt_tokens_details or _NO_DETAILS
            cached, written = input_details.cached_tokens or 0, input_details.cache_write_tokens or 0
            reasoned = (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens or 0
            # Some gateways leave reasoning out of completion_tokens and count it only in the total.
            output = max(usage.completion_tokens, (usage.total_tokens or 0) - usage.prompt_tokens)
            tokens = (usage.prompt_tokens, cached, written, output, reasoned)
        message, tier = choice.message or _Message(), reported(completion.service_tier)
        if message.refusal:
            return Reply(message.refusal, "refused", tokens, tier=tier)
        model, request_id = reported(completion.model), reported(completion.id)
        text, ending = text_of(message.content), ENDINGS.get(choice.finish_reason, "whole")
        if text.startswith("<reasoning>"):
            # Bedrock's spelling of the tags.
            text = text.replace("<reasoning>", REASONING_START).replace("</reasoning>", REASONING_END)
        thoughts = message.reasoning_content or message.reasoning
        if isinstance(thoughts, str) and (ending == "cut" or not text.strip()):
            # The reasoning may hold the answer, or show why there is none.
            text = f"{REASONING_START}{thoughts}{REASONING_END}{text}"
        return Reply(text, ending, tokens, model, request_id, tier)

    def cache_options(self, model: str) -> dict[str, Any]:
        """By default the whole prompt is written to the cache, at a premium, although no other row can read it."""
        return {"prompt_cache_options": {"mode": "explicit"}} if self._has_breakpoints(model) else {}

    def cache_marker(self, model: str, form: Mapping[str, Any]) -> CacheMarker | None:
        needs_one = self._has_breakpoints(model) and '"prompt_cache_breakpoint"' not in as_json(form)
        last_text = caching.last_cacheable_text(form) if needs_one else None
        return partial(caching.mark_after, last_text, _BREAKPOINT) if last_text else None

    def _has_breakpoints(self, model: str) -> bool:
        """Older models, and most other servers, cache any repeated opening by themselves and refuse these fields."""
        configured = self.provider.cache_breakpoints
        return _WITH_BREAKPOINTS.search(model) is not None if configured is None else configured

    def batch_api(self) -> BatchApi | None:
        if not self.provider.takes_batches:
            return None
        return OpenAIBatchApi(self.provider.base_url, uploads_expire=self.is_openai_host)


DIALECT = OpenAI
