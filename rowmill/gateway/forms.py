"""Validating arguments from HTTP and MCP against the operation's own types."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import msgspec
from pydantic import BaseModel, ConfigDict, create_model

from registry.errors import BadUsage, Invalid, Problem
from registry.languages.documents import MAX_DEPTH
from rowmill.gateway.failures import TooLarge
from rowmill.gateway.signatures import REQUIRED, Signature


@cache
def form_of(signature: Signature, *, with_path: bool) -> type[BaseModel]:
    """Build a pydantic model of the operation's arguments. `with_path` includes those that the path carries."""
    fields: dict[str, Any] = {
        argument.name: (argument.type, ... if argument.default is REQUIRED else argument.default)
        for argument in signature.arguments
        if with_path or argument.name not in signature.in_path
    }
    title = signature.route.name.title().replace("_", "") + "Request"
    return create_model(title, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)


def invalid(details: Iterable[Mapping[str, Any]], skip: int = 0) -> Invalid:
    """Convert pydantic's errors, leaving out the values that they quote and the first `skip` parts of each path."""
    return Invalid(Problem(tuple(detail["loc"][skip:]), detail["msg"]) for detail in details)


def check_json(content: bytes) -> None:
    """Reject a body that is not JSON, holds a NUL or nests too deeply. Call this before any slower parser."""
    try:
        level = [msgspec.json.decode(content)]
    except RecursionError:
        raise TooLarge(f"the body nests deeper than {MAX_DEPTH}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadUsage(f"the body is not JSON: {error}") from None
    if b"\\u0000" in content.replace(b"\\\\", b""):
        raise BadUsage("the body holds a NUL character, which PostgreSQL cannot store")
    for _ in range(MAX_DEPTH + 2):
        level = [
            part
            for value in level
            if isinstance(value, dict | list)
            for part in (value.values() if isinstance(value, dict) else value)
        ]
    if level:
        raise TooLarge(f"the body nests deeper than {MAX_DEPTH}")
