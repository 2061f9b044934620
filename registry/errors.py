"""The errors that users are meant to read: each names its cause and, where there is one, the fix."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

Location = tuple[str | int, ...]


class RowmillError(Exception):
    """An expected failure. Doors show its message and no traceback."""


class NotFound(RowmillError):
    """No such pipeline, dead letter or run."""


class Busy(RowmillError):
    """A lock could not be had without delaying the application."""


class Unreachable(RowmillError):
    """PostgreSQL or Redis does not answer."""


@dataclass(frozen=True)
class Problem:
    """One fault in a document, at a path of members and list positions."""

    at: Location
    message: str

    def __str__(self) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.at).lstrip(".")
        return f"{path}: {self.message}" if path else self.message


class Invalid(RowmillError):
    """Every problem of one document, to be reported together."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that offers the known name nearest to a mistyped one, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
