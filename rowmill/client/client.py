"""The client's class: the generated operations, plus paging and waiting."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from rowmill.client import models
from rowmill.client.operations import CURSORS, Operations
from rowmill.client.transport import ApiError

__all__ = ["ApiError", "Client"]

T = TypeVar("T")

_OUTAGE_SECONDS = 60
_STEP_SECONDS = 5
_PAGE = 500


class Client(Operations):
    """Calls the HTTP API, with one method for each operation. Every method raises ApiError on failure."""

    def every(self, method: Callable[..., list[T]], /, *args: Any, **kwargs: Any) -> Iterator[T]:
        """The items of all pages of a list, as in `client.every(client.dead_letters, "tickets")`."""
        return CURSORS[method.__name__].every(partial(method, *args), kwargs, _PAGE)

    def wait_for_run(self, run_id: int, timeout: float | None = None) -> models.RunDetails:
        """Return the run once it has ended, whether it succeeded or not. Raises TimeoutError when the time is up."""
        began = time.monotonic()
        while not (run := self.show_run(run_id)).finished_at:
            if timeout is not None and time.monotonic() - began >= timeout:
                raise TimeoutError(f"run {run_id} is still {run.state} after {timeout:g} s")
            time.sleep(min(1, 0.05 + (time.monotonic() - began) / 20))
        return run

    def wait(self, name: str, timeout: float | None = None) -> models.Status:
        """Return once every earlier change is written or a dead letter. Raises TimeoutError when the time is up."""
        import tenacity  # Imported here, because only this method needs it.

        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        position = None

        def take_step() -> models.Waited:
            seconds = max(0, min(_STEP_SECONDS, deadline - time.monotonic()))
            return self.wait_step(name, position=position, seconds=seconds)

        def check_deadline(*_: object) -> None:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{name} has not caught up within {timeout:g} s")

        # The client imports nothing else of Rowmill, so it cannot use `registry.db.retries.through_outage`.
        through_outage = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, ApiError) and error.code == "unavailable"
            ),
            stop=tenacity.stop_after_delay(_OUTAGE_SECONDS),
            wait=tenacity.wait_fixed(0.5),
            before_sleep=check_deadline,
            reraise=True,
        )
        while not (step := through_outage(take_step)).done:
            position = step.position
            check_deadline()
        return self.status(name)
