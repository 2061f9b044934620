"""Binding users' SQL expressions to the source's columns, and having PostgreSQL check their types."""

import re
from dataclasses import dataclass

import psycopg
from sqlglot import exp

from registry.db.catalog import Catalog, CatalogTable, CatalogType
from registry.db.errors import server_message
from registry.languages.sql.expressions import READS_THE_CLOCK, folded, parse_condition, written
from registry.planning import guard
from registry.planning.scope import Scope

# Marks the cast from text back to the application's type, on a column that another pipeline stores as text.
RESTORES_TYPE = "restores_type"

_CLOCK_WORD = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b", re.IGNORECASE)
_STRINGS = (exp.Literal, exp.ByteString, exp.RawString, exp.UnicodeString)


@dataclass(frozen=True)
class Condition:
    """A compiled condition over the alias `s`, and the columns that it reads."""

    sql: str
    columns: list[str]


def compile_condition(given: str | exp.Expr, scope: Scope) -> Condition:
    """Bind a condition to the alias `s`, and have PostgreSQL check it. Raises ValueError."""
    tree = bind(parse_condition(given) if isinstance(given, str) else given.copy(), scope)
    sql = f"({written(tree)})"
    guard.check_condition(scope, sql)
    type_check(scope.catalog, f"SELECT FROM {scope.rows} s WHERE {sql}")
    return Condition(sql, [column.name for column in tree.find_all(exp.Column)])


def bind(tree: exp.Expr, scope: Scope) -> exp.Expr:
    """Qualify each column with the alias `s`, and refuse strings such as 'today'. Raises ValueError."""
    whole = exp.Paren(this=tree)
    for column in list(tree.find_all(exp.Column)):
        name = folded(column.this) if isinstance(column.this, exp.Identifier) else column.name
        table = column.args.get("table")
        if (label := scope.find(f"{folded(table)}.{name}" if table else name)) is None:
            if table and scope.has_lookup(folded(table)):
                raise ValueError(scope.lacks(f"{folded(table)}.{name}"))
            if table and folded(table) != scope.source.name.name:
                raise ValueError(
                    f"reads {column.sql('postgres')}, which is no column of {scope.source.name} or its enrichments"
                )
            raise ValueError(scope.lacks(name) + _quoting_advice(column, scope.source))
        scope.reads.add(label)
        column.set("this", exp.to_identifier(label, quoted=True))
        column.set("table", exp.to_identifier("s"))
        column.set("db", None)
        if own_type := scope.own_type(label):
            # An enum must compare in its own order, and not alphabetically.
            cast = exp.Cast(this=column.copy(), to=exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=own_type))
            cast.meta[RESTORES_TYPE] = True
            column.replace(cast)

    bound: exp.Expr = whole.this.pop()
    _refuse_clock_words(bound, scope)
    return bound


def aggregates_in(tree: exp.Expr, scope: Scope) -> list[exp.Expr]:
    """The calls of aggregate functions in an expression."""
    calls = list(tree.find_all(exp.Anonymous))
    names = scope.catalog.aggregates({call.name.lower() for call in calls}) if calls else set()
    return [*(call for call in calls if call.name.lower() in names), *tree.find_all(exp.AggFunc)]


def checked_type(scope: Scope, sql: str, tail: str = "") -> CatalogType:
    """Check that an expression depends only on its row, and return its type. Raises ValueError."""
    guard.check_value(scope, sql, tail)
    return result_type(scope, sql, tail)


def result_type(scope: Scope, sql: str, tail: str = "") -> CatalogType:
    """The type of an expression. `tail` is its GROUP BY clause, if any. Raises ValueError."""
    query = f"SELECT {sql} FROM {scope.rows} s {tail}"
    type_check(scope.catalog, query)
    type_ = scope.catalog.type_of_query(query)
    if type_.base in ("record", "void"):
        raise ValueError(f"is of type {type_.sql}, which no column can hold")
    return type_


def _quoting_advice(column: exp.Column, source: CatalogTable) -> str:
    if column.name in source.attributes:
        return " Capitals need double quotes."
    if column.this.args.get("quoted") or not column.name.isascii():
        return " (text goes in straight single quotes)"
    return ""


def _refuse_clock_words(tree: exp.Expr, scope: Scope) -> None:
    """Refuse a string such as 'today' where PostgreSQL would read it as a date.

    To find out, the word is replaced with one that is no date. PostgreSQL then complains only if it wanted a date.
    """
    tx = scope.catalog.tx
    for string in list(tree.find_all(*_STRINGS)):
        if _CLOCK_WORD.search(text := str(string.this)):
            string.set("this", _CLOCK_WORD.sub("no_time", text))
            try:
                with tx.savepoint():
                    tx.script(f"SELECT {written(tree)} FROM {scope.rows} s LIMIT 0")
            except psycopg.errors.InvalidDatetimeFormat:
                raise ValueError(READS_THE_CLOCK) from None
            except (psycopg.DataError, psycopg.ProgrammingError, psycopg.NotSupportedError):
                pass  # The word is an enum's label, or the like.
            string.set("this", text)


def type_check(catalog: Catalog, query: str) -> None:
    """Have PostgreSQL plan a query without reading a row. Raises ValueError."""
    try:
        with catalog.tx.savepoint():
            catalog.tx.script(f"{query} LIMIT 0")
    except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError) as error:
        raise ValueError(server_message(error)) from None
