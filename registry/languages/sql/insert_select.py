"""Parsing an aggregate written as one INSERT INTO … SELECT into its source, target, filter, keys and measures."""

from dataclasses import dataclass

from sqlglot import TokenType, exp, tokenize

from registry.db.names import TableName
from registry.languages.sql.expressions import check_expression, folded, parse_one

# What is not supported. Each entry gives a name for the message, and then the keywords that locate it in the text.
_UNSUPPORTED_CLAUSES = {
    "joins": ("a join", "JOIN", ","),
    "limit": ("LIMIT", "LIMIT", "FETCH"),
    "offset": ("OFFSET", "OFFSET"),
    "distinct": ("SELECT DISTINCT", "DISTINCT"),
    "with_": ("WITH", "WITH"),
    "windows": ("a window", "WINDOW"),
    "locks": ("a locking clause", "FOR"),
    "laterals": ("LATERAL", "LATERAL"),
    "conflict": ("ON CONFLICT", "CONFLICT"),
    "returning": ("RETURNING", "RETURNING"),
}
_UNSUPPORTED_NODES: list[tuple[type[exp.Expr], tuple[str, ...]]] = [
    (exp.SetOperation, ("UNION, INTERSECT or EXCEPT", "UNION", "INTERSECT", "EXCEPT")),
    (exp.Window, ("a window function", "OVER")),
    (exp.Rollup, ("ROLLUP", "ROLLUP")),
    (exp.Cube, ("CUBE", "CUBE")),
    (exp.GroupingSets, ("GROUPING SETS", "GROUPING SETS")),
    (exp.TableSample, ("TABLESAMPLE", "TABLESAMPLE")),
]
_SHAPE = "should be one INSERT INTO target (columns) SELECT … FROM source …"


@dataclass(frozen=True)
class InsertSelect:
    source: TableName
    target: TableName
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
    if not source or not isinstance(source.this, exp.Table) or not isinstance(source.this.this, exp.Identifier):
        raise ValueError("needs FROM and one table")
    if group and not group.expressions:
        raise _unsupported(text, "GROUP BY ALL", "GROUP BY")
    if not isinstance(insert.this, exp.Schema):
        raise ValueError("needs the target's columns in brackets after its name")
    columns = [folded(column) for column in insert.this.expressions]
    if len(columns) != len(select.expressions) or len(set(columns)) < len(columns):
        raise ValueError(f"names {len(set(columns))} columns of the target, and selects {len(select.expressions)}")

    for star in [column for column in select.find_all(exp.Column) if column.is_star]:
        star.replace(exp.Star())
    if alias := source.this.args.get("alias"):
        for column in select.find_all(exp.Column):
            if (table := column.args.get("table")) and folded(table) == folded(alias.this):
                column.set("table", None)
    items = [item.unalias() for item in select.expressions]
    where, having = (clause.this if (clause := select.args.get(name)) else None for name in ("where", "having"))
    group_by = _flattened(group.expressions) if group else []
    for tree in filter(None, [*items, *group_by, where, having]):
        check_expression(tree, "expression")
    aliases = {folded(item.args["alias"]): item.unalias() for item in select.expressions if isinstance(item, exp.Alias)}
    by_column = dict(zip(columns, items, strict=True))
    return InsertSelect(_table(source.this), _table(insert.this.this), where, by_column, group_by, having, aliases)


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
    after_from = False
    for token in tokens:
        if token.token_type is TokenType.L_PAREN:
            depth += 1
        elif token.token_type is TokenType.R_PAREN:
            depth -= 1
        elif token.token_type is TokenType.FROM and not depth:
            after_from = True
        is_word = token.token_type not in (TokenType.STRING, TokenType.IDENTIFIER) and token.text.upper() in words
        if is_word and (token.text != "," or after_from):
            occurrences.append((0 if skip else depth, token.start))
    start = sorted(occurrences)[skip][1] if len(occurrences) > skip else 0
    line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
    return ValueError(f"{name} is not supported (line {line}, column {column} of the statement)")
