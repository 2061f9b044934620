"""Everything that a lane has learnt, on its way into PostgreSQL in small flushes."""

import asyncio
import time
from collections.abc import Callable, Iterable

from registry.db.errors import (
    DATABASE_ERRORS,
    ROW_ERRORS,
    loggable,
)
from registry.providers.pricing import NOTHING, Cost
from registry.queue.outcomes import Claim, Dead, Outcome, Wait
from registry.state.pipelines import PauseCause
from registry.transforms.chat.answers import Fields
from registry.transforms.chat.triage import Request
from workers.calls import flushes
from workers.calls.flushes import Answer, Flush
from workers.calls.work import Call, Chunk, PreparedPipeline
from workers.containment import contained
from workers.context import WorkerContext

# Seconds from the start of one flush to the next: short for latency, and longer under load, where flushes cost most.
_QUIET_PACE, _BUSY_PACE, _BUSY_ROWS = 0.02, 0.1, 50
# Most of what a flush costs is fixed, so each lane slows its pace with the number that are flushing.
_PACE_PER_LANE, _SLOWEST_PACE = 0.015, 0.45
# No call starts while an answer has waited for longer, so a hard kill loses no more than the last second's.
_BEHIND_SECONDS = 0.7
# How often a flush is tried if it fails for a reason that waiting is unlikely to mend.
_ATTEMPTS = 3


class ResultBuffer:
    def __init__(
        self,
        context: WorkerContext,
        pipeline_id: int,
        flushed: Callable[[bool], None],
        failed: Callable[[BaseException], None],
    ) -> None:
        """`flushed` learns after each flush whether the breaker opened. `failed` learns of the lane's first failure."""
        self._context = context
        self._pipeline_id = pipeline_id
        self._flushed = flushed
        self._failed = failed
        self.has_failed = False
        self.has_lost_receipts = False
        self.chunks: dict[int, Chunk] = {}
        self.request_bytes = 0
        self.flush = Flush()
        self._sending: Flush | None = None
        self._number = 0
        self._wake = asyncio.Event()
        self.is_stuck = False
        self.in_flight = 0

    @property
    def is_empty(self) -> bool:
        return not self.chunks and self.is_flushed

    @property
    def is_flushed(self) -> bool:
        return not self._sending and not self._wake.is_set()

    @property
    def is_behind(self) -> bool:
        """Failures alone hold calls back too, until the breaker has seen them."""
        oldest = self._sending or self.flush
        failures = self.flush.failures + (self._sending.failures if self._sending else 0)
        return (
            self.is_stuck
            or (oldest.began_at > 0 and time.monotonic() - oldest.began_at > _BEHIND_SECONDS)
            or (failures >= self._context.settings.breaker_min_sample and not self.flush.answers)
        )

    def hold(self, requests: Iterable[Request]) -> None:
        """Count these asks' memory until they come back."""
        size = sum(len(request.body) for request in requests)
        self.request_bytes += size
        self._context.request_bytes += size

    def outcome(self, chunk: Chunk, outcome: Outcome) -> None:
        self.flush.outcomes.append(outcome)
        self.flush.failures += type(outcome) is Dead
        self.close(chunk, 1)

    def answer(self, chunk: Chunk, request: Request, fields: Fields, *, is_new: bool) -> None:
        self.flush.answers.append(Answer(request.hash, request.claims, fields, is_new))
        self._let_go(request)
        self.close(chunk, len(request.claims))

    def unanswered(self, chunk: Chunk, request: Request, outcome_of: Callable[[Claim], Outcome] = Wait) -> None:
        self.flush.withdrawn.append(request.hash)
        self._let_go(request)
        for claim in request.claims:
            self.outcome(chunk, outcome_of(claim))

    def postpone(self, chunk: Chunk, request: Request, seconds: float) -> None:
        """For an ask whose question is somebody else's, who may be another chunk of this very lane."""
        self._let_go(request)
        for claim in request.claims:
            self.outcome(chunk, Wait(claim, seconds))

    def receipt(self, call: Call, billed: Cost = NOTHING) -> None:
        """Release what was reserved for the call. Its asks, if it has any, keep their chunk open."""
        self.flush.receipts[call.reservation_id].append((call.worst, billed))
        call.reservation_id = 0
        self._touch()

    def pause(self, prepared: PreparedPipeline, cause: PauseCause, reason: str, not_for: float) -> None:
        self.flush.pause = (prepared, cause, reason, not_for)
        self._touch()

    def recovered(self, prepared: PreparedPipeline) -> None:
        self.flush.recovered = prepared
        self._touch()

    def error(self, text: str) -> None:
        self.flush.last_error = text
        self.flush.errors += 1
        self._touch()

    def fail(self, error: BaseException) -> None:
        """Report an exception after which the lane's counts cannot be trusted. Results are still stored."""
        if not self.has_failed:
            self.has_failed = True
            self._failed(error)

    def close(self, chunk: Chunk, count: int) -> None:
        chunk.open -= count
        if not chunk.open:
            self.flush.ended.append(chunk.lease.id)
        self._touch()

    def discard(self) -> None:
        """Forget the chunks of a lane that has failed."""
        for chunk in self.chunks.values():
            self._context.recovery.remember(chunk)
        self.chunks.clear()
        self._context.request_bytes -= self.request_bytes
        self.request_bytes = 0

    def _let_go(self, request: Request) -> None:
        self.request_bytes -= len(request.body)
        self._context.request_bytes -= len(request.body)

    def _touch(self) -> None:
        if not self.flush.began_at:
            self.flush.began_at = time.monotonic()
            self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            self._context.flushing += 1
            try:
                began, rows = time.monotonic(), 0
                with contained(self._lose_flush):
                    rows = await self._flush()
                shared = min(_SLOWEST_PACE, _PACE_PER_LANE * self._context.flushing)
                pace = max(shared, _BUSY_PACE if rows > _BUSY_ROWS else _QUIET_PACE)
                await asyncio.sleep(began + pace - time.monotonic())
            finally:
                self._context.flushing -= 1

    def _lose_flush(self, error: BaseException) -> None:
        self._sending = None
        self.has_lost_receipts = True
        self.fail(error)

    async def _flush(self) -> int:
        """Returns its rows."""
        flush, self.flush = self.flush, Flush()
        self._sending = flush
        self._number += 1
        flush.number, flush.in_flight, flush.chunks = self._number, self.in_flight, dict(self.chunks)
        if self.has_failed:
            # A chunk may look finished and still have claims. The lane releases its leases together with those.
            flush.ended.clear()
        opened = await self._send(flush)
        for lease_id in flush.ended:
            self._context.recovery.remember(self.chunks[lease_id])
            del self.chunks[lease_id]
        self._sending = None
        self._flushed(opened)
        return len(flush.answers) + len(flush.outcomes)

    async def _send(self, flush: Flush) -> bool:
        """It holds paid answers, so it is sent for as long as PostgreSQL is what keeps it from arriving."""
        trouble, subject = self._context.trouble, f"outbox {self._pipeline_id}"
        attempts_left = _ATTEMPTS
        try:
            while True:
                try:
                    return await self._context.blocking(
                        flushes.send, self._context.db, self._pipeline_id, flush, owner=subject
                    )
                except Exception as error:
                    self.is_stuck = True
                    if isinstance(error, DATABASE_ERRORS) and not isinstance(error, ROW_ERRORS):
                        trouble.note(subject, f"cannot store results: {loggable(error)}")
                    elif not (attempts_left := attempts_left - 1):
                        raise
                await asyncio.sleep(0.25)
        finally:
            self.is_stuck = False
            trouble.clear(subject)
