"""One pipeline in one process. It takes a chunk whenever it has room, and gives back whatever would have to wait."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial

from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.db.errors import DATABASE_ERRORS, is_lock_timeout, is_outage, loggable
from registry.queue import chunks, trials
from registry.queue.outcomes import Dead, Wait
from registry.spend import budgets
from registry.state import failures, leases
from workers.calls import prepare, work
from workers.calls.caller import Caller
from workers.calls.results import ResultBuffer
from workers.calls.scheduler import CallScheduler
from workers.calls.work import Call, Chunk, PreparedPipeline
from workers.containment import contained
from workers.context import MAX_REQUEST_BYTES, WorkerContext

log = logging.getLogger(__name__)

MAX_CHUNK_ROWS = 2000
_FIRST_ROWS = 64
_CHUNK_BYTES = 8_000_000
# What a lane may hold even when the others have used up the process's memory.
_OWN_BYTES = 1_000_000
_REVIEW_SECONDS = 0.25
# A call that has had no permit for this long goes back, to be read afresh. One that follows
# from an earlier call waits longer, since that call would be made again.
_PATIENCE_SECONDS, _FOLLOW_UP_SECONDS = 2, 120


class PipelineExecutor:
    def __init__(self, context: WorkerContext, pipeline_id: int, *, is_trial: bool, earlier_failures: int = 0) -> None:
        """Trials have a lane of their own, so that their failures pass no judgement on live rows.

        `earlier_failures` counts the pipeline's lanes that have failed in a row in this process.
        """
        self._context = context
        self._id = pipeline_id
        self._is_trial = is_trial
        self._wake = asyncio.Event()
        self.wake = self._wake.set
        self._results = ResultBuffer(context, pipeline_id, self._flushed, self._failed)
        self._caller = Caller(context, self._results, self)
        self._prepared: PreparedPipeline | None = None
        # One for each provider that the pipeline has named. Calls that an edit overtook finish on the old one.
        self._schedulers: dict[str, CallScheduler] = {}
        self._offers: list[int] = []
        self.offered_at = 0.0
        self._unfunded: list[Call] = []
        self._is_working = False
        self._is_halted = False
        self._rest_until = self._reviewed_at = 0.0
        self._rows_per_call = 1.0
        self._bytes_per_row = 1.0
        self._opened_at = time.monotonic()
        self.failures = earlier_failures
        # Set once a lane that failed has given its work back: the time from which a new lane may take its place.
        self.replace_at: float | None = None
        self._tasks = [context.spawn(self._run()), context.spawn(self._results.run())]

    @property
    def chunks(self) -> Iterable[Chunk]:
        return self._results.chunks.values()

    @property
    def is_idle(self) -> bool:
        if self._results.has_failed:
            return self.replace_at is not None
        return self._results.is_empty and not self._is_working and not self._offers

    def offer(self, offer_id: int) -> None:
        if self._results.has_failed:
            return  # The offer lapses, and beat makes another.
        self._offers.append(offer_id)
        self.offered_at = time.monotonic()
        self.wake()

    def follow_up(self, call: Call) -> None:
        call.queued_at = time.monotonic()
        self._unfunded.append(call)
        self.wake()

    def slow_down(self, call: Call, seconds: float) -> None:
        self._scheduler(call.chunk.prepared).slow_down(seconds)

    def halt(self) -> None:
        """The breaker is opening. Nothing is started or taken until PostgreSQL knows."""
        self._is_halted = True
        self._give_back(lambda call: True)
        self._caller.dismiss_doubts()

    def abandon(self) -> None:
        with contained(self._results.fail):
            self.halt()
        for scheduler in self._schedulers.values():
            scheduler.abandon()

    def close(self) -> None:
        self.abandon()
        for task in self._tasks:
            task.cancel()

    def _flushed(self, breaker_opened: bool) -> None:
        if breaker_opened:
            self._give_back(_is_fresh)
        self._is_halted &= self._results.flush.pause is not None or self._results.has_failed
        self.wake()

    def _failed(self, error: BaseException) -> None:
        self._is_halted = True
        self.wake()
        self._context.spawn(self._close_after_failure(error))

    async def _close_after_failure(self, error: BaseException) -> None:
        """The calls in flight are paid for, so they finish and are stored. Then all that is left goes back."""
        context, results = self._context, self._results
        log_only = partial(failures.write_to_log, self._id, "closing a lane")
        with contained(log_only):
            await context.blocking(self._record_failure, error, list(self.chunks))
        while True:
            with contained(results.fail):
                self.halt()
            if not self._is_working and not results.in_flight and results.is_flushed:
                break
            await asyncio.sleep(_REVIEW_SECONDS / 5)
        self.close()
        with contained(log_only):
            # If this fails, the leases expire, since the heartbeat no longer renews them.
            await context.blocking(self._release, list(self.chunks))
        results.discard()
        self.replace_at = time.monotonic() + self._count_failure()

    def _record_failure(self, error: BaseException, open_chunks: list[Chunk]) -> None:
        if not self._is_trial:
            failures.record(self._context.db, self._id, "chunk", error)
            return
        failures.write_to_log(self._id, "trial", error)
        with self._context.db.transaction() as tx:
            for trial_id in {chunk.prepared.trial_id for chunk in open_chunks if chunk.prepared.trial_id}:
                trials.fail(tx, trial_id, failures.describe(error))

    def _release(self, open_chunks: list[Chunk]) -> None:
        """The rows that are still claimed are those that the failure struck, so each has a crash counted against it."""
        with self._context.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            held = list(leases.fence(tx, [chunk.lease for chunk in open_chunks]))
            if not self._results.has_lost_receipts:
                budgets.release_unused(tx, held)
            leases.release(tx, held, [self._id], crashes=1)

    def _count_failure(self) -> float:
        """Returns the seconds for which the pipeline rests in this process. They double with each failure in a row."""
        settings = self._context.settings
        if time.monotonic() - self._opened_at > settings.max_probe_seconds:
            self.failures = 0
        self.failures += 1
        return float(min(settings.max_probe_seconds, settings.probe_seconds * 2 ** min(self.failures - 1, 20)))

    def _scheduler(self, prepared: PreparedPipeline) -> CallScheduler:
        provider = prepared.recipe.provider
        if provider not in self._schedulers:
            self._schedulers[provider] = CallScheduler(self._context, self._results, self._caller, prepared, self.wake)
        return self._schedulers[provider]

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            timer = None if self.is_idle else loop.call_later(_REVIEW_SECONDS / 2, self.wake)
            await self._wake.wait()
            self._wake.clear()
            if timer:
                timer.cancel()
            if self._results.has_failed:
                return
            self._is_working = True
            with contained(self._results.fail):
                await self._step_or_rest()
            self._is_working = False

    async def _step_or_rest(self) -> None:
        try:
            await self._step()
        except DATABASE_ERRORS as error:
            self._rest_until = time.monotonic() + 1
            if not (is_lock_timeout(error) or is_outage(error)):
                self._results.error(f"reading: {loggable(error)}")
                log.warning("chunk failed", extra={"pipeline_id": self._id, "error": loggable(error)})
            await asyncio.sleep(_REVIEW_SECONDS)

    async def _step(self) -> None:
        if self._context.is_stopping:
            self._give_back(_is_fresh)
            self._caller.dismiss_doubts()
        if time.monotonic() - self._reviewed_at > _REVIEW_SECONDS:
            await self._review()
        self._probe_if_wanted()
        if self._unfunded:
            await self._fund()
        if self._offers and (rows := self._room()):
            await self._fill(self._offers.pop(), rows)
        # The newest offer is kept for the moment that there is room. Another worker may have room for the rest.
        if spare := self._offers[: -1 if self._context.takes_work else None]:
            del self._offers[: len(spare)]
            await self._context.blocking(self._decline, spare)

    def _decline(self, offer_ids: list[int]) -> None:
        with self._context.db.transaction() as tx:
            leases.decline(tx, offer_ids)

    async def _review(self) -> None:
        """Waiting calls are queued work too: a pause, a cancel or a disable takes them back."""
        now = self._reviewed_at = time.monotonic()
        if self._unfunded or any(
            scheduler.longest_wait() > _PATIENCE_SECONDS for scheduler in self._schedulers.values()
        ):
            self._give_back(lambda call: now - call.queued_at > _patience(call))
        if any(scheduler.waiting for scheduler in self._schedulers.values()):
            trial_ids = [chunk.prepared.trial_id for chunk in self.chunks]
            is_active, stopped_runs = await self._context.blocking(self._still_wanted, trial_ids)

            def is_wanted(call: Call) -> bool:
                if call.is_live:
                    return is_active or call.chunk.is_probe
                return (is_active or call.chunk.is_probe) and call.requests[0].claims[0].backfill_id not in stopped_runs

            if stopped_runs or not is_active:
                self._give_back(lambda call: _is_fresh(call) and not is_wanted(call))
        for scheduler in self._schedulers.values():
            scheduler.nudge()

    def _still_wanted(self, trial_ids: list[int | None]) -> tuple[bool, list[int]]:
        with self._context.db.transaction() as tx:
            return (trials.are_wanted(tx, trial_ids), []) if self._is_trial else chunks.still_wanted(tx, self._id)

    def _give_back(self, unwanted: Callable[[Call], bool]) -> None:
        calls = [call for call in self._unfunded if unwanted(call)]
        self._unfunded = [call for call in self._unfunded if not unwanted(call)]
        for call in calls + [call for scheduler in self._schedulers.values() for call in scheduler.remove(unwanted)]:
            self._caller.give_back(call)

    def _probe_if_wanted(self) -> None:
        attributor = self._caller.attributor
        if attributor.doubts:
            chunk = attributor.doubts[0].call.chunk
            scheduler = self._scheduler(chunk.prepared)
            if attributor.wants_a_probe(scheduler.flying, scheduler.last_start):
                self._caller.probe(chunk)

    async def _fund(self) -> None:
        calls, self._unfunded = self._unfunded, []
        may_find_room = True
        try:
            may_find_room = await self._context.blocking(prepare.fund, self._context.db, calls)
        finally:
            for call in calls:
                if self._is_halted or call.chunk.is_lost or not (call.reservation_id or may_find_room):
                    self._caller.give_back(call, _REVIEW_SECONDS)
                elif call.reservation_id:
                    self._scheduler(call.chunk.prepared).add([call])
                else:
                    self._unfunded.append(call)

    def _room(self) -> int:
        """The rows that the next chunk should hold."""
        context = self._context
        if not context.takes_work or self._is_halted or self._unfunded or self._results.is_behind:
            return 0
        if time.monotonic() < self._rest_until or self._caller.attributor.is_halting or not self._free_bytes():
            return 0
        calls = self._scheduler(self._prepared).room() if self._prepared else _FIRST_ROWS
        rows = min(MAX_CHUNK_ROWS, calls * self._rows_per_call, 1 + self._free_bytes() / self._bytes_per_row)
        return round(rows)

    def _free_bytes(self) -> int:
        shared, own = MAX_REQUEST_BYTES - self._context.request_bytes, _OWN_BYTES - self._results.request_bytes
        return max(0, min(_CHUNK_BYTES, max(shared, own)))

    async def _fill(self, offer_id: int, rows: int) -> None:
        context, results = self._context, self._results
        # Suspects are tried one chunk at a time, so that the next crash tells something.
        suspects = not any(chunk.has_suspects for chunk in self.chunks)
        offer = context.db, context.process.id, offer_id, self._id
        if self._is_trial:
            opened = await context.blocking(prepare.open_trial, *offer)
        else:
            opened = await context.blocking(prepare.open_chunk, *offer, self._prepared, rows, suspects)
        if opened is None:
            return
        chunk = results.chunks[opened.chunk.lease.id] = opened.chunk
        scheduler = self._scheduler(chunk.prepared)
        self._prepared = scheduler.prepared = chunk.prepared
        scheduler.shares_provider = opened.situation.shares_provider
        if chunk.tests_the_provider:
            self._caller.probe(chunk)
            return
        try:
            chunk_rows = await context.blocking(
                prepare.prepare, context.db, opened, max(1, self._free_bytes()), owner=self._id
            )
        except asyncio.CancelledError:
            raise
        except BaseException:
            for claim in opened.claims:
                results.outcome(chunk, Wait(claim))
            raise
        self._dispatch(chunk, chunk_rows)
        # Rows that need no call cost so little that chunks may grow, until most of their rows need one again.
        served = len(opened.claims) - sum(isinstance(outcome, Wait) for outcome in chunk_rows.outcomes)
        calls = len(chunk_rows.calls) + len(chunk_rows.unfunded)
        least = chunk.prepared.plan.limits.rows_per_call
        self._rows_per_call = max(least, served / calls if calls else min(MAX_CHUNK_ROWS, 4 * self._rows_per_call))
        self._bytes_per_row = chunk_rows.bytes_per_row + chunk.prepared.request_builder.fixed_bytes
        if not calls and len(opened.claims) < rows:
            self._rows_per_call = least

    def _dispatch(self, chunk: Chunk, chunk_rows: prepare.ChunkRows) -> None:
        results = self._results
        results.hold(chunk_rows.asked_elsewhere)
        results.hold(
            request
            for request, _ in [*chunk_rows.known, *chunk_rows.over_budget, *chunk_rows.parked, *chunk_rows.replied]
        )
        results.hold(request for call in chunk_rows.calls + chunk_rows.unfunded for request in call.requests)
        for outcome in chunk_rows.outcomes:
            results.outcome(chunk, outcome)
        for request, fields in chunk_rows.known:
            results.answer(chunk, request, fields, is_new=False)
        for request, fault in chunk_rows.over_budget:
            results.unanswered(chunk, request, partial(Dead, stage="request", error=fault))
        for request, batch_id in chunk_rows.parked:
            results.unanswered(chunk, request, partial(Wait, seconds=_REVIEW_SECONDS, batch_id=batch_id))
        for request, reply in chunk_rows.replied:
            self._caller.replay(work.single(chunk, request), reply)
        for request in chunk_rows.asked_elsewhere:
            results.postpone(chunk, request, _REVIEW_SECONDS)
        for call in chunk_rows.unfunded + (chunk_rows.calls if self._is_halted else []):
            self._caller.give_back(call)
        if chunk_rows.unfunded and not chunk_rows.calls:
            self._rest_until = time.monotonic() + _REVIEW_SECONDS / 2
        if chunk_rows.calls and not self._is_halted:
            self._scheduler(chunk.prepared).add(chunk_rows.calls)


def _is_fresh(call: Call) -> bool:
    """Whether giving it back loses nothing."""
    return bool(call.requests) and not call.is_repair


def _patience(call: Call) -> float:
    return _PATIENCE_SECONDS if _is_fresh(call) and not (call.is_split or call.refusals) else _FOLLOW_UP_SECONDS
