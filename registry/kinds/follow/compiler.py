"""From a declaration to a plan, collecting every problem on the way."""

from dataclasses import dataclass

from msgspec import structs

from registry.db.catalog import Catalog
from registry.db.columns import Column
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import comma_separated, quoted
from registry.declarations.follow import Declaration
from registry.declarations.triggers import EVERY_MINUTE
from registry.errors import Invalid, Problem
from registry.languages.durations import parse_duration
from registry.languages.sql.insert_select import parse_statement
from registry.planning import dependencies, targets
from registry.planning.expressions import compile_condition
from registry.planning.groupings import compile_grouping, compile_selection
from registry.planning.scope import Enrichment, Scope
from registry.planning.tables import Tables, access_problems, key_part, match_key, resolve, source_keys
from registry.plans import spelling
from registry.plans.plan import ChatRecipe, Cursor, Formulas, KeyPart, Limits, Plan, Rollup, Schedule
from registry.queue import chains
from registry.transforms.chat.compiler import ChatCompiler
from registry.transforms.formulas.compiler import compile_formulas
from registry.transforms.rollup import keys
from registry.transforms.rollup.compiler import RollupCompiler

_CREATION_NAMES = ("created_at", "created", "created_on", "inserted_at", "occurred_at", "event_time", "timestamp")
_CURSOR_TYPES = (*keys.TIME_TYPES, "int2", "int4", "int8", "numeric")
# A page of SQL costs so little that a smaller one would be mostly its transaction.
_ROWS_PER_SQL_SCAN = 100_000


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    tables: Tables
    # The target's columns that do not exist yet, and the statements that make it fit.
    missing: dict[str, str]
    ddl: str | None
    # What does not stop the pipeline, but its operator should know.
    advice: list[str]


def compile_plan(tx: Transaction, declaration: Declaration, pinned: Plan | None = None) -> Compiled:
    """Compile without changing anything. `pinned` fixes the tables to those of an earlier plan. Raises Invalid."""
    catalog = Catalog(tx)
    source, target = (pinned.source, pinned.target) if pinned else (declaration.source_name, declaration.target)
    try:
        names = TableName.parse(source) if source else None, TableName.parse(target)
        tables = resolve(catalog, *names, by_cursor=declaration.capture is not None)
    except Invalid as invalid:
        raise Invalid(declaration.missing_fields() + invalid.problems) from None
    # An enrichment whose pipeline has been deleted is still a table, and a running plan goes on reading it.
    known = [Enrichment(join.table, join.key, join.required) for join in pinned.joins] if pinned else []
    known += [Enrichment(*found) for found in chains.enrichments(tx, tables.source.name.sql, tables.target_name.sql)]
    writers = chains.plans_of(tx, [tables.source.name.sql, tables.target_name.sql, *(each.table for each in known)])
    scope = Scope(catalog, tables, list({each.table: each for each in known}.values()), pinned, writers)
    return _Compiler(scope, declaration).compile()


class _Compiler:
    def __init__(self, scope: Scope, declaration: Declaration) -> None:
        self.scope, self.catalog, self.tables, self.source = scope, scope.catalog, scope.tables, scope.source
        self.declaration = declaration
        self.filter: str | None = None
        self.context: set[str] = set()

    def compile(self) -> Compiled:
        scope, declaration = self.scope, self.declaration
        trigger, advanced = declaration.trigger, declaration.advanced
        scope.problems += declaration.missing_fields()
        with scope.checking("filter"):
            self.filter = compile_condition(declaration.filter, scope).sql if declaration.filter else None
        key, recipe = self._rollup() if declaration.kind == "aggregate" else self._enrichment()
        group = compile_grouping(scope, declaration, key, self._row_key()) if trigger.group_by else None
        time_column, cursor = self._time_column(), self._cursor()
        scope.problems += access_problems(self.catalog, self.tables, scope.joined_tables, by_cursor=cursor is not None)
        if recipe.outputs and (key or isinstance(recipe, Rollup)) and not scope.problems:
            scope.problems += targets.target_problems(self.catalog, self.tables, key, recipe)
        if scope.problems:
            raise Invalid(dict.fromkeys(scope.problems))

        limits = advanced.model_dump(exclude={"sample_fraction", "max_group_characters"})
        if not isinstance(recipe, ChatRecipe) and not group and "rows_per_scan" not in advanced.model_fields_set:
            limits["rows_per_scan"] = _ROWS_PER_SQL_SCAN
        plan = Plan(
            source=self.source.name.sql,
            target=self.tables.target_name.sql,
            key=key,
            joins=scope.joins,
            cursor=cursor,
            filter=self.filter,
            sample_fraction=advanced.sample_fraction,
            reads=scope.columns,
            context=sorted(self.context),
            time_column=time_column,
            time_is_indexed=time_column is not None and self._is_indexed(time_column.name),
            slicing=keys.slicing(recipe.keys, self.source) if isinstance(recipe, Rollup) else [],
            schedule=Schedule(trigger.cron or EVERY_MINUTE, trigger.timezone) if trigger.kind == "schedule" else None,
            group=group,
            recipe=recipe,
            limits=Limits(**limits),
            declared_budget=declaration.budget.as_written() if declaration.budget else None,
            row_identity=self._row_identity(key) if isinstance(recipe, Rollup) and recipe.keeps_history else [],
            checks_target=self.tables.target is not None and not self.tables.target.facts.owned,
        )
        plan = self._with_dependencies(plan)
        missing = self.catalog.stored_types(targets.missing_columns(self.tables, recipe))
        return Compiled(plan, self.tables, missing, targets.target_ddl(self.tables, plan, missing), self._advice(plan))

    def _with_dependencies(self, plan: Plan) -> Plan:
        scope, tx = self.scope, self.catalog.tx
        columns = [scope.attribute(name) for name in {*scope.reads, *plan.context, *plan.watched_columns}]
        types = [self.catalog.type_of(column).sql for column in columns]
        types += [each.type for each in plan.recipe.outputs]
        collations = [column.collation for column in columns if column.collation]
        own = dependencies.find(tx, [*scope.objects, *dependencies.of_columns(tx, types, collations)], scope.called)
        # What a view is made of changes its rows, as a write would. It does not change what the plan does with them.
        of_view = dependencies.find(tx, dependencies.of_source(tx, self.source.facts.oid))
        labels = {type_.plain: type_.labels for type_ in map(self.catalog.type_of, columns) if type_.labels}
        if isinstance(plan.recipe, ChatRecipe):
            labels |= {each.type: self.catalog.labels(each.type) for each in plan.recipe.outputs if each.shape.labels}
        return structs.replace(
            plan,
            dependencies=sorted(own.dependencies | of_view.dependencies),
            definitions=sorted(own.definitions),
            labels=labels,
            former_types=spelling.former_types(plan.reads, scope.earlier) if scope.earlier else {},
        )

    def _enrichment(self) -> tuple[list[KeyPart], ChatRecipe | Formulas]:
        scope, declaration, key = self.scope, self.declaration, []
        group_by = declaration.trigger.group_by
        with scope.checking("trigger", "group_by"):
            key = match_key(
                self.catalog, self.tables, [[scope.own(group_by).name]] if group_by else self._source_keys()
            )
        members = compile_selection(scope, declaration) if group_by else None
        if declaration.transform.type == "sql":
            return key, compile_formulas(scope, declaration.transform.outputs, key, members)
        compiler = ChatCompiler(scope, declaration)
        question, self.context = compiler.compile(key, members), compiler.context
        return key, question

    def _rollup(self) -> tuple[list[KeyPart], Rollup]:
        scope, declaration = self.scope, self.declaration
        compiler = RollupCompiler(scope, declaration)
        if declaration.sql:
            statement = parse_statement(declaration.sql)
            with scope.checking("sql"):
                self.filter = compile_condition(statement.filter, scope).sql if statement.filter else None
            compiler.from_statement(statement)
        else:
            compiler.from_form()
        # Only a cursor has to tell one row from another. An enrichment brings the columns that it is joined by.
        key = self._row_key() if declaration.capture else []
        scope.reads.update(part.source for join in scope.joins for part in join.key)
        return key, compiler.finish(by_triggers=declaration.capture is None)

    def _source_keys(self) -> list[list[str]]:
        capture = self.declaration.capture
        if capture and capture.key:
            try:
                return [[self.scope.own(name).name for name in capture.key]]
            except ValueError as error:
                raise Invalid([Problem(("capture", "key"), str(error))]) from None
        if capture and not self.source.indexes:
            if "id" in self.source.attributes:
                return [["id"]]
            raise Invalid(
                [Problem(("capture",), f"needs key: the columns that tell the rows of {self.source.name} apart")]
            )
        return source_keys(self.source)

    def _row_key(self) -> list[KeyPart]:
        with self.scope.checking():
            return [
                key_part(self.catalog, self.source.attributes[name], None, self.tables)
                for name in self._source_keys()[0]
            ]
        return []

    def _row_identity(self, cursor_key: list[KeyPart]) -> list[Column]:
        try:
            names = [part.source for part in cursor_key] or source_keys(self.source)[0]
        except Invalid:
            return []
        return [self.catalog.column(self.source.attributes[name]) for name in names]

    def _cursor(self) -> Cursor | None:
        if capture := self.declaration.capture:
            with self.scope.checking("capture", "cursor"):
                if (column := self.scope.own(capture.cursor)).base not in _CURSOR_TYPES:
                    raise ValueError(f"{column.name!r} is {column.type}; a cursor is a time or a number that rises")
                return Cursor(column, parse_duration(capture.compare_every).total_seconds())
        return None

    def _time_column(self) -> Column | None:
        if (name := self.declaration.time_column) is not None:
            with self.scope.checking("time_column"):
                if (column := self.scope.own(name)).base not in keys.TIME_TYPES:
                    raise ValueError(f"{name!r} is {column.type}, not a date or a timestamp")
                return column
            return None
        times = [
            column
            for column in map(self.catalog.column, self.source.attributes.values())
            if column.base in keys.TIME_TYPES
        ]
        obvious = times if len(times) == 1 else [column for column in times if column.name.lower() in _CREATION_NAMES]
        return obvious[0] if len(obvious) == 1 else None

    def _is_indexed(self, name: str) -> bool:
        return self.source.attributes[name].not_null and any(index.columns[0] == name for index in self.source.indexes)

    def _advice(self, plan: Plan) -> list[str]:
        target, recipe, advice = self.tables.target, plan.recipe, []
        is_open = target and not (target.facts.has_policies or target.facts.is_created)
        if self.source.facts.has_policies and is_open:
            advice.append(
                f"{self.tables.target_name} does not inherit the row-level security of {self.source.name},"
                " because Rowmill did not create it; give it policies of its own"
            )
        advice += targets.overruled_types(self.catalog, self.tables, self.declaration.transform.outputs)
        advice += self.tables.retyping.advice(list(plan.own_types))

        wanted: list[tuple[str, list[str]]] = []
        if plan.group and not plan.group.is_indexed:
            wanted.append(("finding a group's members reads all", [plan.key[0].source]))
        if isinstance(recipe, Rollup) and recipe.from_state is None:
            columns = keys.best_index(recipe.keys, self.source)
            wanted += [(f"each refresh reads {'too much' if plan.slicing else 'all'}", columns)] * (
                len(plan.slicing) < len(columns)
            )
        if plan.cursor and not any(index.columns[0] == plan.cursor.column.name for index in self.source.indexes):
            wanted.append(("each poll reads all", [plan.cursor.column.name]))
        for cost, columns in wanted if self.source.facts.kind in "rpm" else ():
            index = f"CREATE INDEX CONCURRENTLY ON {plan.source} ({comma_separated(map(quoted, columns))})"
            advice.append(f"{cost} of {self.source.name}; run {index}")
        return advice
