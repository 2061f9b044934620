"""Deleting what is older than its retention period, unless current work or the status still depends on it."""

from datetime import timedelta

from registry.db.database import Database
from registry.db.statements import Statements
from registry.operations import trends
from registry.queue.batches import requests
from registry.runs import runs
from registry.spend import reservations, token_stats

sql = Statements(__file__)

_EXPIRED_AT_ONCE = 10_000
_EXPIRED_ERROR = "this error's text has expired; requeue the row to try it again"


def expire(db: Database) -> bool:
    """Apply every rule but the one for answers, which is in `answer_expiry`. Returns whether more is left."""
    settings = db.settings
    history = timedelta(days=settings.history_retention_days)
    run_age = timedelta(days=settings.run_retention_days)
    letter_age = timedelta(days=settings.dead_letter_retention_days)
    rules = [
        ("trials", "expires_at", timedelta(0), "true"),
        ("audit", "at", history, "true"),
        ("backfills", "finished_at", history, sql.script("backfill_is_unneeded")),
        ("samples", "at", trends.KEPT, "true"),
        ("sessions", "expires_at", timedelta(0), "true"),
        ("processes", "expires_at", timedelta(hours=1), "role = 'worker' OR seen_at < now() - interval '7 days'"),
    ]
    counts = []
    for expire_rows, age in [
        (requests.expire_leftovers, timedelta(days=settings.answer_retention_days)),
        (token_stats.expire, history),
        (reservations.expire_spend, history),
    ]:
        with db.transaction(bulk=True) as tx:
            counts.append(expire_rows(tx, age))
    for table, time_column, age, condition in rules:
        with db.transaction(bulk=True) as tx:
            statement = sql("expire", table=table, time=time_column, condition=condition)
            counts.append(tx.run(statement, age=age, rows=_EXPIRED_AT_ONCE))
    with db.transaction(bulk=True) as tx:
        counts.append(tx.run(sql("blank_dead_letters"), age=letter_age, error=_EXPIRED_ERROR, rows=_EXPIRED_AT_ONCE))
    with db.transaction(bulk=True) as tx:
        counts.append(runs.expire(tx, run_age))
    with db.transaction(bulk=True) as tx:
        runs.blank_newest(tx, run_age)
    with db.transaction(bulk=True) as tx:
        tx.run(sql("blank_last_errors"), age=letter_age)
    return _EXPIRED_AT_ONCE in counts
