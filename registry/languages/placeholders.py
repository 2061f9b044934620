"""The `{{name}}` placeholders in a model request.

Values are substituted once, as text, so nothing in a row is ever read as a template.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

from registry.errors import Problem

_PLACEHOLDER = re.compile(r'\{\{ *([^{}"\n ](?:[^{}"\n]*[^{}"\n ])?) *\}\}')

TOKEN_CAPS = ("max_tokens", "max_completion_tokens")
_RESERVED = {
    "model": "is set by transform.model",
    "response_format": "is derived from the outputs",
    "stream": "is not supported",
    "n": "is not supported: one answer is written, so more would be paid for nothing",
}


def declared_cap(form: Mapping[str, Any]) -> int | None:
    """Return the limit on output tokens that a request in chat-completions form sets."""
    return min((form[name] for name in TOKEN_CAPS if name in form), default=None)


def check_request_form(form: Mapping[str, Any]) -> Iterator[Problem]:
    """Yield the problems of a request in chat-completions form."""
    for field, reason in _RESERVED.items():
        if field in form and (field, form[field]) not in (("stream", False), ("n", 1)):
            yield Problem((field,), reason)
    for cap in TOKEN_CAPS:
        if cap in form and not (type(form[cap]) is int and 0 < form[cap] <= 1_000_000):
            yield Problem((cap,), "should be a whole number from 1 to 1,000,000")
    if not isinstance(form.get("output_config", {}), dict):
        yield Problem(("output_config",), "should be a mapping of names to values")
    messages = form.get("messages", [])
    if not isinstance(messages, list) or not all(
        isinstance(message, dict) and "role" in message and isinstance(message.get("content"), str | list)
        for message in messages
    ):
        yield Problem(("messages",), "should be a list of messages, each with a role and a content")


def substitute(node: Any, value_of: Callable[[str], str]) -> Any:
    """Replace the placeholders in every string of a JSON value."""
    if isinstance(node, str):
        return _PLACEHOLDER.sub(lambda match: value_of(match[1]), node)
    if isinstance(node, list):
        return [substitute(item, value_of) for item in node]
    if isinstance(node, dict):
        return {key: substitute(value, value_of) for key, value in node.items()}
    return node


def placeholders(node: Any) -> list[str]:
    """Return the sorted names of the placeholders in a JSON value."""
    names: set[str] = set()

    def note(name: str) -> str:
        names.add(name)
        return ""

    substitute(node, note)
    return sorted(names)


def before_placeholders(content: Any) -> str | None:
    """Return the text before the first placeholder of a message's content, or None if it has no placeholder.

    Of a content that has several parts, only the first part counts.
    """
    if not placeholders(content):
        return None
    text = content if isinstance(content, str) else content[0].get("text") if isinstance(content[0], dict) else None
    return _PLACEHOLDER.split(text, maxsplit=1)[0] if isinstance(text, str) else ""


def split_at(text: str, names: Container[str]) -> Iterator[tuple[str, str | None]]:
    """Yield the placeholders that have these names, each with its name, and the texts around them, each with None."""
    position = 0
    for match in _PLACEHOLDER.finditer(text):
        if match[1] in names:
            yield text[position : match.start()], None
            yield match[0], match[1]
            position = match.end()
    yield text[position:], None


def with_appended(form: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the form with those of these placeholders that it lacks added to its last user message."""
    if not (text := "".join(f"{{{{{name}}}}}" for name in names if name not in placeholders(form))):
        return form
    messages = list(form.get("messages", []))
    if not (messages and messages[-1]["role"] == "user"):
        messages.append({"role": "user", "content": ""})
    content = messages[-1]["content"] or ""
    extended = content + text if isinstance(content, str) else [*content, {"type": "text", "text": text}]
    return form | {"messages": [*messages[:-1], messages[-1] | {"content": extended}]}


def can_pack(form: Mapping[str, Any]) -> bool:
    """Whether several rows can share a call, which requires every placeholder to be in plain message text."""
    return not placeholders({**form, "messages": None}) and all(
        isinstance(message["content"], str) for message in form.get("messages", []) if placeholders(message)
    )
