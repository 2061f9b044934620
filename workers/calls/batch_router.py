"""Deciding which of a chunk's requests go into a batch, and which are in one already.

The router works inside the transaction that reserves the chunk's calls.
"""

from collections import Counter
from dataclasses import dataclass, field

from registry.db.database import Transaction
from registry.providers.replies import Reply
from registry.queue.batches import batches, staging
from registry.queue.batches import requests as batched
from registry.queue.batches.requests import MAX_FAILURES, NewCall
from registry.queue.chunks import QueueState
from registry.settings.model import Settings
from registry.transforms.per_row.triage import Request
from workers.calls import packing
from workers.calls.work import Call, Chunk


@dataclass
class Routes:
    """A chunk's requests, sorted by where their answers will come from."""

    live: list[Request] = field(default_factory=list)
    for_batch: list[Call] = field(default_factory=list)
    in_batch: list[tuple[Request, int | None]] = field(default_factory=list)
    # A batch replied to these without a valid answer.
    replied: list[tuple[Request, Reply]] = field(default_factory=list)


class BatchRouter:
    """Create the router before looking for stored answers, because it looks for the requests in batches."""

    def __init__(
        self, tx: Transaction, settings: Settings, chunk: Chunk, queue: QueueState, requests: list[Request]
    ) -> None:
        self._tx, self._settings, self._chunk = tx, settings, chunk
        self._backfill_id = queue.batch_backfill_id if chunk.prepared.format.batch_pricing else None
        # A probe must make a call, or the breaker would never learn that it may close.
        uses_batches = (self._backfill_id or queue.has_batches) and not chunk.is_probe
        self._may_wait = {request.hash for request in requests if self._is_history(request)} if uses_batches else set()
        self._batched = batched.find(tx, list(self._may_wait)) if self._may_wait else {}

    def _is_history(self, request: Request) -> bool:
        """Return whether the request may wait for a batch.

        A row that the backfill has reached is still history after an update that leaves its request unchanged.
        """
        return all(
            not claim.live or (self._backfill_id and claim.backfill_id == self._backfill_id) for claim in request.claims
        )

    def _may_be_staged(self, request: Request) -> bool:
        return request.hash in self._may_wait and all(
            claim.backfill_id == self._backfill_id and not (claim.live or claim.attempts or claim.crashes)
            for claim in request.claims
        )

    def route(self, requests: list[Request]) -> Routes:
        """Sort the requests that have no stored answer. A request that has failed in a batch goes alone or live."""
        if not self._may_wait:
            return Routes(requests)
        routes, fresh = Routes(), []
        for request in requests:
            earlier = self._batched.get(request.hash)
            if earlier and earlier.batch_id:
                routes.in_batch.append((request, earlier.batch_id))
            elif earlier and earlier.ending:
                routes.replied.append((request, Reply(earlier.reply or "", earlier.ending, None)))
            elif not self._may_be_staged(request) or (earlier and earlier.failures >= MAX_FAILURES):
                routes.live.append(request)
            elif earlier and not self._chunk.prepared.format.halves_packs:
                routes.for_batch.append(packing.single(self._chunk, request))
            elif earlier:
                routes.live.append(request)
            else:
                fresh.append(request)
        routes.for_batch = packing.by_batch(routes.for_batch + packing.calls(self._chunk, fresh))
        return routes

    def park(self, routes: Routes, calls: list[Call]) -> list[tuple[Request, int | None]]:
        """Put these calls into batches, and return each request that now waits, with its batch."""
        parked, prepared = routes.in_batch, self._chunk.prepared
        if self._backfill_id and (calls or parked):
            stager = staging.Stager(self._tx, self._settings, prepared.pipeline, prepared.ceilings, self._backfill_id)
            batch_ids = stager.stage([self._new_call(call, len(calls)) for call in calls])
            parked += [
                (request, batch_id)
                for call, batch_id in zip(calls, batch_ids, strict=True)
                for request in call.requests
            ]
            grains_by_batch = Counter(batch_id for request, batch_id in parked if batch_id for _ in request.claims)
            batches.count_parked(self._tx, self._backfill_id, grains_by_batch)
        return parked

    def _new_call(self, call: Call, call_count: int) -> NewCall:
        mark, earlier = self._chunk.prepared.format.mark_for_cache, self._batched.get(call.requests[0].hash)
        body = self._chunk.prepared.format.outgoing(call.body, call.worst)
        # Writing to the cache costs extra, which takes a few calls to earn back.
        if mark and call_count > 2:
            body = mark(body)
        return NewCall(
            [request.hash for request in call.requests],
            body,
            call.worst,
            earlier.failures if earlier else 0,
            [request.claims[0] for request in call.requests],
        )
