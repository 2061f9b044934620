"""The errors that users are meant to read. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

Location = tuple[str | int, ...]


class RowmillError(Exception):
    """An expected failure. The command line, the API and the console show its message and no traceback."""


class SafeError(RowmillError):
    """A failure whose `message` quotes no row and no secret, so that a notification may hold it.

    Whatever may quote one is passed as `quote`, which is shown only inside Rowmill.
    """

    def __init__(self, message: str, quote: str = "") -> None:
        super().__init__(f"{message}: {quote}" if quote else message)
        self.safe_message = message


class NotFound(RowmillError):
    """No such pipeline, dead letter or run."""


class PipelineDeleted(NotFound):
    """A pipeline was deleted while it was being read. Code that reads several pipelines catches this and goes on."""

    def __init__(self, name: str = "the pipeline") -> None:
        super().__init__(f"{name} has just been deleted")


class BadUsage(RowmillError):
    """Arguments that contradict each other, or leave open what is meant."""


class Outdated(RowmillError):
    """An edit or an action is based on a generation or a count that has since changed."""


class Unauthenticated(RowmillError):
    """No token, or one that is unknown or revoked."""


class Forbidden(RowmillError):
    """The token's role does not allow the operation."""


class Busy(SafeError):
    """A lock could not be taken without delaying the application."""


class Unreachable(SafeError):
    """A server does not answer: PostgreSQL, Redis, or one that a run connects to."""


class Deferred(Unreachable):
    """A server asks to be tried again later, and may say after how many seconds."""

    def __init__(self, message: str, quote: str = "", *, seconds: float = 0) -> None:
        super().__init__(message, quote)
        self.seconds = seconds


@dataclass(frozen=True)
class Problem:
    """One mistake in a document, located by a path of field names and list positions."""

    at: Location
    message: str
    # The line within the field, if the field holds a text such as SQL.
    line: int | None = None

    def __str__(self) -> str:
        if self.line and self.at[0] == "files":
            return f"{self.at[1]}:{self.line}: {self.message}"
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.at).lstrip(".")
        path += f", line {self.line}" if self.line else ""
        return f"{path}: {self.message}" if path else self.message


class Invalid(RowmillError):
    """All the problems of one document, so that they can be reported together."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


class InvalidDeclarations(RowmillError):
    """The problems of several declarations, by their names. The message gives each one's file and line."""

    def __init__(self, message: str, problems: Mapping[str, Sequence[Problem]]) -> None:
        self.problems = problems
        super().__init__(message)


def invalid_declaration(name: str, invalid: Invalid, heading: str = "") -> InvalidDeclarations:
    """Attribute a document's problems to the declaration of this name."""
    lines = [f"{name}: {problem}" for problem in invalid.problems]
    if heading:
        lines.insert(0, heading)
    return InvalidDeclarations("\n".join(lines), {name: invalid.problems})


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a "; did you mean ...?" clause for a mistyped name, or nothing if no known name is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def counted(number: int, noun: str = "row") -> str:
    """Return a number with its noun, as in "1 row", "2,000 dead letters" or "3 batches"."""
    ending = "" if number == 1 else "es" if noun.endswith(("s", "ch", "sh", "x")) else "s"
    return f"{number:,} {noun}{ending}"
