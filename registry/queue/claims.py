"""The table `claims`, which holds the grains that are in flight, each under a lease.

Claiming moves a grain's mark out of `pending`. A change that arrives meanwhile is simply a new mark, which cannot be
claimed until the old claim ends.
"""

from collections.abc import Sequence
from datetime import datetime

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, literal
from registry.queue import pending
from registry.queue.outcomes import Claim
from registry.state import leases
from registry.state.leases import Lease

sql = Statements(__file__, uses=[pending.sql])


def take(
    tx: Transaction,
    pipeline_id: int,
    lease: Lease,
    queue: str,
    rows: int,
    crashes: tuple[int, int],
    *,
    floor: datetime | None,
    only_answered: bool = False,
    newest: bool = False,
) -> list[Claim]:
    """Claim up to `rows` grains of one queue, among those whose count of crashes lies within these bounds."""
    if rows <= 0:
        return []
    statement = sql(
        "take",
        pipeline_id=str(pipeline_id),
        from_floor=f"e.not_before >= {literal(floor.isoformat())}" if floor else "true",
        among="e.answered" if only_answered else "true",
        direction="DESC" if newest else "ASC",
    )
    least, most = crashes
    marks = tx.tuples(statement, id=pipeline_id, lease_id=lease.id, queue=queue, rows=rows, least=least, most=most)
    return [Claim(*mark, lease=lease) for mark in marks]


def end(tx: Transaction, pipeline_id: int, grains: Sequence[str]) -> None:
    """Delete the claims of grains that have been settled."""
    if grains:
        tx.run(sql("end"), id=pipeline_id, grains=as_json(grains))


def release(tx: Transaction, lease_ids: list[int], pipeline_ids: list[int], *, crashes: int = 0) -> int:
    """Move these leases' claims back to `pending`, adding `crashes` to each. Returns the number of grains."""
    if not (lease_ids and pipeline_ids):
        return 0
    return tx.run(sql("release"), lease_ids=lease_ids, pipeline_ids=pipeline_ids, crashes=crashes)


def mark_in_flight_again(tx: Transaction, pipeline_id: int) -> None:
    """Mark every grain that is in flight, so that it is read again after its claim ends.

    A row that was read under an earlier plan may be written after a reconciliation has passed it, and nothing else
    would then remove it.
    """
    leases.lock_all(tx, pipeline_id)
    pending.mark_claimed(tx, pipeline_id)


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Delete all of a pipeline's claims."""
    tx.run(sql("purge"), id=pipeline_id)
