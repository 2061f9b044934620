"""Noticing that a prompt is too long for a model's context.

Ollama answers such a prompt normally, after dropping its earlier messages, or all but enough of its end to fill half of
the context. The only sign is the count of input tokens in the reply. Rowmill does not have the model's tokenizer, so it
compares that count with two counts of its own: one that no tokenizer goes below, and one that is about right.
"""

import re
from itertools import islice

import msgspec

from registry.providers.replies import Tokens

# No tokenizer joins words, or more than three digits.
_LEAST_TOKENS = re.compile(r"[^\W\d_]{1,16}|\d{1,3}")
_LIKELY_TOKENS = re.compile(r"[A-Z]?[a-z]{1,8}|[A-Z]{1,3}|\d|[\u0080-\u07ff]{1,4}|[^\x00-\u07ff]|[^\w\s]{1,2}")
# A reply that counts fewer bytes for each token is not examined further, unless its count is that of a cut prompt.
_USUAL_BYTES_PER_TOKEN = 5
# No server has a smaller context by default.
_SMALLEST_CONTEXT = 2048
# Ollama keeps up to this many of a prompt's first tokens, in addition to half of the context.
_KEPT_TOKENS = 3
# A prompt that was cut to half of the context had at least twice the reported tokens, but Rowmill's own count may be
# too low. A whole prompt can have such a count by chance, which is more likely if any power of two may be the context.
_CUT_RATIO_IF_KNOWN = 1.2
_CUT_RATIO = 1.4

_ADVICE = "raise the server's context length and the provider's context_tokens, or send less"


class ContextGuard:
    """Checks the requests to a server whose context has `context_tokens` tokens, if that is known."""

    def __init__(self, context_tokens: int | None) -> None:
        self._context = context_tokens

    def overflow(self, body: bytes) -> str | None:
        """Say why a request is not worth sending, if it certainly exceeds the context."""
        context = self._context
        if context and len(body) > context and _has_more(_LEAST_TOKENS, _prompt_text(body), context):
            return f"the prompt is longer than the model's context of {context:,} tokens; {_ADVICE}"
        return None

    def may_be_truncated(self, body_bytes: int, tokens: Tokens | None) -> bool:
        """Whether `truncation` is worth asking. Most replies pass this quick test."""
        if self._context:
            return body_bytes + (tokens[3] if tokens else 0) > self._context
        if tokens is None or body_bytes <= _SMALLEST_CONTEXT:
            return False
        return body_bytes > _USUAL_BYTES_PER_TOKEN * tokens[0] or self._is_count_of_cut_prompt(tokens[0])

    def truncation(self, body: bytes, tokens: Tokens | None, *, is_repair: bool = False) -> str | None:
        """Say why a reply must not be used, if the model did not see the whole prompt.

        For a repair, `body` is the request that was repaired.
        """
        text, context = _prompt_text(body), self._context
        if tokens is None:
            if context and _has_more(_LIKELY_TOKENS, text, context):
                return f"the prompt seems longer than the model's context of {context:,} tokens; {_ADVICE}"
            return None
        reported, cached, _, output = tokens[:4]
        if cached > reported:
            reported += cached  # Some gateways leave the cached tokens out.
        if context and reported + output >= context:
            return f"the prompt and the answer filled the model's context of {context:,} tokens; {_ADVICE}"
        ratio = _CUT_RATIO_IF_KNOWN if self._is_half_of_context(reported) else _CUT_RATIO
        is_cut = self._is_count_of_cut_prompt(reported) and _has_more(_LIKELY_TOKENS, text, int(reported * ratio))
        if is_cut or self._is_too_few(reported, text, has_turns=is_repair or b'"role":"assistant"' in body):
            return f"the server cut the prompt: it counted {reported:,} tokens in {len(text):,} characters; {_ADVICE}"
        return None

    def _is_half_of_context(self, reported: int) -> bool:
        return self._context is not None and 0 <= reported - self._context // 2 <= _KEPT_TOKENS

    def _is_count_of_cut_prompt(self, reported: int) -> bool:
        """Whether a count is just above half of the context, or of any power of two that the context may be."""
        if self._is_half_of_context(reported):
            return True
        power_of_two = 1 << max(0, reported.bit_length() - 1)
        return power_of_two >= _SMALLEST_CONTEXT // 2 and reported - power_of_two <= _KEPT_TOKENS

    def _is_too_few(self, reported: int, text: str, *, has_turns: bool) -> bool:
        # Some servers report a token count that they have not measured. Cutting leaves at least half of a context, and
        # only a conversation that lost whole turns can end up shorter.
        if reported < _SMALLEST_CONTEXT // 2 and not (self._context or has_turns):
            return False
        least = max(reported, (self._context or _SMALLEST_CONTEXT) // 2)
        return len(text.encode()) > _USUAL_BYTES_PER_TOKEN * reported and _has_more(_LEAST_TOKENS, text, least)


def _prompt_text(body: bytes) -> str:
    """Return the text of a request's messages, in either dialect, without images and documents."""
    request = msgspec.json.decode(body)
    texts = []
    for content in (request.get("system", ""), *(message["content"] for message in request["messages"])):
        if isinstance(content, list):
            texts += [str(part.get("text", "")) for part in content if isinstance(part, dict)]
        else:
            texts.append(str(content))
    return "\n".join(texts)


def _has_more(token: re.Pattern[str], text: str, count: int) -> bool:
    """Whether the text has more than `count` tokens. It stops counting there, since a text may have megabytes."""
    return next(islice(token.finditer(text), count, None), None) is not None
