"""Sending one call to its backend, and reading its reply into decisions."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from math import inf

from msgspec import structs

from registry.providers.caching import CACHE_SECONDS
from registry.providers.faults import Fault
from registry.providers.pricing import NOTHING, Cost
from registry.providers.replies import Reply
from registry.spend import provenance
from registry.spend.bills import OUTCOMES
from registry.spend.provenance import Provenance
from registry.state import failures
from registry.state.counters import CallOutcome
from registry.transforms.per_row.calls import Repair, RowResult, Unanswerable
from registry.transforms.per_row.triage import Request
from workers.calls import packing
from workers.calls.decisions import Answer, DeadLetter, Decision, FollowUp, RetryRow
from workers.calls.work import Call, Chunk
from workers.context import WorkerContext

_FILE_THREADS = 16


class Caller:
    """Sends one pipeline's calls."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._last_starts = deque([-inf, -inf], maxlen=2)
        # Each pipeline has its own, so that slow downloads hold up no other. They start only when they are needed.
        self._threads = ThreadPoolExecutor(_FILE_THREADS, "files")

    async def make(self, call: Call, now: float) -> tuple[Reply | Fault, Cost, int]:
        """Send the call. Return its reply or fault, what it is billed, and the number of bytes that were sent."""
        format_ = call.chunk.prepared.format
        if fault := format_.unsendable(call.body):
            return fault, NOTHING, 0
        body = call.body
        if format_.complete_files:
            completed = await asyncio.get_running_loop().run_in_executor(self._threads, format_.complete_files, body)
            if isinstance(completed, Fault):
                return completed, NOTHING, 0
            body = completed
        body = format_.outgoing(body, call.worst)
        if format_.mark_for_cache:
            # Writing to the provider's prompt cache costs extra, which only a steady series of calls earns back.
            if now - self._last_starts[0] < CACHE_SECONDS:
                body = format_.mark_for_cache(body)
            self._last_starts.append(now)
        destination = format_.destination
        result = await self._context.backend(destination).send(destination, body, call.worst)
        result, billed = format_.checked(call.worst, result)
        return result, billed, len(body)


def provenance_of(call: Call, reply: Reply, billed: Cost, seconds: float) -> Provenance:
    """Return what is stored beside each answer in the reply."""
    own = provenance.of_call(reply, billed, len(call.requests) or 1, seconds)
    if fallback := call.chunk.prepared.fallback_name:
        own.answered_by, own.asked = "fallback", fallback
    return provenance.including(own, call.repaired) if call.repaired else own


def read_reply(call: Call, reply: Reply, origin: Provenance | None = None) -> tuple[CallOutcome, list[Decision]]:
    """Return the outcome under which the call is counted, and a decision for each of its requests."""
    if len(call.requests) != 1:
        return _read_pack(call, reply, origin) if call.requests else ("ok", [])
    prepared, request = call.chunk.prepared, call.requests[0]
    try:
        result = prepared.format.read(request, reply, call.is_repair)
    except Exception as error:
        failures.write_to_log(prepared.pipeline.id, "answer", error)
        result = Unanswerable("validate", failures.describe(error), reply.text)
    if isinstance(result, dict):
        return "ok", [Answer(request.hash, request.size, request.claims, result, True, origin)]
    return _outcome(result), [_without_answer(call.chunk, request, result, origin)]


def _read_pack(call: Call, reply: Reply, origin: Provenance | None) -> tuple[CallOutcome, list[Decision]]:
    results = call.chunk.prepared.format.read_pack(call.requests, reply)
    decisions = [
        Answer(request.hash, request.size, request.claims, result, True, origin)
        if isinstance(result, dict)
        else _without_answer(call.chunk, request, result, origin)
        for request, result in zip(call.requests, results, strict=True)
    ]
    return "ok" if any(isinstance(result, dict) for result in results) else _outcome(results[0]), decisions


def _outcome(result: RowResult | None) -> CallOutcome:
    if isinstance(result, Fault):
        return OUTCOMES[result.kind]
    return result.outcome if isinstance(result, Unanswerable) else "invalid"


def _without_answer(
    chunk: Chunk, request: Request, result: Repair | Unanswerable | Fault | None, origin: Provenance | None
) -> Decision:
    match result:
        case Repair(body):
            return FollowUp(structs.replace(packing.single(chunk, request, body), repaired=origin))
        case Unanswerable(stage, error, raw_answer):
            return DeadLetter(packing.single(chunk, request), stage, error, raw_answer)
        case Fault():
            return RetryRow(packing.single(chunk, request), result)
    return FollowUp(packing.split_off(chunk, request))
