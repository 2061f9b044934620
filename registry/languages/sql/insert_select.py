"""Parsing an aggregate written as one INSERT INTO … SELECT into its tables, conditions, keys and measures."""

from dataclasses import dataclass

from sqlglot import TokenType, exp, tokenize

from registry.db.names import TableName
from registry.errors import counted
from registry.languages.sql.expressions import check_expression, folded, parse_one

# What is not supported. Each entry gives a name for the message, and then the keywords that locate it in the text.
_UNSUPPORTED_CLAUSES = {
    "limit": ("LIMIT", "LIMIT", "FETCH"),
    "offset": ("OFFSET", "OFFSET"),
    "distinct": ("SELECT DISTINCT", "DISTINCT"),
    "with_": ("WITH", "WITH"),
    "windows": ("a window", "WINDOW"),
    "locks": ("a locking clause", "FOR"),
    "conflict": ("ON CONFLICT", "CONFLICT"),
    "returning": ("RETURNING", "RETURNING"),
}
_UNSUPPORTED_NODES: list[tuple[type[exp.Expr], tuple[str, ...]]] = [
    (exp.SetOperation, ("UNION, INTERSECT or EXCEPT", "UNION", "INTERSECT", "EXCEPT")),
    (exp.Window, ("a window function", "OVER")),
    (exp.Rollup, ("ROLLUP", "ROLLUP")),
    (exp.Cube, ("CUBE", "CUBE")),
    (exp.GroupingSets, ("GROUPING SETS", "GROUPING SETS")),
    (exp.Lateral, ("LATERAL", "LATERAL")),
    (exp.TableSample, ("TABLESAMPLE", "TABLESAMPLE")),
]
_SHAPE = "should be one INSERT INTO target (columns) SELECT … FROM source …"


@dataclass(frozen=True)
class JoinClause:
    """A table after the first in FROM. One that follows a comma or CROSS JOIN is an inner join without a condition."""

    table: TableName
    alias: str
    is_inner: bool
    on: exp.Expr | None
    using: list[str]
    line: int


@dataclass(frozen=True)
class InsertSelect:
    source: TableName
    target: TableName
    joins: list[JoinClause]
    filter: exp.Expr | None
    # The selected expression for each column of the target.
    items: dict[str, exp.Expr]
    group_by: list[exp.Expr]
    having: exp.Expr | None
    aliases: dict[str, exp.Expr]


def parse_statement(text: str) -> InsertSelect:
    """Parse the statement. Raises ValueError, which names what is not supported and gives its position."""
    insert = parse_one(text, _SHAPE)
    if not isinstance(insert, exp.Insert) or insert.expression is None:
        raise ValueError(_SHAPE)
    select = insert.expression.unnest()
    # A table has no order.
    select.set("order", None)
    for kind, words in _UNSUPPORTED_NODES:
        if insert.find(kind):
            raise _unsupported(text, *words)
    for part, words in _UNSUPPORTED_CLAUSES.items():
        if insert.args.get(part) or select.args.get(part):
            raise _unsupported(text, *words)
    if not isinstance(select, exp.Select):
        raise ValueError(_SHAPE)
    if any(inner is not select for inner in select.find_all(exp.Select)):
        raise _unsupported(text, "a subquery", "SELECT", skip=1)
    source, group = select.args.get("from_"), select.args.get("group")
    if not source or not _is_a_table(source.this):
        raise ValueError("needs FROM and the name of a table")
    if group and not group.expressions:
        raise _unsupported(text, "GROUP BY ALL", "GROUP BY")
    if not isinstance(insert.this, exp.Schema):
        raise ValueError("needs the target's columns in brackets after its name")
    if not _is_a_table(insert.this.this):
        raise ValueError("needs the name of a table after INSERT INTO")
    columns = [folded(column) for column in insert.this.expressions]
    if len(columns) != len(select.expressions) or len(set(columns)) < len(columns):
        raise ValueError(
            f"names {counted(len(set(columns)), 'column')} of the target, and selects {len(select.expressions)}"
        )

    for star in [column for column in select.find_all(exp.Column) if column.is_star]:
        # Every row has a row of the source, but it may have none of a joined table.
        if star.table and folded(star.args["table"]) != _alias(source.this):
            raise ValueError(f"{star.sql('postgres')} is not supported; name a column of that table's key")
        star.replace(exp.Star())
    if alias := source.this.args.get("alias"):
        for column in select.find_all(exp.Column):
            if (table := column.args.get("table")) and folded(table) == folded(alias.this):
                column.set("table", None)
    joins = [_join_clause(text, join) for join in select.args.get("joins") or ()]
    names = [_alias(source.this), *(join.alias for join in joins)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"names two tables {repeated[0]}; give each an alias of its own")
    items = [item.unalias() for item in select.expressions]
    where, having = (clause.this if (clause := select.args.get(name)) else None for name in ("where", "having"))
    group_by = _flattened(group.expressions) if group else []
    for tree in filter(None, [*items, *group_by, where, having, *(join.on for join in joins)]):
        check_expression(tree, "expression")
    aliases = {folded(item.args["alias"]): item.unalias() for item in select.expressions if isinstance(item, exp.Alias)}
    by_column = dict(zip(columns, items, strict=True))
    return InsertSelect(
        _table(source.this), _table(insert.this.this), joins, where, by_column, group_by, having, aliases
    )


def _join_clause(text: str, join: exp.Join) -> JoinClause:
    if join.side in ("RIGHT", "FULL"):
        fault = _unsupported(text, f"{join.side} JOIN", join.side)
        raise ValueError(f"{fault}; put the table whose rows are counted first, and use JOIN or LEFT JOIN")
    if join.method:
        fault = _unsupported(text, f"{join.method} JOIN", join.method)
        raise ValueError(f"{fault}; name the columns with ON or USING")
    if not _is_a_table(join.this) or join.kind not in ("", "INNER", "OUTER", "CROSS"):
        raise ValueError(f"joins {join.this.sql('postgres')[:60]}, where only the name of a table is supported")
    using = [folded(name) for name in join.args.get("using") or ()]
    line = join.this.this.meta.get("line", 1)
    return JoinClause(_table(join.this), _alias(join.this), not join.side, join.args.get("on"), using, line)


def _is_a_table(tree: exp.Expr) -> bool:
    """Whether an item of FROM is a table's name, and no function, join in brackets or list of renamed columns."""
    if not isinstance(tree, exp.Table) or tree.args.get("joins") or tree.alias_column_names:
        return False
    return isinstance(tree.this, exp.Identifier)


def _alias(table: exp.Table) -> str:
    return folded(alias.this if (alias := table.args.get("alias")) else table.this)


def _flattened(terms: list[exp.Expr]) -> list[exp.Expr]:
    """GROUP BY (a, b) groups by a and b, and GROUP BY () by nothing."""
    return [
        part for term in terms for part in (_flattened(term.expressions) if isinstance(term, exp.Tuple) else [term])
    ]


def _table(table: exp.Table) -> TableName:
    return TableName(folded(schema) if (schema := table.args.get("db")) else None, folded(table.this))


def _unsupported(text: str, name: str, *words: str, skip: int = 0) -> ValueError:
    """Return an error that points at the least nested of these keywords, or with `skip` at a later occurrence."""
    tokens = tokenize(text, read="postgres")
    depth, occurrences = 0, []
    for token in tokens:
        if token.token_type is TokenType.L_PAREN:
            depth += 1
        elif token.token_type is TokenType.R_PAREN:
            depth -= 1
        if token.token_type not in (TokenType.STRING, TokenType.IDENTIFIER) and token.text.upper() in words:
            occurrences.append((0 if skip else depth, token.start))
    start = sorted(occurrences)[skip][1] if len(occurrences) > skip else 0
    line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
    return ValueError(f"{name} is not supported (line {line}, column {column} of the statement)")
