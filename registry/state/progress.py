"""Each pipeline's latest activity and errors, in `rowmill.progress`.

Workers write these many times a second, so they are kept apart from `rowmill.pipelines`, whose rows scans lock.
"""

from datetime import timedelta

from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__)


def create(tx: Transaction, pipeline_id: int) -> None:
    tx.run(sql("create"), id=pipeline_id)


def note_rows(
    tx: Transaction, pipeline_id: int, *, rows: int, failures: int, window: int, advanced: bool, wrote: bool
) -> tuple[float, float] | None:
    """Add rows to the breaker's sliding window. Returns its rows and failures, or None if the pipeline has gone."""
    counts = tx.tuples(
        sql("note_rows"), id=pipeline_id, rows=rows, failures=failures, window=window, advanced=advanced, wrote=wrote
    )
    return counts[0] if counts else None


def forget_failures(tx: Transaction, pipeline_id: int) -> None:
    tx.run(sql("forget_failures"), id=pipeline_id)


def note_waiting(tx: Transaction, pipeline_id: int) -> None:
    """Count waiting for a rate limit, a slot or another pipeline as progress, so that it is not seen as a stall."""
    tx.run(sql("note_waiting"), id=pipeline_id)


def note_all_waiting(tx: Transaction, pipeline_ids: list[int | None]) -> None:
    """Do as `note_waiting` for many pipelines, except those whose progress is being written."""
    tx.run(sql("note_all_waiting"), ids=pipeline_ids)


def note_drained_if(tx: Transaction, pipeline_id: int, condition: str) -> None:
    """Record that no work is left, if a SQL condition holds. The condition may use the pipeline's `%(id)s`."""
    tx.run(sql.script("note_drained_if", condition=condition), id=pipeline_id)


def note_refresh(tx: Transaction, pipeline_id: int, *, written: int, has_more: bool) -> None:
    tx.run(sql("note_refresh"), id=pipeline_id, wrote=written > 0, has_more=has_more)


def note_run(
    tx: Transaction, pipeline_id: int, *, wrote: bool, succeeded: bool, failed: bool, message: str | None
) -> None:
    """Record the end of a run. One that was cancelled or skipped has neither succeeded nor failed."""
    tx.run(sql("note_run"), id=pipeline_id, wrote=wrote, succeeded=succeeded, failed=failed, message=message)


def note_error(tx: Transaction, pipeline_id: int, error: str, count: int = 1) -> None:
    """Store the pipeline's last error, and add `count` to its consecutive failures."""
    tx.run(sql("note_error"), id=pipeline_id, error=error, count=count)


def expire_errors(tx: Transaction, age: timedelta) -> int:
    """Forget old errors. A last error may be a copy of a run's message, which may quote a row."""
    return tx.run(sql("expire_errors"), age=age)


def replace_error(tx: Transaction, pipeline_id: int, text: str) -> int:
    """Replace the text of the pipeline's last error, if it has one. Returns 1 if so."""
    return tx.run(sql("replace_error"), id=pipeline_id, text=text)
