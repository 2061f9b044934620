"""A claim on one grain, and the ways in which it can end."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from registry.state.leases import Lease

Stage = Literal["members", "request", "call", "validate", "map", "write"]
# What a mark goes past: nothing, an unchanged input hash, or stored answers too.
Force = Literal["none", "inputs", "answers"]

FOREIGN_ROW = "the target holds a row with this key that Rowmill did not write; see --adopt"


class Claim(Struct, gc=False):
    lease: Lease
    grain: str
    live: bool
    backfill_id: int | None
    force: Force
    attempts: int
    crashes: int
    # It has waited for an answer that is stored now, and that was paid for its sake.
    answered: bool = False
    # Filled in once the row has been read.
    has_letter: bool = False
    input_hash: str | None = None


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
    # It answers today's request, whichever generation wrote it.
    is_current: bool = False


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
    # It is parked until this batch ends.
    batch_id: int | None = None


class Defer(Struct, gc=False):
    """Back to its group, which is not ready or is at its ceiling."""

    claim: Claim
    is_ready: bool
    quiet_since: datetime
    open_since: datetime


class Dead(Struct, gc=False):
    claim: Claim
    stage: Stage
    error: str
    raw_answer: str | None = None
    # Set if its answer is stored, so that retention keeps that answer for a requeue.
    result_hash: str | None = None


Outcome = Write | Remove | Keep | Leave | Wait | Defer | Dead
