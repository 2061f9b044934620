"""Deleting what is older than its retention period."""

from datetime import timedelta

from registry.database import Database
from registry.operations import trends
from registry.sql import Statements

sql = Statements(__file__)

_EXPIRED_AT_ONCE = 10_000


def expire(db: Database) -> bool:
    """Returns whether more is left."""
    settings = db.settings
    history = timedelta(days=settings.history_retention_days)
    letters = timedelta(days=settings.dead_letter_retention_days)
    rules = [
        ("answers", "answered_at", timedelta(days=settings.answer_retention_days), "true"),
        ("batched", "staged_at", timedelta(days=settings.answer_retention_days), "batch_id IS NULL"),
        ("yardsticks", "measured_at", history, "true"),
        ("trials", "expires_at", timedelta(0), "true"),
        ("dead_letters", "failed_at", letters, "true"),
        ("audit", "at", history, "true"),
        ("spend", "day", history, "true"),
        # The first load stays: it is how a later walk knows that it is not the first.
        ("backfills", "finished_at", history, "kind <> 'first_load'"),
        ("runs", "finished_at", timedelta(days=settings.run_retention_days), "true"),
        ("samples", "at", trends.KEPT, "true"),
        ("sessions", "expires_at", timedelta(0), "true"),
        ("firings", "due_at", timedelta(days=1), "true"),
        ("processes", "expires_at", timedelta(hours=1), "role = 'worker' OR seen_at < now() - interval '7 days'"),
    ]
    has_more = False
    for table, time_column, age, also in rules:
        with db.transaction(bulk=table != "answers") as tx:
            statement = sql("expire", table=table, time=time_column, also=f"({also})")
            has_more |= tx.run(statement, age=age, rows=_EXPIRED_AT_ONCE) == _EXPIRED_AT_ONCE
    return has_more
