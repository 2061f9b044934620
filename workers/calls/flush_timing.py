"""When flushes are sent, and how often a flush that fails is repeated."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from registry.db.errors import DATABASE_ERRORS, ROW_ERRORS, loggable
from registry.db.retries import retry_async
from workers.calls.results import ResultBuffer
from workers.context import WorkerContext

# From the start of one flush to the next: short for latency, and longer under load, where flushes cost most.
_QUIET_SECONDS, _BUSY_SECONDS, _BUSY_ROWS = 0.02, 0.1, 50
# Most of a flush's cost is fixed, so the interval also grows with the number of pipelines that are flushing.
_SECONDS_PER_PIPELINE, _MAX_SECONDS = 0.015, 0.45
# The busy interval grows with a flush's rows, which takes it to its maximum above 2,500 rows a second.
_SECONDS_PER_ROW, _MAX_BUSY_SECONDS = 0.0004, 0.3
# How often a flush is tried if it fails for a reason that waiting is unlikely to mend.
_ATTEMPTS = 3


class FlushPacer:
    """Spaces out the flushes of each pipeline. All pipelines of a process share one pacer."""

    def __init__(self) -> None:
        self._flushing = 0

    async def run(self, flush: Callable[[], Awaitable[int]], results: ResultBuffer, *, is_backfilling: bool) -> None:
        """Run `flush`, which returns its number of rows, and then wait until the pipeline may flush again."""
        self._flushing += 1
        try:
            if is_backfilling and self._flushing > 1:
                # Otherwise each turn of each pipeline would begin with flushes of a few rows.
                await _gather(results, until=results.first_result_at + _MAX_BUSY_SECONDS)
            began = time.monotonic()
            rows = await flush()
            shared = min(_MAX_SECONDS, _SECONDS_PER_PIPELINE * self._flushing)
            await asyncio.sleep(began + max(shared, _QUIET_SECONDS) - time.monotonic())
            if rows > _BUSY_ROWS:
                interval = min(_MAX_BUSY_SECONDS, max(_BUSY_SECONDS, _SECONDS_PER_ROW * rows))
                await _gather(results, until=began + interval)
        finally:
            self._flushing -= 1


async def _gather(results: ResultBuffer, *, until: float) -> None:
    """Let results collect until this time, or until no further result can come."""
    with suppress(TimeoutError):
        async with asyncio.timeout(until - time.monotonic()):
            await results.has_all_results.wait()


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
