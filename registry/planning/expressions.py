"""Users' SQL conditions. Each is parsed, held to one row of the source, and written out again from its tree."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import psycopg
import sqlglot
from sqlglot import TokenType, exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.parsers.postgres import PostgresParser

from registry.database import explain
from registry.planning.catalog import Catalog, Table

MAX_CHARACTERS = 20_000

_CLOCKS = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_CLOCK_FUNCTIONS = {"now", "clock_timestamp", "statement_timestamp", "transaction_timestamp", "timeofday"}
_CLOCK_WORD = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b", re.IGNORECASE)
_READS_THE_CLOCK = "may not read the clock: rows would enter and leave it without changing; use a fixed date"
_SESSION = (exp.CurrentUser, exp.CurrentRole, exp.SessionUser, exp.CurrentSchema, exp.CurrentCatalog)
_STRINGS = (exp.Literal, exp.ByteString, exp.RawString, exp.UnicodeString)
# PostgreSQL calls these stable only because of settings, which Rowmill's transactions fix.
_STEADY_HERE = frozenset(
    """array_to_json array_to_string concat concat_ws convert_from convert_to format json_build_array json_build_object
    jsonb_build_array jsonb_build_object make_timestamptz to_char to_date to_json to_jsonb to_number""".split()  # noqa: SIM905
)


class _Verbatim(Postgres):
    """sqlglot rewrites the functions that it knows, down to the formats of to_char. This one knows none."""

    class Parser(PostgresParser):
        FUNCTIONS: ClassVar[dict[str, Any]] = {}


@dataclass(frozen=True)
class Condition:
    sql: str
    columns: list[str]


def parse(text: str) -> exp.Expr:
    """The tree of one condition. Raises ValueError for anything that could reach outside its row."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters")
    try:
        trees = [tree for tree in sqlglot.parse(text, read=_Verbatim) if tree]
    except ParseError as error:
        if isinstance(error.__context__, RecursionError):
            raise ValueError("nests too deeply") from None
        raise ValueError(f"is not valid SQL near {error.errors[0].get('highlight') or text!r}") from None
    except SqlglotError:
        raise ValueError("is not valid SQL: a quote or comment is left open") from None
    except RecursionError:
        raise ValueError("nests too deeply") from None
    if len(trees) != 1:
        raise ValueError("should be one SQL condition")
    (tree,) = trees
    if tree.find(exp.Query, exp.Table):
        raise ValueError("may not hold a subquery; it is a condition on one row")
    if not isinstance(tree, exp.Condition | exp.Dot) or tree.find(exp.Placeholder, exp.Parameter):
        raise ValueError("should be one SQL condition")
    if tree.find(*_CLOCKS) or any(call.name.lower() in _CLOCK_FUNCTIONS for call in tree.find_all(exp.Anonymous)):
        raise ValueError(_READS_THE_CLOCK)
    if session := tree.find(*_SESSION):
        raise ValueError(f"may not read {session.sql('postgres').lower()}, which belongs to a session and not to a row")
    return tree


def compile_condition(text: str, source: Table, catalog: Catalog) -> Condition:
    """The condition over the alias `s`, type-checked by PostgreSQL. Raises ValueError."""
    tree = parse(text)
    columns = []
    for column in tree.find_all(exp.Column):
        if (table := column.args.get("table")) and _folded(table) != source.name.name:
            raise ValueError(f"reads {column.sql('postgres')}, which is no column of {source.name}")
        name = _folded(column.this) if isinstance(column.this, exp.Identifier) else column.name
        if name not in source.attributes:
            raise ValueError(source.lacks(name) + _quoting_advice(column, source))
        columns.append(name)
        column.set("this", exp.to_identifier(name, quoted=True))
        column.set("table", exp.to_identifier("s"))
        column.set("db", None)
    try:
        written = _written(tree)
    except SqlglotError as error:
        raise ValueError(f"is not supported: {error}") from None
    except RecursionError:
        raise ValueError("nests too deeply") from None

    called = {
        token.text if token.token_type is TokenType.IDENTIFIER else token.text.lower()
        for token, following in pairwise(sqlglot.tokenize(written, read="postgres"))
        if following.token_type is TokenType.L_PAREN
    }
    if unsteady := catalog.unsteady_functions(called - _STEADY_HERE) + sorted(called & {"age"}):
        raise ValueError(f"may not call {unsteady[0]}(), whose result can change while the row does not")
    type_check(catalog, f"SELECT FROM {source.name.sql} s WHERE ({written})")
    _refuse_clock_words(tree, source, catalog)
    return Condition(f"({written})", columns)


def _quoting_advice(column: exp.Column, source: Table) -> str:
    if column.name in source.attributes:
        return " Capitals need double quotes."
    return " (text goes in straight single quotes)" * bool(column.this.args.get("quoted") or not column.name.isascii())


def _refuse_clock_words(tree: exp.Expr, source: Table, catalog: Catalog) -> None:
    """'today' is a date only where PostgreSQL wants one, which shows when it is given another word there."""
    for string in list(tree.find_all(*_STRINGS)):
        if _CLOCK_WORD.search(text := str(string.this)):
            string.set("this", _CLOCK_WORD.sub("no_time", text))
            try:
                with catalog.tx.savepoint():
                    catalog.tx.script(f"SELECT FROM {source.name.sql} s WHERE ({_written(tree)}) LIMIT 0")
            except psycopg.errors.InvalidDatetimeFormat:
                raise ValueError(_READS_THE_CLOCK) from None
            except (psycopg.DataError, psycopg.ProgrammingError):
                pass  # The word is an enum's label, or the like.
            string.set("this", text)


def type_check(catalog: Catalog, query: str) -> None:
    """Have PostgreSQL plan a query without reading a row. Raises ValueError."""
    try:
        with catalog.tx.savepoint():
            catalog.tx.script(f"{query} LIMIT 0")
    except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError) as error:
        raise ValueError(explain(error)) from None


def _folded(identifier: exp.Identifier) -> str:
    return identifier.name if identifier.quoted else identifier.name.lower()


def _written(tree: exp.Expr) -> str:
    return tree.sql("postgres", comments=False, normalize_functions=False, unsupported_level=ErrorLevel.RAISE)
