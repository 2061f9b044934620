"""The leases under which workers scan, and the offers that a worker makes to itself after a scan."""

from typing import Literal

from registry.db.database import Transaction
from registry.db.schema import SCHEMA_VERSION
from registry.db.statements import Statements
from registry.state.leases import OFFER_SECONDS, Offer

sql = Statements(__file__)


def offer(
    tx: Transaction, kind: Literal["scan", "catalog"], pipeline_ids: list[int], seconds: float = OFFER_SECONDS
) -> list[Offer]:
    """Offer a lease of this kind for each of the pipelines that has none."""
    rows = tx.tuples(sql("offer"), kind=kind, ids=pipeline_ids, schema=SCHEMA_VERSION, seconds=seconds)
    return [Offer(*row) for row in rows]


def postpone(tx: Transaction, pipeline_id: int, seconds: float) -> None:
    """Make an offer that no worker is told of. Until it lapses, it keeps beat from offering another scan."""
    offer(tx, "scan", [pipeline_id], seconds)


def take(tx: Transaction, offered: Offer) -> bool:
    """Take a lease that ends with this transaction. After a rollback it is an offer again, until it lapses."""
    return tx.run(sql("take"), id=offered.id, pipeline_id=offered.pipeline_id) > 0


def offer_first_chunk(tx: Transaction, pipeline_id: int, environment: str) -> list[Offer]:
    """Offer one chunk, if the pipeline has pending rows that are due and no chunk on offer."""
    rows = tx.tuples(sql("offer_first_chunk"), id=pipeline_id, environment=environment, seconds=OFFER_SECONDS)
    return [Offer(*row) for row in rows]
