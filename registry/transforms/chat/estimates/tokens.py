"""Estimating the tokens of a request.

The estimate is scaled by what the provider has billed for the same recipe. Before the first call, it is derived from
the request's size and its outputs.
"""

from math import sqrt

from registry.languages.json_schema.checking import Schema
from registry.languages.json_schema.strict import strict_form
from registry.plans.recipes import ChatRecipe, Output
from registry.providers import caching
from registry.spend.token_stats import TokenStats
from registry.transforms.chat.answers import answer_schema
from registry.transforms.chat.caps import is_known_to_reason
from registry.transforms.chat.estimates.demand import RequestDemand
from registry.transforms.chat.requests import Requests
from registry.transforms.estimates.ranges import Range, around, exactly, summed
from registry.transforms.per_row.provider_estimator import TOKENS_PER_BYTE

_CHOICE, _TEXT, _STRUCTURE = Range(1, 3, 16), Range(1, 40, 400), Range(1, 60, 600)
# Of the room that the default cap leaves for it.
_REASONING_SHARE = Range(0, 0.1, 1)
_NESTED_TEXT, _LIST_ITEMS = Range(1, 12, 200), Range(0, 3, 20)
_PACK_ID = Range(4, 8, 16)


def input_tokens(
    recipe: ChatRecipe, requests: Requests, demand: RequestDemand, wrapping: int, measured: TokenStats | None
) -> Range:
    if measured and requests.has_attachments:
        # A file's bytes say little about its tokens.
        return around(measured.input_tokens / measured.rows, 0.25 + 1.5 / sqrt(measured.rows))
    if measured:
        return demand.bytes * around(measured.input_tokens / measured.bytes, 0.1 + 0.5 / sqrt(measured.rows))
    # Not every provider bills for the schema and the parameters.
    fixed_text = sum(caching.fixed_characters(recipe.form))
    envelope = (requests.fixed_bytes - fixed_text) * demand.calls
    size = demand.bytes
    text = Range(
        max(1 / TOKENS_PER_BYTE.low, min(fixed_text * demand.calls, size.low), size.low - envelope),
        size.expected,
        size.high,
    )
    return text * TOKENS_PER_BYTE + Range(0, wrapping / 2, wrapping) * demand.calls + demand.file_tokens


def output_tokens(recipe: ChatRecipe, requests: Requests, demand: RequestDemand, measured: TokenStats | None) -> Range:
    cap = requests.default_cap.wide if requests.default_cap else requests.cap
    if measured:
        return around(measured.output_tokens / measured.rows, 0.15 + 1.5 / sqrt(measured.rows)).at_most(cap + 16)
    guess = summed(_of_output(output) for output in recipe.outputs)
    if is_known_to_reason(recipe.model, recipe.form):
        guess += _REASONING_SHARE * (requests.reasoning_tokens * demand.calls)
    # A user who sets a cap probably expects answers to come near it.
    guess = Range(guess.low, guess.expected, requests.declared_cap or guess.high).at_most(cap)
    is_packed = demand.calls < 1
    return guess + _PACK_ID if is_packed else guess


def _of_output(output: Output) -> Range:
    shape = output.shape
    if output.fields is not None or (output.schema is not None and strict_form(output.schema)):
        return _of_schema(answer_schema([output]))
    is_free_text = shape.kind == "text" and not (output.values or shape.labels)
    value = _STRUCTURE if shape.array or shape.kind == "json" else _TEXT if is_free_text else _CHOICE
    return value.at_most(shape.max_length or value.high) + _of_name(output.column)


def _of_name(name: str) -> Range:
    return exactly(len(name) + 6) * TOKENS_PER_BYTE


def _of_schema(schema: Schema) -> Range:
    """Estimate a value whose schema is in the strict form."""
    if "anyOf" in schema:
        return _of_schema(schema["anyOf"][0])
    if "properties" in schema:
        return summed(_of_name(name) + _of_schema(part) for name, part in schema["properties"].items())
    if "items" in schema:
        fewest = float(schema.get("minItems", 0))
        most = float(schema.get("maxItems", max(fewest, _LIST_ITEMS.high)))
        return _of_schema(schema["items"]) * Range(fewest, min(max(fewest, _LIST_ITEMS.expected), most), most)
    return _NESTED_TEXT if schema["type"] == "string" and not schema.keys() & {"enum", "format"} else _CHOICE


def cached_tokens(recipe: ChatRecipe, demand: RequestDemand) -> Range:
    """Estimate the tokens that a prompt cache serves. The range is reversed: most tokens give the lowest price."""
    characters = caching.fixed_characters(recipe.form).cacheable
    if characters < caching.MIN_CACHED_CHARACTERS:
        return Range()
    expected = characters / 4 if characters >= 2 * caching.MIN_CACHED_CHARACTERS else 0
    return Range(characters / 2, expected, 0) * demand.calls
