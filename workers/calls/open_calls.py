"""The calls of one pipeline that have not ended: waiting for budget, waiting for a permit, or in flight."""

from collections.abc import Callable

from workers.calls.dispatcher import Dispatcher
from workers.calls.scheduler import MAX_WAIT_SECONDS, has_waited_too_long
from workers.calls.work import Call, PreparedPipeline


class OpenCalls:
    """Holds the follow-up calls that need budget, and a dispatcher for each provider that the pipeline has named.

    After an edit that changes the provider, the calls that were already prepared finish on the old one. A fallback
    model has a dispatcher of its own, even if it has the same provider.
    """

    def __init__(self, new_dispatcher: Callable[[PreparedPipeline], Dispatcher]) -> None:
        self._new_dispatcher = new_dispatcher
        self._dispatchers: dict[tuple[str, int], Dispatcher] = {}
        self._unreserved: list[Call] = []

    @property
    def needs_budget(self) -> bool:
        return bool(self._unreserved)

    @property
    def needs_permits(self) -> bool:
        return any(dispatcher.scheduler.waiting for dispatcher in self._dispatchers.values())

    @property
    def in_flight(self) -> int:
        return sum(dispatcher.in_flight for dispatcher in self._dispatchers.values())

    def dispatcher(self, prepared: PreparedPipeline) -> Dispatcher:
        key = prepared.recipe.provider, prepared.pipeline.asked_fallback
        if key not in self._dispatchers:
            self._dispatchers[key] = self._new_dispatcher(prepared)
        return self._dispatchers[key]

    def add_unreserved(self, call: Call, queued_at: float) -> None:
        call.queued_at = queued_at
        self._unreserved.append(call)

    def take_unreserved(self) -> list[Call]:
        calls, self._unreserved = self._unreserved, []
        return calls

    def remove(self, is_unwanted: Callable[[Call], bool]) -> list[Call]:
        """Remove and return the waiting calls that match."""
        removed: list[Call] = []
        for call in self.take_unreserved():
            (removed if is_unwanted(call) else self._unreserved).append(call)
        for dispatcher in self._dispatchers.values():
            removed += dispatcher.scheduler.remove(is_unwanted)
        return removed

    def remove_overdue(self, now: float) -> list[Call]:
        """Remove and return the calls that have waited too long."""
        waits = (dispatcher.scheduler.longest_wait(now) for dispatcher in self._dispatchers.values())
        if not self._unreserved and max(waits, default=0) <= MAX_WAIT_SECONDS:
            return []
        return self.remove(lambda call: has_waited_too_long(call, now))

    def request_permits(self) -> None:
        for dispatcher in self._dispatchers.values():
            dispatcher.request_permits()

    def cancel_in_flight(self) -> None:
        for dispatcher in self._dispatchers.values():
            dispatcher.cancel_calls()
