"""Evaluating JSONata with limits on time, depth and size, and finding the fields that an expression reads."""

import json
import re
import traceback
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
_VOLATILE = {"$now", "$millis", "$random", "$shuffle"}
_KEYWORDS = {"and", "or", "in", "true", "false", "null", "function"}


class Expression:
    """A valid expression. Both making and evaluating it may raise ValueError.

    The library lets only the thread that compiled an expression use or free it, and a fork, an exit and the garbage
    collector all free objects of other threads. So each call compiles the text again, which takes microseconds.
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters")
        # Code run by $eval would escape the limit on $pad, and hide the columns that it reads.
        if "$eval" in _TOKEN.findall(text):
            raise ValueError("may not call $eval()")
        self._text = text
        _compile(text)

    def __call__(self, data: object) -> Any:
        try:
            return _compile(self._text).evaluate(data)
        except Exception as error:
            # Its frames would keep the compiled expression for whichever thread frees the error.
            traceback.clear_frames(error.__traceback__)
            raise


def _compile(text: str) -> jsonatapy.JsonataExpression:
    compiled = jsonatapy.compile(text, timeout=TIMEOUT_MS, max_stack_depth=MAX_DEPTH, max_sequence_length=MAX_LENGTH)
    if "$pad" in text:
        compiled.register_override("pad", _pad)
    return compiled


def _pad(text: str | None, width: float, fill: str = " ") -> str | None:
    """Replace the library's own $pad, which aborts the process when it cannot allocate memory."""
    if abs(width) > MAX_LENGTH:
        raise ValueError(f"$pad is limited to {MAX_LENGTH:,} characters")
    if text is None:
        return None
    missing = max(0, int(abs(width)) - len(text))
    padding = ((fill or " ") * missing)[:missing]
    return text + padding if width > 0 else padding + text


def decode(text: str | bytes) -> Any:
    """Decode JSON for JSONata, which computes in doubles. An integer that a double would round becomes text."""
    try:
        return json.loads(text, parse_int=lambda digits: n if abs(n := int(digits)) <= _EXACT_BELOW else digits)
    except RecursionError:
        raise ValueError("nests too deeply") from None


def names_in(text: str) -> set[str]:
    """Return every field name that an expression mentions. The result may also hold words that are not fields."""
    tokens = _TOKEN.findall(text)
    if "/" in tokens:
        # A quote inside a regular expression makes the names after it look like a string.
        tokens += re.findall(r"`[^`]*`|\$?\w+", text)
    return {token.strip("`") for token in tokens if _is_name(token)}


def row_names_in(text: str) -> set[str]:
    """Return the names that are certainly looked up in the row itself, and not inside one of its values."""
    names, previous = set(), ""
    for token in _TOKEN.findall(text):
        # After a predicate, a mapped block or a regular expression, only a parser could tell a name's context.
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


def fields_under(text: str, name: str) -> set[str]:
    """Return the fields that an expression reads as `name.field`."""
    tokens = ["", *_TOKEN.findall(text)]
    steps = zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False)
    return {
        field.strip("`")
        for previous, first, dot, field in steps
        if previous != "." and first.strip("`") == name and dot == "." and _is_name(field)
    }


def _is_name(token: str) -> bool:
    return token.startswith("`") or (token.isidentifier() and token not in _KEYWORDS)


def may_read_everything(text: str) -> bool:
    """Whether an expression uses `$` or `*`, which reach fields without naming them."""
    return not {"$", "*"}.isdisjoint(_TOKEN.findall(text))


def volatile_functions(text: str) -> list[str]:
    """Return the functions in an expression whose result differs from one call to the next."""
    return sorted(_VOLATILE.intersection(_TOKEN.findall(text)))
