"""Finding the part of a request that a provider's prompt cache can serve: all that precedes the first placeholder."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from registry.db.statements import as_json
from registry.languages.placeholders import before_placeholders, substitute

# How long a provider keeps a prefix that is not used.
CACHE_SECONDS = 300
# About half of the 1,024 tokens that most models need. A marker on too short a prefix is ignored and costs nothing.
MIN_CACHED_CHARACTERS = 2048


class FixedCharacters(NamedTuple):
    """The amounts of a template's fixed text before and after its first placeholder."""

    cacheable: int
    uncacheable: int


def fixed_lead(messages: list[Any]) -> tuple[int, str]:
    """Return the position of the first message that has a placeholder, and its text before that placeholder's line.

    If the placeholder is on the message's first line, the text reaches up to the placeholder.
    """
    for position, message in enumerate(messages):
        if (lead := before_placeholders(message["content"])) is not None:
            return position, lead[: lead.rfind("\n") + 1] or lead
    return len(messages), ""


def fixed_characters(form: Mapping[str, Any]) -> FixedCharacters:
    messages = form["messages"]
    position, lead = fixed_lead(messages)
    cacheable = len(lead) + sum(len(as_json(message["content"])) for message in messages[:position])
    fixed = sum(len(as_json(substitute(message["content"], lambda _: ""))) for message in messages)
    return FixedCharacters(cacheable, fixed - cacheable)


def last_cacheable_text(form: Mapping[str, Any]) -> str | None:
    """Return the text with which the cacheable prefix ends, or None if that prefix is too short or ends in no text."""
    if fixed_characters(form).cacheable < MIN_CACHED_CHARACTERS:
        return None
    messages = form["messages"]
    position, lead = fixed_lead(messages)
    if lead.strip():
        return lead
    content = messages[position - 1]["content"] if position else ""
    if isinstance(content, str):
        return content
    return content[-1].get("text") if content else None


def as_blocks(content: str | list[Any]) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def mark_after(text: str, marker: dict[str, Any], body: bytes) -> bytes:
    """Put a dialect's cache marker after `text`, in the first block that starts with it."""
    request = msgspec.json.decode(body)
    places = [(request, "system"), *((message, "content") for message in request["messages"])]
    for holder, field in places:
        blocks = as_blocks(holder.get(field, []))
        for position, block in enumerate(blocks):
            if block.get("text", "").startswith(text):
                marked = _split_and_mark(block, len(text), marker)
                holder[field] = [*blocks[:position], *marked, *blocks[position + 1 :]]
                return msgspec.json.encode(request)
    return body


def _split_and_mark(block: dict[str, Any], length: int, marker: dict[str, Any]) -> list[dict[str, Any]]:
    head, tail = block["text"][:length], block["text"][length:]
    if not tail.strip():
        # Anthropic refuses a block that holds only white space.
        return [block | marker]
    return [block | {"text": head} | marker, block | {"text": tail}]
