"""JSONata, within bounds. A compiled expression belongs to the thread that made it."""

import json
import re
from typing import Any

import jsonatapy

TIMEOUT_MS = 1000
MAX_DEPTH = 200
MAX_LENGTH = 1_000_000
MAX_CHARACTERS = 10_000
_EXACT_BELOW = 2**53

_TOKENS = re.compile(
    r"""/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`|\$\w+|([^\W\d]\w*)|([$*])""", re.DOTALL
)
_KEYWORDS = {"and", "or", "in", "true", "false", "null", "function"}


class Expression:
    """Raises ValueError, both when compiled and when evaluated."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS or _nesting(text) > MAX_DEPTH // 4:
            raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters or nests too deeply")
        self._compiled = jsonatapy.compile(
            text, timeout=TIMEOUT_MS, max_stack_depth=MAX_DEPTH, max_sequence_length=MAX_LENGTH
        )
        if "$pad" in text:
            self._compiled.register_override("pad", _pad)

    def __call__(self, data: object) -> Any:
        return self._compiled.evaluate(data)


def _nesting(text: str) -> int:
    depth = deepest = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        deepest = max(deepest, depth)
    return deepest


def _pad(text: str | None, width: float, fill: str = " ") -> str | None:
    """The library's own $pad aborts the process when it cannot allocate."""
    if abs(width) > MAX_LENGTH:
        raise ValueError(f"$pad is limited to {MAX_LENGTH:,} characters")
    if text is None:
        return None
    missing = max(0, int(abs(width)) - len(text))
    padding = ((fill or " ") * missing)[:missing]
    return text + padding if width > 0 else padding + text


def decode(text: str | bytes) -> Any:
    """JSON for JSONata, which computes in doubles. An integer that a double would round is given as text."""
    try:
        return json.loads(text, parse_int=lambda digits: n if abs(n := int(digits)) <= _EXACT_BELOW else digits)
    except RecursionError:
        raise ValueError("nests too deeply") from None


def names_in(text: str) -> set[str]:
    """The field names that an expression mentions."""
    return {quoted or bare for quoted, bare, _ in _TOKENS.findall(text) if quoted or bare} - _KEYWORDS


def may_read_everything(text: str) -> bool:
    """Whether it holds `$` or `*`, which reach fields without naming them."""
    return any(wildcard for _, _, wildcard in _TOKENS.findall(text))
