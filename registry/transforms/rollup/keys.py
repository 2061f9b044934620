"""A rollup's keys: plain columns, periods of a time column, and expressions."""

from msgspec import structs
from sqlglot import exp

from registry.db.catalog import CatalogTable, CatalogType
from registry.db.statements import literal, quoted
from registry.db.widening import holds
from registry.declarations import rollups as declared
from registry.languages.sql.expressions import parse_expression, written
from registry.planning import lookups, targets
from registry.planning.expressions import RESTORES_TYPE, aggregates_in, bind, checked_type, type_check
from registry.planning.scope import Scope
from registry.plans.formulas import GroupKey, Period
from registry.plans.joins import ancestors
from registry.plans.target_names import TOTAL_KEY

_UNITS = ("hour", "day", "week", "month")

# A constant key gives a grand total's row an identity, so that it is written and watched like any group's.
OF_GRAND_TOTAL = GroupKey(
    column=TOTAL_KEY,
    type="boolean",
    sql="true::boolean",
    natural_type="boolean",
    is_narrowed=False,
    is_nullable=False,
    base="bool",
    source_column=None,
    period=None,
)


def from_form(scope: Scope, key: declared.GroupKeyDeclaration, timezone: str) -> GroupKey:
    """Compile one entry of `group_by`. Raises ValueError."""
    if key.expression:
        return from_tree(scope, key.name or "", bind(parse_expression(key.expression), scope))
    column = scope.read(key.column or "")
    name = key.name or (column.name if column.name in scope.source.attributes else column.name.rpartition(".")[2])
    if not key.period:
        return _column_key(scope, name, column.name)

    held = targets.existing_type(scope, name)
    if column.base not in targets.TIME_TYPES or (key.period == "hour" and column.base == "date"):
        wanted = "a timestamp" if key.period == "hour" else "a date or a timestamp"
        raise ValueError(f"a period of one {key.period} needs {wanted}, and {column.name} is {column.type}")
    if held and (held.base not in targets.TIME_TYPES or (key.period == "hour" and held.base == "date")):
        raise ValueError(f"the target's column {name!r} is {held.sql}, which cannot hold a period of one {key.period}")
    result = held.base if held else column.base if key.period == "hour" else "date"
    # Only a timestamptz is converted to the time zone. A date or a plain timestamp is used as it is.
    zone = (key.timezone or timezone) if column.base == "timestamptz" else "UTC"
    value, unit = f"s.{quoted(column.name)}", literal(key.period)
    if column.base == result == "timestamptz":
        sql = f"date_trunc({unit}, {value}" + (")" if zone == "UTC" else f", {literal(zone)})")
    else:
        local = value if zone == "UTC" else f"({value} AT TIME ZONE {literal(zone)})"
        sql = (
            f"{local}::date"
            if (key.period, result) == ("day", "date")
            else f"date_trunc({unit}, {local}::timestamp)::{result}"
        )
    return _key(scope, name, sql, column.name, Period(key.period, zone))


def from_tree(scope: Scope, name: str, tree: exp.Expr) -> GroupKey:
    """Compile a key from an expression. Raises ValueError.

    A date_trunc or a cast to date is recognised as a period, so that an index on its column can be used.
    """
    if aggregates_in(tree, scope):
        raise ValueError(f"the key {name!r} holds an aggregate")
    inner, unit = tree.unnest(), None
    if inner.meta.get(RESTORES_TYPE):
        return _column_key(scope, name, inner.this.name)
    if isinstance(inner, exp.Cast) and inner.is_type("date"):
        inner, unit = inner.this.unnest(), "day"
    if isinstance(inner, exp.Anonymous) and inner.name.lower() == "date_trunc" and len(inner.expressions) == 2:
        named = inner.expressions[0].name.lower()
        # An hour cast to a date is a day.
        inner, unit = (
            (inner.expressions[1], unit if unit and named == "hour" else named) if named in _UNITS else (tree, None)
        )
    column = inner.name if isinstance(inner, exp.Column) else None
    if column and unit and scope.read(column).base not in targets.TIME_TYPES:
        column = None
    return _key(scope, name, f"({written(tree)})", column, Period(unit, "UTC") if column and unit else None)


def _column_key(scope: Scope, name: str, column: str) -> GroupKey:
    key = _key(scope, name, f"s.{quoted(column)}", column)
    own_type = scope.own_type(column)
    return structs.replace(key, natural_type=own_type) if own_type else key


def _key(scope: Scope, name: str, sql: str, column: str | None, period: Period | None = None) -> GroupKey:
    natural: CatalogType = checked_type(scope, sql)
    if 's."' not in sql:
        sql = f"{sql}::{natural.sql}"  # GROUP BY would read a bare constant as a column's position.
    type_ = targets.derived_type(scope, name, natural, is_key=True)
    if type_.base == "array":
        raise ValueError(f"the key {name!r} is an array; group by its text, as in array_to_string(…, ',')")
    is_nullable = column is None or not scope.attribute(column).not_null
    base = type_.base
    if natural.base == "enum" and type_.sql == "text" and scope.tables.retyping.is_created:
        sql, base = f"{sql}::text", "enum"
    elif type_.base != natural.base or (type_.base == "numeric" and type_.sql != natural.sql):
        # Grouping by the cast value merges keys that the target could not tell apart. A text key must not be truncated.
        if not holds(type_.plain, natural.plain) and not (
            period and {type_.base, natural.base} <= {"timestamptz", "timestamp"}
        ):
            column = period = None
        sql = f"{sql}::{'text' if type_.base in targets.TEXT_TYPES else type_.sql}"
    # Matching a group to its target row needs a type that can be grouped and sorted.
    type_check(scope.catalog, f"SELECT FROM {scope.rows} s GROUP BY {sql} ORDER BY {sql}")
    return GroupKey(
        name, type_.sql, sql, natural.sql, targets.narrows(natural, type_), is_nullable, base, column, period
    )


def determine(scope: Scope, keys: list[GroupKey], column: str) -> bool:
    """Whether a column is no key, and yet has one value in each group, since the keys identify a row of its table."""
    grouped = {key.source_column for key in keys if not key.period}
    if column in grouped:
        return False
    table, name = scope.origin(column)
    prefix = column.removesuffix(name)
    return any(
        index.unique and all(table.attributes[part].not_null and prefix + part in grouped for part in index.columns)
        for index in table.indexes
    )


def slicing(scope: Scope, keys: list[GroupKey]) -> list[int]:
    """The positions of the keys by which the best index narrows a recomputation."""
    by_column = {key.source_column: position for position, key in reversed(list(enumerate(keys)))}
    best: list[int] = []
    for prefix, table in _searchable_tables(scope).items():
        for index in table.indexes:
            served: list[int] = []
            for name in index.columns:
                if prefix + name not in by_column:
                    break
                served.append(by_column[prefix + name])
                if keys[served[-1]].period:
                    break
            best = max(best, served, key=len)
    return best


def best_index(scope: Scope, keys: list[GroupKey]) -> tuple[CatalogTable, list[str]]:
    """The table and the columns of the best index for recomputing groups.

    It is on the source if any key is a column of the source. A period comes last, since it is searched as a range.
    """
    origins = [(key, *scope.origin(key.source_column)) for key in keys if key.source_column]
    for table in _searchable_tables(scope).values():
        if usable := [(key, column) for key, origin, column in origins if origin is table]:
            periods = [column for key, column in usable if key.period]
            return table, list(dict.fromkeys([*(column for key, column in usable if not key.period), *periods[:1]]))
    return scope.source, []


def _searchable_tables(scope: Scope) -> dict[str, CatalogTable]:
    """The source, and the lookups from which indexes lead to its rows, by the prefix of their columns' labels."""
    joins, unindexed = scope.joins, lookups.unindexed(scope)
    return {"": scope.source} | {
        f"{join.alias}.": scope.origin(next(iter(join.columns)))[0]
        for join in joins
        if join.is_lookup and join.key and not any(step.name in unindexed for step in [*ancestors(joins, join), join])
    }
