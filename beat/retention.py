"""Applying the retention periods. The module that owns a table knows which of its old rows are still needed."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from registry.db.database import Database, Transaction
from registry.db.expiry import ROWS_AT_ONCE
from registry.learning import artifacts
from registry.notifications import outbox
from registry.queue import backfills, dead_letters, trials
from registry.queue.batches import lifecycle, requests
from registry.runs import runs
from registry.spend import reservations, token_stats, vectors
from registry.state import access, audit, processes, progress, samples


def expire(db: Database) -> bool:
    """Apply the rules that go by age alone. Returns whether more is left."""
    settings = db.settings
    history_age = timedelta(days=settings.history_retention_days)
    run_age = timedelta(days=settings.run_retention_days)
    error_age = timedelta(days=settings.dead_letter_retention_days)
    # Nothing tells whether these rows and messages come from a row that has been deleted.
    quote_age = timedelta(days=settings.deleted_row_retention_days)
    rules: list[Callable[[Transaction], int | None]] = [
        partial(requests.expire_leftovers, age=min(quote_age, timedelta(days=settings.answer_retention_days))),
        lambda tx: len(lifecycle.end_unsent(tx, age=quote_age)),
        partial(token_stats.expire, age=history_age),
        partial(reservations.expire_spend, age=history_age),
        partial(audit.expire, age=history_age),
        partial(backfills.expire, age=history_age),
        partial(dead_letters.expire_texts, age=error_age),
        partial(progress.expire_errors, age=min(quote_age, error_age)),
        partial(runs.expire, age=run_age),
        partial(outbox.expire, age=run_age),
        partial(artifacts.expire, kept=settings.artifact_versions_kept),
        partial(runs.blank_old, age=min(quote_age, run_age)),
        trials.expire,
        partial(vectors.expire, age=quote_age),
        samples.expire,
        access.expire_sessions,
        processes.expire,
    ]
    counts = []
    for rule in rules:
        with db.transaction(bulk=True) as tx:
            counts.append(rule(tx))
    return ROWS_AT_ONCE in counts
