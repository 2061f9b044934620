"""Waiting until a pipeline has processed all earlier work. Later writes do not prolong the wait.

A wait is a series of short steps. Each returns a position for the next, so a wait can go over HTTP and outlive a
process.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Protocol

import msgspec
from msgspec import Struct

from registry.capture import changes, cursors
from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.db.errors import loggable
from registry.db.retries import through_outage
from registry.db.statements import Statements, as_json
from registry.deployment import drift, stalls
from registry.errors import BadUsage, Busy, RowmillError
from registry.operations.runtime_status import runtime_status
from registry.queue import backlog, chains, pending, target_checks
from registry.runs import runs
from registry.state import pipeline_updates, pipelines, processes
from registry.state.pipelines import Pipeline
from registry.values import Limits

sql = Statements(__file__, uses=[changes.sql])

_POLL_SECONDS, _MAX_POLL_SECONDS = 0.05, 0.5
MAX_STEP_SECONDS = 10


class Barrier(Struct):
    """The work that one pipeline had when a wait began.

    A barrier is passed in phases. First the change log is scanned up to `through`, its end when the wait began.
    Then every grain that was marked by that time, `marked_by`, is processed. If the pipeline writes back, the results
    that were written by then, `written_by`, are copied to the source.
    """

    id: int
    began: datetime
    through: int | None = None
    marked_by: datetime | None = None
    written_by: datetime | None = None

    @classmethod
    def raised(cls, db: Database, name: str) -> "Barrier":
        """Create a barrier now, and request the checks that find changes which no trigger logs."""
        with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            pipeline = pipelines.named(tx, name)
            barrier = cls(pipeline.id, tx.now())
            cursors.request(tx, [pipeline.id], compare=True)
            target_checks.request(tx, pipeline.id)
            # The row or the target may have been mended since the statement failed.
            pipeline_updates.retry_failed_statement(tx, pipeline.id)
            if pipeline.hold_reason:
                pipeline_updates.request_recompile(tx, pipeline.id)
            barrier.through = barrier._last_change(tx)
        if pipeline.hold_reason:
            # The cause of the hold may have been mended since beat last checked the catalog. A worker may be
            # finding that out just now, and the wait would fail on the old hold if it did not wait for that lock.
            with suppress(Busy):
                drift.follow(db, pipeline.id, seconds=MAX_STEP_SECONDS)
        return barrier

    def _last_change(self, tx: Transaction) -> int | None:
        """Return the id of the last logged change.

        Returns None until a cursor has been compared with its source, and a target without triggers has been checked.
        """
        through: int | None = tx.value(sql("last_change"), id=self.id, began=self.began)
        return through

    def is_being_retried(self, tx: Transaction) -> bool:
        return bool(tx.value(sql("is_being_retried"), id=self.id, began=self.began))

    def is_passed(self, db: Database) -> bool:
        if self.marked_by is None:
            with db.transaction() as tx:
                self.through = self._last_change(tx) if self.through is None else self.through
                if self.through is None or tx.value(sql("unscanned"), id=self.id, through=self.through):
                    return False
            try:
                # A change that no trigger saw, such as a dropped partition, is earlier work too.
                drift.follow(db, self.id, seconds=0)
            except Busy:
                return False
        with db.transaction() as tx:
            self.marked_by = self.marked_by or tx.now()
            if self.written_by is None and backlog.has_unserved(tx, self.id, self.marked_by):
                return False
            self.written_by = self.written_by or tx.now()
            return not backlog.has_uncopied(tx, self.id, self.written_by)


class _Position(Struct):
    # The pipelines that are still to be waited for, upstream first.
    names: list[str]
    barrier: Barrier | None = None
    slept: Annotated[float, msgspec.Meta(ge=0)] = 0


class Waited(Struct, frozen=True):
    done: bool
    # Why the work is delayed, if a reason is known.
    reason: str | None
    position: str


class WaitStep(Protocol):
    def __call__(self, *, position: str | None, seconds: float) -> Waited: ...


def step(
    db: Database,
    name: str,
    *,
    position: str | None = None,
    seconds: Annotated[float, Limits(ge=0, le=MAX_STEP_SECONDS)] = MAX_STEP_SECONDS,
    after_scan: bool = False,
) -> Waited:
    """Wait briefly for every earlier change to be written. Until `done`, call again with the returned `position`."""
    began, at = time.monotonic(), _decode_position(db, name, position)
    while at.names:
        at.barrier = at.barrier or Barrier.raised(db, at.names[0])
        # An upstream pipeline may be disabled, as long as it has nothing left to write.
        is_passed, reason = _check_barrier(db, at.names[0], at.barrier, after_scan or len(at.names) > 1)
        if is_passed:
            at = _Position(at.names[1:])
            continue
        if seconds:
            # A check takes several milliseconds of the database's time, so a long wait checks less often.
            time.sleep(pause := min(_MAX_POLL_SECONDS, _POLL_SECONDS + at.slept / 50))
            at.slept += pause
        if time.monotonic() - began >= seconds:
            return Waited(False, reason, as_json(at))
    return Waited(True, None, as_json(at))


def _decode_position(db: Database, name: str, position: str | None) -> _Position:
    if position:
        try:
            return msgspec.json.decode(position, type=_Position)
        except msgspec.DecodeError:
            raise BadUsage("position should be the one that the last step gave") from None
    with db.transaction() as tx:
        pipelines.named(tx, name)
        return _Position([*chains.upstream(chains.writers(tx), name), name])


def until_done(
    take_step: WaitStep, name: str, timeout: float | None, step_seconds: float, meanwhile: Callable[[], None]
) -> None:
    """Take steps until the wait is done. Raises RowmillError if the work cannot go on, or the time is up."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    position = None

    def advance() -> Waited:
        waited = take_step(position=position, seconds=max(0, min(step_seconds, deadline - time.monotonic())))
        if not waited.done:
            meanwhile()
        return waited

    def check_deadline(reason: str | None) -> None:
        if time.monotonic() >= deadline:
            raise RowmillError(f"{name} has not caught up within {timeout:g} s" + (f": {reason}" if reason else ""))

    while not (waited := through_outage(advance, lambda error: check_deadline(loggable(error)))).done:
        position = waited.position
        check_deadline(waited.reason)


def wait(
    db: Database, name: str, timeout: float | None = None, *, meanwhile: Callable[[], None] = lambda: None
) -> None:
    until_done(partial(step, db, name), name, timeout, _POLL_SECONDS, meanwhile)


def _check_barrier(db: Database, name: str, barrier: Barrier, may_be_disabled: bool) -> tuple[bool, str | None]:
    """Return whether the barrier is passed, and any reason for a delay. Raises RowmillError if the work has stopped."""
    passed = barrier.is_passed(db)
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        stall = stalls.current(tx).get(pipeline.id)
        state, reason = runtime_status(pipeline, db.settings, processes.processes(tx), tx.now(), stall)
        is_stopped = not passed and (
            (state == "paused" and not barrier.is_being_retried(tx))
            or (state == "over_budget" and not _has_calls_in_flight(tx, pipeline))
        )
        if state == "held" or is_stopped:
            raise RowmillError(f"{name} is {state.replace('_', ' ')}: {reason}")
        if (
            passed
            and (last := runs.latest(tx, [pipeline.id]).get(pipeline.id))
            and last.state in ("failed", "cancelled")
        ):
            raise RowmillError(f"run {last.id} of {name} ended as {last.state}: {last.message}")
        if not passed and (obstacle := tx.value(sql("upkeep_obstacle"), id=pipeline.id)):
            raise RowmillError(f"{name}: {obstacle}")
        if not (passed or reason) and pipeline.plan and pipeline.plan.settle_seconds:
            is_settling = pending.settling(tx, pipeline.id, 1).rows
            reason = f"rows must be quiet for {pipeline.plan.settle_seconds:,g} s first" if is_settling else None
        if not passed and (halted := tx.tuples(sql("halted_backfills"), id=pipeline.id)):
            kind, backfill_state, why = halted[0]
            advice = "" if backfill_state == "running" or "`" in why else f"; run `rowmill backfill resume {name}`"
            raise RowmillError(
                f"the {'first load' if kind == 'first_load' else 'backfill'} of {name} is paused: {why}{advice}"
            )
    # The scan of a disabled pipeline may have ended since the barrier was checked.
    if not pipeline.scanning and not (may_be_disabled and (passed := passed or barrier.is_passed(db))):
        pipeline.require_enabled()
    return passed, reason


def _has_calls_in_flight(tx: Transaction, pipeline: Pipeline) -> bool:
    """Whether calls or batches are in flight.

    Their answers are written even over budget, and a script that continues after the wait should find them.
    """
    return bool(tx.value(sql("has_calls_out"), id=pipeline.id))
