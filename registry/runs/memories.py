"""What a job's steps remember for the next run. This module is the only writer of `rowmill.memories`.

A step records its memory with its result. The memory takes effect only when the whole run has succeeded, so the rows
of a failed run are given again.
"""

from typing import Any

from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__)


def store(tx: Transaction, pipeline_id: int, run_id: int, step: str | None = None) -> None:
    """Store the memories that the steps of a successful run have recorded, or one step's before its run has ended."""
    tx.run(sql("store"), pipeline_id=pipeline_id, run_id=run_id, step=step)


def of_step(tx: Transaction, pipeline_id: int, step: str) -> dict[str, Any]:
    """What the step recorded when the job last succeeded."""
    memory: dict[str, Any] = tx.value(sql("of_step"), pipeline_id=pipeline_id, step=step) or {}
    return memory


def epoch(tx: Transaction) -> int:
    """A number that changes when a dump is restored, which makes every remembered OID meaningless."""
    oid: int = tx.value(sql("epoch"))
    return oid
