"""Leases. Beat offers one, a worker takes and renews it, and it ends when its work does or its holder falls silent."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

from registry.db.database import Transaction
from registry.db.schema import SCHEMA_VERSION
from registry.db.statements import Statements

sql = Statements(__file__)

# An offer that Redis lost, or that went to a worker without room, lapses after this long and is made again.
OFFER_SECONDS = 2


# chunk:   rows for a model
# refresh: SQL or a poll, of which a pipeline has one at a time
# batch:   one look at a batch
# trial:   the rows that an operator tries a working version on
# run:     a run of a SQL pipeline, or a job's steps until one has to wait
# scan:    a page of a pipeline's change log, and of its backfills
# catalog: bringing a pipeline's plan and triggers in line with the catalog
LeaseKind = Literal["chunk", "refresh", "batch", "trial", "run", "scan", "catalog"]


class Offer(NamedTuple):
    id: int
    kind: LeaseKind
    pipeline_id: int | None


class Lease(NamedTuple):
    id: int
    token: int
    # That of the PostgreSQL server on which it was taken.
    server_started_at: datetime | None = None


def offer(tx: Transaction, environment: str) -> list[Offer]:
    rows = tx.tuples(
        sql("offer", pipeline_id="p.id"), environment=environment, schema=SCHEMA_VERSION, seconds=OFFER_SECONDS
    )
    return [Offer(*row) for row in rows]


def offer_refreshes(tx: Transaction, pipeline_ids: list[int]) -> list[Offer]:
    rows = tx.tuples(sql("offer_refreshes"), ids=pipeline_ids, schema=SCHEMA_VERSION, seconds=OFFER_SECONDS)
    return [Offer(*row) for row in rows]


def offer_tasks(tx: Transaction, environment: str) -> list[Offer]:
    rows = tx.tuples(sql("offer_tasks"), environment=environment, schema=SCHEMA_VERSION, seconds=OFFER_SECONDS)
    return [Offer(*row) for row in rows]


def decline(tx: Transaction, offer_ids: list[int]) -> None:
    tx.run(sql("decline"), ids=offer_ids)


def take(tx: Transaction, offer_id: int, holder: str, seconds: float) -> Lease | None:
    """The lease has a new id, not the offer's."""
    rows = tx.tuples(sql("take"), id=offer_id, holder=holder, seconds=seconds)
    return Lease(*rows[0]) if rows else None


def renew(tx: Transaction, lease_ids: list[int], holder: str, seconds: float) -> set[int]:
    return set(tx.column(sql("renew"), ids=lease_ids, holder=holder, seconds=seconds))


def fence(tx: Transaction, held: Collection[Lease]) -> set[int]:
    """Those of the leases that are still good. They stay good until the transaction ends."""
    return set(tx.column(sql("fence"), ids=[lease.id for lease in held], tokens=[lease.token for lease in held]))


def from_earlier_servers(tx: Transaction, held: Collection[Lease]) -> set[int]:
    """Lock those of the leases that are still held, but were taken before a restart or a failover.

    What was read under them may have been lost, so their claims may only be handed back.
    """
    return set(tx.column(sql("from_earlier_servers"), ids=[lease.id for lease in held]))


def restore(tx: Transaction, lease: Lease, holder: str, pipeline_id: int, seconds: float) -> bool:
    """Put back a chunk's lease that a failover lost, without its claims. Returns whether the lease now exists."""
    tx.run(sql("restore"), **lease._asdict(), holder=holder, pipeline_id=pipeline_id, seconds=seconds)
    return bool(from_earlier_servers(tx, [lease]))


def release(tx: Transaction, lease_ids: list[int], pipeline_ids: list[int], *, crashes: int = 0) -> int:
    """End leases that may still have claims in these pipelines. Returns the number of grains that are pending again."""
    grains = (
        tx.run(sql("release_claims"), ids=lease_ids, pipelines=pipeline_ids, crashes=crashes) if pipeline_ids else 0
    )
    end(tx, lease_ids)
    return grains


def end(tx: Transaction, lease_ids: list[int]) -> None:
    """For leases whose claims are all settled."""
    tx.run(sql("end"), ids=lease_ids)


def recover(tx: Transaction, lease_seconds: float, *, offers_only: bool = False) -> int:
    """End the expired leases. Returns the number of grains that were taken back from silent workers."""
    expired = tx.tuples(sql("expired"), grace=lease_seconds / 2, offers_only=offers_only)
    if not expired:
        return 0
    ids = [lease_id for lease_id, _, _ in expired]
    with_claims = sorted({pipeline_id for _, pipeline_id, holder in expired if holder and pipeline_id})
    # A failover brings back leases that had ended well. A crash on their rows would keep those out of batches.
    blameless = tx.column(sql("from_earlier_servers"), ids=ids) if with_claims else []
    grains = tx.run(sql("release_claims"), ids=blameless, pipelines=with_claims, crashes=0) if blameless else 0
    return grains + release(tx, ids, with_claims, crashes=1)


def lock_all(tx: Transaction, pipeline_id: int) -> list[int]:
    """Lock a pipeline's leases and return their ids. No chunk is filled or settled until the transaction ends."""
    return tx.column(sql("hold_still"), id=pipeline_id)


def revoke(tx: Transaction, pipeline_id: int) -> None:
    """End a pipeline's leases, so that whatever is in flight is refused."""
    release(tx, lock_all(tx, pipeline_id), [pipeline_id])
