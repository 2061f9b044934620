"""Reading a provider's successful reply."""

from typing import Any

import msgspec
from msgspec import Struct

from registry.transforms.chat.answers import Ending

# Input, of which cached and newly cached; then output, of which reasoning.
Tokens = tuple[int, int, int, int, int]


class Reply(Struct, gc=False):
    text: str
    ending: Ending
    tokens: Tokens | None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    thinking_tokens: int | None = None


class _Block(Struct, gc=False):
    type: str = ""
    text: str | None = None


class _Message(Struct, gc=False):
    content: str | list[_Block] | None = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    finish_reason: str | None = None


class _CompletionUsage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Completion(Struct, gc=False):
    choices: list[_Choice]
    usage: _CompletionUsage | None = None
    error: Any = None


class _AnthropicUsage(Struct, gc=False):
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens_details: _Details | None = None


class _AnthropicMessage(Struct, gc=False):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _AnthropicUsage | None = None


_NO_DETAILS = _Details()
_ENDINGS: dict[str | None, Ending] = {
    **dict.fromkeys(("length", "max_tokens", "model_context_window_exceeded"), "cut"),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
}
_decode_completion = msgspec.json.Decoder(_Completion, strict=False).decode
_decode_message = msgspec.json.Decoder(_AnthropicMessage, strict=False).decode


def read_reply(api: str, body: Any) -> Reply | None:
    """None if the body is no answer: gateways send errors, and proxies whole pages, with the status 200."""
    try:
        return _anthropic(_decode_message(body)) if api == "anthropic" else _openai(_decode_completion(body))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _text(content: str | list[_Block] | None) -> str:
    return (
        content
        if isinstance(content, str)
        else "".join(block.text or "" for block in content or () if block.type == "text")
    )


def _openai(completion: _Completion) -> Reply | None:
    if completion.error or not completion.choices or completion.choices[0].finish_reason == "error":
        return None
    choice, usage, tokens = completion.choices[0], completion.usage, None
    if usage and usage.prompt_tokens and usage.completion_tokens is not None:
        asked, answered = usage.prompt_tokens_details or _NO_DETAILS, usage.completion_tokens_details or _NO_DETAILS
        # Some gateways leave thinking out of completion_tokens and count it only in the total.
        output = max(usage.completion_tokens, (usage.total_tokens or 0) - usage.prompt_tokens)
        cached, written = asked.cached_tokens or 0, asked.cache_write_tokens or 0
        tokens = (usage.prompt_tokens, cached, written, output, answered.reasoning_tokens or 0)
    message = choice.message or _Message()
    if message.refusal:
        return Reply(message.refusal, "refused", tokens)
    return Reply(_text(message.content), _ENDINGS.get(choice.finish_reason, "whole"), tokens)


def _anthropic(message: _AnthropicMessage) -> Reply:
    tokens = None
    if usage := message.usage:
        cached, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        thinking = (usage.output_tokens_details or _NO_DETAILS).thinking_tokens or 0
        tokens = (usage.input_tokens + cached + written, cached, written, usage.output_tokens, thinking)
    return Reply(_text(message.content), _ENDINGS.get(message.stop_reason, "whole"), tokens)
