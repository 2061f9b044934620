"""Whether a pipeline still has work from before some moment."""

from datetime import datetime

from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__)


def has_unserved(tx: Transaction, pipeline_id: int, before: datetime) -> bool:
    """Whether a grain, a backfill or a run that was queued by then is unfinished."""
    return bool(tx.value(sql("unserved"), id=pipeline_id, before=before))


def has_uncopied(tx: Transaction, pipeline_id: int, before: datetime) -> bool:
    """Whether a result that was written by then has yet to be written back to the source."""
    return bool(tx.value(sql("uncopied"), id=pipeline_id, before=before))


def is_behind(tx: Transaction, pipeline_id: int, before: datetime) -> bool:
    """Whether either of those holds, a due change from before then is unscanned, or the pipeline has yet to start."""
    return bool(tx.value(sql("is_behind"), id=pipeline_id, before=before))
