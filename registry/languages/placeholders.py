"""Placeholders in a request. Values are put in once, as text, so nothing in a row is ever read as a template."""

import re
from collections.abc import Callable, Iterator, Mapping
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


def check_request_form(form: Mapping[str, Any]) -> Iterator[Problem]:
    for member, reason in _RESERVED.items():
        if member in form and (member, form[member]) not in (("stream", False), ("n", 1)):
            yield Problem((member,), reason)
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
    if isinstance(node, str):
        return _PLACEHOLDER.sub(lambda found: value_of(found[1]), node)
    if isinstance(node, list):
        return [substitute(item, value_of) for item in node]
    if isinstance(node, dict):
        return {key: substitute(value, value_of) for key, value in node.items()}
    return node


def placeholders(node: Any) -> list[str]:
    names: set[str] = set()

    def note(name: str) -> str:
        names.add(name)
        return ""

    substitute(node, note)
    return sorted(names)


def before_placeholders(content: Any) -> str | None:
    """None if there is no placeholder."""
    if not placeholders(content):
        return None
    return _PLACEHOLDER.split(content, maxsplit=1)[0] if isinstance(content, str) else ""


def can_pack(form: Mapping[str, Any]) -> bool:
    """Whether all that varies with the row is plain message text, so that several rows can share a call."""
    return not placeholders({**form, "messages": None}) and all(
        isinstance(message["content"], str) for message in form.get("messages", []) if placeholders(message)
    )
