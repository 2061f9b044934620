"""One call, from its request to what becomes of its rows."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable
from math import ceil, inf
from typing import Protocol

from msgspec import structs

from registry.providers.caching import CACHE_SECONDS
from registry.providers.faults import Fault
from registry.providers.pricing import Cost
from registry.providers.replies import Reply
from registry.queue.outcomes import Claim, Dead, Outcome, Stage, Wait
from registry.spend.bills import OUTCOMES, bill
from registry.state import failures
from registry.state.counters import CallOutcome
from registry.state.pipelines import PauseCause
from registry.transforms.chat.answers import NoAnswer
from registry.transforms.chat.triage import Request
from workers.calls import work
from workers.calls.attribution import Doubt, FaultAttributor
from workers.calls.results import ResultBuffer
from workers.calls.work import Call
from workers.context import WorkerContext

_MAX_RETRY_SECONDS = 20
# For this long after a retried row succeeded, the provider counts as flaky, and rows get twice their attempts.
_FLAKY_SECONDS = 60
_THROTTLED_OUTAGE_SECONDS = 120
_REFUSALS_IN_DOUBT = 3


class Host(Protocol):
    """What a call may ask of its lane."""

    def follow_up(self, call: Call) -> None: ...

    def slow_down(self, call: Call, seconds: float) -> None: ...

    def halt(self) -> None: ...


class Caller:
    def __init__(self, context: WorkerContext, results: ResultBuffer, host: Host) -> None:
        self._context = context
        self._settings = context.settings
        self._results = results
        self._host = host
        self.attributor = FaultAttributor()
        # Whether the provider has answered since the lane began or last halted.
        self.is_proven = False
        self._flaky_until = 0.0
        self._throttled_since: float | None = None
        # The last request that was answered, for where the provider rejects a probe as such.
        self._last_good: Call | None = None
        self._last_starts = deque([-inf, -inf], maxlen=2)

    async def make(self, call: Call) -> Cost:
        """Returns what the call is billed."""
        prepared = call.chunk.prepared
        began = time.monotonic()
        body = call.body
        if prepared.mark_for_cache:
            # Writing to the cache costs extra, which only a steady run of calls earns back.
            body = prepared.mark_for_cache(body) if began - self._last_starts[0] < CACHE_SECONDS else body
            self._last_starts.append(began)
        try:
            client = self._context.client(prepared.recipe.provider)
            result = await client.post(prepared.url, body, prepared.bounds.body_bytes(call.worst))
        except asyncio.CancelledError:
            self._results.receipt(call, call.worst)
            self.give_back(call)
            raise
        result = prepared.bounds.checked(call.worst, result)
        billed = bill(prepared.pricing, call.worst, result)
        if call.requests and billed is not call.worst and not billed.failed_calls and billed.calls:
            self._results.flush.yardsticks[prepared.request_builder.digest].note(
                len(call.requests) * (not call.is_repair), len(body), billed
            )
        self._results.receipt(call, billed)
        outcome = self._answered(call, result, began) if isinstance(result, Reply) else self._failed(call, result)
        self._results.flush.calls.append((outcome, time.monotonic() - began))
        return billed

    def replay(self, call: Call, reply: Reply) -> None:
        """A reply that came in a batch and holds no valid answer ends as it would have live."""
        self._read_single(call, call.requests[0], reply)

    def give_back(self, call: Call, seconds: float = 0) -> None:
        """The call will not be made, or told nothing about its rows. They keep their attempts."""
        if call.reservation_id:
            self._results.receipt(call)
        for request in call.requests:
            self._results.unanswered(call.chunk, request, lambda claim: Wait(claim, seconds))
        if not call.requests:
            self._end_probe(call)
            self.dismiss_doubts()

    def dismiss_doubts(self) -> None:
        for doubt in self.attributor.dismiss():
            self.give_back(doubt.call)

    def probe(self, chunk: work.Chunk, body: bytes | None = None) -> None:
        chunk.open += 1
        self.attributor.is_probing = True
        self._host.follow_up(work.probe(chunk, body))

    def _end_probe(self, call: Call) -> None:
        self.attributor.is_probing = False
        self._results.close(call.chunk, 1)

    def _answered(self, call: Call, reply: Reply, began: float) -> CallOutcome:
        self.is_proven, self._throttled_since = True, None
        if self.attributor.doubts:
            for doubt in self.attributor.vouch(began):
                self._convict(doubt)
        if len(call.requests) == 1:
            self._last_good = call
            return self._read_single(call, call.requests[0], reply)
        if call.requests:
            return self._read_pack(call, reply)
        if call.chunk.tests_the_provider:
            self._results.recovered(call.chunk.prepared)
        self._end_probe(call)
        return "ok"

    def _read_single(self, call: Call, request: Request, reply: Reply) -> CallOutcome:
        answer = call.chunk.prepared.answers.read_reply(reply)
        if isinstance(answer, NoAnswer):
            self._repair_or_give_up(call, request, reply, answer)
            return answer.outcome
        if request.claims[0].attempts:
            self._flaky_until = time.monotonic() + _FLAKY_SECONDS
        self._results.answer(call.chunk, request, answer, is_new=True)
        return "ok"

    def _repair_or_give_up(self, call: Call, request: Request, reply: Reply, no_answer: NoAnswer) -> None:
        prepared, error = call.chunk.prepared, no_answer.error
        if no_answer.cause == "refused":
            self._bury(call, "call", "the model refused to answer, or its answer was filtered", reply.text)
        elif no_answer.cause == "cut":
            cap = prepared.request_builder.cap
            reason = f"the answer was cut off at its length limit of {cap} tokens; raise max_tokens"
            self._bury(call, "validate", reason, reply.text)
        elif no_answer.cause == "unreadable" and error:
            failures.write_to_log(prepared.pipeline.id, "answer", error)
            self._bury(call, "validate", failures.describe(error), reply.text)
        elif call.is_repair:
            self._bury(call, "validate", f"the answer is not valid, also after a repair: {error}", reply.text)
        else:
            repair = prepared.request_builder.repair(request.body, reply.text, str(error))
            self._host.follow_up(work.single(call.chunk, request, repair))

    def _read_pack(self, call: Call, reply: Reply) -> CallOutcome:
        answers = call.chunk.prepared.answers.read_pack_reply(reply, [request.hash for request in call.requests])
        for request, fields in zip(call.requests, answers, strict=True):
            if fields:
                self._results.answer(call.chunk, request, fields, is_new=True)
            else:
                self._host.follow_up(work.split_off(call.chunk, request))
        return "ok" if any(answers) else "invalid"

    def _failed(self, call: Call, fault: Fault) -> CallOutcome:
        if fault.kind != "row":
            # The provider's words may be shown where the request held no row.
            self._results.error(
                str(fault) if call.body == call.chunk.prepared.request_builder.probe() else fault.summary
            )
        is_long = (fault.retry_after or 0) > _THROTTLED_OUTAGE_SECONDS
        if fault.retry_after and fault.kind == "transient" and not is_long:
            self._host.slow_down(call, fault.retry_after)

        if is_long and fault.kind in ("throttled", "transient"):
            self._pause(call, "outage", fault)
        elif fault.kind == "throttled":
            self._throttled(call, fault)
        elif fault.kind == "setup":
            self._pause(call, "setup", fault)
        elif fault.kind in ("row", "rejected") and not call.requests:
            self._probe_rejected(call, fault)
        elif fault.kind == "row":
            self._convict(Doubt(call, fault, 0))
        elif call.requests:
            self.attributor.doubt(call, fault)
        elif call.chunk.tests_the_provider or self.attributor.probe_failed():
            self._pause(call, "outage", fault)
        else:
            self._end_probe(call)
        return OUTCOMES[fault.kind]

    def _throttled(self, call: Call, fault: Fault) -> None:
        now = time.monotonic()
        self._throttled_since = self._throttled_since or now
        refused_for = now - self._throttled_since
        self._host.slow_down(call, fault.retry_after or min(30, max(0.5, refused_for)) * random.uniform(1, 1.25))
        if refused_for > _THROTTLED_OUTAGE_SECONDS or call.chunk.tests_the_provider:
            self._pause(call, "outage", fault)
        elif call.requests and call.refusals + call.requests[0].claims[0].attempts >= _REFUSALS_IN_DOUBT:
            # It may be this row that is too much, if others get through.
            self.attributor.doubt(call, structs.replace(fault, kind="transient"))
        else:
            call.refusals += 1
            self._host.follow_up(call)

    def _probe_rejected(self, call: Call, fault: Fault) -> None:
        """A request that holds an image's address, say, cannot take a word in its place. Then a real one decides."""
        good = self._last_good
        if good and good.chunk.prepared is call.chunk.prepared and good.body != call.body and self.attributor.doubts:
            self.probe(call.chunk, good.body)
            self._results.close(call.chunk, 1)
        else:
            self._pause(call, "setup", fault)

    def _pause(self, call: Call, cause: PauseCause, fault: Fault) -> None:
        question = call.chunk.prepared.recipe
        reason = f"{question.provider}/{question.model}: {fault.summary}"
        self._results.pause(call.chunk.prepared, cause, reason, fault.retry_after or 0)
        self.is_proven = False
        self.give_back(call)
        self._host.halt()

    def _convict(self, doubt: Doubt) -> None:
        call, fault = doubt.call, doubt.fault
        if len(call.requests) > 1:
            for request in call.requests:
                self._host.follow_up(work.split_off(call.chunk, request))
        elif fault.kind == "row":
            self._bury(call, "call", str(fault), None)
        else:
            self._results.flush.failures += 1
            self._results.unanswered(call.chunk, call.requests[0], self._retry_or_bury(fault))

    def _retry_or_bury(self, fault: Fault) -> Callable[[Claim], Outcome]:
        most = self._settings.max_attempts
        # A timeout is slow and may be billed, and a rejection seldom passes. Each is tried only once more.
        used = 1 if fault.kind == "transient" else ceil(most / 2)
        allowed = 2 * most if fault.kind == "transient" and time.monotonic() < self._flaky_until else most

        def outcome(claim: Claim) -> Outcome:
            if claim.attempts + used >= allowed:
                return Dead(claim, "call", f"it keeps failing while other calls succeed: {fault}")
            seconds = min(_MAX_RETRY_SECONDS, self._settings.retry_seconds * 2 ** min(claim.attempts, 20))
            return Wait(claim, seconds * random.uniform(0.5, 1.5), used)

        return outcome

    def _bury(self, call: Call, stage: Stage, error: str, raw_answer: str | None) -> None:
        self._results.unanswered(call.chunk, call.requests[0], lambda claim: Dead(claim, stage, error, raw_answer))
