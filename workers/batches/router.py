"""Which of a chunk's asks go by batch, and which are in one already. It is a part of intake's transaction."""

from collections import Counter
from dataclasses import dataclass, field

from registry.db.database import Transaction
from registry.providers.replies import Reply
from registry.queue.batches import staging
from registry.queue.chunks import QueueState
from registry.settings.model import Settings
from registry.transforms.chat.triage import Request
from workers.calls import work
from workers.calls.work import Call, Chunk


@dataclass
class Routes:
    live: list[Request] = field(default_factory=list)
    for_batch: list[Call] = field(default_factory=list)
    in_batch: list[tuple[Request, int | None]] = field(default_factory=list)
    replied: list[tuple[Request, Reply]] = field(default_factory=list)


class BatchRouter:
    def __init__(
        self, tx: Transaction, settings: Settings, chunk: Chunk, situation: QueueState, asks: list[Request]
    ) -> None:
        self._tx, self._settings, self._chunk = tx, settings, chunk
        self._run_id = situation.batch_run_id if staging.is_offered(chunk.program.provider) else None
        # A probe must make a call, or the breaker would never learn that it may close.
        may_wait = (self._run_id or situation.has_batches) and not chunk.is_probe
        self._patient = {ask.hash for ask in asks if self._is_history(ask)} if may_wait else set()
        self._found = staging.find(tx, list(self._patient)) if self._patient else {}

    def _is_history(self, ask: Request) -> bool:
        """A row that the run has reached is still history after an update that leaves its request as it was."""
        return all(not claim.live or (self._run_id and claim.backfill_id == self._run_id) for claim in ask.claims)

    def _may_be_staged(self, ask: Request) -> bool:
        return ask.hash in self._patient and all(
            claim.backfill_id == self._run_id and not (claim.live or claim.attempts or claim.crashes)
            for claim in ask.claims
        )

    def route(self, asks: list[Request]) -> Routes:
        if not self._patient:
            return Routes(asks)
        routes, fresh = Routes(), []
        for ask in asks:
            found = self._found.get(ask.hash)
            if found and found.batch_id:
                routes.in_batch.append((ask, found.batch_id))
            elif found and found.ending:
                routes.replied.append((ask, Reply(found.reply or "", found.ending, None)))
            elif not self._may_be_staged(ask) or (found and found.failures >= staging.MAX_FAILURES):
                routes.live.append(ask)
            elif found:
                routes.for_batch.append(work.single(self._chunk, ask))
            else:
                fresh.append(ask)
        routes.for_batch += work.calls(self._chunk, fresh)
        pricing = self._chunk.program.batch_pricing
        for call in routes.for_batch:
            call.worst = pricing.worst(len(call.body), call.worst.output_tokens)
        return routes

    def park(self, routes: Routes, calls: list[Call]) -> list[tuple[Request, int | None]]:
        """Stage these calls. Returns each ask that now waits, with its batch."""
        parked, program = routes.in_batch, self._chunk.program
        if self._run_id and (calls or parked):
            stager = staging.Stager(self._tx, self._settings, program.pipeline, program.ceilings, self._run_id)
            placed = stager.stage([self._request(call, len(calls)) for call in calls])
            parked += [(ask, batch_id) for call, batch_id in zip(calls, placed, strict=True) for ask in call.asks]
            stager.count_parked(Counter(batch_id for ask, batch_id in parked if batch_id for _ in ask.claims))
        return parked

    def _request(self, call: Call, company: int) -> staging.BatchRequest:
        mark, found = self._chunk.program.mark_for_cache, self._found.get(call.asks[0].hash)
        body = mark(call.body) if mark and company > 2 else call.body
        return staging.BatchRequest([ask.hash for ask in call.asks], body, call.worst, found.failures if found else 0)
