"""When flushes are sent, and how often a flush that fails is repeated."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from registry.db.errors import DATABASE_ERRORS, ROW_ERRORS, loggable
from registry.db.retries import retry_async
from workers.context import WorkerContext

# From the start of one flush to the next: short for latency, and longer under load, where flushes cost most.
_QUIET_SECONDS, _BUSY_SECONDS, _BUSY_ROWS = 0.02, 0.1, 50
# Most of a flush's cost is fixed, so the interval also grows with the number of pipelines that are flushing.
_SECONDS_PER_PIPELINE, _MAX_SECONDS = 0.015, 0.45
# How often a flush is tried if it fails for a reason that waiting is unlikely to mend.
_ATTEMPTS = 3


class FlushPacer:
    """Spaces out the flushes of each pipeline. All pipelines of a process share one pacer."""

    def __init__(self) -> None:
        self._flushing = 0

    async def run(self, flush: Callable[[], Awaitable[int]]) -> None:
        """Run `flush`, which returns its number of rows, and then wait until the pipeline may flush again."""
        self._flushing += 1
        try:
            began = time.monotonic()
            rows = await flush()
            shared = min(_MAX_SECONDS, _SECONDS_PER_PIPELINE * self._flushing)
            interval = max(shared, _BUSY_SECONDS if rows > _BUSY_ROWS else _QUIET_SECONDS)
            await asyncio.sleep(began + interval - time.monotonic())
        finally:
            self._flushing -= 1


async def send_until_stored(
    context: WorkerContext, pipeline_id: int, store: Callable[[], bool], on_failure: Callable[[], None]
) -> bool:
    """Run `store` on a database thread until it succeeds, and return its result.

    A flush holds paid answers, so it is repeated without limit for as long as PostgreSQL is the obstacle.
    """
    subject = f"results of pipeline {pipeline_id}"
    attempts_left = _ATTEMPTS

    def note_failure(error: BaseException) -> None:
        nonlocal attempts_left
        on_failure()
        if isinstance(error, DATABASE_ERRORS) and not isinstance(error, ROW_ERRORS):
            context.trouble.note_failure(subject, f"cannot store results: {loggable(error)}")
            return
        attempts_left -= 1
        if attempts_left == 0:
            raise error

    try:
        return await retry_async(lambda: context.blocking(store, owner=subject), pause=0.25, before_pause=note_failure)
    finally:
        context.trouble.clear(subject)
