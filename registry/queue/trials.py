"""Trials, which answer a few rows with a pipeline's working version. Results go to `trial_rows`, not to the target."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import msgspec
from msgspec import Struct

from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements, as_json, storable
from registry.plans.plan import Plan
from registry.queue.dead_letters import MAX_ERROR_CHARACTERS
from registry.queue.outcomes import Dead, Outcome, Wait, Write
from registry.state import pipelines
from registry.state.leases import Lease

sql = Statements(__file__)

# A trial that nobody has polled for this long starts no more calls.
_ABANDONED_SECONDS = 10


class Trial(Struct, frozen=True):
    id: int
    plan: Plan


class DueRow(Struct, frozen=True):
    grain: str
    texts: list[str]
    attempts: int


class TrialRowResult(Struct, frozen=True):
    grain: str
    outputs: list[Any] | None
    was_stored: bool
    error: str | None


def start(tx: Transaction, pipeline_id: int, environment: str, plan: Plan, texts: Mapping[str, Sequence[str]]) -> int:
    """Start a trial and return its id. `texts` holds each grain's values for the placeholders."""
    pipelines.keep(tx, pipeline_id)
    values = {"environment": environment, "plan": as_json(plan), "texts": as_json(texts)}
    return int(tx.value(sql("start"), id=pipeline_id, seconds=_ABANDONED_SECONDS, **values))


def poll(tx: Transaction, trial_id: int) -> tuple[str | None, int]:
    """Keep the trial alive. Returns its error, if it has failed, and the number of rows that are left."""
    rows = tx.tuples(sql("poll"), id=trial_id, seconds=_ABANDONED_SECONDS)
    return rows[0] if rows else ("it has been deleted", 0)


def results(tx: Transaction, trial_id: int) -> list[TrialRowResult]:
    return tx.all(TrialRowResult, sql("results"), id=trial_id)


def delete(tx: Transaction, trial_id: int) -> None:
    tx.run(sql("delete"), id=trial_id)


def leased(tx: Transaction, lease: Lease) -> Trial | None:
    """Return the lease's trial, or None if it has failed. A trial whose plan cannot be decoded fails now."""
    row = tx.first(dict[str, Any], sql("leased"), lease_id=lease.id)
    if row is None:
        return None
    try:
        return msgspec.convert(row, Trial)
    except msgspec.ValidationError as error:
        fail(tx, row["id"], f"a worker cannot read its plan ({error}); run the same version of Rowmill everywhere")
        return None


def due(tx: Transaction, trial_id: int) -> list[DueRow]:
    """Return the rows that may be tried now."""
    return tx.all(DueRow, sql("due"), id=trial_id)


def are_wanted(tx: Transaction, trial_ids: Sequence[int | None]) -> bool:
    """Whether somebody still waits for any of these trials."""
    return bool(tx.value(sql("are_wanted"), ids=trial_ids))


def record(tx: Transaction, trial_id: int, outcomes: Sequence[Outcome]) -> None:
    """Store each tried row's outputs or error, or the time until its next attempt."""

    def row(outcome: Outcome) -> dict[str, object]:
        match outcome:
            case Write():
                return {"outputs": outcome.values, "was_stored": outcome.saved_a_call}
            case Dead():
                return {"error": storable(outcome.error, MAX_ERROR_CHARACTERS)}
        assert isinstance(outcome, Wait)
        return {"seconds": outcome.seconds, "attempts": outcome.claim.attempts + outcome.attempts}

    tx.run(sql("record"), id=trial_id, rows=as_json([{"grain": o.claim.grain} | row(o) for o in outcomes]))


def add_bill(tx: Transaction, trial_id: int, nanodollars: int) -> None:
    if nanodollars:
        tx.run(sql("add_bill"), id=trial_id, nanodollars=nanodollars)


def billed(tx: Transaction, trial_id: int) -> int:
    """Return the nanodollars that the trial's calls have cost so far."""
    return int(tx.value(sql("billed"), id=trial_id) or 0)


def fail(tx: Transaction, trial_id: int, error: str) -> None:
    tx.run(sql("fail"), id=trial_id, error=storable(error, MAX_ERROR_CHARACTERS))


def expire(tx: Transaction) -> int:
    """Delete the trials that nobody waits for. Returns how many."""
    return delete_expired(tx, "trials", "expires_at", timedelta(0))
