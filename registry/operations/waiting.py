"""Waiting for a pipeline. It is a barrier over earlier work, so it ends also under continuous writes."""

import time
from collections.abc import Callable
from datetime import datetime

from registry import fleet, pipelines
from registry.capture import watch
from registry.database import Database, Transaction
from registry.errors import Busy, RowmillError
from registry.operations.condition import condition
from registry.pipelines import Pipeline
from registry.sql import Statements

sql = Statements(__file__)

_POLL_SECONDS = 0.05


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
    began = time.monotonic()
    barrier = Barrier(db, name)
    while True:
        passed = barrier.is_passed()
        with db.transaction() as tx:
            pipeline, now = pipelines.named(tx, name), tx.now()
            state, reason = condition(pipeline, db.settings, fleet.processes(tx), now)
            obstacle = None if passed else _paused_first_load(tx, pipeline)
        is_off = not pipeline.enabled and not pipeline.scanning
        if is_off and after_scan and (passed or barrier.is_passed()):
            return
        if is_off:
            raise RowmillError(f"{name} is disabled; run `rowmill enable {name}`")
        # A backfill that has used its share stops nothing that is live, but this wait includes the backfill.
        if state == "held" or (state in ("paused", "over_budget") and not passed and not _is_finishing(db, pipeline)):
            raise RowmillError(f"{name} is {state.replace('_', ' ')}: {reason}")
        if obstacle:
            raise RowmillError(obstacle)
        if passed:
            return
        if timeout is not None and time.monotonic() - began >= timeout:
            raise RowmillError(f"{name} has not caught up within {timeout:g} s" + (f": {reason}" if reason else ""))
        meanwhile()
        time.sleep(min(0.25, _POLL_SECONDS + (time.monotonic() - began) / 50))


def _is_finishing(db: Database, pipeline: Pipeline) -> bool:
    """Over budget, the calls that are paid for are still written, and a script that goes on should find them."""
    if pipeline.paused_at:
        return False
    with db.transaction() as tx:
        statement = (
            "SELECT EXISTS (SELECT FROM rowmill.leases"
            " WHERE pipeline_id = %(id)s AND holder IS NOT NULL AND expires_at > now())"
        )
        return bool(tx.value(statement, id=pipeline.id))


def _paused_first_load(tx: Transaction, pipeline: Pipeline) -> str | None:
    statement = (
        "SELECT true FROM rowmill.backfills WHERE pipeline_id = %(id)s AND kind = 'first_load' AND state = 'paused'"
    )
    if tx.value(statement, id=pipeline.id):
        return f"the first load of {pipeline.name} is paused; run `rowmill backfill resume {pipeline.name}`"
    return None
