"""Splitting SQL into code, strings and comments, by the rules of the database that will run it."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

PieceKind = Literal["code", "comment", "string", "escaped", "dollar", "name"]


class Syntax(NamedTuple):
    """How one kind of database writes strings, quoted names and comments."""

    # Finds the next piece that is not code, in a group that is named after its PieceKind. The group `open` matches
    # the start of a piece that is never closed.
    tokens: re.Pattern[str]
    # If comments nest, `tokens` matches only the `/*` of a block comment.
    nests_comments: bool
    # What must precede a string's opening quote for its backslashes to be escapes.
    escape_prefix: str


def escaped_string(quote: str) -> str:
    """A pattern for a string between these quotes, in which a backslash or a doubled quote is an escape."""
    return rf"{quote}(?:[^{quote}\\]++|\\.|{quote}{quote})*+{quote}"


_STRING = r"'[^']*+(?:''[^']*+)*+'"
_POSTGRESQL_TOKENS = re.compile(
    rf"""(?P<comment>--[^\n\r]*|/\*)|(?P<escaped>(?<![\w$])[eE]{escaped_string("'")})|(?P<string>{_STRING})"""
    r"""|(?P<name>"[^"]*+(?:""[^"]*+)*+")|(?P<dollar>(?<![\w$])\$(?P<tag>(?!\d)\w*+)\$.*?\$(?P=tag)\$)"""
    r"""|(?P<open>['"]|(?<![\w$])(?:[eE]'|\$(?!\d)\w*+\$))""",
    re.DOTALL,
)
POSTGRESQL = Syntax(_POSTGRESQL_TOKENS, nests_comments=True, escape_prefix="E")

_NESTING = re.compile(r"/\*|\*/")
# PostgreSQL joins a string to one on an earlier line, and reads it with the escapes of the first.
BEFORE_CONTINUATION = re.compile(r"(?:[ \t\f\v]|--[^\n\r]*+)*+[\n\r](?:\s|--[^\n\r]*+)*+(?=')", re.ASCII)
_CONTINUATION = re.compile(f"""(?P<escaped>{escaped_string("'")})|(?P<open>')""", re.DOTALL)
_KINDS: dict[str | None, PieceKind] = {
    "comment": "comment",
    "escaped": "escaped",
    "string": "string",
    "name": "name",
    "dollar": "dollar",
}


class TextError(ValueError):
    """An error in a text, with the number of its line."""

    def __init__(self, message: str, text: str, offset: int) -> None:
        super().__init__(message)
        self.line = text.count("\n", 0, offset) + 1


class Piece(NamedTuple):
    kind: PieceKind
    start: int
    text: str


def pieces(text: str, start: int = 0, syntax: Syntax = POSTGRESQL) -> Iterator[Piece]:
    """Split the text from `start` on. Raises TextError for a quote or a comment that is never closed.

    A piece of code ends with a semicolon, so that reading one statement never searches those after it.
    """
    tokens, continues_at = _or_semicolon(syntax.tokens), -1
    while match := tokens.search(text, start):
        if match[0] == ";":
            yield Piece("code", start, text[start : match.end()])
            start = match.end()
            continue
        if match.start() == continues_at:
            match = _CONTINUATION.match(text, match.start()) or match
        yield Piece("code", start, text[start : match.start()])
        start = _end_of_comment(text, match.start()) if match[0] == "/*" and syntax.nests_comments else match.end()
        if match.lastgroup == "open" or not start:
            raise TextError(f"this {'comment' if match[0] == '/*' else 'quote'} is never closed", text, match.start())
        yield Piece(_KINDS[match.lastgroup], match.start(), text[match.start() : start])
        if match.lastgroup == "escaped" and syntax.escape_prefix and (gap := BEFORE_CONTINUATION.match(text, start)):
            continues_at = gap.end()
    yield Piece("code", start, text[start:])


def grouped_pieces(text: str, syntax: Syntax = POSTGRESQL) -> Iterator[list[Piece]]:
    """Yield each piece alone, except that a string comes with its continuations on later lines and the gaps between."""
    group: list[Piece] = []
    continues_at = -1
    for piece in pieces(text, syntax=syntax):
        if group and piece.start > continues_at:
            yield group
            group = []
        group.append(piece)
        can_continue = piece.kind in ("string", "escaped") and syntax.escape_prefix
        if can_continue and (gap := BEFORE_CONTINUATION.match(text, piece.start + len(piece.text))):
            continues_at = gap.end()
    yield group


@cache
def _or_semicolon(tokens: re.Pattern[str]) -> re.Pattern[str]:
    return re.compile(f"{tokens.pattern}|;", tokens.flags)


def _end_of_comment(text: str, start: int) -> int:
    """Return the offset after a PostgreSQL comment, which may nest, or 0 if it is never closed."""
    depth = 0
    for mark in _NESTING.finditer(text, start):
        if not (depth := depth + (1 if mark[0] == "/*" else -1)):
            return mark.end()
    return 0


def end_of_statement(text: str, start: int, syntax: Syntax = POSTGRESQL) -> int:
    """Return the offset of the statement's semicolon, or the length of the text if it has none."""
    for piece in pieces(text, start, syntax):
        if piece.kind == "code" and ";" in piece.text:
            return piece.start + piece.text.index(";")
    return len(text)


def next_code(text: str, start: int) -> int:
    """Return the offset of the next character that is not a space, a semicolon or part of a comment."""
    for piece in pieces(text, start):
        if piece.kind != "comment" and (match := re.search(r"[^\s;]", piece.text)):
            return piece.start + match.start()
    return len(text)


def statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield each statement's offset and text."""
    start = next_code(text, 0)
    while start < len(text):
        end = end_of_statement(text, start)
        yield start, text[start:end]
        start = next_code(text, end)
