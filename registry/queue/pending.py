"""The table `pending`, which holds one mark for each grain that needs work.

pending.sql lists every way in which a grain is marked. Most of its statements are pieces, which other modules put into
their own statements so that marking costs no extra round trip. A second mark for a grain merges into the first.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from registry.capture.repeated_keys import REPEATED_KEY
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue.outcomes import Wait

sql = Statements(__file__)


def count_live(tx: Transaction, pipeline_id: int, most: int) -> int:
    """Count the marks that changes have made, stopping at `most`."""
    return int(tx.value(sql("count_live"), id=pipeline_id, most=most))


class Settling(NamedTuple):
    """The marks that wait for their rows to be quiet."""

    rows: int = 0
    # When the first change was made that has not reached the target.
    since: datetime | None = None


def settling(tx: Transaction, pipeline_id: int, most: int) -> Settling:
    """Count the marks that wait for their rows to be quiet, stopping at `most`."""
    return Settling(*tx.tuples(sql("count_settling"), id=pipeline_id, most=most)[0])


def move_settling(tx: Transaction, pipeline_id: int, seconds: float) -> None:
    """Add to the time for which marks wait, after an edit of `settle`. `seconds` may be negative."""
    tx.run(sql("move_settling"), id=pipeline_id, seconds=seconds)


def take_settled(tx: Transaction, pipeline_id: int, rows: int) -> list[str]:
    """Delete marks that are due, and return their grains. The caller must write them in the same transaction."""
    return tx.column(sql("take_settled"), id=pipeline_id, rows=rows)


def mark_urgent(tx: Transaction, pipeline_id: int, grain: str) -> None:
    """Put a grain at the head of the queue, and have it answered again even if nothing has changed."""
    tx.run(sql("mark_urgent"), id=pipeline_id, grain=grain)


def mark_one(tx: Transaction, pipeline_id: int, grain: str) -> None:
    """Mark a grain as a change of its row would."""
    tx.run(sql("mark_one"), id=pipeline_id, grain=grain)


def mark_claimed(tx: Transaction, pipeline_id: int) -> None:
    """Mark every grain that a pipeline has in flight. The claims stay."""
    tx.run(sql("mark_claimed"), id=pipeline_id)


def mark_for_recheck(tx: Transaction, pipeline_id: int, plan: Plan, since: datetime) -> None:
    """Mark the grains whose changes a cursor may have missed since its previous full comparison."""
    tx.run(sql("mark_repeated_keys"), id=pipeline_id, error=REPEATED_KEY)
    statement = sql("mark_written_since", target=plan.first_rows, grain=grains.grain_of_row(plan, "target"))
    tx.run(statement, id=pipeline_id, since=since)


def hand_back(tx: Transaction, pipeline_id: int, waits: Sequence[Wait]) -> None:
    """Mark claimed grains again. Call this before their claims are deleted."""
    rows = [
        {
            "grain": wait.claim.grain,
            "seconds": wait.seconds,
            "attempts": wait.attempts,
            "answered": wait.answered,
            "batch_id": wait.batch_id,
        }
        for wait in waits
    ]
    if rows:
        tx.run(sql("hand_back"), id=pipeline_id, rows=as_json(rows))


def wake(tx: Transaction, batch_id: int, *, answered: bool, delay: float) -> None:
    """Make the grains that are parked on a batch claimable again, after `delay` seconds."""
    tx.run(sql("wake"), batch_id=batch_id, answered=answered, seconds=delay)


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Delete all of a pipeline's marks."""
    tx.run(sql("purge"), id=pipeline_id)
