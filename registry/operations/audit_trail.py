"""Reading the audit trail."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from registry.db.database import Database
from registry.operations.arguments import MAX_ID, Id, PageSize
from registry.state import pipelines


class AuditEntry(Struct, frozen=True):
    """One action in the audit trail."""

    id: int
    at: datetime
    actor: str
    pipeline: str | None
    action: str
    details: dict[str, Any]


def trail(db: Database, name: str | None = None, limit: PageSize = 100, before: Id | None = None) -> list[AuditEntry]:
    """List who changed what, the newest first."""
    statement = (
        "SELECT * FROM rowmill.audit WHERE (%(name)s::text IS NULL OR pipeline = %(name)s)"
        " AND id < %(before)s ORDER BY id DESC LIMIT %(limit)s"
    )
    with db.transaction() as tx:
        entries = tx.all(AuditEntry, statement, name=name, limit=limit, before=before or MAX_ID)
        if name and not (entries or before):
            pipelines.named(tx, name)
    return entries
