"""Deciding which pipelines with a backlog may take their next chunk, when many share a provider. No I/O.

Most of the cost of a chunk and of a flush is fixed. If fifty pipelines shared a provider's permits at every moment,
each would claim and write a few rows at a time. So a few of them hold a *turn* and take one large chunk each, while the
others wait in line. A turn ends when its calls have started, so the next pipelines use the slots that a slow one leaves
free.
"""

from collections.abc import Callable

from workers.calls.sizing import MAX_CHUNK_ROWS

# While one turn's rows are being read, the calls of the others keep the provider busy.
_TURNS = 3
# A turn ends after this long, whatever its pipeline is doing. Turns grow while they take less than `_QUICK_SECONDS`.
_MAX_SECONDS, _QUICK_SECONDS = 1.5, 0.8
_LEAST_CALLS, _FIRST_CALLS = 16, 256
# Below this share of a core a worker has CPU to spare, and slots are used best if every pipeline has calls waiting.
_LEAST_CPU_SHARE = 0.5

# A pipeline's executor is known by the function that wakes it.
Member = Callable[[], None]


class Turns:
    """The turns of one provider in one process."""

    def __init__(self) -> None:
        self._began: dict[Member, float] = {}
        # The holders that have yet to take their chunk.
        self._unused: set[Member] = set()
        # In the order in which they asked.
        self.line: dict[Member, None] = {}
        self._calls_per_turn = _FIRST_CALLS
        self._is_needed = False

    @property
    def least_calls(self) -> int:
        """How many calls a turn should prepare, even if fewer can start at once."""
        return self._calls_per_turn if self.line else 0

    def take(self, member: Member, now: float) -> bool:
        """Return whether the member may take a chunk now. If not, it is woken when it may."""
        if not self._is_needed:
            return True
        if member not in self._began:
            self.line[member] = None
            self._give_free_turns(now)
        if member not in self._unused and self.line:
            return False
        self._unused.discard(member)
        self._began[member] = now
        return True

    def withdraw(self, member: Member, now: float) -> None:
        """Note that the member wants no chunk."""
        self.line.pop(member, None)
        if member in self._unused:
            self._end(member, now)

    def finish(self, member: Member, now: float) -> None:
        """Note that none of the member's calls is waiting."""
        if member in self._began and member not in self._unused:
            if self.line and now - self._began[member] < _QUICK_SECONDS:
                self._calls_per_turn = min(MAX_CHUNK_ROWS, self._calls_per_turn * 2)
            self._end(member, now)

    def review(self, now: float, cpu_share: float) -> None:
        """End the turns that are overdue. If the process has CPU to spare, let every pipeline go ahead."""
        self._is_needed = cpu_share >= _LEAST_CPU_SHARE
        while self.line and not self._is_needed:
            wake, _ = self.line.popitem()
            wake()
        for member in [member for member, began in self._began.items() if now - began > _MAX_SECONDS]:
            self._calls_per_turn = max(_LEAST_CALLS, self._calls_per_turn // 2)
            self._end(member, now)

    def _end(self, member: Member, now: float) -> None:
        del self._began[member]
        self._unused.discard(member)
        self._give_free_turns(now)

    def _give_free_turns(self, now: float) -> None:
        while self.line and len(self._began) < _TURNS:
            member = next(iter(self.line))
            del self.line[member]
            self._began[member] = now
            self._unused.add(member)
            member()
