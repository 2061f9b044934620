"""Leases. Beat offers one, a worker takes and renews it, and it ends when its work does or its holder falls silent."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from registry.database import Transaction
from registry.schema import SCHEMA_VERSION
from registry.sql import Statements

sql = Statements(__file__)

# An offer that Redis lost, or that went to a worker without room, lapses after this long and is made again.
OFFER_SECONDS = 2


# chunk:   rows for a model
# refresh: SQL or a poll, of which a pipeline has one at a time
# batch:   one look at a batch
# trial:   the rows that an operator tries a working version on
# run:     a run of a SQL pipeline, or a job's steps until one has to wait
Kind = Literal["chunk", "refresh", "batch", "trial", "run"]


class Offer(NamedTuple):
    id: int
    kind: Kind
    pipeline_id: int | None


class Lease(NamedTuple):
    id: int
    token: int


def offer(tx: Transaction, environment: str) -> list[Offer]:
    rows = tx.tuples(
        sql("offer", pipeline_id="p.id"), environment=environment, schema=SCHEMA_VERSION, seconds=OFFER_SECONDS
    )
    return [Offer(*row) for row in rows]


def offer_refreshes(tx: Transaction, pipeline_ids: list[int]) -> list[Offer]:
    rows = tx.tuples(sql("offer_refreshes"), ids=pipeline_ids, schema=SCHEMA_VERSION, seconds=OFFER_SECONDS)
    return [Offer(*row) for row in rows]


def offer_errands(tx: Transaction, environment: str) -> list[Offer]:
    rows = tx.tuples(sql("offer_errands"), environment=environment, schema=SCHEMA_VERSION, seconds=OFFER_SECONDS)
    return [Offer(*row) for row in rows]


def decline(tx: Transaction, offer_ids: list[int]) -> None:
    tx.run(sql("decline"), ids=offer_ids)


def take(tx: Transaction, offer_id: int, holder: str, seconds: float) -> Lease | None:
    rows = tx.tuples(sql("take"), id=offer_id, holder=holder, seconds=seconds)
    return Lease(*rows[0]) if rows else None


def renew(tx: Transaction, lease_ids: list[int], holder: str, seconds: float) -> set[int]:
    return set(tx.column(sql("renew"), ids=lease_ids, holder=holder, seconds=seconds))


def fence(tx: Transaction, held: Collection[Lease]) -> set[int]:
    """Those of the leases that are still good. They stay good until the transaction ends."""
    return set(tx.column(sql("fence"), ids=[lease.id for lease in held], tokens=[lease.token for lease in held]))


def end(tx: Transaction, lease_ids: list[int]) -> None:
    """For leases whose claims are all settled."""
    tx.run(sql("end"), ids=lease_ids)


def recover(tx: Transaction, lease_seconds: float) -> int:
    """End the expired leases. Returns the number of grains that were taken back from silent workers."""
    expired = tx.tuples(sql("expired"), grace=lease_seconds / 2)
    if not expired:
        return 0
    ids = [lease_id for lease_id, _, _ in expired]
    with_claims = sorted({pipeline_id for _, pipeline_id, holder in expired if holder and pipeline_id})
    grains = tx.run(sql("release_claims"), ids=ids, pipelines=with_claims, crashes=1) if with_claims else 0
    end(tx, ids)
    return grains


def mark_in_flight_again(tx: Transaction, pipeline_id: int) -> None:
    """What was read under an earlier plan may be written after a walk has gone by, where nothing would remove it."""
    tx.run(sql("hold_still"), id=pipeline_id)
    tx.run(sql("mark_again"), id=pipeline_id)


def revoke(tx: Transaction, pipeline_id: int) -> None:
    """End a pipeline's leases, so that whatever is in flight is refused."""
    ids = tx.column(sql("hold_still"), id=pipeline_id)
    tx.run(sql("release_claims"), ids=ids, pipelines=[pipeline_id], crashes=0)
    end(tx, ids)
