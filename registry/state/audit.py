"""The audit trail: who changed which pipeline, and when. It outlives the pipeline."""

from datetime import timedelta

from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import as_json
from registry.state import copies


def job_actor(job: str) -> str:
    """The name under which a job's actions are recorded."""
    return f"job:{job}"


def record(tx: Transaction, actor: str, pipeline: str | None, action: str, **details: object) -> None:
    """Add an entry. Raises RowmillError in a restored copy that may not be written yet."""
    copies.require_separate(tx)
    tx.run(
        "INSERT INTO rowmill.audit (actor, pipeline, action, details)"
        " VALUES (%(actor)s, %(pipeline)s, %(action)s, %(details)s)",
        actor=actor,
        pipeline=pipeline,
        action=action,
        details=as_json(details),
    )


def expire(tx: Transaction, age: timedelta) -> int:
    return delete_expired(tx, "audit", "at", age)
