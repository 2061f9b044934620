"""The executors of one process: one for each pipeline that has had work lately."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

from registry.db.errors import DATABASE_ERRORS
from registry.queue import chunks
from registry.state import leases, progress
from registry.state.leases import LeaseKind, Offer
from workers.calls.flush_timing import FlushPacer
from workers.calls.supervisor import ExecutorSupervisor
from workers.calls.turns import Turns
from workers.calls.work import Chunk
from workers.context import WorkerContext
from workers.limits.memory import RequestMemory

_IDLE_SECONDS = 600
_LINE_SECONDS = 0.2
_NOTES_PER_STALL = 3
_READINGS_FOR_A_SHARE = 5

# A pipeline's trials have an executor of their own, so that their failures do not count against its live rows.
_Key = tuple[int, LeaseKind]


class ExecutorPool:
    """Passes the offers of chunks and trials to executors, and replaces an executor that has failed."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._memory = RequestMemory()
        self._pacer = FlushPacer()
        self._turns = defaultdict[str, Turns](Turns)
        self._noted_waiting_at = time.monotonic()
        self._supervisors: dict[_Key, ExecutorSupervisor] = {}
        # How many executors had failed in a row before the present one.
        self._earlier_failures: Counter[_Key] = Counter()

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for supervisor in self._supervisors.values() for chunk in supervisor.chunks]

    @property
    def is_idle(self) -> bool:
        return all(supervisor.is_idle for supervisor in self._supervisors.values())

    def offer(self, offer: Offer) -> None:
        assert offer.pipeline_id
        key = offer.pipeline_id, offer.kind
        self._forget_if_rested(key)
        if key not in self._supervisors:
            memory, is_trial = RequestMemory(self._memory), offer.kind == "trial"
            self._supervisors[key] = ExecutorSupervisor(
                self._context, offer.pipeline_id, memory, self._pacer, self._turns, is_trial=is_trial
            )
        self._supervisors[key].offer(offer)

    def wake(self) -> None:
        for supervisor in self._supervisors.values():
            supervisor.wake()

    def abandon(self) -> None:
        for supervisor in self._supervisors.values():
            supervisor.abandon()

    async def attend_to_lines(self, waiting_scans: Callable[[], list[Offer]]) -> None:
        """End the turns that are overdue. Keep the offers that wait in line, and let new live rows go first."""
        # Times, each with the CPU seconds that the process had used by then.
        readings = deque([(time.monotonic(), time.process_time())], maxlen=_READINGS_FOR_A_SHARE)
        while True:
            await asyncio.sleep(_LINE_SECONDS)
            readings.append((time.monotonic(), time.process_time()))
            (then, used_then), (now, used_now) = readings[0], readings[-1]
            for turns in self._turns.values():
                turns.review(now, (used_now - used_then) / (now - then))
            in_line = {offer: each for each in self._supervisors.values() if (offer := each.offer_in_line)}
            if not (offers := [*in_line, *waiting_scans()]):
                continue
            backfilling = {offer.pipeline_id: each for offer, each in in_line.items() if each.has_backfill_backlog}
            with suppress(*DATABASE_ERRORS):
                for pipeline_id in await self._context.blocking(self._check_line, offers, list(backfilling)):
                    backfilling[pipeline_id].go_out_of_turn()

    def _check_line(self, offers: list[Offer], pipeline_ids: list[int | None]) -> list[int]:
        with self._context.db.transaction() as tx:
            with_live_rows = chunks.with_live_rows(tx, pipeline_ids)
            if time.monotonic() - self._noted_waiting_at > self._context.settings.stall_seconds / _NOTES_PER_STALL:
                # A line of hundreds takes minutes to go round, which is no stall.
                progress.note_all_waiting(tx, [offer.pipeline_id for offer in offers if offer.kind == "chunk"])
                self._noted_waiting_at = time.monotonic()
            # This comes last, because an offer cannot be taken while it is locked.
            leases.keep_offers(tx, [offer.id for offer in offers])
        return with_live_rows

    def retire_idle(self) -> None:
        for key, supervisor in list(self._supervisors.items()):
            if supervisor.is_idle and time.monotonic() - supervisor.offered_at > _IDLE_SECONDS:
                self._supervisors.pop(key).close()
                del self._earlier_failures[key]

    def _forget_if_rested(self, key: _Key) -> None:
        """Make way for a new executor, once the pause after a failure is over. It doubles with each in a row."""
        supervisor, settings = self._supervisors.get(key), self._context.settings
        if supervisor is None or supervisor.closed_at is None:
            return
        ran_for_long = supervisor.closed_at - supervisor.opened_at > settings.max_probe_seconds
        earlier = 0 if ran_for_long else self._earlier_failures[key]
        pause = min(settings.max_probe_seconds, settings.probe_seconds * 2 ** min(earlier, 20))
        if time.monotonic() >= supervisor.closed_at + pause:
            del self._supervisors[key]
            self._earlier_failures[key] = earlier + 1
