"""Waiting for a pipeline. It is a barrier over earlier work, so it ends also under continuous writes."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import psycopg

from registry import chains, fleet, pipelines
from registry.capture import cursors, watch
from registry.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction, outline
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
        with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            pipeline = pipelines.named(tx, name)
            self._id, self._began = pipeline.id, tx.now()
            cursors.request(tx, [self._id], compare=True)
            # The row or the target may have been mended since the statement failed.
            tx.run(sql("probe_now"), id=self._id)
            self._through = self._last_change(tx)
        if pipeline.hold_reason:
            # So may the table, since beat last looked.
            with suppress(Busy):
                watch.follow(db, self._id, seconds=0)

    def _last_change(self, tx: Transaction) -> int | None:
        """None until a cursor has been compared with its source."""
        through: int | None = tx.value(sql("last_change"), id=self._id, began=self._began)
        return through

    def is_being_retried(self, tx: Transaction) -> bool:
        return bool(tx.value(sql("is_being_retried"), id=self._id, began=self._began))

    def is_passed(self) -> bool:
        if self._marked_by is None:
            with self._db.transaction() as tx:
                self._through = self._last_change(tx) if self._through is None else self._through
                if self._through is None or tx.value(sql("unscanned"), id=self._id, through=self._through):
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
    deadline = None if timeout is None else (time.monotonic() + timeout, timeout)
    with db.transaction() as tx:
        pipelines.named(tx, name)
        upstream = chains.upstream(chains.writers(tx), name)
    # What feeds it may be disabled, as long as it has nothing left to write.
    for each in upstream:
        _wait_for_one(db, each, deadline, True, meanwhile)
    _wait_for_one(db, name, deadline, after_scan, meanwhile)


def _wait_for_one(
    db: Database, name: str, deadline: tuple[float, float] | None, may_be_disabled: bool, meanwhile: Callable[[], None]
) -> None:
    began = heard_at = time.monotonic()
    barrier = Barrier(db, name)
    while True:
        try:
            is_done, reason = _look(db, name, barrier, may_be_disabled)
            if is_done:
                return
            meanwhile()
            heard_at = time.monotonic()
        except (psycopg.OperationalError, Unreachable) as error:
            # The fleet outlasts a restart of PostgreSQL, and so does the script that waits for it.
            if time.monotonic() - heard_at > _OUTAGE_SECONDS:
                raise
            reason = outline(error)
        if deadline and time.monotonic() >= deadline[0]:
            raise RowmillError(f"{name} has not caught up within {deadline[1]:g} s" + (f": {reason}" if reason else ""))
        time.sleep(min(0.25, _POLL_SECONDS + (time.monotonic() - began) / 50))


def _look(db: Database, name: str, barrier: Barrier, may_be_disabled: bool) -> tuple[bool, str | None]:
    """Whether the wait is over, and otherwise any reason for its delay."""
    passed = barrier.is_passed()
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        state, reason = condition(pipeline, db.settings, fleet.processes(tx), tx.now())
        is_stopped = not passed and (
            (state == "paused" and not barrier.is_being_retried(tx))
            or (state == "over_budget" and not _has_calls_out(tx, pipeline))
        )
        if state == "held" or is_stopped:
            raise RowmillError(f"{name} is {state.replace('_', ' ')}: {reason}")
        for kind, run_state, why in [] if passed else tx.tuples(sql("halted_runs"), id=pipeline.id):
            advice = "" if run_state == "running" or "`" in why else f"; run `rowmill backfill resume {name}`"
            raise RowmillError(
                f"the {'first load' if kind == 'first_load' else 'backfill'} of {name} is paused: {why}{advice}"
            )
    # A scan of a disabled pipeline may have ended since the barrier was looked at.
    if not pipeline.scanning and not (may_be_disabled and (passed := passed or barrier.is_passed())):
        pipeline.require_enabled()
    return passed, reason


def _has_calls_out(tx: Transaction, pipeline: Pipeline) -> bool:
    """Over budget, the calls that are paid for are still written, and a script that goes on should find them."""
    return bool(tx.value(sql("has_calls_out"), id=pipeline.id))
