"""Choosing the grains that fill a chunk.

A worker fills a chunk at the moment that it has room for one. So no grain waits in Redis, where a live row, a pause or
a cancel would have to overtake it.
"""

from datetime import datetime
from functools import partial

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.queue import claims, floors
from registry.queue.outcomes import Claim
from registry.spend.raised_bounds import RaisedBound
from registry.state import leases, pipelines, progress
from registry.state.leases import Lease, Offer

sql = Statements(__file__, uses=[floors.sql, pipelines.sql])

# A grain that was in flight during two crashes is a suspect. It is retried in a small chunk and then alone, so only the
# grain that causes the crashes reaches the limit.
SUSPECT_CRASHES, ALONE_CRASHES, MAX_CRASHES = 2, 3, 5
_SUSPECTS_TOGETHER = 16
# One place in this many is kept for backfills.
_BACKFILL_FLOOR = 10
# A backlog begins with this many workers, and never has fewer. One keeps the provider busy while the other is slow.
FEWEST_WORKERS = 2


class QueueState(Struct, frozen=True):
    """What a worker must know before it fills a chunk."""

    revision: int
    environment: str | None
    may_call: bool
    # The position of the fallback model that answers, or 0 for the declared model.
    fallback: int
    shares_provider: bool
    has_pending: bool
    has_backfill: bool
    # The time from which to read the marks, if the pipeline has a floor.
    floor: datetime | None
    has_suspects: bool
    has_answered: bool
    reconcile_id: int | None
    # The backfill whose requests go into batches.
    batch_backfill_id: int | None
    has_batches: bool
    raised_bounds: list[RaisedBound]
    # The workers of the fleet, the pipeline's chunks on offer, and how many workers are enough for it.
    workers: int
    offers: int
    enough_workers: int | None


def queue_state(tx: Transaction, pipeline_id: int) -> QueueState:
    return tx.one(QueueState, sql("queue_state"), id=pipeline_id)


def claim(
    tx: Transaction,
    pipeline_id: int,
    lease: Lease,
    state: QueueState,
    rows: int,
    *,
    suspects: bool,
    newest: bool = False,
) -> list[Claim]:
    """Claim up to `rows` grains under a lease. Live grains go first, but one place in ten is kept for backfills.

    Within each queue, grains whose answer is already paid for go first, because the others may be waiting for
    tomorrow's budget.
    """

    def take(queue: str, most: int, crashes: tuple[int, int] = (0, SUSPECT_CRASHES)) -> list[Claim]:
        take_marks = partial(claims.take, tx, pipeline_id, lease, queue, floor=state.floor)
        taken: list[Claim] = []
        if state.has_answered and not newest:
            taken = take_marks(most, crashes, only_answered=True)
        return taken + take_marks(most - len(taken), crashes, newest=newest)

    if suspects and state.has_suspects:
        together = take("suspect", min(rows, _SUSPECTS_TOGETHER), (SUSPECT_CRASHES, ALONE_CRASHES - 1))
        if suspected := together or take("suspect", 1, (ALONE_CRASHES, 2**15 - 1)):
            return suspected
    if not state.has_backfill:
        return take("live", rows)
    # The lease's id rounds the share up now and then, which matters when chunks hold a single row.
    live = take("live", rows - (rows + lease.id % _BACKFILL_FLOOR) // _BACKFILL_FLOOR)
    return live + take("backfill", rows - len(live))


def offer_next(tx: Transaction, pipeline_id: int, state: QueueState, enough_workers: int | None) -> list[Offer]:
    """Offer a chunk for the worker that has just filled one, unless enough others have an offer.

    Redis would give beat's offer to the worker that has waited longest, and so spread a backlog over the whole fleet.
    A worker that cannot tell `enough_workers` yet repeats what the others have said.
    """
    enough_workers = enough_workers or state.enough_workers
    most = max(enough_workers or state.workers, state.enough_workers or 0)
    if state.workers <= FEWEST_WORKERS or state.offers >= min(most, state.workers):
        return []
    return leases.offer(tx, sql("next_chunk"), enough_workers=enough_workers, id=pipeline_id)


def with_live_rows(tx: Transaction, pipeline_ids: list[int | None]) -> list[int]:
    """Return those of the pipelines that have a live row which is due."""
    return tx.column(sql("with_live_rows"), ids=pipeline_ids)


def still_wanted(tx: Transaction, pipeline_id: int) -> tuple[int | None, list[int]]:
    """Return the model that the pipeline may still call, and the ids of its backfills that may start no call.

    The model is given as in `QueueState.fallback`, and is None if the pipeline may call none.
    """
    return next(iter(tx.tuples(sql("still_wanted"), id=pipeline_id)), (None, []))


def still_claimed(tx: Transaction, pipeline_id: int, lease_ids: list[int]) -> set[tuple[int, str]]:
    """Lock the claims that these leases still hold, and return each as its lease id and grain."""
    return set(tx.tuples(sql("still_claimed"), id=pipeline_id, lease_ids=lease_ids))


def note_if_drained(tx: Transaction, pipeline_id: int) -> None:
    progress.note_drained_if(tx, pipeline_id, sql.script("is_drained"))
