"""Compiling a declaration into a plan. All its problems are collected and reported together."""

from dataclasses import dataclass
from functools import cache, partial

from msgspec import structs

from registry.db.catalog import Catalog
from registry.db.columns import Column
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import comma_separated, quoted
from registry.declarations.follow import Declaration
from registry.errors import Invalid
from registry.languages.durations import parse_duration
from registry.planning import child_tables, dependencies, lookups, targets
from registry.planning.child_tables import CompiledChild
from registry.planning.expressions import compile_condition
from registry.planning.groupings import compile_grouping
from registry.planning.keys import row_key
from registry.planning.scope import Scope
from registry.planning.tables import MissingIndex, Tables, access_problems, resolve
from registry.planning.write_back import compile_write_back, write_back_advice
from registry.plans import spelling
from registry.plans.plan import Cursor, Limits, Plan
from registry.plans.recipes import Recipe
from registry.plans.target_names import ANSWERED_BY
from registry.queue import chains
from registry.transforms.registered import declared_transform, transform_of

# If the source has several time columns, the one with such a name is its default `time_column`.
_CREATION_NAMES = ("created_at", "created", "created_on", "inserted_at", "occurred_at", "event_time", "timestamp")
_CURSOR_TYPES = (*targets.TIME_TYPES, "int2", "int4", "int8", "numeric")
# SQL computes a row so cheaply that a smaller page would spend most of its time on its transaction.
_ROWS_PER_SQL_SCAN = 100_000


@dataclass(frozen=True)
class Compiled:
    """A plan, with what must be done to its target before it can run."""

    plan: Plan
    tables: Tables
    # The target's columns that do not exist yet, and the statements that make it fit.
    missing: dict[str, str]
    ddl: str | None
    # Notes for the operator, about things that do not stop the pipeline.
    advice: list[str]
    children: list[CompiledChild]
    # It can resolve further names, such as those of a condition that chooses rows for a dry run.
    scope: Scope

    @property
    def has_ddl(self) -> bool:
        return bool(self.ddl) or any(child.ddl for child in self.children)


def compile_plan(tx: Transaction, declaration: Declaration, pinned: Plan | None = None) -> Compiled:
    """Compile without changing anything. `pinned` fixes the tables to those of an earlier plan. Raises Invalid."""
    try:
        scope = scope_of(tx, declaration, pinned)
    except Invalid as invalid:
        raise Invalid(declaration.missing_fields() + invalid.problems) from None
    return _Compiler(scope, declaration).compile()


def scope_of(tx: Transaction, declaration: Declaration, pinned: Plan | None) -> Scope:
    """Find the declaration's tables, and the enrichments and lookups whose columns it may name. Raises Invalid."""
    catalog = Catalog(tx)
    source, target = (pinned.source, pinned.target) if pinned else (declaration.source_name, declaration.target)
    names = TableName.parse(source) if source else None, TableName.parse(target)
    tables = resolve(catalog, *names, by_cursor=declaration.capture is not None)
    # An enrichment whose pipeline has been deleted is still a table, and a running plan goes on reading it.
    known = [
        *(pinned.enrichments if pinned else []),
        *chains.enrichments(tx, tables.source.name.sql, tables.target_name.sql),
    ]
    enrichments = list({join.table: join for join in known}.values())
    scope = Scope(catalog, tables, enrichments, pinned, cache(partial(chains.plan_of, tx)))
    lookups.add(scope, declaration.lookups)
    return scope


class _Compiler:
    def __init__(self, scope: Scope, declaration: Declaration) -> None:
        self.scope, self.catalog, self.tables, self.source = scope, scope.catalog, scope.tables, scope.source
        self.declaration = declaration

    def compile(self) -> Compiled:
        scope = self.scope
        plan = self._plan()
        if problems := transform_of(plan).target_problems(scope):
            raise Invalid(problems)
        children = child_tables.compile_all(scope, plan, self.declaration.transform.outputs)
        write_back = compile_write_back(scope, plan, self.declaration.write_back)
        if scope.problems:
            raise Invalid(scope.problems)
        plan = structs.replace(plan, child_tables=[compiled.child for compiled in children], write_back=write_back)
        plan = structs.replace(plan, written_back_from=chains.written_back_from(self.catalog.tx, plan))
        plan = self._with_dependencies(plan)
        missing = self.catalog.stored_types(targets.missing_columns(self.tables, plan))
        ddl = "; ".join(transform_of(plan).target_ddl(self.tables, missing)) or None
        return Compiled(plan, self.tables, missing, ddl, self._advice(plan, children), children, scope)

    def _plan(self) -> Plan:
        scope, declaration = self.scope, self.declaration
        trigger, advanced = declaration.trigger, declaration.advanced
        scope.problems += declaration.missing_fields()
        filter_sql = None
        with scope.checking("filter"):
            filter_sql = compile_condition(declaration.filter, scope).sql if declaration.filter else None
        own = declared_transform(declaration).compile(scope, declaration)
        group = compile_grouping(scope, declaration, own.key, row_key(scope, declaration)) if trigger.group_by else None
        time_column, cursor = self._time_column(), self._cursor()
        scope.problems += access_problems(self.catalog, self.tables, scope.joined_tables, by_cursor=cursor is not None)
        scope.problems += scope.name_problems()
        if cursor:
            scope.problems += lookups.cursor_problems(scope)
        if scope.problems:
            raise Invalid(dict.fromkeys(scope.problems))

        limits = advanced.model_dump(exclude={"sample_fraction", "max_group_characters"})
        if own.recipe.is_computed_in_sql and not group and "rows_per_scan" not in advanced.model_fields_set:
            limits["rows_per_scan"] = _ROWS_PER_SQL_SCAN
        return Plan(
            source=self.source.name.sql,
            target=self.tables.target_name.sql,
            key=own.key,
            joins=scope.joins,
            cursor=cursor,
            filter=own.filter or filter_sql,
            sample_fraction=advanced.sample_fraction,
            reads=scope.columns,
            context=own.context,
            time_column=time_column,
            time_is_indexed=time_column is not None and self._is_indexed(time_column.name),
            slicing=own.slicing,
            schedule=trigger.schedule,
            settle_seconds=trigger.settle_seconds,
            group=group,
            recipe=own.recipe,
            limits=Limits(**limits),
            declared_budget=declaration.budget.as_written() if declaration.budget else None,
            row_identity=own.row_identity,
            labels=own.labels,
            fallbacks=declaration.transform.fallback,
            records_answerer=self._records_answerer(own.recipe),
            distill=own.distill,
            unqualified=scope.unqualified,
            unindexed_lookups=list(lookups.unindexed(scope)),
            checks_target=self.tables.target is not None and not self.tables.target.facts.owned,
        )

    def _records_answerer(self, recipe: Recipe) -> bool:
        has_column = self.tables.target is not None and ANSWERED_BY.keys() <= self.tables.target.attributes.keys()
        transform = self.declaration.transform
        return bool(transform.fallback or transform.distill) or (has_column and not recipe.is_computed_in_sql)

    def _with_dependencies(self, plan: Plan) -> Plan:
        scope, tx = self.scope, self.catalog.tx
        names = {*(column.name for column in plan.reads), *plan.context, *plan.watched_columns}
        columns = [scope.attribute(name) for name in names]
        types = [self.catalog.type_of(column).sql for column in columns]
        types += [output.type for written in (plan, *plan.of_child_tables) for output in written.recipe.outputs]
        collations = [column.collation for column in columns if column.collation]
        own = dependencies.find(tx, [*scope.objects, *dependencies.of_columns(tx, types, collations)], scope.called)
        # Changing a function that a source view calls changes the view's rows, and not what the plan does with them.
        # So those functions are dependencies, but are not among the plan's `definitions`.
        of_view = dependencies.find(tx, dependencies.of_source(tx, self.source.facts.oid))
        labels = {type_.plain: type_.labels for type_ in map(self.catalog.type_of, columns) if type_.labels}
        return structs.replace(
            plan,
            dependencies=sorted(own.dependencies | of_view.dependencies),
            definitions=sorted(own.definitions),
            labels=labels | plan.labels,
            former_types=spelling.former_types(plan.reads, scope.earlier) if scope.earlier else {},
        )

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
                if (column := self.scope.own(name)).base not in targets.TIME_TYPES:
                    raise ValueError(f"{name!r} is {column.type}, not a date or a timestamp")
                return column
            return None
        times = [
            column
            for column in map(self.catalog.column, self.source.attributes.values())
            if column.base in targets.TIME_TYPES
        ]
        obvious = times if len(times) == 1 else [column for column in times if column.name.lower() in _CREATION_NAMES]
        return obvious[0] if len(obvious) == 1 else None

    def _is_indexed(self, name: str) -> bool:
        return self.source.attributes[name].not_null and any(index.columns[0] == name for index in self.source.indexes)

    def _advice(self, plan: Plan, children: list[CompiledChild]) -> list[str]:
        advice = targets.unprotected(self.tables)
        advice += write_back_advice(self.scope, plan)
        advice += [note for child in children for note in child.advice]
        advice += targets.overruled_types(self.catalog, self.tables, self.declaration.transform.outputs)
        advice += self.tables.retyping.advice(list(plan.own_types))
        advice += lookups.advice(self.scope, self.declaration.lookups)

        wanted: list[MissingIndex] = []
        if plan.group and not plan.group.is_indexed:
            wanted.append(MissingIndex("finding a group's members reads all", self.source, [plan.key[0].source]))
        if missing_index := transform_of(plan).missing_index(self.scope):
            wanted.append(missing_index)
        if plan.cursor and not any(index.columns[0] == plan.cursor.column.name for index in self.source.indexes):
            wanted.append(MissingIndex("each poll reads all", self.source, [plan.cursor.column.name]))
        if self.source.facts.kind not in "rpm":
            # A view or a foreign table cannot have an index.
            return advice
        for cost, table, columns in wanted:
            index = f"CREATE INDEX CONCURRENTLY ON {table.name.sql} ({comma_separated(map(quoted, columns))})"
            advice.append(f"{cost} of {self.source.name}; run {index}")
        return advice
