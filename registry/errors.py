"""The errors that users are meant to read: each names its cause and, where there is one, the fix."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

Location = tuple[str | int, ...]


class RowmillError(Exception):
    """An expected failure. Doors show its message and no traceback."""


class NotFound(RowmillError):
    """No such pipeline, dead letter or run."""


class BadUsage(RowmillError):
    """Arguments that contradict each other, or leave open what is meant."""


class Outdated(RowmillError):
    """An edit that is based on a generation which has been replaced."""


class Unauthenticated(RowmillError):
    """No token, or one that is unknown or revoked."""


class Forbidden(RowmillError):
    """The token's role does not allow it."""


class Busy(RowmillError):
    """A lock could not be had without delaying the application."""


class Unreachable(RowmillError):
    """PostgreSQL or Redis does not answer."""


@dataclass(frozen=True)
class Problem:
    """One fault in a document, at a path of members and list positions."""

    at: Location
    message: str
    # Within the text that stands there.
    line: int | None = None

    def __str__(self) -> str:
        if self.line and self.at[0] == "files":
            return f"{self.at[1]}:{self.line}: {self.message}"
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.at).lstrip(".")
        path += f", line {self.line}" if self.line else ""
        return f"{path}: {self.message}" if path else self.message


class Invalid(RowmillError):
    """Every problem of one document, to be reported together."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


class InvalidDeclarations(RowmillError):
    """The problems of several declarations, by their names. The message gives each one's file and line."""

    def __init__(self, message: str, problems: Mapping[str, Sequence[Problem]]) -> None:
        self.problems = problems
        super().__init__(message)


def invalid_declaration(name: str, invalid: Invalid, heading: str = "") -> InvalidDeclarations:
    lines = [heading] * bool(heading) + [f"{name}: {problem}" for problem in invalid.problems]
    return InvalidDeclarations("\n".join(lines), {name: invalid.problems})


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that offers the known name nearest to a mistyped one, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def counted(number: int, noun: str = "row") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
