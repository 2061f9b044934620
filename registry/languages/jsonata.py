"""JSONata, within bounds."""

import json
import re
import threading
from functools import lru_cache
from typing import Any

import jsonatapy

TIMEOUT_MS = 1000
MAX_DEPTH = 200
MAX_LENGTH = 1_000_000
MAX_CHARACTERS = 10_000
_EXACT_BELOW = 2**53

_TOKEN = re.compile(
    r"""/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|\$?\w+|\S""",
    re.DOTALL,
)
_UNSTEADY = {"$now", "$millis", "$random", "$shuffle"}
_KEYWORDS = {"and", "or", "in", "true", "false", "null", "function"}


class Expression:
    """Raises ValueError, both when compiled and when evaluated."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters")
        # What $eval runs escapes both the bound on $pad and the search for the columns that are read.
        if "$eval" in _TOKEN.findall(text):
            raise ValueError("may not call $eval()")
        self._text = text
        _this_thread.compile(text)

    def __call__(self, data: object) -> Any:
        return _this_thread.compile(self._text).evaluate(data)


def _compile(text: str) -> jsonatapy.JsonataExpression:
    compiled = jsonatapy.compile(text, timeout=TIMEOUT_MS, max_stack_depth=MAX_DEPTH, max_sequence_length=MAX_LENGTH)
    if "$pad" in text:
        compiled.register_override("pad", _pad)
    return compiled


class _Compiler(threading.local):
    """Only the thread that compiled an expression may use or free it, and any thread may collect garbage."""

    def __init__(self) -> None:
        self.compile = lru_cache(maxsize=4096)(_compile)


_this_thread = _Compiler()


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
    """Every field name that an expression mentions, and perhaps more."""
    tokens = _TOKEN.findall(text)
    if "/" in tokens:
        # A quote inside a regular expression makes the names after it look like a string.
        tokens += re.findall(r"`[^`]*`|\$?\w+", text)
    return {token.strip("`") for token in tokens if _is_name(token)}


def row_names_in(text: str) -> set[str]:
    """Those of the names that are surely looked up in the row itself, and not in one of its values."""
    names, previous = set(), ""
    for token in _TOKEN.findall(text):
        # From a predicate, a mapped block or a regular expression on, only a parser could tell.
        follows_value = previous in (")", "]", "}", "$") or _is_name(previous) or previous.startswith("$")
        opens_context = token in ("[", "{") and follows_value
        if opens_context or token in ("^", "|", "*") or (token == "/" and not follows_value):
            break
        if previous == "." and not _is_name(token):
            break
        if _is_name(token) and previous != ".":
            names.add(token.strip("`"))
        previous = token
    return names


def _is_name(token: str) -> bool:
    return token.startswith("`") or (token.isidentifier() and token not in _KEYWORDS)


def may_read_everything(text: str) -> bool:
    """Whether it holds `$` or `*`, which reach fields without naming them."""
    return not {"$", "*"}.isdisjoint(_TOKEN.findall(text))


def unsteady_functions(text: str) -> list[str]:
    return sorted(_UNSTEADY.intersection(_TOKEN.findall(text)))
