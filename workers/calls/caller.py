"""Sending one call to the provider, and reading its reply into decisions."""

from collections import deque
from math import inf

from registry.providers.caching import CACHE_SECONDS
from registry.providers.faults import Fault
from registry.providers.pricing import Cost
from registry.providers.replies import Reply
from registry.spend.bills import bill
from registry.state import failures
from registry.state.counters import CallOutcome
from registry.transforms.per_row.answers import NoAnswer
from workers.calls import packing
from workers.calls.decisions import Answer, DeadLetter, Decision, FollowUp
from workers.calls.work import Call
from workers.context import WorkerContext


class Caller:
    """Sends one pipeline's calls."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._last_starts = deque([-inf, -inf], maxlen=2)

    async def make(self, call: Call, now: float) -> tuple[Reply | Fault, Cost, int]:
        """Send the call. Return its reply or fault, what it is billed, and the number of bytes that were sent."""
        prepared = call.chunk.prepared
        body = prepared.request_builder.outgoing(call.body)
        if prepared.mark_for_cache:
            # Writing to the provider's prompt cache costs extra, which only a steady series of calls earns back.
            if now - self._last_starts[0] < CACHE_SECONDS:
                body = prepared.mark_for_cache(body)
            self._last_starts.append(now)
        client = self._context.client(prepared.recipe.provider)
        result = await client.post(prepared.url, body, prepared.bounds.body_bytes(call.worst))
        result = prepared.bounds.checked(call.worst, result)
        return result, bill(prepared.pricing, call.worst, result), len(body)


def read_reply(call: Call, reply: Reply) -> tuple[CallOutcome, list[Decision]]:
    """Return the outcome under which the call is counted, and a decision for each of its requests."""
    if len(call.requests) != 1:
        return _read_pack(call, reply) if call.requests else ("ok", [])
    request = call.requests[0]
    fields = call.chunk.prepared.answers.read_reply(reply)
    if isinstance(fields, NoAnswer):
        return fields.outcome, [_repair_or_dead_letter(call, reply, fields)]
    return "ok", [Answer(request.hash, len(request.body), request.claims, fields, True)]


def _read_pack(call: Call, reply: Reply) -> tuple[CallOutcome, list[Decision]]:
    """Each row for which the reply holds no valid answer gets a call of its own."""
    answers = call.chunk.prepared.answers.read_pack_reply(reply, [request.hash for request in call.requests])
    decisions: list[Decision] = [
        Answer(request.hash, len(request.body), request.claims, fields, True)
        if fields
        else FollowUp(packing.split_off(call.chunk, request))
        for request, fields in zip(call.requests, answers, strict=True)
    ]
    return "ok" if any(answers) else "invalid", decisions


def _repair_or_dead_letter(call: Call, reply: Reply, no_answer: NoAnswer) -> FollowUp | DeadLetter:
    """An invalid answer gets one repair. In every other case, asking again would most likely buy the same reply."""
    prepared, request, error = call.chunk.prepared, call.requests[0], no_answer.error
    if no_answer.cause == "refused":
        return DeadLetter(call, "call", "the model refused to answer, or its answer was filtered", reply.text)
    if no_answer.cause == "cut":
        cap = prepared.request_builder.cap
        reason = f"the answer was cut off at its length limit of {cap} tokens; raise max_tokens"
        return DeadLetter(call, "validate", reason, reply.text)
    if no_answer.cause == "unreadable" and error:
        failures.write_to_log(prepared.pipeline.id, "answer", error)
        return DeadLetter(call, "validate", failures.describe(error), reply.text)
    if call.is_repair:
        return DeadLetter(call, "validate", f"the answer is not valid, also after a repair: {error}", reply.text)
    repair_body = prepared.request_builder.repair(request.body, reply.text, str(error))
    return FollowUp(packing.single(call.chunk, request, repair_body))
