"""Compiling a rollup. Its `group_by` and `measures`, or its `sql`, become expression trees and then a recipe."""

from hashlib import sha256

from sqlglot import exp

from registry.db.catalog import CatalogType
from registry.db.columns import Column
from registry.db.names import TableName
from registry.db.statements import as_json, comma_separated
from registry.declarations import rollups as declared
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem
from registry.languages.sql.expressions import folded, parse_expression, written
from registry.languages.sql.insert_select import InsertSelect, parse_statement
from registry.planning import targets
from registry.planning.expressions import aggregates_in, bind, checked_type, compile_condition, result_type
from registry.planning.keys import row_key
from registry.planning.scope import Scope
from registry.planning.tables import source_keys
from registry.plans.grains import KEY_TYPES
from registry.plans.plan import KeyPart
from registry.plans.recipes import Formula, GroupKey, Rollup
from registry.transforms.rollup import keys as rollup_keys
from registry.transforms.rollup.target import SURROGATE, measure_type
from registry.transforms.transform import CompiledRecipe

# The log's text of other types depends on the writer's session settings, and a delta needs the exact value.
_LOGGED_EXACTLY = KEY_TYPES | {"json", "jsonb"}
# These get an ORDER BY. Without one, their result could differ from one refresh to the next.
_ORDERED = {"array_agg", "json_agg", "jsonb_agg"}


def compile_rollup(scope: Scope, declaration: Declaration) -> CompiledRecipe:
    compiler, filter_sql = _RollupCompiler(scope, declaration), None
    if declaration.sql:
        statement = parse_statement(declaration.sql)
        with scope.checking("sql"):
            filter_sql = compile_condition(statement.filter, scope).sql if statement.filter else None
        compiler.from_statement(statement)
    else:
        compiler.from_form()
    # A rollup needs the source's key only if a cursor has to tell one row from another.
    key = row_key(scope, declaration) if declaration.capture else []
    # Capture must also log the columns by which the enrichments are joined.
    scope.reads.update(part.source for join in scope.joins for part in join.key)
    rollup = compiler.finish(by_triggers=declaration.capture is None)
    return CompiledRecipe(
        rollup,
        key,
        filter=filter_sql,
        slicing=rollup_keys.slicing(rollup.keys, scope.source),
        row_identity=_row_identity(scope, key) if rollup.keeps_history else [],
    )


def _row_identity(scope: Scope, cursor_key: list[KeyPart]) -> list[Column]:
    try:
        names = [part.source for part in cursor_key] or source_keys(scope.source)[0]
    except Invalid:
        return []
    return [scope.catalog.column(scope.source.attributes[name]) for name in names]


class _RollupCompiler:
    """Collects a rollup's keys and measures from either form of declaration. `finish` then gives the recipe."""

    def __init__(self, scope: Scope, declaration: Declaration) -> None:
        self._scope = scope
        self._declaration = declaration
        self._keys: list[GroupKey] = []
        self._measures: list[Formula] = []
        self._slots = ["count(*)"]
        self._from_state: list[str | None] = []
        # If a numeric column loses its declared scale, an average's last digits are no longer exact. A rollup whose
        # history is in running totals goes on using them anyway, since the history would otherwise be lost.
        earlier = scope.earlier.recipe if scope.earlier else None
        self._has_kept_totals = isinstance(earlier, Rollup) and earlier.keeps_history and earlier.from_state is not None

    def from_form(self) -> None:
        """Compile the fields `group_by` and `measures`."""
        scope, declaration = self._scope, self._declaration
        for position, key in enumerate(declaration.group_by or self._keys_of_target()):
            with scope.checking("group_by", position):
                self._keys.append(rollup_keys.from_form(scope, key, declaration.timezone or "UTC"))
        for position, measure in enumerate(declaration.measures):
            with scope.checking("measures", position):
                self._add_measure(measure.name, self._measure_tree(measure))

    def from_statement(self, statement: InsertSelect) -> None:
        """Compile the field `sql`, which is an INSERT … SELECT … GROUP BY."""
        scope = self._scope
        with scope.checking("sql"):
            for table, named in (scope.source.name, statement.source), (scope.tables.target_name, statement.target):
                if named not in (table, TableName(None, table.name)):
                    raise ValueError(f"names {named}, but the declaration names {table}")
            grouped = [self._grouped_item(statement, tree) for tree in statement.group_by]
            items = {column: bind(tree.copy(), scope).unnest() for column, tree in statement.items.items()}
            keys = {
                column: same
                for column, tree in items.items()
                for same in grouped
                if same in (tree, _without_date_cast(tree))
            }
            if unselected := [tree for tree in grouped if tree not in keys.values()]:
                raise ValueError(f"groups by {written(unselected[0])}, which it does not select")
            if system := [column for column in items if column.startswith("_")]:
                raise ValueError(f"{system[0]!r} starts with _, which marks system columns")
            self._keys += [rollup_keys.from_tree(scope, column, items[column]) for column in keys]
            for column in (column for column in items if column not in keys):
                self._add_measure(column, items[column])

    def finish(self, *, by_triggers: bool) -> Rollup:
        """Build the recipe. It uses deltas only if triggers log exact values and totals give every measure."""
        scope = self._scope
        names = [output.column for output in (*self._keys, *self._measures)]
        for name in {name for name in names if names.count(name) > 1}:
            scope.problems.append(Problem(("group_by",), f"the column {name!r} is written twice; rename one with as"))
        from_state = [template for template in self._from_state if template]
        is_exact = len(from_state) == len(self._measures) and all(
            column.base in _LOGGED_EXACTLY for column in scope.columns
        )
        uses_deltas = is_exact and by_triggers and not scope.joins
        slots, keeps = self._slots if uses_deltas else self._slots[:1], self._declaration.on_source_delete == "keep"
        return Rollup(
            self._keys, self._measures, slots, from_state if uses_deltas else None, keeps, self._digest(slots)
        )

    def _digest(self, slots: list[str]) -> int:
        """A digest of the declaration. The compiled SQL would change with column types and parser versions."""
        declared = self._declaration.as_written()
        meaning = [declared.get(field) for field in ("filter", "measures", "sql", "timezone")]
        keys = sorted(map(as_json, declared.get("group_by", ())))
        return int(sha256(as_json([self._scope.source.name, keys, len(slots), meaning]).encode()).hexdigest()[:15], 16)

    def _keys_of_target(self) -> list[declared.GroupKeyDeclaration]:
        target = self._scope.tables.target
        unique = [index.columns for index in target.indexes if index.unique] if target else []
        columns = next((key for key in unique if key != [SURROGATE]), None)
        if not columns:
            self._scope.problems.append(Problem(("group_by",), "is required, unless the target exists and has a key"))
        return [declared.GroupKeyDeclaration(column=name) for name in columns or ()]

    def _grouped_item(self, statement: InsertSelect, tree: exp.Expr) -> exp.Expr:
        """Resolve a term of GROUP BY, which may name a selected item by its position or its alias."""
        items = list(statement.items.values())
        if tree.is_int and 1 <= int(tree.name) <= len(items):
            tree = items[int(tree.name) - 1]
        elif isinstance(tree, exp.Column) and not tree.table and folded(tree.this) not in self._scope.source.attributes:
            tree = statement.aliases.get(folded(tree.this), tree)
        return bind(tree.copy(), self._scope).unnest()

    def _measure_tree(self, measure: declared.Measure) -> exp.Expr:
        scope = self._scope
        if measure.expression:
            return bind(parse_expression(measure.expression), scope)
        function = (measure.function or "").lower()
        counts_rows = function == "count" and not measure.column
        if not scope.catalog.aggregates({function}, arguments=0 if counts_rows else 1):
            raise ValueError(scope.catalog.no_such_aggregate(function))
        column = (
            "*"
            if counts_rows
            else exp.to_identifier(scope.read(measure.column or measure.name).name, True).sql("postgres")
        )
        order = f" ORDER BY {column}" if function in _ORDERED else ""
        tree = parse_expression(f"{function}({'DISTINCT ' if measure.distinct else ''}{column}{order})")
        if measure.where:

            def only_where(call: exp.Expr) -> exp.Expr:
                return exp.Filter(this=call, expression=exp.Where(this=parse_expression(measure.where or "")))

            tree = only_where(tree)
            if function == "count":
                matches = exp.GT(this=only_where(parse_expression("count(*)")), expression=exp.Literal.number(0))
                tree = exp.Case(ifs=[exp.If(this=matches, true=tree)])
        return bind(tree, scope)

    def _add_measure(self, column: str, tree: exp.Expr) -> None:
        scope = self._scope
        sql = f"({written(tree)})"
        tail = f"GROUP BY {comma_separated(key.grouped_by for key in self._keys) or '()'}"
        natural = checked_type(scope, sql, tail)
        type_ = measure_type(scope, column, natural)
        sql = targets.assignable(sql, natural, type_)
        self._measures.append(Formula(column, type_.sql, sql, natural.sql, targets.narrows(natural, type_)))
        result_type(scope, self._measures[-1].sql, tail)
        from_state = self._over_state(tree.copy())
        self._from_state.append(from_state and targets.assignable(from_state, natural, type_))

    def _over_state(self, tree: exp.Expr) -> str | None:
        """The measure as SQL over the running totals in the array `state`, if they determine it exactly."""
        tree = exp.Paren(this=tree)
        for call in aggregates_in(tree, self._scope):
            whole = call.parent if isinstance(call.parent, exp.Filter) and call.arg_key == "this" else call
            if (total := self._total(call, whole)) is None:
                return None
            whole.replace(exp.Var(this=total))
        return None if tree.find(exp.Column) else written(tree)

    def _total(self, call: exp.Expr, whole: exp.Expr) -> str | None:
        """One aggregate call as SQL over running totals, or None if totals cannot give it exactly."""
        name = call.name.lower() if isinstance(call, exp.Anonymous) else ""
        if name not in ("count", "sum", "avg") or len(call.expressions) != 1 or call.find(exp.Distinct, exp.Order):
            return None
        argument = written(call.expressions[0])
        where = f" FILTER ({written(whole.expression).strip()})" if whole is not call else ""

        def slot(function: str) -> str:
            sql = f"{function}({argument}){where}"
            if sql not in self._slots:
                self._slots.append(sql)
            return f"state[{self._slots.index(sql) + 1}]"

        if name == "count":
            return f"{slot('count')}::bigint"
        type_: CatalogType = result_type(self._scope, argument)
        # An average's digits depend on the sum's scale, and a running sum keeps the scale of a deleted value.
        has_fixed_digits = name == "sum" or "(" in type_.sql or self._has_kept_totals
        if not (type_.base in targets.INTEGER_TYPES or (type_.base == "numeric" and has_fixed_digits)):
            return None
        if name == "avg":
            return f"({slot('sum')} / nullif({slot('count')}, 0))"
        return f"(CASE WHEN {slot('count')} > 0 THEN {slot('sum')} END)::{result_type(self._scope, written(whole)).sql}"


def _without_date_cast(tree: exp.Expr) -> exp.Expr:
    """Remove the cast to date from a truncation to days or longer, since both forms give the same groups."""
    inner = tree.this.unnest() if isinstance(tree, exp.Cast) and tree.is_type("date") else tree
    is_truncation = isinstance(inner, exp.Anonymous) and inner.name.lower() == "date_trunc" and inner.expressions
    return (
        inner
        if is_truncation and inner.expressions[0].name.lower() in ("day", "week", "month", "quarter", "year")
        else tree
    )
