"""Named statements, read from the `.sql` file beside the module that runs them.

A statement starts at `-- name: its_name`. `%(name)s` is a bound value. `{name}` is a piece of SQL: either one
that the caller builds from a plan, or a statement of `shared.sql`.
"""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

_encode = msgspec.json.Encoder(decimal_format="number").encode
_SHARED = Path(__file__).with_name("shared.sql")
# For the rest of a transaction that must go through a whole table once, however large that is.
NO_TIME_LIMIT = "SET LOCAL statement_timeout = 0"
_PIECE = re.compile(r"\{(\w+)\}")


class Statements:
    def __init__(self, module_file: str) -> None:
        self._path = Path(module_file).with_suffix(".sql")

    def __call__(self, name: str, /, **pieces: str) -> str:
        """A statement that binds values."""
        return self.script(name, **{key: escape_percent(piece) for key, piece in pieces.items()})

    def script(self, name: str, /, **pieces: str) -> str:
        """SQL that binds no values."""
        shared = _read(_SHARED)

        def fill(text: str) -> str:
            # A caller's piece holds users' text, so it is never searched for further pieces.
            return _PIECE.sub(lambda found: pieces[found[1]] if found[1] in pieces else fill(shared[found[1]]), text)

        return fill(_read(self._path)[name])


@cache
def _read(path: Path) -> dict[str, str]:
    _, *parts = re.split(r"^-- name: (\w+)\n", path.read_text(), flags=re.MULTILINE)
    return {
        name: re.sub(r"^ *--.*\n", "", text, flags=re.MULTILINE).strip().removesuffix(";")
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def escape_percent(text: str) -> str:
    """The driver would take a % in a user's name or literal for the place of a value."""
    return text.replace("%", "%%")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A string constant that means the same whatever `standard_conforming_strings` says."""
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def comma_separated(pieces: Iterable[str]) -> str:
    return ", ".join(pieces)


def as_json(value: object) -> str:
    """Batches travel as one JSON value, which costs far less to encode than an array for each column."""
    return _encode(value).decode()
