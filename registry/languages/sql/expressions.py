"""Parsing users' SQL expressions, and writing them out again from their trees. Nothing here needs a database."""

import logging
from itertools import pairwise
from typing import Any, ClassVar

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.parsers.postgres import PostgresParser

MAX_CHARACTERS = 20_000
# How many tokens sqlglot may read again: this many in all, and some more for each token of the text.
_REREADS, _REREADS_PER_TOKEN = 50_000, 20

# Its warning about a statement that it does not know quotes the statement, which is refused anyway.
logging.getLogger("sqlglot").setLevel(logging.ERROR)

_CLOCKS = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_CLOCK_FUNCTIONS = {"now", "clock_timestamp", "statement_timestamp", "transaction_timestamp", "timeofday"}
READS_THE_CLOCK = "may not read the clock: rows would enter and leave it without changing; use a fixed date"
_SESSION = (exp.CurrentUser, exp.CurrentRole, exp.SessionUser, exp.CurrentSchema, exp.CurrentCatalog)


class Verbatim(Postgres):
    """PostgreSQL with no known functions, because sqlglot rewrites those that it knows, even to_char's formats."""

    class Parser(PostgresParser):
        FUNCTIONS: ClassVar[dict[str, Any]] = {}
        _rereads = 0

        def _retreat(self, index: int) -> None:
            """Limit backtracking, which doubles with each level of ARRAY[…], of date(…) or of a JOIN without ON."""
            self._rereads += max(self._index - index, 0)
            if self._rereads > _REREADS + _REREADS_PER_TOKEN * len(self._tokens):
                raise RecursionError
            super()._retreat(index)


def parse_condition(text: str) -> exp.Expr:
    """Parse one condition. Raises ValueError for anything that could read outside its row."""
    return check_expression(parse_one(text, "should be one SQL condition"), "condition")


def parse_expression(text: str) -> exp.Expr:
    """Parse one expression. Raises ValueError for anything that could read outside its row."""
    return check_expression(parse_one(text, "should be one SQL expression"), "expression")


def parse_one(text: str, error_if_several: str) -> exp.Expr:
    """Parse exactly one statement or expression. Raises ValueError."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters")
    try:
        trees = [tree for tree in sqlglot.parse(text, read=Verbatim) if tree]
    except ParseError as error:
        if isinstance(error.__context__, RecursionError):
            raise ValueError("nests too deeply") from None
        raise ValueError(f"is not valid SQL near {error.errors[0].get('highlight') or text!r}") from None
    except SqlglotError:
        raise ValueError("is not valid SQL: a quote or comment is left open") from None
    except ValueError:
        raise ValueError("is not valid SQL") from None
    except RecursionError:
        raise ValueError("nests too deeply") from None
    if len(trees) != 1:
        raise ValueError(error_if_several)
    for arrow, key in pairwise(sqlglot.tokenize(text, read=Verbatim)):
        # sqlglot would read it as the whole document.
        if arrow.token_type in (TokenType.ARROW, TokenType.DARROW) and not key.text:
            raise ValueError("reads an empty JSON key, which needs jsonb_extract_path_text(doc, '')")
    return trees[0]


def check_expression(tree: exp.Expr, kind: str) -> exp.Expr:
    """Return the tree if it is a value that reads no other row, clock or session. Raises ValueError."""
    if tree.find(exp.Query, exp.Table):
        raise ValueError(f"may not hold a subquery; it is {'a' if kind == 'condition' else 'an'} {kind} on one row")
    if tree.find(exp.Window):
        raise ValueError("may not hold a window function, which reads other rows")
    is_value = isinstance(tree, exp.Condition | exp.Dot | exp.Filter | exp.WithinGroup | exp.AtTimeZone | exp.Interval)
    if not is_value or tree.is_star or tree.find(exp.Placeholder, exp.Parameter):
        raise ValueError(f"should be one SQL {kind}")
    if tree.find(*_CLOCKS) or any(call.name.lower() in _CLOCK_FUNCTIONS for call in tree.find_all(exp.Anonymous)):
        raise ValueError(READS_THE_CLOCK)
    if session := tree.find(*_SESSION):
        raise ValueError(f"may not read {session.sql('postgres').lower()}, which belongs to a session and not to a row")
    return tree


def folded(identifier: exp.Expr) -> str:
    """The name that PostgreSQL reads an identifier as: lower case, unless it is quoted."""
    return identifier.name if identifier.args.get("quoted") else identifier.name.lower()


def written(tree: exp.Expr) -> str:
    """Write a tree out as SQL. Raises ValueError."""
    try:
        return tree.sql("postgres", comments=False, normalize_functions=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise ValueError(f"is not supported: {error}") from None
    except RecursionError:
        raise ValueError("nests too deeply") from None
