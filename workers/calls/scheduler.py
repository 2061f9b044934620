"""Deciding which calls start next, and how many. No I/O, and the time is passed in."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain, islice

from workers.calls.work import Call

# Slow start: until the provider has answered once, few calls go out, so that a wrong key or model costs little.
_FIRST_CALLS, _DOUBLING_SECONDS = 4, 0.25
# The waiting calls should last about this long: enough to fetch more, and too short to keep a live row waiting.
_BUFFER_SECONDS = 0.5
# While live calls wait, one call in this many is a backfill's, so that backfills do not starve.
_BACKFILL_EVERY = 10
# A call that has had no permit for this long is given back, and its row is read again later. A call that follows from
# an earlier call waits longer, because giving it back would mean making the earlier call again.
MAX_WAIT_SECONDS, _MAX_FOLLOW_UP_WAIT_SECONDS = 2, 120


class CallScheduler:
    """Queues one pipeline's calls to one provider: probes and repairs first, then live rows, then backfills."""

    def __init__(self) -> None:
        self._urgent, self._live, self._backfill = deque[Call](), deque[Call](), deque[Call]()
        self._popped = 0
        self._slow_start_began: float | None = None
        # When calls were started lately, and how many.
        self._starts: deque[tuple[float, int]] = deque()
        self.last_start = 0.0
        self._paused_until = 0.0

    @property
    def waiting(self) -> int:
        return len(self._urgent) + len(self._live) + len(self._backfill)

    @property
    def urgent(self) -> int:
        """The number of waiting probes and repairs."""
        return len(self._urgent)

    def add(self, calls: Iterable[Call], now: float) -> None:
        for call in calls:
            call.queued_at = now
            if call.is_repair or not call.requests:
                self._urgent.append(call)
            elif call.is_live:
                self._live.append(call)
            else:
                self._backfill.append(call)

    def take(self, count: int, now: float) -> list[Call]:
        """Remove and return the next `count` calls, which start now."""
        calls = []
        for _ in range(count):
            self._popped += 1
            if self._urgent:
                calls.append(self._urgent.popleft())
            elif self._backfill and (not self._live or self._popped % _BACKFILL_EVERY == 0):
                calls.append(self._backfill.popleft())
            else:
                calls.append(self._live.popleft())
        self.last_start = now
        self._starts.append((now, count))
        return calls

    def peek(self, count: int) -> list[Call]:
        return list(islice(chain(self._urgent, self._live, self._backfill), count))

    def remove(self, is_unwanted: Callable[[Call], bool]) -> list[Call]:
        removed: list[Call] = []
        for queue in self._urgent, self._live, self._backfill:
            for call in [queue.popleft() for _ in range(len(queue))]:
                (removed if is_unwanted(call) else queue).append(call)
        return removed

    def longest_wait(self, now: float) -> float:
        heads = [queue[0].queued_at for queue in (self._urgent, self._live, self._backfill) if queue]
        return now - min(heads) if heads else 0

    def pause_until(self, moment: float) -> None:
        """Want no new calls until shortly before this moment, when the provider takes calls again."""
        self._paused_until = max(self._paused_until, moment)

    def startable(self, now: float, *, in_flight: int, free_in_process: int, has_answered: bool) -> int:
        """Return how many of the waiting calls may start, given permits. Probes and repairs always may."""
        most = free_in_process
        if has_answered:
            self._slow_start_began = None
        else:
            if self._slow_start_began is None or not in_flight:
                self._slow_start_began = now
            doublings = min(12, int((now - self._slow_start_began) / _DOUBLING_SECONDS))
            most = min(most, (_FIRST_CALLS << doublings) - in_flight)
        return min(self.waiting, max(most, len(self._urgent)))

    def room(self, now: float, *, free_slots: int, rpm: float | None) -> int:
        """Return how many more calls are worth preparing: as many as started lately, and any that can start at once."""
        if now < self._paused_until - _BUFFER_SECONDS:
            return 0
        while self._starts and self._starts[0][0] < now - _BUFFER_SECONDS:
            self._starts.popleft()
        started_lately = max(1, sum(count for _, count in self._starts))
        if self.waiting:
            return started_lately - self.waiting if self.waiting * 2 <= started_lately else 0
        at_once = min(free_slots, int(rpm / 60 * _BUFFER_SECONDS)) if rpm else free_slots
        return started_lately + max(0, at_once)


def has_waited_too_long(call: Call, now: float) -> bool:
    is_follow_up = not call.is_fresh or call.is_split or call.refusals
    return now - call.queued_at > (_MAX_FOLLOW_UP_WAIT_SECONDS if is_follow_up else MAX_WAIT_SECONDS)
