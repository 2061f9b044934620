"""Keeping an exception in one pipeline's work from reaching the rest of the process."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def contained(handle: Callable[[BaseException], None]) -> Iterator[None]:
    """Pass any exception to `handle`. That includes SystemExit and a Rust library's panic, but no cancellation."""
    try:
        yield
    except (asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:
        handle(error)


class FailureLatch:
    """Keeps the first unexpected exception of a group of tasks, for the task that cleans up after them."""

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._failed = asyncio.Event()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def report(self, error: BaseException) -> None:
        if self._error is None:
            self._error = error
            self._failed.set()

    async def wait(self) -> BaseException:
        await self._failed.wait()
        assert self._error is not None
        return self._error
