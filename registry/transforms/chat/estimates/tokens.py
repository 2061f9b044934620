"""The tokens of one request: scaled by what its provider has billed, or else judged from its size and its outputs."""

from math import sqrt

from registry.plans.plan import ChatRecipe, Output
from registry.providers import caching
from registry.spend.token_stats import TokenStats
from registry.transforms.chat.estimates.demand import Demand
from registry.transforms.chat.estimates.ranges import Range, around, exactly, summed
from registry.transforms.chat.requests import Requests

# English prose has about four bytes a token. Code, numbers and most other scripts have fewer.
_A_BYTE = Range(1 / 6, 1 / 4, 1 / 2)
_CHOICE, _TEXT, _STRUCTURE = Range(1, 3, 16), Range(1, 40, 400), Range(1, 60, 600)
_PACK_ID = Range(4, 8, 16)


def taken_in(
    question: ChatRecipe, requests: Requests, demand: Demand, wrapping: int, measured: TokenStats | None
) -> Range:
    if measured:
        return demand.bytes * around(measured.input_tokens / measured.bytes, 0.1 + 0.5 / sqrt(measured.rows))
    # Not every provider bills for the schema and the parameters.
    envelope = (requests.fixed_bytes - sum(caching.fixed_characters(question))) * demand.calls
    size = demand.bytes
    text = Range(max(1, size.low - 2 * envelope), size.expected, size.high)
    return text * _A_BYTE + Range(0, wrapping / 2, wrapping) * demand.calls


def given_out(question: ChatRecipe, requests: Requests, demand: Demand, measured: TokenStats | None) -> Range:
    if measured:
        return around(measured.output_tokens / measured.rows, 0.15 + 1.5 / sqrt(measured.rows)).at_most(
            requests.cap + 16
        )
    guess = summed(_of_output(output) for output in question.outputs)
    # Whoever sets a cap expects answers to come near it.
    guess = Range(guess.low, guess.expected, requests.declared_cap or guess.high).at_most(requests.cap)
    return guess + _PACK_ID * (demand.calls < 1)


def _of_output(output: Output) -> Range:
    shape = output.shape
    is_free_text = shape.kind == "text" and not (output.values or shape.labels)
    value = _STRUCTURE if shape.array or shape.kind == "json" else _TEXT if is_free_text else _CHOICE
    return value.at_most(shape.max_length or value.high) + exactly(len(output.column) + 6) * _A_BYTE


def cached(question: ChatRecipe, demand: Demand) -> Range:
    """Most for the low end of a price, and none for its high end."""
    characters = caching.fixed_characters(question)[0]
    if characters < caching.LEAST_CHARACTERS:
        return Range()
    return Range(characters / 2, characters / 4 * (characters >= 2 * caching.LEAST_CHARACTERS), 0) * demand.calls
