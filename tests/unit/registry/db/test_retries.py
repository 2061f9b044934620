"""Which errors are retried inside a process, and when the retries stop."""

import asyncio

import psycopg
import pytest

from registry.db import errors, retries
from registry.errors import Busy, RowmillError, Unreachable


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)


def failing_with(*failures):
    left = list(failures)

    def work():
        if left:
            raise left.pop(0)
        return "done"

    return work


@pytest.mark.parametrize(
    ("error", "is_outage", "is_transient"),
    [
        (Unreachable("down"), True, True),
        (psycopg.OperationalError("connection lost"), True, True),
        (errors.ReadOnlyServer("standby"), True, True),
        (errors.GaveWay(), False, True),
        (psycopg.errors.DeadlockDetected(), False, True),
        (psycopg.errors.SerializationFailure(), False, True),
        (Busy("locked"), False, True),
        (psycopg.errors.QueryCanceled(), False, False),
        (psycopg.errors.DivisionByZero(), False, False),
        (ValueError(), False, False),
    ],
)
def test_classes_of_errors(error, is_outage, is_transient):
    assert (errors.is_outage(error), errors.is_transient(error)) == (is_outage, is_transient)


def test_the_last_error_is_raised_when_the_attempts_are_used_up():
    assert retries.retry(failing_with(OSError(), OSError()), on=OSError, attempts=3) == "done"
    with pytest.raises(OSError, match="second"):
        retries.retry(failing_with(OSError("first"), OSError("second")), on=OSError, attempts=2)


def test_an_outage_is_waited_out_and_other_errors_are_not():
    assert retries.through_outage(failing_with(Unreachable("down"), psycopg.OperationalError())) == "done"
    with pytest.raises(RowmillError, match="held"):
        retries.through_outage(failing_with(RowmillError("held")))


def test_a_lock_is_given_up_on_unless_the_work_gave_way():
    with pytest.raises(Busy):
        retries.retry_on_lock(failing_with(psycopg.errors.LockNotAvailable()), 0, 600)
    assert retries.retry_on_lock(failing_with(errors.GaveWay(), psycopg.errors.LockNotAvailable()), 0, 600) == "done"


def test_an_awaitable_is_retried_until_it_succeeds_but_not_after_a_cancellation():
    seen = []

    def run(*failures):
        work = failing_with(*failures)

        async def attempt():
            return work()

        return asyncio.run(retries.retry_async(attempt, pause=0, before_pause=seen.append))

    assert run(OSError(), ValueError()) == "done"
    with pytest.raises(asyncio.CancelledError):
        run(asyncio.CancelledError())
    assert [type(error) for error in seen] == [OSError, ValueError]
