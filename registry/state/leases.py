"""The table `leases`. Beat offers a lease, and a worker takes it and renews it for as long as its work lasts.

Other tables hold rows under a lease, so leases are ended by `queue.releases`, which releases those rows too.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.settings.model import Queue

sql = Statements(__file__)

# An offer that Redis lost, or that went to a worker without room, expires after this long and is made again.
OFFER_SECONDS = 2


# chunk:   rows for a model
# refresh: SQL or a poll, of which a pipeline has one at a time
# batch:   sending or polling a batch once
# trial:   the rows that an operator tries a working version on
# run:     a run of a SQL pipeline, or a job's steps until one has to wait
# training: a job's steps that train or run a model
# scan:    a page of a pipeline's change log, and of its backfills
# catalog: bringing a pipeline's plan and triggers in line with the catalog
# distillation: one review of a distilled pipeline: its audits, a round or a retraining
LeaseKind = Literal[
    "chunk", "refresh", "batch", "trial", "run", "training", "scan", "catalog", "upkeep", "distillation"
]


class Offer(NamedTuple):
    id: int
    kind: LeaseKind
    pipeline_id: int | None

    @property
    def queue(self) -> Queue:
        return "training" if self.kind in ("training", "distillation") else "default"


class Lease(NamedTuple):
    id: int
    token: int
    # The start time of the PostgreSQL server on which the lease was taken.
    server_started_at: datetime | None = None


class ExpiredLease(NamedTuple):
    id: int
    pipeline_id: int | None
    # None for an offer that nobody took.
    holder: str | None
    is_from_earlier_server: bool


def offer(
    tx: Transaction, wanted: str, seconds: float = OFFER_SECONDS, /, enough_workers: int | None = None, **values: object
) -> list[Offer]:
    """Offer a lease for each row of the query `wanted`, which gives a kind, a pipeline's id and a subject's id.

    A subject that already has a lease of that kind is left out. With `enough_workers`, beat keeps no more than that
    many chunks of the pipeline on offer for the next five seconds.
    """
    rows = tx.tuples(sql.script("offer", wanted=wanted), seconds=seconds, enough_workers=enough_workers, **values)
    return [Offer(*row) for row in rows]


def keep_offers(tx: Transaction, offer_ids: list[int]) -> None:
    """Keep these offers from expiring, so that beat need not make them again."""
    tx.run(sql("keep_offers"), ids=offer_ids, seconds=OFFER_SECONDS)


def decline(tx: Transaction, offer_ids: list[int]) -> None:
    """Delete offers that nobody has taken."""
    tx.run(sql("decline"), ids=offer_ids)


def take(tx: Transaction, offer_id: int, holder: str, seconds: float) -> Lease | None:
    """Turn an offer into a lease, which gets a new id. Returns None if the offer has gone."""
    rows = tx.tuples(sql("take"), id=offer_id, holder=holder, seconds=seconds)
    return Lease(*rows[0]) if rows else None


def take_scan(tx: Transaction, offered: Offer) -> bool:
    """Take a scan's lease, which ends with this transaction. After a rollback it is an offer again."""
    if not tx.run(sql("take_scan"), id=offered.id, pipeline_id=offered.pipeline_id):
        return False
    # Otherwise the statement of a worker that has been killed would run to its end, and keep the lease and its locks.
    tx.script("SET LOCAL client_connection_check_interval = 1000")
    return True


def renew(tx: Transaction, lease_ids: list[int], holder: str, seconds: float) -> set[int]:
    """Extend the leases, and return the ids of those that the holder still has."""
    return set(tx.column(sql("renew"), ids=lease_ids, holder=holder, seconds=seconds))


def fence(tx: Transaction, held: Collection[Lease]) -> set[int]:
    """Return the ids of the leases that are still valid. They stay valid until the transaction ends."""
    return set(tx.column(sql("fence"), ids=[lease.id for lease in held], tokens=[lease.token for lease in held]))


def from_earlier_servers(tx: Transaction, held: Collection[Lease]) -> set[int]:
    """Lock and return the leases that are still held, but were taken before a restart or a failover.

    Rows that were read under them may have been lost, so their claims may only be handed back.
    """
    return set(tx.column(sql("from_earlier_servers"), ids=[lease.id for lease in held]))


def restore(tx: Transaction, lease: Lease, holder: str, pipeline_id: int, seconds: float) -> bool:
    """Put back a chunk's lease that a failover lost, without its claims. Returns whether the lease now exists."""
    tx.run(sql("restore"), **lease._asdict(), holder=holder, pipeline_id=pipeline_id, seconds=seconds)
    return bool(from_earlier_servers(tx, [lease]))


def lock_expired(tx: Transaction, lease_seconds: float, *, offers_only: bool = False) -> list[ExpiredLease]:
    """Lock and return the expired leases, which the caller must end in this transaction."""
    rows = tx.tuples(sql("lock_expired"), grace=lease_seconds / 2, offers_only=offers_only)
    return [ExpiredLease(*row) for row in rows]


def lock_all(tx: Transaction, pipeline_id: int) -> list[int]:
    """Lock a pipeline's leases and return their ids. No chunk is filled or settled until the transaction ends."""
    return tx.column(sql("lock_all"), id=pipeline_id)
