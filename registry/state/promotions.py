"""Recovering from the promotion of a standby, which may lack the old primary's last commits."""

from datetime import datetime

from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__)

# People, scripts and webhook receivers hold these tables' ids, so an id that was lost must not be given out again.
_NUMBERED_TABLES = ["runs", "backfills", "trials", "batches", "datasets"]
_SKIPPED_IDS = 10_000


def server_started_at(tx: Transaction) -> datetime:
    """Return when the server started, which changes with every restart and every failover."""
    started_at: datetime = tx.value("SELECT pg_postmaster_start_time()")
    return started_at


def last_surviving_commit(tx: Transaction) -> datetime | None:
    """Return the time of the last commit that the standby received, or None if this server was not promoted."""
    committed_at: datetime | None = tx.value("SELECT pg_last_xact_replay_timestamp()")
    return committed_at


def account_for_lost_commits(tx: Transaction) -> bool:
    """Skip the ids that may have been lost, once after each promotion. Returns whether this call did it.

    If it did, the caller must call `batches.trace_filling` in the same transaction.
    """
    if not tx.run(sql("note_promotion")):
        return False
    tx.run(sql("skip_ids"), tables=_NUMBERED_TABLES, count=_SKIPPED_IDS)
    return True


def awaits_workers(tx: Transaction) -> bool:
    """Whether a worker of the old primary has yet to report here, and to book what it spent in the lost commits."""
    return bool(tx.value(sql("awaits_workers")))
