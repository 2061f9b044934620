"""Finding the tables that a user's statement names. The statement runs as written, apart from replaced names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlglot import exp, parse
from sqlglot.errors import ParseError, SqlglotError

from registry.db.names import TableName
from registry.db.statements import quoted
from registry.errors import Location, Problem
from registry.languages.sql import lexing
from registry.languages.sql.expressions import Verbatim, folded
from registry.languages.sql.lexing import TextError

_AFTER_TABLE = re.compile(r"\btable\s+(only\s+)?$", re.IGNORECASE)
# Operators that SQLGlot does not know. They are parsed as `+`, which has no effect on the tables that are found.
_RARE_OPERATORS = re.compile(r"<<=|>>=|<[#+~%]>|&&&|<<\||\|>>|&<\||\|&>")


class Mention(NamedTuple):
    """One occurrence of a table's name in the text."""

    table: TableName
    start: int
    end: int
    # bare: a table in FROM without an alias. named: a table that has an alias or cannot take one.
    # qualifier: only the schema in `schema.table.column`.
    place: Literal["bare", "named", "qualifier"]


@dataclass(frozen=True)
class Select:
    """A parsed statement."""

    text: str
    # The statement's field in its declaration, and its first line.
    at: Location
    line: int | None
    mentions: tuple[Mention, ...] = ()
    changes_rows: bool = False

    @property
    def tables(self) -> list[TableName]:
        return list(dict.fromkeys(mention.table for mention in self.mentions))

    def problem(self, message: str, line: int = 1) -> Problem:
        return Problem(self.at, message, self.line and self.line + line - 1)

    def reading(self, relations: Mapping[TableName, str]) -> str:
        """Return the text with tables replaced by other relations, each aliased to the name that the text uses."""
        text = self.text
        for table, start, end, place in sorted(self.mentions, key=lambda mention: -mention.start):
            if relation := relations.get(table):
                instead = {"bare": f"{relation} AS {quoted(table.name)}", "named": relation, "qualifier": ""}
                text = text[:start] + instead[place] + text[end:]
        return text


def parsed(text: str, at: Location, line: int | None, *, may_write: bool = False) -> Select:
    """Parse one SELECT, or with `may_write` also an INSERT, UPDATE, DELETE or MERGE. Raises TextError."""
    tree = _tree(text)
    changes = exp.Insert, exp.Update, exp.Delete, exp.Merge
    if may_write and not isinstance(tree, (exp.Query, *changes)):
        raise TextError("should be SELECT, INSERT, UPDATE, DELETE or MERGE", text, 0)
    if not may_write and (not isinstance(tree, exp.Query | exp.Values) or tree.find(*changes)):
        raise TextError("should be a SELECT, which changes nothing", text, 0)
    if tree.find(exp.Into):
        raise TextError("SELECT INTO would make a table of its own", text, 0)
    mentions = [
        Mention(
            _name_of(table),
            table.parts[0].meta["start"],
            table.this.meta["end"] + 1,
            "named" if table.alias or _AFTER_TABLE.search(text[: table.parts[0].meta["start"]][-100:]) else "bare",
        )
        for table in tree.find_all(exp.Table)
        if isinstance(table.this, exp.Identifier) and _are_in_text(*table.parts) and not _is_a_cte(table)
    ]
    mentions += [
        Mention(
            TableName(folded(schema), folded(column.args["table"])),
            schema.meta["start"],
            column.args["table"].meta["start"],
            "qualifier",
        )
        for column in tree.find_all(exp.Column)
        if (schema := column.args.get("db")) and _are_in_text(schema, column.args["table"])
    ]
    return Select(text[: lexing.end_of_statement(text, 0)], at, line, tuple(mentions), isinstance(tree, changes))


def _are_in_text(*names: exp.Expr) -> bool:
    """sqlglot also accepts a parameter such as $1 as part of a name, and records no position for it."""
    return all("start" in name.meta for name in names)


class Alteration(NamedTuple):
    """An insert or an update that a statement makes."""

    table: TableName
    # The columns that are updated, or None if whole rows may be written.
    columns: list[str] | None


def alterations(text: str) -> list[Alteration]:
    """Return the inserts and updates of a statement that `parsed` accepts, also those in its WITH queries."""
    found = []
    for change in _tree(text).find_all(exp.Insert, exp.Update, exp.Merge):
        # The branches of a MERGE name no table.
        if table := change.this and change.this.find(exp.Table):
            targets = [each.this if isinstance(each, exp.EQ) else each for each in change.expressions]
            assigned = [name for target in targets for name in target.find_all(exp.Identifier)]
            columns = list(map(folded, assigned)) if isinstance(change, exp.Update) else None
            found.append(Alteration(_name_of(table), columns))
    return found


def _name_of(table: exp.Table) -> TableName:
    return TableName(folded(table.args["db"]) if table.db else None, folded(table.this))


def _tree(text: str) -> exp.Expr:
    plain = "".join(
        _RARE_OPERATORS.sub(" + ", piece.text) if piece.kind == "code" else piece.text for piece in lexing.pieces(text)
    )
    try:
        trees = [tree for tree in parse(plain, read=Verbatim) if tree and not isinstance(tree, exp.Semicolon)]
    except ParseError as error:
        if isinstance(error.__context__, RecursionError):
            raise TextError("nests too deeply", text, 0) from None
        details = error.errors[0] if error.errors else {}
        line_ends = [0, *(found.end() for found in re.finditer("\n", text))]
        near = f" near {details['highlight']!r}" if details.get("highlight") else ""
        raise TextError(
            f"cannot be parsed{near}", text, line_ends[min(len(line_ends), details.get("line") or 1) - 1]
        ) from None
    except (SqlglotError, ValueError):
        raise TextError("cannot be parsed", text, 0) from None
    except RecursionError:
        raise TextError("nests too deeply", text, 0) from None
    if len(trees) != 1:
        raise TextError("should be one statement", text, 0)
    return trees[0]


def _is_a_cte(table: exp.Table) -> bool:
    """Whether the name refers to a WITH query. Later queries see a WITH query, and a recursive one sees itself."""
    inner: exp.Expr = table
    while not table.db and (outer := inner.parent):
        if isinstance(outer, exp.With):
            visible = outer.expressions if outer.recursive else outer.expressions[: inner.index or 0]
        else:
            clause = outer.args.get("with_")
            visible = clause.expressions if clause and clause is not inner else []
        if folded(table.this) in [folded(cte.args["alias"].this) for cte in visible]:
            return True
        inner = outer
    return False
