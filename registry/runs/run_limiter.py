"""Counts a run's time, rows and bytes, and is the one place where a limit, a cancel or a lost lease stops the run."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from registry.errors import Problem, SafeError
from registry.settings.model import Settings

if TYPE_CHECKING:
    from registry.declarations.workflows import RunLimits

_UNITS = ("seconds", "rows", "bytes")


class Stopped(SafeError):
    """The run cannot go on, whatever its steps declare about failures."""


class OverLimit(Stopped):
    """The run has passed its limit of time, rows or bytes."""


class Cancelled(Stopped):
    """A user, or the job that started the run, has cancelled it."""


class Interrupted(Stopped):
    """This worker is stopping or has lost the lease. Another worker will resume the run."""

    def __init__(self) -> None:
        super().__init__("the worker has stopped, or has lost the run")


def raised_limits(settings: Settings, limits: "RunLimits") -> list[Problem]:
    """A problem for each declared limit that is higher than the operator's setting."""
    return [
        Problem(("limits", unit), f"may only lower the setting max_run_{unit}, which is {maximum:,.0f}")
        for unit in _UNITS
        if (getattr(limits, unit) or 0) > (maximum := getattr(settings, f"max_run_{unit}"))
    ]


class RunLimiter:
    """Applies the lower of the declared limits and the settings. `at_most` lowers the limit of seconds further."""

    def __init__(
        self,
        settings: Settings,
        limits: "RunLimits | None" = None,
        *,
        seconds_used: float = 0,
        at_most: float = float("inf"),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        seconds, rows, size = (
            min(getattr(limits, unit, None) or float("inf"), getattr(settings, f"max_run_{unit}")) for unit in _UNITS
        )
        self._seconds, self._rows, self._bytes = min(seconds, at_most), int(rows), int(size)
        self._clock = clock
        self._deadline = clock() + self._seconds - seconds_used
        self.rows = self.bytes = 0
        self._is_counting = True
        self._stopped: Stopped | None = None
        self._interrupts: list[Callable[[], object]] = []

    @property
    def seconds_left(self) -> float:
        """Never zero, because PostgreSQL and the drivers take a timeout of zero for no timeout."""
        return max(0.001, self._deadline - self._clock())

    @property
    def rows_left(self) -> int:
        return self._rows - self.rows

    @property
    def bytes_left(self) -> int:
        return self._bytes - self.bytes

    def spend(self, rows: int = 0, size: int = 0) -> None:
        """Count rows and bytes. Raises Stopped."""
        if self._is_counting:
            self.rows, self.bytes = self.rows + rows, self.bytes + size
        for used, maximum, unit in (self.rows, self._rows, "rows"), (self.bytes, self._bytes, "bytes"):
            if used > maximum:
                self._stopped = self._stopped or OverLimit(f"it passed its limit of {maximum:,} {unit}")
        self.check()

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Within this block, rows and bytes are not counted. The limit of time still holds."""
        self._is_counting = False
        try:
            yield
        finally:
            self._is_counting = True

    def check(self) -> None:
        """Raise Stopped if the run is over a limit or was stopped. The first reason is the one that is kept."""
        # The margin ensures that a statement which its rounded timeout has ended is reported as over the limit.
        if self._clock() >= self._deadline - 0.002:
            self._stopped = self._stopped or OverLimit(f"it passed its limit of {self._seconds:g} seconds")
        if self._stopped:
            raise self._stopped

    def stop(self, reason: Stopped) -> None:
        """Interrupt the run from another thread.

        Call this repeatedly until the run has ended, because a statement may have been just about to start.
        """
        self._stopped = self._stopped or reason
        for interrupt in list(self._interrupts):
            with suppress(Exception):
                interrupt()

    @contextmanager
    def interruptible(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Let `stop` call `interrupt` within this block. The reason for the stop replaces the error that results."""
        self._interrupts.append(interrupt)
        try:
            self.check()
            yield
        except Exception:
            self.check()
            raise
        finally:
            self._interrupts.remove(interrupt)
