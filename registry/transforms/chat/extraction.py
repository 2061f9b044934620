"""Finding the JSON answer in a model's text.

A server that does not enforce the schema lets the model reason, add sentences and use code fences. The answer is taken
if there is exactly one. Anything that would need a guess raises BadAnswer, so that the model is asked again.
"""

import json
import re
from decimal import Decimal
from typing import Any, NoReturn

from registry.providers.replies import REASONING_END, REASONING_START, without_lone_surrogates
from registry.transforms.per_row.answers import BadAnswer
from registry.transforms.per_row.values import decode_json

# Decimal raises an ArithmeticError for an exponent beyond its range.
_NOT_JSON = (ValueError, RecursionError, ArithmeticError)
_START = re.compile(r'(?:\[\s*)?\{\s*"')
# JSON in the middle of a sentence may be an example, or an answer that the model goes on to reject.
_LINE_END = re.compile(r"[`*. \t\r]*(?:\n|\Z)")
_TEXT_END = re.compile(r"[`*.\s]*\Z")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# Limits the work for a reply that repeats itself without end.
_MAX_CANDIDATES = 20


class _Contradictory(dict[str, Any]):
    """An object that gives different values for the key `key`."""

    key: str


class RepeatedKey(BadAnswer):
    """The JSON gives different values for one key. `parsed` holds all of it, since other rows of a pack may be fine."""

    def __init__(self, key: str, parsed: Any) -> None:
        super().__init__(f"{key[:100]} is given twice, with different values")
        self.parsed = parsed
        self.is_at_top = isinstance(parsed, _Contradictory)


def find_answer(text: str) -> Any:
    """Return the one JSON value in a model's text. Raises BadAnswer."""
    try:
        parsed = decode_json(text)
        # If each colon belongs to one of these keys, no key is repeated at any depth.
        if type(parsed) is dict and len(parsed) == text.count(":"):
            return parsed
    except _NOT_JSON:
        pass
    if _SURROGATE_ESCAPE.search(text):
        text = without_lone_surrogates(text)
    try:
        return _UNIQUE_KEYS.decode(text)
    except _NOT_JSON:
        pass
    try:
        parsed = _ANY_KEYS.decode(text)
    except _NOT_JSON:
        parsed = _embedded(text)
    if (key := repeated_key(parsed)) is not None:
        raise RepeatedKey(key, parsed)
    return parsed


def refuse_repeated_keys(text: str) -> None:
    """Raise RepeatedKey if the text holds JSON that gives different values for one key."""
    try:
        find_answer(text)
    except RepeatedKey:
        raise
    except BadAnswer:
        pass


def repeated_key(parsed: Any) -> str | None:
    """Return a key for which some object, at any depth, gives different values."""
    unvisited = [parsed]
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, _Contradictory):
            return value.key
        if isinstance(value, dict):
            unvisited += value.values()
        elif isinstance(value, list):
            unvisited += value
    return None


def _embedded(text: str) -> Any:
    reasoning, has_ended, rest = text.partition(REASONING_END)
    if rest.strip():
        return _only_candidate(rest, _LINE_END)
    if has_ended or reasoning.lstrip().startswith(REASONING_START):
        # Some servers take the whole reply for reasoning. JSON that more reasoning follows is only a draft.
        return _only_candidate(reasoning, _TEXT_END)
    return _only_candidate(text, _LINE_END)


def _only_candidate(text: str, followed_by: re.Pattern[str]) -> Any:
    """Return the JSON in the text, if all of its pieces of JSON agree and `followed_by` matches after the last."""
    candidates: list[Any] = []
    end = 0
    while start := _START.search(text, end):
        try:
            candidate, end = _ANY_KEYS.raw_decode(text, start.start())
        except _NOT_JSON:
            # Searching on could find a part of the broken JSON.
            raise BadAnswer("it is not JSON") from None
        candidates.append(candidate)
        if len(candidates) > _MAX_CANDIDATES or not _are_same(candidate, candidates[0]):
            raise BadAnswer("it holds more than one JSON answer")
    if not candidates or not followed_by.match(text, end):
        raise BadAnswer("it is not JSON")
    return candidates[-1]


def _are_same(first: Any, second: Any) -> bool:
    """Compare two parsed values. To Python, true equals 1."""
    return repr(first) == repr(second)


def _marked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    last_values = dict(pairs)
    for key, value in pairs:
        if value is not last_values[key] and not _are_same(value, last_values[key]):
            contradictory = _Contradictory(pairs)
            contradictory.key = key
            return contradictory
    return last_values


def _unique_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise ValueError("a key is repeated")
    return values


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


# msgspec is faster, but keeps the last value of a repeated key without a sign. `strict=False` allows a line break in a
# string.
_UNIQUE_KEYS, _ANY_KEYS = (
    json.JSONDecoder(object_pairs_hook=hook, parse_float=Decimal, parse_constant=_refuse_constant, strict=False)
    for hook in (_unique_object, _marked_object)
)
