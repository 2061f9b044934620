"""Users' SQL conditions. Each is parsed, held to one row of the source, and written out again from its tree."""

from dataclasses import dataclass
from itertools import pairwise

import psycopg
import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from registry.database import explain
from registry.planning.catalog import Catalog, Table

MAX_CHARACTERS = 20_000

_CLOCKS = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_CLOCK_WORDS = {"now", "today", "tomorrow", "yesterday"}
# PostgreSQL calls these stable only because of settings, which Rowmill's transactions fix.
_STEADY_HERE = frozenset(
    """array_to_json array_to_string concat concat_ws convert_from convert_to format json_build_array json_build_object
    jsonb_build_array jsonb_build_object make_timestamptz to_char to_date to_json to_jsonb to_number""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Condition:
    sql: str
    columns: list[str]


def parse(text: str) -> exp.Expr:
    """The tree of one condition. Raises ValueError for anything that could reach outside its row."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters")
    try:
        trees = [tree for tree in sqlglot.parse(text, read="postgres") if tree]
    except ParseError as error:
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
    if tree.find(*_CLOCKS) or any(
        cast.is_type(*exp.DataType.TEMPORAL_TYPES) and cast.name.lower() in _CLOCK_WORDS
        for cast in tree.find_all(exp.Cast)
    ):
        raise ValueError("may not read the clock: rows would enter and leave it without changing; use a fixed date")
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
            raise ValueError(source.lacks(name) + (" Capitals need double quotes." if name != column.name else ""))
        columns.append(name)
        column.set("this", exp.to_identifier(name, quoted=True))
        column.set("table", exp.to_identifier("s"))
        column.set("db", None)
    try:
        written = tree.sql("postgres", comments=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise ValueError(f"is not supported: {error}") from None

    called = {
        token.text if token.token_type is TokenType.IDENTIFIER else token.text.lower()
        for token, following in pairwise(sqlglot.tokenize(written, read="postgres"))
        if following.token_type is TokenType.L_PAREN
    }
    if unsteady := catalog.unsteady_functions(called - _STEADY_HERE) + sorted(called & {"age"}):
        raise ValueError(f"may not call {unsteady[0]}(), whose result can change while the row does not")
    type_check(catalog, f"SELECT FROM {source.name.sql} s WHERE ({written})")
    return Condition(f"({written})", columns)


def type_check(catalog: Catalog, query: str) -> None:
    """Have PostgreSQL plan a query without reading a row. Raises ValueError."""
    try:
        with catalog.tx.savepoint():
            catalog.tx.script(f"{query} LIMIT 0")
    except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError) as error:
        raise ValueError(explain(error)) from None


def _folded(identifier: exp.Identifier) -> str:
    return identifier.name if identifier.quoted else identifier.name.lower()
