"""Collecting the results of one pipeline's calls until the next flush stores them. No I/O."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from registry.providers.pricing import NOTHING, Cost
from registry.queue.outcomes import Claim, Dead, Outcome, Wait
from registry.spend.token_stats import TokenStats
from registry.state.counters import CallOutcome
from registry.state.pipelines import PauseCause
from registry.transforms.per_row.triage import Request
from workers.calls.decisions import Answer
from workers.calls.work import Call, Chunk, PreparedPipeline
from workers.limits.memory import RequestMemory

# No call starts while an answer has waited for longer, so a hard kill loses no more than a second's worth of answers.
_BEHIND_SECONDS = 0.7


class BreakerOpening(NamedTuple):
    prepared: PreparedPipeline
    cause: PauseCause
    reason: str
    # The provider asked for no calls for this long.
    retry_after: float


@dataclass
class Flush:
    """The results that are stored together. Only `ResultBuffer` changes a flush."""

    answers: list[Answer] = field(default_factory=list)
    # Those of the rows that have no answer to write.
    outcomes: list[Outcome] = field(default_factory=list)
    # For each reservation, what its calls could have cost and what they did cost.
    receipts: defaultdict[int, list[tuple[Cost, Cost]]] = field(default_factory=lambda: defaultdict(list))
    # Each call's outcome and seconds.
    calls: list[tuple[CallOutcome, float]] = field(default_factory=list)
    token_stats: defaultdict[str, TokenStats] = field(default_factory=lambda: defaultdict(TokenStats))
    # The hashes of announced requests that ended without an answer.
    withdrawn: list[str] = field(default_factory=list)
    # The leases whose last results are in this flush.
    ended: list[int] = field(default_factory=list)
    opens_breaker: BreakerOpening | None = None
    closes_breaker: PreparedPipeline | None = None
    last_error: str | None = None
    errors: int = 0
    # Dead letters and failed attempts.
    failures: int = 0
    # Calls were ready, none was in flight, and the rate limiter gave no permit.
    is_rate_limited: bool = False
    first_result_at: float = 0

    # These are set when the flush is taken.
    number: int = 0
    in_flight: int = 0
    chunks: dict[int, Chunk] = field(default_factory=dict)


class ResultBuffer:
    """Fills one flush while the previous flush is being stored, and notices when a chunk's last row has ended."""

    def __init__(self, memory: RequestMemory, breaker_min_sample: int) -> None:
        self._memory = memory
        self._breaker_min_sample = breaker_min_sample
        self._chunks: dict[int, Chunk] = {}
        # For each chunk, the claims and probes that have no result yet. Its lease ends with the last of them.
        self._unfinished: dict[Chunk, int] = {}
        self._filling = Flush()
        self._sending: Flush | None = None
        self._flushes = 0
        self._has_results = asyncio.Event()
        # It is set while every row of the open chunks has its result.
        self.has_all_results = asyncio.Event()
        # The flush that is being sent has failed at least once.
        self.is_stuck = False
        self.has_lost_receipts = False

    @property
    def chunks(self) -> list[Chunk]:
        """The chunks whose leases have not ended."""
        return list(self._chunks.values())

    @property
    def is_empty(self) -> bool:
        return not self._chunks and self.is_flushed

    @property
    def is_flushed(self) -> bool:
        return not self._sending and not self._has_results.is_set()

    @property
    def first_result_at(self) -> float:
        """When the oldest result came that no flush has taken yet."""
        return self._filling.first_result_at

    @property
    def is_opening_breaker(self) -> bool:
        """Whether a pause has been decided that PostgreSQL does not know of yet."""
        return bool(self._filling.opens_breaker or (self._sending and self._sending.opens_breaker))

    def is_behind(self, now: float) -> bool:
        """Whether calls must wait: results are stored too slowly, or many failures have not reached the breaker yet."""
        oldest = self._sending or self._filling
        failures = self._filling.failures + (self._sending.failures if self._sending else 0)
        return (
            self.is_stuck
            or (oldest.first_result_at > 0 and now - oldest.first_result_at > _BEHIND_SECONDS)
            or (failures >= self._breaker_min_sample and not self._filling.answers)
        )

    # What is expected

    def open_chunk(self, chunk: Chunk, claims: int) -> None:
        self._chunks[chunk.lease.id] = chunk
        self._unfinished[chunk] = claims
        self.has_all_results.clear()

    def open_probe(self, chunk: Chunk) -> None:
        """Keep the chunk's lease until `end_probe`."""
        self._unfinished[chunk] += 1

    def hold(self, requests: Iterable[Request]) -> None:
        """Count the memory of these requests until each has ended."""
        self._memory.add(sum(request.size for request in requests))

    # Results

    def add_answer(self, chunk: Chunk, answer: Answer) -> None:
        self._filling.answers.append(answer)
        self._memory.add(-answer.request_bytes)
        self._finish(chunk, len(answer.claims))

    def add_outcome(self, chunk: Chunk, outcome: Outcome) -> None:
        self._filling.outcomes.append(outcome)
        if type(outcome) is Dead:
            self._filling.failures += 1
        self._finish(chunk, 1)

    def withdraw(self, chunk: Chunk, request: Request, outcome_of: Callable[[Claim], Outcome]) -> None:
        """End a request without an answer, and withdraw its announcement so that other chunks may make it."""
        self._filling.withdrawn.append(request.hash)
        self._memory.add(-request.size)
        for claim in request.claims:
            self.add_outcome(chunk, outcome_of(claim))

    def postpone(self, chunk: Chunk, request: Request, seconds: float) -> None:
        """End a request that another chunk has announced. That may be a chunk of this buffer, so none is withdrawn."""
        self._memory.add(-request.size)
        for claim in request.claims:
            self.add_outcome(chunk, Wait(claim, seconds))

    def end_probe(self, chunk: Chunk) -> None:
        self._finish(chunk, 1)

    def add_receipt(self, call: Call, billed: Cost = NOTHING) -> None:
        """Replace the call's reservation with what it was billed. This does not end the call's requests."""
        self._filling.receipts[call.reservation_id].append((call.worst, billed))
        call.reservation_id = 0
        self._note_result()

    def count_call(self, call: Call, outcome: CallOutcome, seconds: float, sent_bytes: int, billed: Cost) -> None:
        """Count a call for the metrics and, if the provider reported its tokens, for later estimates."""
        self._filling.calls.append((outcome, seconds))
        if call.requests and billed is not call.worst and billed.calls and not billed.failed_calls:
            rows = 0 if call.is_repair else len(call.requests)
            self._filling.token_stats[call.chunk.prepared.request_builder.digest].note(rows, sent_bytes, billed)

    def count_failed_attempt(self) -> None:
        self._filling.failures += 1

    def add_error(self, text: str) -> None:
        self._filling.last_error = text
        self._filling.errors += 1
        self._note_result()

    def note_rate_limit(self) -> None:
        self._filling.is_rate_limited = True

    def open_breaker(self, opening: BreakerOpening) -> None:
        self._filling.opens_breaker = opening
        self._note_result()

    def close_breaker(self, prepared: PreparedPipeline) -> None:
        self._filling.closes_breaker = prepared
        self._note_result()

    def _finish(self, chunk: Chunk, count: int) -> None:
        self._unfinished[chunk] = left = self._unfinished[chunk] - count
        if not left:
            self._filling.ended.append(chunk.lease.id)
            if not any(self._unfinished.values()):
                self.has_all_results.set()
        self._note_result()

    def _note_result(self) -> None:
        if not self._filling.first_result_at:
            self._filling.first_result_at = time.monotonic()
            self._has_results.set()

    # Flushes, one at a time

    async def wait_for_results(self) -> None:
        await self._has_results.wait()

    def take_flush(self, in_flight: int, *, may_end_leases: bool) -> Flush:
        """Return the results so far. `finish_flush` or `lose_flush` must follow."""
        flush, self._filling = self._filling, Flush()
        self._has_results.clear()
        self._sending = flush
        self._flushes += 1
        flush.number, flush.in_flight, flush.chunks = self._flushes, in_flight, dict(self._chunks)
        if not may_end_leases:
            flush.ended.clear()
        return flush

    def note_stuck(self) -> None:
        self.is_stuck = True

    def finish_flush(self, flush: Flush) -> list[Chunk]:
        """Note that the flush is stored. Return the chunks that it ended."""
        self._sending, self.is_stuck = None, False
        ended = [self._chunks.pop(lease_id) for lease_id in flush.ended]
        for chunk in ended:
            del self._unfinished[chunk]
        return ended

    def lose_flush(self) -> None:
        """Note that the flush could not be stored, so that its receipts may be missing in PostgreSQL."""
        self._sending, self.is_stuck = None, False
        self.has_lost_receipts = True

    def discard(self) -> list[Chunk]:
        """Forget the open chunks of an executor that has failed, and return them."""
        chunks = self.chunks
        self._chunks.clear()
        self._memory.clear()
        return chunks
