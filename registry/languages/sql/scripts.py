"""Parsing files of `CREATE OR REFRESH` statements."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from registry.db.names import TableName, check_column_name
from registry.languages.sql import lexing
from registry.languages.sql.lexing import TextError

_GAP = r"(?:\s|--[^\n]*+|/\*.*?\*/)"
_NAME = r"""(?:[^\W\d][\w$]*+|"(?:[^"]|"")++")"""
_FORMS = (
    "CREATE OR REFRESH TABLE name [KEY (columns) [KEEP ROWS]] AS …,"
    " or CREATE OR REFRESH SOURCE VIEW name [FROM connection] AS …"
)
_HEADER = re.compile(
    rf"""CREATE _ OR _ REFRESH _ (?:
        TABLE _ (?: (?P<schema>{_NAME}) \. )? (?P<table>{_NAME})
            (?: _ KEY ~ \( (?P<key> ~ {_NAME} ~ (?: , ~ {_NAME} ~ )*+ ) \) )?
            (?: ~ \b (?P<keeps_rows> KEEP _ ROWS ) )?
        | SOURCE _ VIEW _ (?P<view>{_NAME}) (?: _ FROM _ (?P<connection>{_NAME}) )?
    ) ~ \b AS \b""".replace(" _ ", f"{_GAP}++").replace("~", f"{_GAP}*+"),
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class Definition(NamedTuple):
    """One statement, which defines a table or a source view."""

    name: TableName
    is_view: bool
    key: list[str]
    keeps_rows: bool
    connection: str | None
    body: str
    # The lines on which the statement and its body start.
    line: int
    body_line: int


def definitions(text: str, syntax_of: Callable[[str], lexing.Syntax]) -> Iterator[Definition]:
    """Yield the statements of a file. `syntax_of` gives a connection's syntax from its name. Raises TextError."""
    start, line, counted_to = lexing.next_code(text, 0), 1, 0
    while start < len(text):
        if not (header := _HEADER.match(text, start)):
            raise TextError(f"a statement should be {_FORMS}", text, start)
        try:
            schema, table, view, connection = (
                header[part] and _name(header[part]) for part in ("schema", "table", "view", "connection")
            )
            key = [
                _name(column) for column in re.findall(rf"{_GAP}|({_NAME})", header["key"] or "", re.DOTALL) if column
            ]
        except ValueError as error:
            raise TextError(str(error), text, start) from None
        if len(set(key)) < len(key):
            raise TextError("KEY names a column twice", text, start)
        keeps_rows = bool(header["keeps_rows"])
        if keeps_rows and not key:
            raise TextError("KEEP ROWS needs a KEY (columns) before it, to tell which rows a run replaces", text, start)
        end = lexing.end_of_statement(text, header.end(), syntax_of(connection) if connection else lexing.POSTGRESQL)
        line, counted_to = line + text.count("\n", counted_to, start), start
        lines = line, line + header[0].count("\n")
        yield Definition(
            TableName(schema, table or view), bool(view), key, keeps_rows, connection, text[header.end() : end], *lines
        )
        start = lexing.next_code(text, end)


def _name(written: str) -> str:
    name = written[1:-1].replace('""', '"') if written.startswith('"') else written.lower()
    check_column_name(name)
    return name
