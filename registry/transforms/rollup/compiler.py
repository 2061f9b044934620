"""Compiling a rollup. Its `group_by` and `measures`, or its `sql`, become expression trees and then a recipe."""

from hashlib import sha256

from sqlglot import exp

from registry.db.columns import Column
from registry.db.names import MAX_NAME_BYTES, TableName
from registry.db.statements import as_json, comma_separated, quoted
from registry.declarations import rollups as declared
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem
from registry.languages.sql.expressions import folded, parse_condition, parse_expression, written
from registry.languages.sql.insert_select import InsertSelect, parse_statement
from registry.planning import guard, targets
from registry.planning.expressions import aggregates_in, bind, checked_type, compile_condition, result_type, type_check
from registry.planning.keys import row_key
from registry.planning.scope import Scope
from registry.planning.tables import source_keys
from registry.plans.formulas import Formula, GroupKey
from registry.plans.grains import KEY_TYPES
from registry.plans.joins import KeyPart
from registry.plans.recipes import Rollup
from registry.plans.target_names import TOTAL_KEY
from registry.transforms.rollup import hidden_groups, joins
from registry.transforms.rollup import keys as rollup_keys
from registry.transforms.rollup.target import SURROGATE, measure_type
from registry.transforms.rollup.totals import Totals
from registry.transforms.transform import CompiledRecipe

# The log's text of other types depends on the writer's session settings, and a delta needs the exact value.
_LOGGED_EXACTLY = KEY_TYPES | {"json", "jsonb"}
# These get an ORDER BY. Without one, their result could differ from one refresh to the next.
_ORDERED = {"array_agg", "json_agg", "jsonb_agg"}


def compile_rollup(scope: Scope, declaration: Declaration) -> CompiledRecipe:
    compiler, filter_sql = _RollupCompiler(scope, declaration), None
    if declaration.sql:
        with scope.checking("sql"):
            statement = joins.as_lookups(scope, parse_statement(declaration.sql))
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
    if rollup.keeps_history and (lookup := next((join for join in scope.joins if join.is_lookup), None)):
        fault = (
            f"keep cannot be combined with the join to {lookup.alias}, whose rows may be gone before a deleted row is"
            " counted; keep a rollup by the source's own columns, and join in a second rollup of that one"
        )
        scope.problems.append(Problem(("on_source_delete",), fault))
    return CompiledRecipe(
        rollup,
        key,
        filter=filter_sql,
        slicing=rollup_keys.slicing(scope, rollup.keys),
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
        self._totals = Totals(scope)
        self._from_state: list[str | None] = []
        self._having: str | None = None
        self._having_from_state: str | None = None
        self._dependent_columns: list[str] = []

    def from_form(self) -> None:
        """Compile the fields `group_by`, `measures` and `having`."""
        scope, declaration = self._scope, self._declaration
        is_given = "group_by" in declaration.model_fields_set
        if is_given and not declaration.group_by:
            self._keys.append(rollup_keys.OF_GRAND_TOTAL)
        for position, key in enumerate(declaration.group_by if is_given else self._keys_of_target()):
            with scope.checking("group_by", position):
                self._keys.append(rollup_keys.from_form(scope, key, declaration.timezone or "UTC"))
        measures = {}
        for position, measure in enumerate(declaration.measures):
            with scope.checking("measures", position):
                measures[measure.name] = tree = self._measure_tree(measure)
                self._add_measure(measure.name, tree)
        # A name in the condition may be that of a key or a measure that has just been refused.
        if declaration.having and not scope.problems:
            with scope.checking("having"):
                self._add_having(self._having_tree(declaration.having, measures))

    def from_statement(self, statement: InsertSelect) -> None:
        """Compile the field `sql`, which is an INSERT … SELECT."""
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
            if system := [column for column in items if column.startswith("_")]:
                raise ValueError(f"{system[0]!r} starts with _, which marks system columns")
            self._keys += [rollup_keys.from_tree(scope, column, items[column]) for column in keys]
            for tree in (tree for tree in dict.fromkeys(grouped) if tree not in keys.values()):
                self._keys.append(rollup_keys.from_tree(scope, self._hidden_key_name(tree), tree))
            if len(self._keys) > declared.MAX_KEYS:
                raise ValueError(f"groups by {len(self._keys)} keys, and the most is {declared.MAX_KEYS}")
            if not grouped:
                if not (statement.having or any(aggregates_in(tree, scope) for tree in items.values())):
                    raise ValueError("needs GROUP BY or an aggregate: a rollup has one row for each group")
                self._keys.append(rollup_keys.OF_GRAND_TOTAL)
            for column in (column for column in items if column not in keys):
                self._add_measure(column, items[column])
            if statement.having:
                self._add_having(bind(statement.having.copy(), scope))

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
        if self._having:
            is_exact = is_exact and bool(self._having_from_state) and hidden_groups.can_hold(scope, self._keys)
        keeps_history = self._declaration.on_source_delete == "keep"
        uses_deltas = is_exact and by_triggers and not (scope.joins and (keeps_history or self._target_lacks_totals()))
        slots = self._totals.slots if uses_deltas else self._totals.slots[:1]
        return Rollup(
            keys=self._keys,
            measures=self._measures,
            slots=slots,
            from_state=from_state if uses_deltas else None,
            keeps_history=keeps_history,
            digest=self._digest(slots),
            having=self._having,
            having_from_state=self._having_from_state if uses_deltas else None,
            dependent_columns=self._dependent_columns,
        )

    def _target_lacks_totals(self) -> bool:
        """Whether this declaration has written the target without the running totals that deltas would need."""
        earlier = self._scope.earlier.recipe if self._scope.earlier else None
        is_same = isinstance(earlier, Rollup) and earlier.digest == self._digest(self._totals.slots[:1])
        return is_same and len(self._totals.slots) > 1

    def _digest(self, slots: list[str]) -> int:
        """A digest of the declaration. The compiled SQL would change with column types and parser versions."""
        declared = self._declaration.as_written()
        meaning = [declared.get(field) for field in ("filter", "measures", "sql", "timezone")]
        # A stored digest must stay valid, so these fields count only where they are used.
        meaning += [{field: declared[field]} for field in ("having", "lookups") if declared.get(field)]
        keys = [TOTAL_KEY] if declared.get("group_by") == [] else sorted(map(as_json, declared.get("group_by", ())))
        return int(sha256(as_json([self._scope.source.name, keys, len(slots), meaning]).encode()).hexdigest()[:15], 16)

    def _keys_of_target(self) -> list[declared.GroupKeyDeclaration]:
        target = self._scope.tables.target
        unique = [index.columns for index in target.indexes if index.unique] if target else []
        columns = next((key for key in unique if key not in ([SURROGATE], [TOTAL_KEY])), None)
        if not columns:
            fault = "is required, unless the target exists and has a key; for a grand total, write group_by: []"
            self._scope.problems.append(Problem(("group_by",), fault))
        return [declared.GroupKeyDeclaration(column=name) for name in columns or ()]

    def _grouped_item(self, statement: InsertSelect, tree: exp.Expr) -> exp.Expr:
        """Resolve a term of GROUP BY, which may name a selected item by its position or its alias."""
        items = list(statement.items.values())
        if tree.is_int and 1 <= int(tree.name) <= len(items):
            tree = items[int(tree.name) - 1]
        elif isinstance(tree, exp.Column) and not tree.table and folded(tree.this) not in self._scope.source.attributes:
            tree = statement.aliases.get(folded(tree.this), tree)
        return bind(tree.copy(), self._scope).unnest()

    def _hidden_key_name(self, tree: exp.Expr) -> str:
        """The target's column for a key that the statement groups by and does not select."""
        name = f"_key_{tree.name.replace('.', '_')}"
        is_usable = len(name.encode()) <= MAX_NAME_BYTES and name not in (key.column for key in self._keys)
        return name if isinstance(tree, exp.Column) and is_usable else f"_key_{len(self._keys) + 1}"

    def _having_tree(self, condition: str, measures: dict[str, exp.Expr]) -> exp.Expr:
        """Bind the field `having`. Outside an aggregate, a name means the key or the measure of that name."""
        tree = exp.Paren(this=parse_condition(condition))
        outputs = {key.column: exp.Var(this=key.sql) for key in self._keys} | measures
        for column in self._outside_aggregates(tree):
            if not column.table and (name := folded(column.this)) in outputs:
                # Outputs are bound already, so they are put in after the rest has been bound.
                column.replace(exp.Null()).meta["output"] = name
        bound = exp.Paren(this=bind(tree, self._scope))
        for stand_in in list(bound.find_all(exp.Null)):
            if output := stand_in.meta.get("output"):
                stand_in.replace(exp.Paren(this=outputs[output].copy()))
        return bound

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
        sql, tail = f"({written(tree)})", self._group_by_for(tree)
        natural = checked_type(scope, sql, tail)
        type_ = measure_type(scope, column, natural)
        sql = targets.assignable(sql, natural, type_)
        self._measures.append(Formula(column, type_.sql, sql, natural.sql, targets.narrows(natural, type_)))
        result_type(scope, self._measures[-1].sql, tail)
        from_state = self._totals.over_state(tree)
        self._from_state.append(from_state and targets.assignable(from_state, natural, type_))

    def _add_having(self, tree: exp.Expr) -> None:
        scope = self._scope
        sql, tail = f"({written(tree)})", self._group_by_for(tree)
        guard.check_value(scope, sql, tail)
        type_check(scope.catalog, f"SELECT FROM {scope.rows} s {tail} HAVING {sql}")
        self._having = sql
        reads_a_key = any(part.name == key.sql for part in tree.find_all(exp.Var) for key in self._keys)
        self._having_from_state = None if reads_a_key else self._totals.over_state(tree)

    def _group_by_for(self, tree: exp.Expr) -> str:
        """The GROUP BY clause for an expression. It includes the expression's columns that the keys determine."""
        # A deleted row that still counts may have the same key as another row, and other values.
        if self._declaration.on_source_delete != "keep":
            for column in self._outside_aggregates(tree):
                sql = f"s.{quoted(column.name)}"
                if sql not in self._dependent_columns and rollup_keys.determine(self._scope, self._keys, column.name):
                    self._dependent_columns.append(sql)
        terms = [*(key.grouped_by for key in self._keys), *self._dependent_columns]
        return f"GROUP BY {comma_separated(terms) or '()'}"

    def _outside_aggregates(self, tree: exp.Expr) -> list[exp.Column]:
        """The columns that an expression names outside its aggregates and their FILTER and WITHIN GROUP clauses."""
        calls = [*aggregates_in(tree, self._scope), *tree.find_all(exp.Filter, exp.WithinGroup)]
        inside = {id(column) for call in calls for column in call.find_all(exp.Column)}
        return [column for column in tree.find_all(exp.Column) if id(column) not in inside]


def _without_date_cast(tree: exp.Expr) -> exp.Expr:
    """Remove the cast to date from a truncation to days or longer, since both forms give the same groups."""
    inner = tree.this.unnest() if isinstance(tree, exp.Cast) and tree.is_type("date") else tree
    is_truncation = isinstance(inner, exp.Anonymous) and inner.name.lower() == "date_trunc" and inner.expressions
    return (
        inner
        if is_truncation and inner.expressions[0].name.lower() in ("day", "week", "month", "quarter", "year")
        else tree
    )
