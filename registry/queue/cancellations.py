"""The marks that were in flight when their backfill was cancelled, and that came back unserved."""

from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__)


def drop_returned_marks(tx: Transaction, pipeline_id: int | None = None) -> None:
    """Delete those of one pipeline or of all, and take them off their backfill's count of rows."""
    tx.run(sql("drop_returned_marks"), id=pipeline_id)
