"""A pool of subprocesses that all run one handler.

A crash, a timeout or a lack of memory fails only the call that caused it. No subprocess outlives its parent, even if
the parent is killed. The subprocesses are no security boundary: they run as the parent's user.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from registry.subprocesses.child import Child, Program, SubprocessFailed

_IDLE_SECONDS = 600
# How often a call is made again because its process was outdated.
_RESTARTS = 3


@dataclass(eq=False)
class _Member:
    child: Child
    # Its calls in flight, and the calls that it has been given while it had others.
    calls: int = 0
    overlaps: int = 0
    takes_more: bool = True
    is_retired: bool = False
    idle_timer: asyncio.TimerHandle | None = None


class SubprocessPool:
    """Starts up to `size` subprocesses as calls need them, and ends those that are idle. It belongs to one event loop.

    `concurrency` is the number of calls that one subprocess takes at a time, if the handler is asynchronous.
    """

    def __init__(
        self, program: Program, *, size: int, concurrency: int = 1, idle_seconds: float = _IDLE_SECONDS
    ) -> None:
        self._program = program
        self._size = size
        self._async_concurrency = concurrency
        # It stays 1 until a subprocess has found the handler to be asynchronous.
        self.concurrency = 1
        self._idle_seconds = idle_seconds
        self._members: dict[Child, _Member] = {}
        # The calls that wait for a subprocess, each with whether it must have one to itself.
        self._queue: deque[tuple[asyncio.Future[_Member], bool]] = deque()

    async def call(self, body: bytes, seconds: float) -> bytes:
        """Return the handler's result. Raises SubprocessFailed. Waiting for a subprocess does not count as time."""
        is_alone, restarts = False, 0
        while True:
            member = await self._acquire(is_alone)
            had_company, overlaps = member.calls > 1, member.overlaps
            try:
                return await member.child.call(body, seconds)
            except SubprocessFailed as failure:
                if failure.kind in ("start", "refusal", "exception"):
                    raise
                member.is_retired = True
                if failure.kind == "outdated" and restarts < _RESTARTS + self._size:
                    restarts += 1
                elif had_company or member.overlaps != overlaps:
                    # Any of the calls may have ended the process, so each is made again by itself.
                    is_alone = True
                else:
                    raise
            finally:
                self._release(member)

    async def close(self) -> None:
        """Kill the subprocesses, and wait until they have ended."""
        while self._queue:
            self._queue.pop()[0].cancel()
        children = list(self._members)
        for child in children:
            child.kill()
        await asyncio.gather(*(child.ended for child in children), return_exceptions=True)

    async def _acquire(self, is_alone: bool) -> _Member:
        future: asyncio.Future[_Member] = asyncio.get_running_loop().create_future()
        self._queue.append((future, is_alone))
        self._assign()
        try:
            return await future
        except asyncio.CancelledError:
            if not future.cancelled() and not future.exception():
                self._release(future.result())
            raise

    def _assign(self) -> None:
        while self._queue:
            future, is_alone = self._queue[0]
            if not future.cancelled():
                try:
                    member = self._member_with_room(1 if is_alone else self.concurrency)
                except OSError as error:
                    future.set_exception(SubprocessFailed("start", f"no process can be started: {error.strerror}"))
                else:
                    if member is None:
                        return
                    if member.idle_timer:
                        member.idle_timer.cancel()
                    member.overlaps += member.calls > 0
                    member.calls += 1
                    member.takes_more = not is_alone
                    future.set_result(member)
            self._queue.popleft()

    def _member_with_room(self, most_calls: int) -> _Member | None:
        usable = [member for member in self._members.values() if member.takes_more and not member.is_retired]
        least_busy = min(usable, key=lambda member: member.calls, default=None)
        if (least_busy is None or least_busy.calls) and len(self._members) < self._size:
            child = Child(self._program, self._note_change)
            self._members[child] = _Member(child)
            return self._members[child]
        return least_busy if least_busy and least_busy.calls < most_calls else None

    def _release(self, member: _Member) -> None:
        member.calls -= 1
        if not member.calls:
            member.takes_more = True
            if member.is_retired:
                member.child.kill()
            elif member.child in self._members:
                member.idle_timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._retire, member)
        self._assign()

    @staticmethod
    def _retire(member: _Member) -> None:
        member.is_retired = True
        member.child.kill()

    def _note_change(self, child: Child) -> None:
        if not child.has_ended:
            self.concurrency = self._async_concurrency if child.is_async else 1
        elif timer := self._members.pop(child).idle_timer:
            timer.cancel()
        self._assign()


class Finished(NamedTuple):
    result: bytes
    # The end of what the process printed.
    output: str


Interruptible = Callable[[Callable[[], None]], AbstractContextManager[object]]


class OneCall:
    """A new subprocess for one call, on a thread that has no event loop. It starts at once, and must be closed."""

    def __init__(self, program: Program) -> None:
        async def start() -> Child:
            return Child(program, lambda _: None)

        self._runner = asyncio.Runner()
        self._child = self._runner.run(start())

    def await_start(self) -> None:
        """Wait until the handler is built. The subprocess can then work while the caller does something else."""
        self._runner.run(self._child.has_started.wait())

    def call(self, body: bytes, seconds: float, interruptible: Interruptible) -> Finished:
        """Raises SubprocessFailed. `interruptible` is given the function that kills the subprocess."""
        with interruptible(self._child.kill):
            return Finished(self._runner.run(self._child.call(body, seconds)), self._child.output)

    def close(self) -> None:
        self._child.kill()
        with self._runner:
            self._runner.get_loop().run_until_complete(self._child.ended)


def run_once(
    program: Program, body: bytes, seconds: float, interruptible: Interruptible = lambda _: nullcontext()
) -> Finished:
    """Make one call in a new subprocess. Raises SubprocessFailed."""
    with closing(OneCall(program)) as subprocess:
        return subprocess.call(body, seconds, interruptible)
