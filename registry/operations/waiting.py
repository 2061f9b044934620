"""Waiting for a pipeline. It is a barrier over earlier work, so it ends also under continuous writes."""

import time
from collections.abc import Callable
from datetime import datetime

import psycopg

from registry import fleet, pipelines
from registry.capture import watch
from registry.database import Database, Transaction, outline
from registry.errors import Busy, RowmillError, Unreachable
from registry.operations.condition import condition
from registry.pipelines import Pipeline
from registry.sql import Statements

sql = Statements(__file__)

_POLL_SECONDS = 0.05
_OUTAGE_SECONDS = 60


class Barrier:
    """First the log is scanned up to where it ended when the wait began; then what is marked by that time is served."""

    def __init__(self, db: Database, name: str) -> None:
        self._db = db
        self._name = name
        self._marked_by: datetime | None = None
        with db.transaction() as tx:
            self._id = pipelines.named(tx, name).id
            self._through = tx.value(sql("last_change"))

    def is_passed(self) -> bool:
        if self._marked_by is None:
            with self._db.transaction() as tx:
                if tx.value(sql("unscanned"), id=self._id, through=self._through):
                    return False
            try:
                # What no trigger saw, such as a dropped partition, is earlier work too.
                watch.follow(self._db, self._id, seconds=0)
            except Busy:
                return False
        with self._db.transaction() as tx:
            self._marked_by = self._marked_by or tx.now()
            return not tx.value(sql("unserved"), id=self._id, before=self._marked_by)


def wait(
    db: Database,
    name: str,
    timeout: float | None = None,
    *,
    after_scan: bool = False,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Raises RowmillError with the reason if the work cannot go on, or the time is up."""
    began = heard_at = time.monotonic()
    barrier = Barrier(db, name)
    while True:
        try:
            is_done, reason = _look(db, name, barrier, after_scan)
            if is_done:
                return
            meanwhile()
            heard_at = time.monotonic()
        except (psycopg.OperationalError, Unreachable) as error:
            # The fleet outlasts a restart of PostgreSQL, and so does the script that waits for it.
            if time.monotonic() - heard_at > _OUTAGE_SECONDS:
                raise
            reason = outline(error)
        if timeout is not None and time.monotonic() - began >= timeout:
            raise RowmillError(f"{name} has not caught up within {timeout:g} s" + (f": {reason}" if reason else ""))
        time.sleep(min(0.25, _POLL_SECONDS + (time.monotonic() - began) / 50))


def _look(db: Database, name: str, barrier: Barrier, after_scan: bool) -> tuple[bool, str | None]:
    """Whether the wait is over, and otherwise any reason for its delay."""
    passed = barrier.is_passed()
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        state, reason = condition(pipeline, db.settings, fleet.processes(tx), tx.now())
        is_stopped = not passed and (state == "paused" or (state == "over_budget" and not _has_calls_out(tx, pipeline)))
        if state == "held" or is_stopped:
            raise RowmillError(f"{name} is {state.replace('_', ' ')}: {reason}")
        if not passed and _has_paused_its_first_load(tx, pipeline):
            raise RowmillError(f"the first load of {name} is paused; run `rowmill backfill resume {name}`")
    # A scan of a disabled pipeline may have ended since the barrier was looked at.
    if not pipeline.scanning and not (after_scan and (passed := passed or barrier.is_passed())):
        pipeline.require_enabled()
    return passed, reason


def _has_calls_out(tx: Transaction, pipeline: Pipeline) -> bool:
    """Over budget, the calls that are paid for are still written, and a script that goes on should find them."""
    return bool(tx.value(sql("has_calls_out"), id=pipeline.id))


def _has_paused_its_first_load(tx: Transaction, pipeline: Pipeline) -> bool:
    return bool(tx.value(sql("has_paused_its_first_load"), id=pipeline.id))
