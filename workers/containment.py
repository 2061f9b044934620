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
