"""Which of a chunk's asks go by batch, and which are in one already. It is a part of intake's transaction."""

from collections import Counter
from dataclasses import dataclass, field

from registry.db.database import Transaction
from registry.providers.replies import Reply
from registry.queue.batches import staging
from registry.queue.chunks import QueueState
from registry.settings.model import Settings
from registry.transforms.chat.triage import Request
from workers.calls import packing
from workers.calls.work import Call, Chunk


@dataclass
class Routes:
    live: list[Request] = field(default_factory=list)
    for_batch: list[Call] = field(default_factory=list)
    in_batch: list[tuple[Request, int | None]] = field(default_factory=list)
    replied: list[tuple[Request, Reply]] = field(default_factory=list)


class BatchRouter:
    def __init__(
        self, tx: Transaction, settings: Settings, chunk: Chunk, situation: QueueState, requests: list[Request]
    ) -> None:
        self._tx, self._settings, self._chunk = tx, settings, chunk
        self._run_id = situation.batch_run_id if staging.is_offered(chunk.prepared.provider) else None
        # A probe must make a call, or the breaker would never learn that it may close.
        may_wait = (self._run_id or situation.has_batches) and not chunk.is_probe
        self._patient = {request.hash for request in requests if self._is_history(request)} if may_wait else set()
        self._found = staging.find(tx, list(self._patient)) if self._patient else {}

    def _is_history(self, request: Request) -> bool:
        """A row that the run has reached is still history after an update that leaves its request as it was."""
        return all(not claim.live or (self._run_id and claim.backfill_id == self._run_id) for claim in request.claims)

    def _may_be_staged(self, request: Request) -> bool:
        return request.hash in self._patient and all(
            claim.backfill_id == self._run_id and not (claim.live or claim.attempts or claim.crashes)
            for claim in request.claims
        )

    def route(self, requests: list[Request]) -> Routes:
        if not self._patient:
            return Routes(requests)
        routes, fresh = Routes(), []
        for request in requests:
            found = self._found.get(request.hash)
            if found and found.batch_id:
                routes.in_batch.append((request, found.batch_id))
            elif found and found.ending:
                routes.replied.append((request, Reply(found.reply or "", found.ending, None)))
            elif not self._may_be_staged(request) or (found and found.failures >= staging.MAX_FAILURES):
                routes.live.append(request)
            elif found:
                routes.for_batch.append(packing.single(self._chunk, request))
            else:
                fresh.append(request)
        routes.for_batch += packing.calls(self._chunk, fresh)
        pricing = self._chunk.prepared.batch_pricing
        for call in routes.for_batch:
            call.worst = pricing.worst(len(call.body), call.worst.output_tokens)
        return routes

    def park(self, routes: Routes, calls: list[Call]) -> list[tuple[Request, int | None]]:
        """Stage these calls. Returns each ask that now waits, with its batch."""
        parked, prepared = routes.in_batch, self._chunk.prepared
        if self._run_id and (calls or parked):
            stager = staging.Stager(self._tx, self._settings, prepared.pipeline, prepared.ceilings, self._run_id)
            placed = stager.stage([self._request(call, len(calls)) for call in calls])
            parked += [
                (request, batch_id) for call, batch_id in zip(calls, placed, strict=True) for request in call.requests
            ]
            stager.count_parked(Counter(batch_id for request, batch_id in parked if batch_id for _ in request.claims))
        return parked

    def _request(self, call: Call, company: int) -> staging.BatchRequest:
        mark, found = self._chunk.prepared.mark_for_cache, self._found.get(call.requests[0].hash)
        body = mark(call.body) if mark and company > 2 else call.body
        return staging.BatchRequest(
            [request.hash for request in call.requests], body, call.worst, found.failures if found else 0
        )
