"""Waiting for trials that the fleet runs, and deleting them afterwards."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from registry.db.database import Database
from registry.queue import trials

_POLL_SECONDS = 0.02


class Progress(NamedTuple):
    """Where a trial stood when the wait ended. It has finished if it has no error and no rows left."""

    error: str | None
    rows_left: int


@contextmanager
def awaited(
    db: Database, trial_ids: Sequence[int], seconds: float, *, stop_at_error: bool = True
) -> Iterator[list[Progress]]:
    """Wait until the trials have ended or the time is up. Their results can be read until the block ends."""
    deadline = time.monotonic() + seconds
    try:
        while True:
            with db.transaction() as tx:
                polled = [Progress(*trials.poll(tx, trial_id)) for trial_id in trial_ids]
            is_running = any(each.rows_left and not each.error for each in polled)
            has_failed = any(each.error for each in polled)
            if not is_running or (has_failed and stop_at_error) or time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        yield polled
    finally:
        with db.transaction() as tx:
            for trial_id in trial_ids:
                trials.delete(tx, trial_id)
