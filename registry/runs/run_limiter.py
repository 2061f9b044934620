"""What a run may still use, and the one place where it is stopped."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from registry.errors import Problem, RowmillError
from registry.settings.model import Settings

if TYPE_CHECKING:
    from registry.declarations.workflows import RunLimits

_UNITS = ("seconds", "rows", "bytes")


class Stopped(RowmillError):
    """The run cannot go on, whatever its steps say."""


class OverLimit(Stopped):
    pass


class Cancelled(Stopped):
    pass


class Interrupted(Stopped):
    """This worker is stopping, or has lost the run. Another goes on with it."""


def raised_limits(settings: Settings, limits: "RunLimits") -> list[Problem]:
    return [
        Problem(("limits", unit), f"may only lower the setting max_run_{unit}, which is {most:,.0f}")
        for unit in _UNITS
        if (getattr(limits, unit) or 0) > (most := getattr(settings, f"max_run_{unit}"))
    ]


class RunLimiter:
    def __init__(
        self, settings: Settings, limits: "RunLimits", *, seconds_used: float = 0, at_most: float = float("inf")
    ) -> None:
        seconds, rows, size = (
            min(getattr(limits, unit) or float("inf"), getattr(settings, f"max_run_{unit}")) for unit in _UNITS
        )
        self._seconds, self._rows, self._bytes = min(seconds, at_most), int(rows), int(size)
        self._deadline = time.monotonic() + self._seconds - seconds_used
        self.rows = self.bytes = 0
        self._is_counting = True
        self._stopped: Stopped | None = None
        self._interrupts: list[Callable[[], object]] = []

    @property
    def seconds_left(self) -> float:
        return max(0.001, self._deadline - time.monotonic())

    @property
    def rows_left(self) -> int:
        return self._rows - self.rows

    @property
    def bytes_left(self) -> int:
        return self._bytes - self.bytes

    def spend(self, rows: int = 0, size: int = 0) -> None:
        """Raises Stopped."""
        if self._is_counting:
            self.rows, self.bytes = self.rows + rows, self.bytes + size
        for used, most, unit in (self.rows, self._rows, "rows"), (self.bytes, self._bytes, "bytes"):
            if used > most:
                self._stopped = self._stopped or OverLimit(f"it passed its limit of {most:,} {unit}")
        self.check()

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Within this, rows and bytes are not counted. The limit of time still holds."""
        self._is_counting = False
        try:
            yield
        finally:
            self._is_counting = True

    def check(self) -> None:
        """Raises Stopped."""
        if time.monotonic() >= self._deadline - 0.002:
            self._stopped = self._stopped or OverLimit(f"it passed its limit of {self._seconds:g} seconds")
        if self._stopped:
            raise self._stopped

    def stop(self, reason: Stopped) -> None:
        """From another thread. Call it again until the run has ended: a statement may have been about to start."""
        self._stopped = self._stopped or reason
        for interrupt in list(self._interrupts):
            with suppress(Exception):
                interrupt()

    @contextmanager
    def interruptible(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """What the interrupted work raises gives way to the reason for the stop."""
        self._interrupts.append(interrupt)
        try:
            self.check()
            yield
        except Exception:
            self.check()
            raise
        finally:
            self._interrupts.remove(interrupt)
