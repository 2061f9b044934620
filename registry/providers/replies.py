"""A provider's reply to a successful call, in a form that is the same for every dialect."""

from typing import Literal

from msgspec import Struct

# Why the model stopped: it had finished, it reached a token limit, or it refused or was filtered.
Ending = Literal["whole", "cut", "refused"]

# Input tokens; of those, the ones read from and written to the prompt cache; output tokens; of those, reasoning.
Tokens = tuple[int, int, int, int, int]

# The stop reasons of both OpenAI and Anthropic, since gateways pass one's on in the other's dialect.
ENDINGS: dict[str | None, Ending] = {
    **dict.fromkeys(("length", "max_tokens", "model_context_window_exceeded"), "cut"),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
}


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
