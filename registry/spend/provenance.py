"""Where a stored answer came from, and what it cost.

It is stored beside the answer as one MessagePack array. As separate columns it would take a quarter more space, since
PostgreSQL aligns numbers and gives a row of more than eight columns a longer header.
"""

import re
from typing import Literal

import msgspec
from msgspec import Struct, structs

from registry.providers.pricing import Cost
from registry.providers.replies import Reply

Answerer = Literal["model", "fallback", "student"]

# The provider chooses the model's name and the request's id, so their length needs a bound.
_MAX_CHARACTERS = 128
_HEXADECIMAL_ID = re.compile(r"(\w{0,8}_)([0-9a-f]{32})")

# An id such as OpenAI's is its prefix and 16 bytes, which saves a sixth of what an answer's provenance takes.
PackedId = str | tuple[str, bytes]


class Provenance(Struct, array_like=True, omit_defaults=True, gc=False):
    """The fields are stored by position. Add a field only at the end, and give it a default."""

    # The model's version and the request's id, as the provider reported them.
    model: str | None = None
    packed_request_id: PackedId | None = None
    # The row's share of the call's bill, and of the bill of an invalid answer that the call repaired.
    input_tokens: int | None = None
    output_tokens: int | None = None
    nanodollars: int | None = None
    # None for a call that was part of a batch.
    milliseconds: int | None = None
    # The number of requests that shared the call.
    rows_in_call: int = 1
    # The part of the output tokens that the model spent on reasoning.
    reasoning_tokens: int = 0
    is_repaired: bool = False
    answered_by: Answerer = "model"
    # The `provider/model` that was asked, if it was not the declaration's `model`.
    asked: str | None = None

    @property
    def request_id(self) -> str | None:
        packed = self.packed_request_id
        return packed[0] + packed[1].hex() if isinstance(packed, tuple) else packed


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Provenance).decode


def packed_id(request_id: str) -> PackedId:
    match = _HEXADECIMAL_ID.fullmatch(request_id)
    return (match[1], bytes.fromhex(match[2])) if match else request_id[:_MAX_CHARACTERS]


def of_call(reply: Reply, billed: Cost, rows: int, seconds: float | None) -> Provenance:
    """Return the provenance that each answer in a reply gets. `rows` is the number of requests in the call."""
    has_usage = reply.tokens is not None
    return Provenance(
        reply.model and reply.model[:_MAX_CHARACTERS],
        reply.request_id and packed_id(reply.request_id),
        billed.input_tokens // rows if has_usage else None,
        billed.output_tokens // rows if has_usage else None,
        billed.nanodollars // rows,
        None if seconds is None else round(seconds * 1000),
        rows,
        billed.reasoning_tokens // rows,
    )


def including(repair: Provenance, invalid: Provenance) -> Provenance:
    """Add the usage and the time of the call that gave an invalid answer to those of its repair."""
    sums = {
        name: (getattr(invalid, name) or 0) + value
        for name in ("input_tokens", "output_tokens", "reasoning_tokens", "nanodollars", "milliseconds")
        if (value := getattr(repair, name)) is not None
    }
    return structs.replace(repair, is_repaired=True, **sums)
