"""Driving one pipeline's executor: when it takes a chunk, flushes, gives calls back, and closes after a failure."""

import asyncio
import logging
import time
from collections.abc import Mapping
from functools import partial

from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.db.errors import DATABASE_ERRORS, is_lock_timeout, is_outage, loggable
from registry.queue import chunks, releases, trials
from registry.spend import reservations
from registry.state import failures, leases
from registry.state.leases import Offer
from workers.calls.executor import PipelineExecutor
from workers.calls.flush_timing import FlushPacer
from workers.calls.turns import Turns
from workers.calls.work import Call, Chunk
from workers.containment import FailureLatch, contained
from workers.context import WorkerContext
from workers.limits.memory import RequestMemory

log = logging.getLogger(__name__)

# How often the waiting calls are checked for whether they are still wanted.
_REVIEW_SECONDS = 0.25
_REST_AFTER_ERROR_SECONDS = 1


class ExecutorSupervisor:
    """Runs the tasks of one executor. It takes a chunk whenever there is room, and gives back what would have to wait.

    After an unexpected exception the executor's counts cannot be trusted. The supervisor then stores what has been
    paid for, releases the rest, and sets `closed_at`.
    """

    def __init__(
        self,
        context: WorkerContext,
        pipeline_id: int,
        memory: RequestMemory,
        pacer: FlushPacer,
        turns_by_provider: Mapping[str, Turns],
        *,
        is_trial: bool,
    ) -> None:
        self._context = context
        self._pipeline_id = pipeline_id
        self._is_trial = is_trial
        self._pacer = pacer
        self._turns_by_provider = turns_by_provider
        # Those in which it has last asked for a turn.
        self._turns = Turns()
        self._wake = asyncio.Event()
        self._failure = FailureLatch()
        self._executor = PipelineExecutor(context, pipeline_id, memory, self._failure, self._wake)
        self._offers: list[Offer] = []
        self._is_working = self._awaits_thread = False
        self._reviewed_at = 0.0
        self.opened_at = self.offered_at = time.monotonic()
        self.closed_at: float | None = None
        self._tasks = [context.tasks.spawn(self._work_forever()), context.tasks.spawn(self._flush_forever())]
        self._cleanup = context.tasks.spawn(self._close_after_failure())

    @property
    def chunks(self) -> list[Chunk]:
        return self._executor.results.chunks

    @property
    def is_idle(self) -> bool:
        if self._failure.has_failed:
            return self.closed_at is not None
        return self._executor.results.is_empty and not self._is_working and not self._offers

    @property
    def offer_in_line(self) -> Offer | None:
        """The offer that it keeps while it waits for a turn, or for a database thread."""
        is_in_line = self._awaits_thread or self.wake in self._turns.line
        return self._offers[-1] if self._offers and is_in_line else None

    @property
    def has_backfill_backlog(self) -> bool:
        return bool(self._executor.backlog and not self._executor.backlog.is_live)

    def go_out_of_turn(self) -> None:
        self._executor.backlog = None
        self.wake()

    def offer(self, offer: Offer) -> None:
        if self._failure.has_failed:
            return  # The offer lapses, and beat makes another.
        self._offers.append(offer)
        self.offered_at = time.monotonic()
        self.wake()

    def wake(self) -> None:
        self._wake.set()

    def abandon(self) -> None:
        with contained(self._failure.report):
            self._executor.abandon()

    def close(self) -> None:
        """End the tasks of a supervisor that is idle."""
        self._cleanup.cancel()
        self._stop_tasks()

    def _stop_tasks(self) -> None:
        self.abandon()
        for task in self._tasks:
            task.cancel()

    async def _work_forever(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            is_resting = self.is_idle or (self.offer_in_line and self._executor.results.is_empty)
            timer = None if is_resting else loop.call_later(_REVIEW_SECONDS / 2, self.wake)
            await self._wake.wait()
            self._wake.clear()
            if timer:
                timer.cancel()
            if self._failure.has_failed:
                return
            self._is_working = True
            with contained(self._failure.report):
                await self._work_or_rest()
            self._is_working = False

    async def _work_or_rest(self) -> None:
        try:
            await self._work()
        except DATABASE_ERRORS as error:
            self._executor.rest(_REST_AFTER_ERROR_SECONDS)
            if not (is_lock_timeout(error) or is_outage(error)):
                self._executor.results.add_error(f"reading: {loggable(error)}")
                log.warning("chunk failed", extra={"pipeline_id": self._pipeline_id, "error": loggable(error)})
            await asyncio.sleep(_REVIEW_SECONDS)

    async def _work(self) -> None:
        context, executor = self._context, self._executor
        if context.is_stopping:
            executor.applier.give_back_waiting(lambda call: call.is_fresh)
        if time.monotonic() - self._reviewed_at > _REVIEW_SECONDS:
            await self._review_waiting_calls()
        executor.applier.probe_if_needed()
        if executor.calls.needs_budget:
            await executor.reserve_follow_ups()
        if rows := self._rows_to_take():
            if not executor.backlog:
                await self._wait_for_thread()
            await executor.take_chunk(self._offers.pop(), rows, self.offer)
        # The newest offer is kept until there is room. Another worker may have room for the other offers now.
        if spare := self._offers[: -1 if context.takes_work else None]:
            del self._offers[: len(spare)]
            await context.blocking(self._decline, spare)

    async def _wait_for_thread(self) -> None:
        self._awaits_thread = True
        try:
            await self._context.threads.wait_for_room()
        finally:
            self._awaits_thread = False

    def _rows_to_take(self) -> int:
        """Return the size of the chunk to take now, or 0. A pipeline with a backlog may have to wait for its turn."""
        executor, now = self._executor, time.monotonic()
        if not executor.calls.needs_permits:
            self._turns.finish(self.wake, now)
        rows = executor.room() if self._offers and self._context.takes_work else 0
        if not rows or not executor.backlog:
            self._turns.withdraw(self.wake, now)
            return rows
        self._turns = self._turns_by_provider[executor.backlog.provider]
        return executor.room(self._turns.least_calls) if self._turns.take(self.wake, now) else 0

    def _decline(self, offers: list[Offer]) -> None:
        with self._context.db.transaction() as tx:
            leases.decline(tx, [offer.id for offer in offers])

    async def _review_waiting_calls(self) -> None:
        """Give back the calls that have waited too long, and those that a pause, a cancel or a disable has stopped."""
        executor = self._executor
        self._reviewed_at = time.monotonic()
        executor.applier.give_back(executor.calls.remove_overdue(self._reviewed_at))
        if executor.calls.needs_permits:
            trial_ids = [chunk.prepared.trial_id for chunk in self.chunks]
            model, stopped_backfills = await self._context.blocking(self._still_wanted, trial_ids)

            def is_wanted(call: Call) -> bool:
                is_stopped = not call.is_live and call.requests[0].claims[0].backfill_id in stopped_backfills
                return (call.chunk.fallback == model or call.chunk.is_probe) and not is_stopped

            if stopped_backfills or any(chunk.fallback != model for chunk in self.chunks):
                executor.applier.give_back(executor.calls.remove(lambda call: call.is_fresh and not is_wanted(call)))
        executor.calls.request_permits()

    def _still_wanted(self, trial_ids: list[int | None]) -> tuple[int | None, list[int]]:
        with self._context.db.transaction() as tx:
            if self._is_trial:
                return 0 if trials.are_wanted(tx, trial_ids) else None, []
            return chunks.still_wanted(tx, self._pipeline_id)

    async def _flush_forever(self) -> None:
        """This goes on after a failure, so that the answers of the calls in flight are still stored."""
        executor = self._executor
        while True:
            await executor.results.wait_for_results()
            await self._pacer.run(self._flush, executor.results, is_backfilling=executor.is_backfilling)

    async def _flush(self) -> int:
        with contained(self._lose_flush):
            return await self._executor.flush()
        return 0

    def _lose_flush(self, error: BaseException) -> None:
        self._executor.results.lose_flush()
        self._failure.report(error)

    async def _close_after_failure(self) -> None:
        """Wait for a failure. The calls in flight are paid for, so they finish and are stored. The rest goes back."""
        error = await self._failure.wait()
        context, executor = self._context, self._executor
        log_only = partial(failures.write_to_log, self._pipeline_id, "closing an executor")
        with contained(log_only):
            await context.blocking(self._record_failure, error, self.chunks)
        while True:
            with contained(self._failure.report):
                executor.applier.give_back_waiting()
            if not self._is_working and not executor.calls.in_flight and executor.results.is_flushed:
                break
            await asyncio.sleep(_REVIEW_SECONDS / 5)
        self._stop_tasks()
        with contained(log_only):
            # If this fails, the leases expire, because the heartbeat no longer renews them.
            await context.blocking(self._release, self.chunks)
        for chunk in executor.results.discard():
            context.recovery.remember(chunk)
        self.closed_at = time.monotonic()

    def _record_failure(self, error: BaseException, open_chunks: list[Chunk]) -> None:
        if not self._is_trial:
            failures.record(self._context.db, self._pipeline_id, "chunk", error)
            return
        failures.write_to_log(self._pipeline_id, "trial", error)
        with self._context.db.transaction() as tx:
            for trial_id in {chunk.prepared.trial_id for chunk in open_chunks if chunk.prepared.trial_id}:
                trials.fail(tx, trial_id, failures.describe(error))

    def _release(self, open_chunks: list[Chunk]) -> None:
        """The rows that are still claimed are those that the failure struck, so a crash is counted against each."""
        with self._context.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            held = list(leases.fence(tx, [chunk.lease for chunk in open_chunks]))
            if not self._executor.results.has_lost_receipts:
                reservations.release_unused(tx, held)
            releases.release(tx, held, [self._pipeline_id], crashes=1)
