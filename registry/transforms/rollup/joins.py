"""Turning the joins of a rollup's statement into lookups.

A lookup is a LEFT JOIN on a unique key. Any other join that has at most one match for a row is such a lookup, and:

- for an inner join, a filter that requires a match and holds the rest of the join's condition;
- for a LEFT JOIN, a rewrite of its columns, which read as NULL where the rest of its condition does not hold.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from sqlglot import exp

from registry.db.catalog import CatalogTable
from registry.db.statements import comma_separated
from registry.declarations.lookups import MAX_LOOKUPS, LookupDeclaration
from registry.errors import Invalid, Problem
from registry.languages.sql.expressions import folded
from registry.languages.sql.insert_select import InsertSelect, JoinClause
from registry.planning import lookups
from registry.planning.scope import Scope
from registry.plans.target_names import TOTAL_KEY

# The alias that stands for the source. The parser has removed the source's own alias from its columns.
_SOURCE = ""


class _Reference(NamedTuple):
    alias: str
    column: str

    @property
    def label(self) -> str:
        return f"{self.alias}.{self.column}" if self.alias else self.column

    @property
    def tree(self) -> exp.Column:
        return exp.column(self.column, self.alias or None, quoted=True)


def as_lookups(scope: Scope, statement: InsertSelect) -> InsertSelect:
    """Add the statement's joins to the scope, and return the same statement without joins. Raises Invalid."""
    if len(statement.joins) > MAX_LOOKUPS:
        raise Invalid([Problem(("sql",), f"joins {len(statement.joins)} tables, and the most is {MAX_LOOKUPS}")])
    return _Joins(scope, statement).resolve() if statement.joins else statement


class _Joins:
    def __init__(self, scope: Scope, statement: InsertSelect) -> None:
        self._scope, self._statement = scope, statement
        self._tables = {_SOURCE: scope.source} | {join.alias: self._table(join) for join in statement.joins}
        # Without its table, a column that USING names is that of the first table which has it.
        self._using = {column for join in statement.joins for column in join.using}
        self._resolved = [_SOURCE]
        # For each lookup that does not always count as a match, the condition under which it does.
        self._guards: dict[str, exp.Expr] = {}

    def resolve(self) -> InsertSelect:
        statement, remaining = self._statement, list(self._statement.joins)
        # It makes no difference whether a condition is in WHERE or belongs to an inner join.
        filters = _conjuncts(statement.filter)
        filters += [condition for join in remaining if join.is_inner for condition in self._conditions(join)]
        conditions = {join.alias: filters if join.is_inner else self._conditions(join) for join in remaining}
        while remaining:
            # Inner joins may be taken in any order. A LEFT JOIN needs the tables before it.
            candidates = (join for join in remaining if join.is_inner or join is remaining[0])
            join = next((join for join in candidates if self._key(join, conditions[join.alias]) is not None), None)
            if join is None:
                raise self._fan_out(remaining[0], conditions[remaining[0].alias])
            remaining.remove(join)
            self._add(join, conditions[join.alias])
        return replace(
            statement,
            joins=[],
            filter=self._guarded(exp.and_(*filters)) if filters else None,
            items={column: self._guarded(tree) for column, tree in statement.items.items()},
            group_by=[self._guarded(tree) for tree in statement.group_by],
            having=self._guarded(statement.having) if statement.having else None,
            aliases={name: self._guarded(tree) for name, tree in statement.aliases.items()},
        )

    def _table(self, join: JoinClause) -> CatalogTable:
        if table := self._scope.catalog.table(join.table):
            return table
        raise _refusal(join, self._scope.catalog.no_such_table(join.table))

    def _add(self, join: JoinClause, conditions: list[exp.Expr]) -> None:
        """Add a join as a lookup. The conditions that the lookup implies are removed from `conditions`."""
        key, table = self._key(join, conditions) or {}, self._tables[join.alias]
        if self._scope.has_lookup(join.alias):
            raise _refusal(join, f"{join.alias} is the name of a lookup too; give the table another alias")
        lookup = LookupDeclaration(table=table.name.sql, on={name: other.label for name, (other, _) in key.items()})
        try:
            lookups.add(self._scope, {join.alias: lookup})
        except Invalid as invalid:
            raise _refusal(join, f"the join to {join.alias}: {invalid.problems[0].message}") from None
        for _, equality in key.values():
            conditions.remove(equality)

        guards = [self._guards[other.alias] for other, _ in key.values() if other.alias in self._guards]
        if join.is_inner:
            # A column of the key is NULL only if there is no match. A grand total has a constant for its key.
            present = _Reference(join.alias, next(iter(key), TOTAL_KEY)).tree
            conditions.append(exp.Not(this=exp.Is(this=present, expression=exp.Null())))
        else:
            guards += map(self._guarded, conditions)
        if guards:
            self._guards[join.alias] = exp.and_(*guards)
        self._resolved.append(join.alias)

    def _conditions(self, join: JoinClause) -> list[exp.Expr]:
        """The conditions that ON or USING requires."""
        conditions = _conjuncts(join.on)
        earlier = list(self._tables)[: list(self._tables).index(join.alias)]
        for column in join.using:
            left = next((alias for alias in earlier if column in self._tables[alias].attributes), None)
            if left is None or column not in self._tables[join.alias].attributes:
                raise _refusal(join, f"USING names {column!r}, which is not a column of both sides of the join")
            sides = _Reference(join.alias, column), _Reference(left, column)
            conditions.append(exp.EQ(this=sides[0].tree, expression=sides[1].tree))
        return conditions

    def _key(self, join: JoinClause, conditions: list[exp.Expr]) -> dict[str, tuple[_Reference, exp.Expr]] | None:
        """A unique key of the joined table that the conditions give a value for, or None if there is none.

        Each of the key's columns maps to the column that gives its value, and to the condition that says so.
        """
        given = {column: (other, condition) for column, other, condition in self._equalities(join, conditions)}
        keys = lookups.unique_keys(self._scope, self._tables[join.alias])
        return next(({column: given[column] for column in key} for key in keys if set(key) <= given.keys()), None)

    def _equalities(self, join: JoinClause, conditions: list[exp.Expr]) -> Iterator[tuple[str, _Reference, exp.Expr]]:
        """The conditions that equate a column of the joined table with one of a table that is resolved already."""
        for condition in conditions:
            sides = [condition.left, condition.right] if isinstance(condition, exp.EQ) else []
            references = list(filter(None, (self._reference(side.unnest()) for side in sides)))
            for own, other in permutations(references, 2):
                if own.alias == join.alias and other.alias in self._resolved:
                    yield own.column, other, condition

    def _reference(self, tree: exp.Expr) -> _Reference | None:
        """The table and the column that an expression names, if it is a column and there is no doubt about them."""
        if not isinstance(tree, exp.Column) or not isinstance(tree.this, exp.Identifier):
            return None
        column = folded(tree.this)
        alias = folded(tree.args["table"]) if tree.table else self._holder(column)
        if alias not in self._tables and alias == self._scope.source.name.name:
            alias = _SOURCE
        if alias not in self._tables or column not in self._tables[alias].attributes:
            return None
        if alias != _SOURCE and not tree.table:
            self._scope.unqualified[column] = f"{alias}.{column}"
        return _Reference(alias, column)

    def _holder(self, column: str) -> str | None:
        """The table of a column that is named without one. A deployed name keeps its meaning after a migration."""
        pinned = self._scope.pinned
        if pinned and column in pinned.unqualified:
            return pinned.unqualified[column].removesuffix(f".{column}")
        holders = [alias for alias, table in self._tables.items() if column in table.attributes]
        return holders[0] if len(holders) == 1 or _SOURCE in holders or column in self._using else None

    def _guarded(self, tree: exp.Expr) -> exp.Expr:
        """Copy an expression, and make each column of a joined table NULL where its row does not count as a match."""

        def guarded(node: exp.Expr) -> exp.Expr:
            reference = self._reference(node)
            if reference is None or reference.alias == _SOURCE:
                return node
            if guard := self._guards.get(reference.alias):
                return exp.Case(ifs=[exp.If(this=guard.copy(), true=reference.tree)])
            return reference.tree

        return tree.transform(guarded)

    def _fan_out(self, join: JoinClause, conditions: list[exp.Expr]) -> Invalid:
        """The refusal of a join that gives no unique key, or of the mistyped column that may be the cause."""
        table, source = self._tables[join.alias], self._scope.source
        for column in (column for condition in conditions for column in condition.find_all(exp.Column)):
            named = self._tables.get(folded(column.args["table"]) if column.table else _SOURCE)
            if named and not any(folded(column.this) in each.attributes for each in self._tables.values()):
                return _refusal(join, named.lacks(folded(column.this)))
        keys = dict.fromkeys(f"({comma_separated(key)})" for key in lookups.unique_keys(self._scope, table))
        remedy = f"equate {' or '.join(keys)} with plain columns of earlier tables" if keys else "give it a unique key"
        return _refusal(
            join,
            f"the join to {table.name} could fan out: one row of {source.name} could match many of its rows;"
            f" {remedy}, put it first in FROM if its rows are the ones to count, or join a rollup of it",
        )


def _conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    """The parts of a condition that AND joins."""
    if condition is None:
        return []
    inner = condition.unnest()
    return [*_conjuncts(inner.left), *_conjuncts(inner.right)] if isinstance(inner, exp.And) else [inner]


def _refusal(join: JoinClause, message: str) -> Invalid:
    return Invalid([Problem(("sql",), message, join.line)])
