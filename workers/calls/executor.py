"""The steps that take a pending row to its answer in the target, in order.

| Step                   | Method       | Works on | Details                         |
|------------------------|--------------|----------|---------------------------------|
| 1. Claim               | `take_chunk` | a chunk  | claims.py                       |
| 2. Read                | `_prepare`   | a chunk  | prepare.py                      |
| 3. Find stored answers | `_prepare`   | a chunk  | prepare.py                      |
| 4. Reserve budget      | `_prepare`   | a chunk  | prepare.py, packing.py          |
| 5. Wait for a permit   | `_dispatch`  | a call   | dispatcher.py, scheduler.py     |
| 6. Call                | `_call`      | a call   | caller.py                       |
| 7. Attribute a failure | `_call`      | a call   | attribution.py, applier.py      |
| 8. Store the answer    | `_store`     | a flush  | results.py, flushes.py          |
| 9. Write the row       | `_store`     | a flush  | flushes.py                      |

A follow-up call, such as a repair, starts again at step 4. A row that needs no call skips from step 2 or 3 to step 9.
In a distilled pipeline, so does a row that the student answers after step 2 (students.py).
The transform's `CallFormat` builds the calls and reads their replies, and a `Backend` makes them.
`supervisor.py` decides when to take a chunk and when to flush. Only steps 5 to 7 have a cost for each call.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.providers.faults import Fault
from registry.providers.pricing import NOTHING, Cost
from registry.queue.outcomes import Dead, Wait
from registry.spend.bills import OUTCOMES
from registry.state.leases import Offer
from workers.backends.backend import MAX_CALLS_IN_FLIGHT
from workers.calls import claims, packing, prepare
from workers.calls.applier import DecisionApplier
from workers.calls.caller import Caller, provenance_of, read_reply
from workers.calls.claims import Backlog, Claimed
from workers.calls.dispatcher import Dispatcher
from workers.calls.flush_timing import send_until_stored
from workers.calls.flushes import FlushWriter
from workers.calls.open_calls import OpenCalls
from workers.calls.prepare import Lookup, ReadRows, ReservedCalls
from workers.calls.results import ResultBuffer
from workers.calls.sizing import ChunkSizer
from workers.calls.students import StudentStep
from workers.calls.work import Call, Chunk, PreparedPipeline
from workers.calls.worker_count import Reading, WorkerCount
from workers.containment import FailureLatch
from workers.context import WorkerContext
from workers.limits.memory import RequestMemory

# The delay of a row that waits for something else: another chunk's call, a batch, or room in the budget.
_POSTPONE_SECONDS = 0.25
# The calls of the first chunk, before the pipeline's limits are known.
_FIRST_CALLS = 64


class PipelineExecutor:
    """Takes one pipeline's rows through the steps. It sets `wake` when it may have room or new work."""

    def __init__(
        self,
        context: WorkerContext,
        pipeline_id: int,
        memory: RequestMemory,
        failure: FailureLatch,
        wake: asyncio.Event,
    ) -> None:
        self._context = context
        self._pipeline_id = pipeline_id
        self._memory = memory
        self._failure = failure
        self._wake = wake
        # The revision of the last chunk, with the model that is answering rows.
        self._prepared: PreparedPipeline | None = None
        self._sizer = ChunkSizer()
        self._worker_count = WorkerCount()
        self._caller = Caller(context)
        self.results = ResultBuffer(memory, context.settings.breaker_min_sample)
        self.calls = OpenCalls(
            lambda prepared: Dispatcher(
                context, prepared, self._call, self.results, self.applier.attributor(prepared), failure, wake
            )
        )
        self.applier: DecisionApplier = DecisionApplier(context.settings, self.results, self.calls, wake)
        self._student = StudentStep(context, pipeline_id, self.results)
        self._is_abandoned = False
        # What the last chunk left behind, if the pipeline takes turns with others.
        self.backlog: Backlog | None = None
        # Whether the last chunk held many of a backfill's rows, and no live row.
        self.is_backfilling = False

    async def take_chunk(self, offer: Offer, rows: int, receive: Callable[[Offer], None]) -> None:
        """Claim up to `rows` rows, and take them as far as the queue for permits. `receive` gets the next offer."""
        context = self._context
        # Step 1: claim.
        if offer.kind == "trial":
            claimed = await context.blocking(claims.claim_trial, context.db, context.process.id, offer)
        else:
            # Rows that are suspected of crashing workers are tried one chunk at a time, so that a crash tells which.
            may_take_suspects = not any(chunk.has_suspects for chunk in self.results.chunks)
            cached = self._prepared.declared if self._prepared else None
            enough = self._worker_count.enough(time.monotonic())
            claimed = await context.blocking(
                claims.claim_chunk, context.db, context.process.id, offer, cached, rows, may_take_suspects, enough
            )
        self.backlog = claimed and claimed.backlog(rows)
        if claimed is None:
            return
        self.is_backfilling = len(claimed.claims) >= _FIRST_CALLS and not any(claim.live for claim in claimed.claims)
        for next_offer in claimed.next_offers:
            receive(next_offer)
        chunk = claimed.chunk
        chunk.prepared.format.adopt(claimed.queue.raised_bounds)
        chunk.worst_raises = chunk.prepared.format.worst_raises
        self.results.open_chunk(chunk, len(claimed.claims))
        if not (chunk.is_probe and claimed.queue.fallback):
            self._prepared = chunk.prepared
        dispatcher = self.calls.dispatcher(chunk.prepared)
        dispatcher.use_limits_of(chunk.prepared, shares_provider=claimed.queue.shares_provider or bool(chunk.fallback))
        self._count_workers(claimed, rows, dispatcher)
        if chunk.tests_the_provider:
            self.applier.probe(chunk)
            return
        try:
            max_bytes = max(1, self._memory.free_bytes())
            if chunk.may_ask_student:
                read, lookup, reserved = await self._prepare_with_student(claimed, max_bytes)
            else:
                read, lookup, reserved = await context.blocking(
                    self._prepare, claimed, max_bytes, owner=self._pipeline_id
                )
        except asyncio.CancelledError:
            raise
        except BaseException:
            for claim in claimed.claims:
                self.results.add_outcome(chunk, Wait(claim))
            raise
        self._dispatch(chunk, read, lookup, reserved)
        self._sizer.learn(
            served=len(claimed.claims) - sum(isinstance(outcome, Wait) for outcome in read.outcomes),
            calls=len(reserved.calls) + len(reserved.refused),
            was_full=len(claimed.claims) >= rows,
            pack_size=chunk.prepared.format.rows_per_call,
            bytes_per_row=read.bytes_per_row + chunk.prepared.request_builder.fixed_bytes,
        )

    def _prepare(self, claimed: Claimed, max_bytes: int) -> tuple[ReadRows, Lookup, ReservedCalls]:
        """This runs on a database thread."""
        # Step 2: read.
        return self._prepare_calls(claimed, prepare.read_rows(self._context.db, claimed, max_bytes))

    async def _prepare_with_student(self, claimed: Claimed, max_bytes: int) -> tuple[ReadRows, Lookup, ReservedCalls]:
        context = self._context
        read = await context.blocking(prepare.read_rows, context.db, claimed, max_bytes, owner=self._pipeline_id)
        if read.requests:
            read = await self._student.answer(claimed.chunk, read)
        return await context.blocking(self._prepare_calls, claimed, read)

    def _prepare_calls(self, claimed: Claimed, read: ReadRows) -> tuple[ReadRows, Lookup, ReservedCalls]:
        db = self._context.db
        if claimed.chunk.fallback:
            read = prepare.for_fallback(db, claimed.chunk.prepared, read)
        if not read.requests:
            return read, Lookup(), ReservedCalls()
        with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            # Step 3: find stored answers.
            lookup = prepare.find_stored_answers(tx, db.settings, claimed, read.requests)
            # Step 4: reserve budget.
            return read, lookup, prepare.reserve_budget(tx, claimed.chunk, lookup)

    def _dispatch(self, chunk: Chunk, read: ReadRows, lookup: Lookup, reserved: ReservedCalls) -> None:
        """Record the results of the rows that need no call now, and queue the calls of the others."""
        results = self.results
        results.hold(read.requests.values())
        for outcome in read.outcomes:
            results.add_outcome(chunk, outcome)
        for answer in (*read.declared_answers, *lookup.stored):
            results.add_answer(chunk, answer)
        for request in lookup.postponed:
            results.postpone(chunk, request, _POSTPONE_SECONDS)
        for request, reason in reserved.over_budget:
            results.withdraw(chunk, request, partial(Dead, stage="request", error=reason))
        for request, batch_id in reserved.parked:
            results.withdraw(chunk, request, partial(Wait, seconds=_POSTPONE_SECONDS, batch_id=batch_id))
        for request, reply in reserved.replied:
            # A batch's reply that holds no valid answer ends as it would have in a live call.
            call = packing.single(chunk, request)
            self.applier.apply(call, read_reply(call, reply)[1])
        self.applier.give_back(reserved.refused)
        if reserved.refused and not reserved.calls:
            self.rest(_POSTPONE_SECONDS / 2)
        if self._is_halted:
            self.applier.give_back(reserved.calls)
        elif reserved.calls:
            # Step 5: wait for a permit. The dispatcher then runs `_call`.
            self.calls.dispatcher(chunk.prepared).add(reserved.calls)

    async def _call(self, call: Call) -> Cost:
        """Make a call that has a permit, and act on its result. Return what it was billed."""
        chunk = call.chunk
        # A call that was built before its worst cost rose has too small a reservation, or too narrow a cap.
        is_outdated = chunk.worst_raises != chunk.prepared.format.worst_raises and call.is_fresh and not call.is_split
        if chunk.is_lost or is_outdated:
            self.applier.give_back([call])
            return NOTHING
        began = time.monotonic()
        try:
            # Step 6: call.
            result, billed, sent_bytes = await self._caller.make(call, began)
        except asyncio.CancelledError:
            self.results.add_receipt(call, call.worst)
            self.applier.give_back([call])
            raise
        self.results.add_receipt(call, billed)
        ended, attributor = time.monotonic(), self.applier.attributor(chunk.prepared)
        # Step 7: attribute a failure. A reply counts too, because it shows earlier failures to be their rows' own.
        if isinstance(result, Fault):
            outcome, decisions = OUTCOMES[result.kind], attributor.after_fault(call, result, ended)
        else:
            if verdicts := attributor.after_reply(call, began, was_cut=result.ending == "cut"):
                self.applier.apply(call, verdicts)
            outcome, decisions = read_reply(call, result, provenance_of(call, result, billed, ended - began))
        self.applier.apply(call, decisions)
        self.results.count_call(call, outcome, ended - began, sent_bytes, billed)
        return billed

    async def flush(self) -> int:
        """Send the results that have been collected to PostgreSQL. Return the number of rows."""
        # After a failure, a chunk may look finished and still have claims. The supervisor releases both together.
        flush = self.results.take_flush(self.calls.in_flight, may_end_leases=not self._failure.has_failed)
        store = partial(self._store, FlushWriter(self._context.db, self._pipeline_id, flush))
        breaker_opened = await send_until_stored(self._context, self._pipeline_id, store, self.results.note_stuck)
        for chunk in self.results.finish_flush(flush):
            self._context.recovery.remember(chunk)
        if breaker_opened:
            self.applier.give_back(self.calls.remove(lambda call: call.is_fresh))
        self._wake.set()
        return len(flush.answers) + len(flush.outcomes)

    @staticmethod
    def _store(writer: FlushWriter) -> bool:
        """This runs on a database thread. Return whether the breaker opened."""
        # Step 8: store the answer.
        writer.store_answers()
        # Step 9: write the row.
        return writer.write_rows()

    async def reserve_follow_ups(self) -> None:
        """Take the follow-up calls through steps 4 and 5."""
        calls = self.calls.take_unreserved()
        may_find_room = True
        try:
            may_find_room = await self._context.blocking(prepare.reserve_follow_ups, self._context.db, calls)
        finally:
            for call in calls:
                if self._is_halted or call.chunk.is_lost or not (call.reservation_id or may_find_room):
                    self.applier.give_back([call], _POSTPONE_SECONDS)
                elif call.reservation_id:
                    self.calls.dispatcher(call.chunk.prepared).add([call])
                else:
                    self.calls.add_unreserved(call, call.queued_at)

    # Taking less work

    @property
    def _is_halted(self) -> bool:
        """While the breaker is opening, nothing is started or claimed, until PostgreSQL knows of the pause."""
        return self.results.is_opening_breaker or self._failure.has_failed or self._is_abandoned

    def _count_workers(self, claimed: Claimed, rows: int, dispatcher: Dispatcher) -> None:
        is_starting = dispatcher.in_flight and not self.applier.attributor(claimed.chunk.prepared).has_answered
        if is_starting or len(claimed.claims) < rows:
            self._worker_count.forget()
            return
        fullness = max(self._context.calls_in_flight / MAX_CALLS_IN_FLIGHT, self._memory.process_share())
        # Each of the other workers that share the backlog has an offer.
        workers = claimed.queue.offers + 1
        self._worker_count.note(
            Reading(time.monotonic(), dispatcher.limited_seconds, time.process_time(), fullness, workers)
        )

    def room(self, least_calls: int = 0) -> int:
        """Return how many rows the next chunk should claim, which is 0 if none should be taken now."""
        now = time.monotonic()
        if self._is_halted or self.calls.needs_budget or self.results.is_behind(now):
            return 0
        if self._prepared and self.applier.attributor(self._prepared).is_halting:
            return 0
        calls = self.calls.dispatcher(self._prepared).room() if self._prepared else _FIRST_CALLS
        return min(
            self._student.most_rows, self._sizer.rows(calls and max(calls, least_calls), self._memory.free_bytes(), now)
        )

    def rest(self, seconds: float) -> None:
        self._sizer.rest_until(time.monotonic() + seconds)

    def abandon(self) -> None:
        """Stop for good: cancel the calls in flight, and give everything back."""
        self._is_abandoned = True
        self.calls.cancel_in_flight()
        self.applier.give_back_waiting()
