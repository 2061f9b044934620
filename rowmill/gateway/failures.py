"""Converting exceptions to the API's error format, and back."""

from typing import Any

import psycopg
from msgspec import Struct

from registry import errors
from registry.db.errors import is_disconnect, server_message
from registry.errors import Invalid, InvalidDeclarations, Problem, RowmillError


class ProblemReport(Struct, frozen=True):
    """One problem in a request. `at` is the path to the problem, as field names and list positions."""

    at: list[str | int]
    message: str
    pipeline: str | None = None
    line: int | None = None


class Failure(Struct, frozen=True):
    code: str
    message: str
    problems: list[ProblemReport]


class ErrorReply(Struct, frozen=True):
    error: Failure


class TooLarge(RowmillError):
    """A request exceeds the limit on size or nesting."""


_KINDS: dict[type[RowmillError], tuple[int, str]] = {
    errors.Unauthenticated: (401, "unauthenticated"),
    errors.Forbidden: (403, "forbidden"),
    errors.NotFound: (404, "not_found"),
    errors.Busy: (409, "busy"),
    errors.Outdated: (412, "outdated"),
    TooLarge: (413, "too_large"),
    errors.BadUsage: (422, "bad_usage"),
    Invalid: (422, "invalid"),
    InvalidDeclarations: (422, "invalid"),
    errors.Unreachable: (503, "unavailable"),
    RowmillError: (409, "refused"),
}
# Errors that a request or a server causes. Any other exception is a bug in Rowmill.
EXPECTED = (RowmillError, psycopg.Error, UnicodeError)


def describe(error: Exception) -> tuple[int, Failure]:
    """Return the HTTP status and the description of one of the EXPECTED errors."""
    if isinstance(error, UnicodeError):
        error = errors.BadUsage("an argument holds bytes that are not UTF-8 text")
    elif isinstance(error, psycopg.Error):
        kind = (
            errors.Unreachable
            if is_disconnect(error)
            else errors.BadUsage
            if isinstance(error, psycopg.DataError)
            else RowmillError
        )
        error = kind(f"PostgreSQL says: {server_message(error)}")
    status, code = next(status_and_code for kind, status_and_code in _KINDS.items() if isinstance(error, kind))
    by_pipeline: Any = (
        error.problems if isinstance(error, InvalidDeclarations) else {None: getattr(error, "problems", [])}
    )
    faults = [
        ProblemReport(list(problem.at), problem.message, name, problem.line)
        for name, problems in by_pipeline.items()
        for problem in problems
    ]
    return status, Failure(code, str(error), faults)


def to_exception(code: str, message: str, faults: list[ProblemReport]) -> RowmillError:
    """Rebuild the exception that an API error describes."""
    if code != "invalid":
        return next((kind for kind, (_, kind_code) in _KINDS.items() if kind_code == code), RowmillError)(message)
    problems: dict[str, list[Problem]] = {}
    for fault in faults:
        problems.setdefault(fault.pipeline or "", []).append(Problem(tuple(fault.at), fault.message, fault.line))
    return InvalidDeclarations(message, problems)
