"""What a worker provides to the run that it holds."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from registry.runs.leased_run import LeasedRun
from registry.settings.model import Queue


class WaitProgress(Protocol):
    @property
    def done(self) -> bool: ...

    @property
    def position(self) -> str: ...


class PipelineControl(Protocol):
    """The operations that a run may use on a pipeline that follows rows. They are audited in the run's name."""

    def scan(self, name: str) -> None:
        """Process the changes captured so far, whatever the pipeline's schedule says."""

    def is_backfilling(self, name: str) -> bool: ...

    def backfill(self, name: str) -> None:
        """Start a backfill of all rows."""

    def wait(self, name: str, position: str | None) -> WaitProgress:
        """Check once whether all earlier changes are written. Pass the `position` that the last call returned."""


@dataclass(frozen=True)
class RunHost:
    # False once the worker is shutting down. The run should then snooze at its next chance.
    may_go_on: Callable[[], bool]
    # Stops the limiter of this run when the run is cancelled, passes a limit or loses its lease.
    watching: Callable[[LeasedRun], AbstractContextManager[None]]
    pipelines: PipelineControl
    # The queue on which the worker took the run.
    queue: Queue
