"""Providers' prompt caches. They serve the part of a request that comes before its first placeholder.

OpenAI's works by itself. Anthropic's needs a marker, which is added as a request is sent and is no part of its hash.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from registry.db.statements import as_json
from registry.languages.placeholders import before_placeholders, substitute
from registry.plans.plan import ChatRecipe
from registry.settings.model import Provider

CACHE_SECONDS = 300
# Half of the 1,024 tokens that most models need. A marker on too short a prefix is ignored and costs nothing.
LEAST_CHARACTERS = 2048

_MARKER = {"cache_control": {"type": "ephemeral"}}


def fixed_lead(messages: list[Any]) -> tuple[int, str]:
    """The position of the first message that varies, and what it holds before the first placeholder's line."""
    for position, message in enumerate(messages):
        content = message["content"]
        if (lead := before_placeholders(content)) is not None:
            return position, lead[: lead.rfind("\n") + 1] or lead
    return len(messages), ""


def fixed_characters(question: ChatRecipe) -> tuple[int, int]:
    """How much fixed text a cache can serve, and how much it cannot because it follows a placeholder."""
    messages = question.form["messages"]
    position, lead = fixed_lead(messages)
    first = len(lead) + sum(len(as_json(message["content"])) for message in messages[:position])
    return first, sum(len(as_json(substitute(m["content"], lambda _: ""))) for m in messages) - first


def marker_for(question: ChatRecipe, provider: Provider) -> Callable[[bytes], bytes] | None:
    """What adds the marker to a request's body, unless it would do nothing or the template places its own."""
    if (
        provider.api != "anthropic"
        or fixed_characters(question)[0] < LEAST_CHARACTERS
        or '"cache_control"' in as_json(question.form)
    ):
        return None
    messages = question.form["messages"]
    position, lead = fixed_lead(messages)
    fixed = [message["content"] for message in messages[:position]]
    last = lead if lead.strip() else fixed[-1]
    text = last if isinstance(last, str) else last[-1].get("text")

    def mark(body: bytes) -> bytes:
        request = msgspec.json.decode(body)
        places = [(request, "system"), *((message, "content") for message in request["messages"])]
        for holder, member in places:
            blocks = holder.get(member, [])
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            for at, block in enumerate(blocks):
                if block.get("text", "").startswith(text):
                    holder[member] = [*blocks[:at], *_marked(block, len(text)), *blocks[at + 1 :]]
                    return msgspec.json.encode(request)
        return body

    return mark if text else None


def _marked(block: dict[str, Any], length: int) -> list[dict[str, Any]]:
    """Anthropic refuses a block of nothing but white space."""
    head, tail = block["text"][:length], block["text"][length:]
    return [block | {"text": head} | _MARKER, block | {"text": tail}] if tail.strip() else [block | _MARKER]
