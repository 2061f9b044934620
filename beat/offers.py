"""The offers that only beat makes. `queue.scan_offers` has those that workers make too."""

from registry.db.database import Transaction
from registry.db.schema import SCHEMA_VERSION
from registry.db.statements import Statements
from registry.queue import chunks as queued_chunks
from registry.queue import pending
from registry.state import leases, pipelines
from registry.state.leases import Offer

sql = Statements(__file__, uses=[queued_chunks.sql, pending.sql, pipelines.sql])


def chunks(tx: Transaction, environment: str, **pieces: str) -> list[Offer]:
    """Offer empty chunks for the pipelines that have rows to claim or a probe to make."""
    wanted = sql("chunks", pipeline_id="p.id", **pieces)
    return leases.offer(tx, wanted, environment=environment, schema=SCHEMA_VERSION)


def refreshes(tx: Transaction, pipeline_ids: list[int]) -> list[Offer]:
    return leases.offer(tx, sql("refreshes"), ids=pipeline_ids, schema=SCHEMA_VERSION)


def tasks(tx: Transaction, environment: str) -> list[Offer]:
    """Offer the batches, trials and runs that are due."""
    return leases.offer(tx, sql("tasks"), environment=environment, schema=SCHEMA_VERSION)
