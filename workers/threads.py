"""Threads for blocking work that all pipelines share, arranged so that slow work cannot hold up quick work."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

THREADS_PER_SLOT = 3
# Work that has run for this long no longer counts against the slots for quick work.
_QUICK_SECONDS = 0.2
# After work that took at least _SLOW_SECONDS, its owner counts as slow for _SLOW_FACTOR times as long as it took.
_SLOW_SECONDS, _SLOW_FACTOR = 1.0, 3


class SharedThreads:
    """Runs blocking work in `size` slots for quick work, and `size` more for the owners whose work was slow lately.

    Work that turns out to be slow gives up its quick slot and keeps running, so there are more threads than slots.
    """

    def __init__(self, size: int, name: str) -> None:
        self._executor = ThreadPoolExecutor(THREADS_PER_SLOT * size, name)
        self._quick_slots = asyncio.Semaphore(size)
        self._slow_slots = asyncio.Semaphore(size)
        self._slow_until: dict[Hashable, float] = {}
        self._first_in_line = asyncio.Lock()

    async def wait_for_room(self) -> None:
        """Wait until a quick slot is free. Call it before starting new work, such as a scan or a chunk.

        Only one of those who wait here queues for a slot. So when hundreds of pipelines get work at once, the work
        that has begun, such as storing paid answers, does not wait behind them all.
        """
        async with self._first_in_line, self._quick_slots:
            pass

    async def run(self, work: Callable[[], T], owner: Hashable | None = None) -> T:
        """Run `work` on a thread and return its result. Work without an `owner` always starts in a quick slot."""
        loop = asyncio.get_running_loop()
        if self._slow_until.get(owner, 0) > time.monotonic():
            async with self._slow_slots:
                return await loop.run_in_executor(self._executor, self._timed, work, owner)
        async with self._quick_slots:
            result = loop.run_in_executor(self._executor, self._timed, work, owner)
            await asyncio.wait([result], timeout=_QUICK_SECONDS)
        return await result

    def _timed(self, work: Callable[[], T], owner: Hashable | None) -> T:
        began = time.monotonic()
        try:
            return work()
        except StopIteration as error:
            # An asyncio future refuses this exception, and its caller would wait for ever.
            raise RuntimeError("blocking work raised StopIteration") from error
        finally:
            seconds = time.monotonic() - began
            if owner is not None and seconds >= _SLOW_SECONDS:
                self._slow_until[owner] = time.monotonic() + _SLOW_FACTOR * seconds
