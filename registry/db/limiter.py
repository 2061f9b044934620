"""The interface through which long database work stays within a run's limits, and can be stopped."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Limiter(Protocol):
    """Implemented by `runs.run_limiter.RunLimiter`. Its methods raise a RowmillError when the work must stop."""

    @property
    def seconds_left(self) -> float: ...

    @property
    def rows_left(self) -> int: ...

    def spend(self, rows: int = 0, size: int = 0) -> None:
        """Count rows and bytes against the limits."""

    def uncounted(self) -> AbstractContextManager[None]:
        """Within this block, rows and bytes are not counted."""

    def check(self) -> None:
        """Raise the reason to stop, if there is one."""

    def interruptible(self, interrupt: Callable[[], object]) -> AbstractContextManager[None]:
        """Within this block, another thread may call `interrupt` to stop the work."""
