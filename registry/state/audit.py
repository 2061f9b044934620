"""The audit trail: who changed which pipeline, and when. It outlives the pipeline."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.statements import as_json
from registry.operations.arguments import Id, PageSize
from registry.state import copies, pipelines


class Entry(Struct, frozen=True):
    id: int
    at: datetime
    actor: str
    pipeline: str | None
    action: str
    details: dict[str, Any]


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


def trail(db: Database, name: str | None = None, limit: PageSize = 100, before: Id | None = None) -> list[Entry]:
    """Who changed what, the newest first."""
    statement = (
        "SELECT * FROM rowmill.audit WHERE (%(name)s::text IS NULL OR pipeline = %(name)s)"
        " AND id < %(before)s ORDER BY id DESC LIMIT %(limit)s"
    )
    with db.transaction() as tx:
        entries = tx.all(Entry, statement, name=name, limit=limit, before=before or 2**63 - 1)
        if name and not (entries or before):
            pipelines.named(tx, name)
    return entries
