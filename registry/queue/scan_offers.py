"""The offers of scans, and the offers that a worker makes to itself after a scan."""

from typing import Literal

from registry.db.database import Transaction
from registry.db.schema import SCHEMA_VERSION
from registry.db.statements import Statements
from registry.queue import chunks, floors
from registry.state import leases, pipelines
from registry.state.leases import OFFER_SECONDS, Offer

sql = Statements(__file__, uses=[floors.sql, pipelines.sql])


def offer(
    tx: Transaction, kind: Literal["scan", "catalog"], pipeline_ids: list[int], seconds: float = OFFER_SECONDS
) -> list[Offer]:
    """Offer a lease of this kind for each of the pipelines that has none."""
    return leases.offer(tx, sql("scans"), seconds, kind=kind, ids=pipeline_ids, schema=SCHEMA_VERSION)


def postpone(tx: Transaction, pipeline_id: int, seconds: float) -> None:
    """Make an offer that no worker is told of. Until it expires, it keeps beat from offering another scan."""
    offer(tx, "scan", [pipeline_id], seconds)


def offer_first_chunk(tx: Transaction, pipeline_id: int, environment: str, *, is_local: bool = False) -> list[Offer]:
    """Offer one chunk, if the pipeline has pending rows that are due and no chunk on offer.

    A backlog begins with few workers, unless its calls run on the workers' own machines.
    """
    enough = None if is_local else chunks.FEWEST_WORKERS
    return leases.offer(tx, sql("first_chunk"), enough_workers=enough, id=pipeline_id, environment=environment)
