"""Named SQL statements, read from the `.sql` file beside the module that runs them.

A statement starts at `-- name: its_name`. `%(name)s` is a bound value. `{name}` is a piece of SQL, which is one of:

1. text that the caller passes, usually built from a plan;
2. another statement of the same file;
3. a statement that another module exports, by having its `Statements` listed in `uses`.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path

import msgspec

_encode = msgspec.json.Encoder(decimal_format="number").encode
# For the rest of a transaction that must go through a whole table once, however large that is.
NO_TIME_LIMIT = "SET LOCAL statement_timeout = 0"
_PIECE = re.compile(r"\{(\w+)\}")


class Statements:
    """The statements of one module. The file is read at the first use, so that importing the module stays cheap."""

    def __init__(self, module_file: str, uses: Iterable["Statements"] = ()) -> None:
        self._path = Path(module_file).with_suffix(".sql")
        self._uses = list(uses)

    def __call__(self, name: str, /, **pieces: str) -> str:
        """Return a statement that will be run with bound values."""
        return self._expand(name, {key: escape_percent(piece) for key, piece in pieces.items()})

    def script(self, name: str, /, **pieces: str) -> str:
        """Return SQL that will be run without bound values, or that will become a piece of another statement."""
        return self._expand(name, pieces)

    def _expand(self, name: str, pieces: Mapping[str, str]) -> str:
        def fill(placeholder: re.Match[str]) -> str:
            piece = placeholder[1]
            # A caller's piece holds users' text, so it is never searched for further pieces.
            return pieces[piece] if piece in pieces else self._exporters[piece]._expand(piece, pieces)

        return _PIECE.sub(fill, _read(self._path)[name])

    @cached_property
    def _exporters(self) -> dict[str, "Statements"]:
        """For each piece that this file may use, the module that defines it."""
        return {name: module for module in (*self._uses, self) for name in _read(module._path)}


@cache
def _read(path: Path) -> dict[str, str]:
    _, *parts = re.split(r"^-- name: (\w+)\n", path.read_text(), flags=re.MULTILINE)
    return {
        name: re.sub(r"^ *--.*\n", "", text, flags=re.MULTILINE).strip().removesuffix(";")
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def escape_percent(text: str) -> str:
    """Escape % in a user's name or literal, which the driver would otherwise take for a bound value."""
    return text.replace("%", "%%")


def quoted(name: str) -> str:
    """Quote an identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Return a string constant that means the same whatever `standard_conforming_strings` says."""
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def comma_separated(pieces: Iterable[str]) -> str:
    return ", ".join(pieces)


def as_json(value: object) -> str:
    """Encode a value as JSON. Many rows cost far less to send as one JSON value than as an array for each column."""
    return _encode(value).decode()


def storable(text: str, most: int, *, nul: str = "\N{SYMBOL FOR NULL}") -> str:
    """Cut a text to `most` characters and replace each NUL, which PostgreSQL cannot store."""
    return text[:most].replace("\0", nul)
