"""Classifying database errors, and describing them without leaking the contents of a row.

| Class     | Test            | What callers do                                    |
|-----------|-----------------|----------------------------------------------------|
| outage    | `is_outage`     | Wait until PostgreSQL is back                      |
| conflict  | `CONFLICTS`     | Run the transaction again after a pause            |
| row error | `ROW_ERRORS`    | Find the row that caused it, and dead-letter that  |
| any other |                 | Blame the statement, and so the pipeline           |

Outages and conflicts are *transient*: no row, statement or pipeline is to blame for them.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from registry.errors import Busy, RowmillError, SafeError, Unreachable

# Everything that opening and running a transaction can raise, whoever is at fault.
DATABASE_ERRORS = (psycopg.Error, Unreachable)

# The transaction lost against another one.
CONFLICTS = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)

# Errors that the values of one row can cause.
ROW_ERRORS = (
    psycopg.DataError,
    psycopg.IntegrityError,
    psycopg.errors.RaiseException,
    psycopg.errors.AssertFailure,
    psycopg.errors.NoDataFound,
    psycopg.errors.TooManyRows,
    psycopg.errors.ProgramLimitExceeded,
)

READ_ONLY_MESSAGE = (
    "PostgreSQL is read-only; ROWMILL_DATABASE_URL must name the primary, with default_transaction_read_only off"
)

# The SQLSTATE classes whose messages are about connections, objects and resources, and never quote a value.
_LOGGABLE_CLASSES = ("08", "25", "28", "3D", "3F", "40", "42", "53", "55", "57")


class ReadOnlyServer(psycopg.OperationalError):
    """The server is a standby, or has been set read-only. This counts as an outage."""


class GaveWay(psycopg.errors.LockNotAvailable):
    """The transaction was rolled back to release its locks. Callers treat this as they treat a lock timeout."""

    def __init__(self) -> None:
        super().__init__("gave way to another session's DDL, TRUNCATE or LOCK")


def is_disconnect(error: BaseException) -> bool:
    """Whether an open connection failed: the server has gone, is read-only, or ended a frozen process's session.

    Runs test this instead of `is_outage`, because there `Unreachable` may be about a server other than Rowmill's.
    """
    if not isinstance(error, psycopg.Error):
        return False
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.diag.severity_nonlocalized in ("FATAL", "PANIC")


def is_outage(error: BaseException) -> bool:
    """Whether PostgreSQL is unavailable: a connection failed, or could not be opened."""
    return isinstance(error, Unreachable) or is_disconnect(error)


def is_conflict(error: BaseException) -> bool:
    """Whether another transaction was in the way, either once or for as long as `retry_on_lock` kept trying."""
    return isinstance(error, (*CONFLICTS, Busy))


def is_row_error(error: psycopg.Error) -> bool:
    """Whether one row's values may have caused the error. A RAISE in a user's trigger may choose any SQLSTATE."""
    return isinstance(error, ROW_ERRORS) or error.diag.source_function == "exec_stmt_raise"


def is_transient(error: BaseException) -> bool:
    """Whether the same work may succeed later with nothing changed."""
    return is_outage(error) or is_conflict(error)


def is_lock_timeout(error: BaseException) -> bool:
    """Whether Rowmill gave way to another session. That is routine, so it is not logged or stored as a failure."""
    return isinstance(error, psycopg.errors.LockNotAvailable)


def server_message(error: psycopg.Error) -> str:
    """Return PostgreSQL's message. It may quote a row, so it belongs in dead letters and replies, never in logs."""
    return error.diag.message_primary or str(error).split("\n")[0]


@contextmanager
def reporting_row_errors(failure: str) -> Iterator[None]:
    """Raise a row error as a RowmillError for the user: `failure`, and then PostgreSQL's message."""
    try:
        yield
    except ROW_ERRORS as error:
        raise RowmillError(f"{failure}: {server_message(error)}") from None


def message_for_user(error: BaseException) -> str:
    """Return the message of any error. As with `server_message`, it may quote a row and must not be logged."""
    return server_message(error) if isinstance(error, psycopg.Error) else str(error)


def loggable(error: BaseException) -> str:
    """Return the error's message if that cannot quote a row, and otherwise only the name of its class."""
    if isinstance(error, RowmillError):
        return str(error)
    if isinstance(error, psycopg.Error) and _is_loggable(error):
        return server_message(error)
    return type(error).__name__


def safe_message(error: BaseException | None) -> str | None:
    """Describe an error, or else the one that led to it, for a notification. Returns None if no words are safe.

    This is stricter than `loggable`, because the errors of a run are written for its owner, and often quote a row.
    """
    if error is None:
        return None
    if isinstance(error, SafeError):
        return error.safe_message
    if not isinstance(error, psycopg.Error):
        return safe_message(error.__cause__ or error.__context__)
    if _is_loggable(error):
        return server_message(error)
    condition = re.sub(r"(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()
    # A RAISE can put any text into these fields.
    is_raised = error.diag.source_function == "exec_stmt_raise"
    place = None if is_raised else error.diag.constraint_name or error.diag.column_name
    return f"PostgreSQL reports {condition}{f' at {place}' if place else ''} (SQLSTATE {error.sqlstate or 'unknown'})"


def _is_loggable(error: psycopg.Error) -> bool:
    # An error with a context comes from a user's function, which can raise any text under any code.
    if error.diag.context:
        return False
    if error.sqlstate:
        return error.sqlstate[:2] in _LOGGABLE_CLASSES
    return isinstance(error, psycopg.OperationalError)
