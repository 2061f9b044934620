"""Retries inside a process. The retries of model calls and of runs are durable, and are stored in PostgreSQL."""

import time
from collections.abc import Awaitable, Callable
from functools import wraps
from math import inf
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import psycopg

from registry.db.errors import GaveWay, is_outage
from registry.errors import Busy

if TYPE_CHECKING:
    from tenacity import RetryCallState

P = ParamSpec("P")
T = TypeVar("T")

# How long a command that waits for the fleet goes on waiting while PostgreSQL is unavailable.
OUTAGE_SECONDS = 60
# How long a command waits for the DDL that it gave way to.
_MIGRATION_SECONDS = 600
_LOCK_ERRORS = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)


def retry(
    work: Callable[[], T],
    *,
    on: Callable[[BaseException], bool] | type[Exception],
    pause: float = 0.25,
    jitter: float = 0,
    seconds: float = inf,
    attempts: float = inf,
    before_pause: Callable[[BaseException], object] = lambda _: None,
) -> T:
    """Call `work` until it succeeds, and raise its last error once `seconds` or `attempts` are used up.

    Only errors that match `on` are retried. `before_pause` is given each of them, and may raise to stop the retries.
    """
    import tenacity  # Most short commands retry nothing, and so need not load it.

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(on) if isinstance(on, type) else tenacity.retry_if_exception(on),
        stop=tenacity.stop_after_delay(seconds) | tenacity.stop_after_attempt(attempts),  # type: ignore[arg-type]
        wait=tenacity.wait_random(pause, pause + jitter),
        before_sleep=_with_error(before_pause),
        reraise=True,
    )(work)


async def retry_async(
    work: Callable[[], Awaitable[T]], *, pause: float, before_pause: Callable[[BaseException], object]
) -> T:
    """Await `work` again after any error, until it succeeds or `before_pause` raises."""
    import tenacity

    async def attempt() -> T:
        return await work()

    return await tenacity.AsyncRetrying(wait=tenacity.wait_fixed(pause), before_sleep=_with_error(before_pause))(
        attempt
    )


def _with_error(callback: Callable[[BaseException], object]) -> Callable[["RetryCallState"], None]:
    def notify(state: "RetryCallState") -> None:
        if state.outcome and (error := state.outcome.exception()):
            callback(error)

    return notify


def through_outage(work: Callable[[], T], before_pause: Callable[[BaseException], object] = lambda _: None) -> T:
    """Call `work` again while PostgreSQL is unavailable.

    The fleet outlasts a restart of PostgreSQL, so a script that waits for the fleet should too.
    """
    return retry(work, on=_is_unavailable, seconds=OUTAGE_SECONDS, before_pause=before_pause)


def _is_unavailable(error: BaseException) -> bool:
    """An operational error also covers a server that is too busy to answer, as after a restart."""
    return is_outage(error) or isinstance(error, psycopg.OperationalError)


def retry_on_lock(work: Callable[[], T], seconds: float, seconds_after_giving_way: float) -> T:
    """Call `work` again while it fails to get a lock. Raises Busy when the time is up."""
    deadline = time.monotonic() + seconds

    def check_deadline(error: BaseException) -> None:
        nonlocal deadline
        if isinstance(error, GaveWay):
            deadline = time.monotonic() + seconds_after_giving_way
        if time.monotonic() >= deadline:
            raise Busy("another transaction keeps the table locked; try again when it has ended") from None

    return retry(
        work, on=lambda error: isinstance(error, _LOCK_ERRORS), pause=0.05, jitter=0.2, before_pause=check_deadline
    )


def restarts_after_giving_way(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that may hold a table for long, and that is safe to repeat from its start."""

    @wraps(function)
    def restarting(*args: P.args, **kwargs: P.kwargs) -> T:
        return retry_on_lock(lambda: function(*args, **kwargs), 10, _MIGRATION_SECONDS)

    return restarting
