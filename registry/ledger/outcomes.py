"""How a claim can end."""

from typing import Any, Literal

from msgspec import Struct

from registry.ledger.chunks import Claim

Stage = Literal["members", "request", "call", "validate", "map", "write"]


class Write(Struct, gc=False):
    claim: Claim
    result_hash: str
    values: list[Any]
    # Whether a stored answer, or another row's call, spared this row one.
    saved_a_call: bool


class Remove(Struct, gc=False):
    """The source no longer has an eligible row."""

    claim: Claim


class Keep(Struct, gc=False):
    """The target is right as it is, so any dead letter is out of date."""

    claim: Claim


class Leave(Struct, gc=False):
    """Nothing has changed about a row that is skipped history or a dead letter."""

    claim: Claim


class Wait(Struct, gc=False):
    """Back to the ledger. Without a delay the grain keeps its turn."""

    claim: Claim
    seconds: float = 0
    # Attempts that the row used up by its own fault.
    attempts: int = 0
    # Its answer is stored, and only the write is owed.
    answered: bool = False


class Dead(Struct, gc=False):
    claim: Claim
    stage: Stage
    error: str
    raw_answer: str | None = None


Outcome = Write | Remove | Keep | Leave | Wait | Dead
