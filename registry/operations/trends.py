"""Throughput, lag and spend over the last day. Beat takes the readings, and skips idle pipelines."""

from datetime import datetime
from typing import Annotated

from msgspec import Struct

from registry.capture import changes
from registry.db.database import Database, Transaction
from registry.db.statements import Statements
from registry.operations.status import survey
from registry.providers.pricing import NANO
from registry.queue import pending
from registry.settings.model import Settings
from registry.state import pipelines, samples
from registry.values import Limits

sql = Statements(__file__, uses=[changes.sql, pending.sql])

_POINTS = 60


class Point(Struct, frozen=True):
    at: datetime
    rows_per_second: float
    lag_seconds: float
    usd: float


def take_readings(tx: Transaction, settings: Settings) -> None:
    """Store one reading for each pipeline that is busy."""
    if busy := pipelines.select(tx, sql("busy"), seconds=2 * samples.READING_SECONDS):
        lags = {status.name: status.lag_seconds for status in survey(tx, settings, busy)}
        samples.record(tx, lags)


def series(db: Database, name: str | None = None, minutes: Annotated[int, Limits(ge=5, le=1440)] = 15) -> list[Point]:
    """Return sixty points of throughput, lag and spend, for one pipeline or for all, the oldest first."""
    with db.transaction(bulk=True) as tx:
        wanted = [pipelines.named(tx, name)] if name else pipelines.select(tx, sql("busy"), seconds=0)
        lag = max((status.lag_seconds for status in survey(tx, db.settings, wanted)), default=0.0)
        span = {"seconds": minutes * 60 // _POINTS, "points": _POINTS}
        return tx.all(Point, sql("series"), id=wanted[0].id if name else None, lag=lag, nano=NANO, **span)
