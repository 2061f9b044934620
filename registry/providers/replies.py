"""A provider's reply to a successful call, in a form that is the same for every dialect."""

import re
from typing import Literal

from msgspec import Struct

# Why the model stopped.
# whole:     it had finished
# cut:       its answer reached a token limit
# reasoning: it reached that limit because most of the tokens went to reasoning
# refused:   it refused, or was filtered
# discarded: the text must not be used even if it looks valid, and asking again may help
Ending = Literal["whole", "cut", "reasoning", "refused", "discarded"]

REASONING_ADVICE = "the model's reasoning used up the output cap; set reasoning: none or low, or raise max_tokens"

# Local servers leave a model's reasoning in its text, between these tags. The first may be missing.
REASONING_START, REASONING_END = "<think>", "</think>"

# Input tokens; of those, the ones read from and written to the prompt cache; output tokens; of those, reasoning.
Tokens = tuple[int, int, int, int, int]

# The stop reasons of both OpenAI and Anthropic, since gateways pass one's on in the other's dialect.
ENDINGS: dict[str | None, Ending] = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "cut"),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
    "schema_enforcement_failed": "discarded",
}
# Matches every escape, so that an escaped backslash is not taken for the start of another. Group 1 is a lone surrogate.
_ESCAPE = re.compile(r"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE)
_ENCODED_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


class Reply(Struct, gc=False):
    text: str
    ending: Ending
    # None if the provider reported no usage that can be trusted.
    tokens: Tokens | None
    # The model's exact version and the request's id, if the provider reported them.
    model: str | None = None
    request_id: str | None = None
    # The service tier that served the call, which decides its price.
    tier: str | None = None
    # For an answer that was cut off at a default cap, the cap that was sent. None if the call was part of a batch.
    sent_cap: int | None = None


class ContentBlock(Struct, gc=False):
    type: str = ""
    text: str | None = None


def text_of(content: str | list[ContentBlock] | None) -> str:
    """Return the text of a message's content, without other blocks such as the model's reasoning."""
    if isinstance(content, str):
        return content
    return "".join(block.text or "" for block in content or () if block.type == "text")


def reported(value: object) -> str | None:
    """Return a name or an id from a reply. One of another type is dropped, which is no reason to lose the answer."""
    return value if type(value) is str and value else None


def is_mostly_reasoning(reply: Reply) -> bool:
    """Whether at least half of what the model wrote was reasoning. Some servers neither show nor count it."""
    if reply.tokens and reply.tokens[4]:
        return 2 * reply.tokens[4] >= reply.tokens[3]
    reasoning, has_ended, answer = reply.text.partition(REASONING_END)
    if has_ended or reasoning.lstrip().startswith(REASONING_START):
        return len(reasoning) >= len(answer)
    return not reply.text.strip()


def without_lone_surrogates(json_text: str) -> str:
    """Replace each escaped half of a surrogate pair, which no database can store, with the replacement character."""
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], json_text)


def as_valid_unicode(json_bytes: bytes) -> tuple[bytes, bool]:
    """Return JSON that msgspec can decode, and whether more than lone surrogates had to be replaced."""
    escaped = _ENCODED_SURROGATE.sub(lambda match: b"\\u%x" % ord(match[0].decode(errors="surrogatepass")), json_bytes)
    text = escaped.decode(errors="replace")
    return without_lone_surrogates(text).encode(), text.encode() != escaped
