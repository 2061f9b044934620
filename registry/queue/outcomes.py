"""A claim on one grain, and the outcomes with which a claim can end."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar

from msgspec import Struct

from registry.plans.distill import STUDENT
from registry.state.leases import Lease

Stage = Literal["members", "request", "call", "validate", "map", "write"]
# Which shortcuts a mark bypasses: none, the check for unchanged inputs, also a student's answer in the target, or also
# the stored answers.
Force = Literal["none", "inputs", "student", "answers"]

FOREIGN_ROW = "the target holds a row with this key that Rowmill did not write; see --adopt"


class Mark(Struct, gc=False):
    """A grain that is to be read, and why. This is all that reading and deciding need, so a dry run needs no lease."""

    grain: str
    live: bool = False
    backfill_id: int | None = None
    force: Force = "none"
    attempts: int = 0
    crashes: int = 0
    # An answer was paid for on this grain's behalf and is stored, so the grain needs no budget.
    answered: bool = False
    # Filled in once the row has been read.
    has_dead_letter: bool = False
    input_hash: str | None = None


class Claim(Mark, kw_only=True, gc=False):
    """A mark that a worker holds under a lease."""

    lease: Lease


class Write(Struct, gc=False):
    """Write these values to the target."""

    claim: Claim
    result_hash: str
    values: list[Any]
    # Whether the answer came from storage or from another row's call.
    saved_a_call: bool
    # The value for `_answered_by`.
    answered_by: str | None = None


class Remove(Struct, gc=False):
    """Delete the target's row, because the source no longer has an eligible row."""

    claim: Claim


class Keep(Struct, gc=False):
    """Keep the target's row, which is already right, and drop any dead letter."""

    claim: Claim
    # The row holds the answer to the deployed request, even if an earlier generation wrote it.
    is_current: bool = False


class Leave(Struct, gc=False):
    """Do nothing, because the row is skipped history or a dead letter, and has not changed."""

    claim: Claim


class Wait(Struct, gc=False):
    """Hand the grain back to `pending`. Without a delay, the grain keeps its place in the queue."""

    claim: Claim
    seconds: float = 0
    # The attempts to add, for failures that were the row's own fault.
    attempts: int = 0
    # The answer is stored, and only the write remains.
    answered: bool = False
    # The grain is parked until this batch ends.
    batch_id: int | None = None


class Defer(Struct, gc=False):
    """Hand the grain back to `groups`, because its group is not ready or has reached its daily ceiling."""

    claim: Claim
    is_ready: bool
    quiet_since: datetime
    open_since: datetime


class Dead(Struct, gc=False):
    """Record the grain as a dead letter."""

    claim: Claim
    stage: Stage
    error: str
    raw_answer: str | None = None
    # Set if the answer is stored, so that retention keeps that answer for a requeue.
    result_hash: str | None = None


Outcome = Write | Remove | Keep | Leave | Wait | Defer | Dead
# Makes the outcome for the claim on a group that may not be evaluated now.
Deferral = Callable[[Claim], Defer]

T = TypeVar("T", bound=Outcome)


def of_type(kind: type[T], outcomes: Sequence[Outcome]) -> list[T]:
    """Return the outcomes of one type."""
    return [outcome for outcome in outcomes if type(outcome) is kind]


def count_outcomes(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Return what these outcomes add to their pipeline's counters."""
    saved = [outcome.saved_a_call for outcome in outcomes if type(outcome) is Write]
    dead_letters = Counter([f"dead_letters:{outcome.stage}" for outcome in outcomes if type(outcome) is Dead])
    return {"rows_written": len(saved), "calls_saved": sum(saved), **dead_letters}


def count_answerers(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Return what these outcomes add to the counters that only a distilled pipeline has."""
    by_student = [write.answered_by == STUDENT for write in of_type(Write, outcomes)]
    return {"rows_by_student": sum(by_student), "rows_by_model": len(by_student) - sum(by_student)}
