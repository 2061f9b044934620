"""Readings of busy pipelines in `rowmill.samples`, from which the console draws its charts."""

from collections.abc import Mapping
from datetime import timedelta

from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements, as_json

sql = Statements(__file__)

READING_SECONDS = 5
_KEPT = timedelta(days=1)


def record(tx: Transaction, lag_seconds: Mapping[str, float | None]) -> None:
    """Store a reading for each pipeline, given its lag by its name."""
    tx.run(sql("record"), lags=as_json(lag_seconds), seconds=READING_SECONDS)


def expire(tx: Transaction) -> int:
    return delete_expired(tx, "samples", "at", _KEPT)
