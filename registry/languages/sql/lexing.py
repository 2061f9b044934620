"""Telling code from strings and comments, as the database that will run the text does."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal["code", "comment", "string", "escaped", "dollar", "name"]

_STRING, _ESCAPED = r"'[^']*+(?:''[^']*+)*+'", r"{0}(?:[^{0}\\]++|\\.|{0}{0})*+{0}"
_POSTGRES = re.compile(
    rf"""(?P<comment>--[^\n\r]*|/\*)|(?P<escaped>(?<![\w$])[eE]{_ESCAPED.format("'")})|(?P<string>{_STRING})"""
    r"""|(?P<name>"[^"]*+(?:""[^"]*+)*+")|(?P<dollar>(?<![\w$])\$(?P<tag>(?!\d)\w*+)\$.*?\$(?P=tag)\$)"""
    r"""|(?P<open>['"]|(?<![\w$])\$(?!\d)\w*+\$)""",
    re.DOTALL,
)
_MYSQL = re.compile(
    rf"""(?P<comment>(?:--(?=\s)|\#)[^\n]*|/\*.*?\*/)|(?P<escaped>{_ESCAPED.format("'")}|{_ESCAPED.format('"')})"""
    r"""|(?P<name>`[^`]*+`)|(?P<open>['"`]|/\*)""",
    re.DOTALL,
)
_NESTING = re.compile(r"/\*|\*/")
_KINDS: dict[str | None, Kind] = {
    "comment": "comment",
    "escaped": "escaped",
    "string": "string",
    "name": "name",
    "dollar": "dollar",
}


class Flaw(ValueError):
    """Something wrong at one place of a text."""

    def __init__(self, message: str, text: str, offset: int) -> None:
        super().__init__(message)
        self.line = text.count("\n", 0, offset) + 1


class Piece(NamedTuple):
    kind: Kind
    start: int
    text: str


def pieces(text: str, start: int = 0, *, mysql: bool = False) -> Iterator[Piece]:
    """Raises Flaw."""
    while found := (_MYSQL if mysql else _POSTGRES).search(text, start):
        yield Piece("code", start, text[start : found.start()])
        start = _end_of_comment(text, found.start()) if found[0] == "/*" and not mysql else found.end()
        if found.lastgroup == "open" or not start:
            raise Flaw(f"this {'comment' if found[0] == '/*' else 'quote'} is never closed", text, found.start())
        yield Piece(_KINDS[found.lastgroup], found.start(), text[found.start() : start])
    yield Piece("code", start, text[start:])


def _end_of_comment(text: str, start: int) -> int:
    depth = 0
    for mark in _NESTING.finditer(text, start):
        if not (depth := depth + (1 if mark[0] == "/*" else -1)):
            return mark.end()
    return 0


def backticked(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def end_of_statement(text: str, start: int, *, mysql: bool = False) -> int:
    """The place of its semicolon, or the end of the text."""
    for piece in pieces(text, start, mysql=mysql):
        if piece.kind == "code" and ";" in piece.text:
            return piece.start + piece.text.index(";")
    return len(text)


def next_code(text: str, start: int) -> int:
    """The next place that is no space, comment or semicolon."""
    for piece in pieces(text, start):
        if piece.kind != "comment" and (found := re.search(r"[^\s;]", piece.text)):
            return piece.start + found.start()
    return len(text)


def statements(text: str, *, mysql: bool = False) -> Iterator[tuple[int, str]]:
    """Each with the place where it starts."""
    start = next_code(text, 0)
    while start < len(text):
        end = end_of_statement(text, start, mysql=mysql)
        yield start, text[start:end]
        start = next_code(text, end)
