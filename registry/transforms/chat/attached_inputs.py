"""Placing the inputs that are images or documents in a request's messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from registry.languages.placeholders import placeholders, split_at
from registry.providers import attachments
from registry.providers.attachments import AttachmentKind


def with_parts(form: Mapping[str, Any], kinds: Mapping[str, AttachmentKind]) -> dict[str, Any]:
    """Return the form with each of these inputs' placeholders turned from text into a part of its message.

    Raises ValueError if such a placeholder stands outside a user's message.
    """
    messages = [
        message | {"content": list(_parts(message["content"], kinds))}
        if message["role"] == "user" and kinds.keys() & placeholders(message)
        else message
        for message in form["messages"]
    ]
    elsewhere = {**form, "messages": [message for message in messages if message["role"] != "user"]}
    if misplaced := sorted(kinds.keys() & placeholders(elsewhere)):
        raise ValueError(f"{{{{{misplaced[0]}}}}} is a file, which only a message with the role user can hold")
    return {**form, "messages": messages}


def _parts(content: str | list[Any], kinds: Mapping[str, AttachmentKind]) -> Iterator[Any]:
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if not (isinstance(part, dict) and isinstance(part.get("text"), str)):
            yield part
            continue
        for text, name in split_at(part["text"], kinds):
            if name:
                yield attachments.part_at(kinds[name], text)
            elif text.strip():
                yield part | {"text": text}
