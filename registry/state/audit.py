"""The audit trail: who changed which pipeline, and when. It outlives the pipeline."""

from registry.db.database import Transaction
from registry.db.statements import as_json
from registry.state import copies


def record(tx: Transaction, actor: str, pipeline: str | None, action: str, **details: object) -> None:
    copies.require_separate(tx)
    tx.run(
        "INSERT INTO rowmill.audit (actor, pipeline, action, details)"
        " VALUES (%(actor)s, %(pipeline)s, %(action)s, %(details)s)",
        actor=actor,
        pipeline=pipeline,
        action=action,
        details=as_json(details),
    )
