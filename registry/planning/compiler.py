"""From a declaration to a plan, collecting every problem on the way."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from registry.database import Transaction
from registry.declarations.model import Declaration
from registry.declarations.names import TableName
from registry.declarations.triggers import EVERY_MINUTE
from registry.errors import Invalid, Problem, suggest
from registry.planning import targets
from registry.planning.catalog import Catalog
from registry.planning.expressions import compile_condition, type_check
from registry.planning.plan import Column, Grouping, Input, KeyPart, Limits, Output, Plan, Question, Schedule, Selection
from registry.planning.tables import Tables, access_problems, key_part, match_key, resolve, source_keys
from registry.prompts import jsonata
from registry.prompts.template import can_pack, placeholders
from registry.sql import quoted

_TIME_TYPES = ("timestamptz", "timestamp", "date")
_CREATION_NAMES = ("created_at", "created", "created_on", "inserted_at", "occurred_at", "event_time", "timestamp")


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    tables: Tables
    # The target's columns that do not exist yet, and the statement that makes them.
    missing: dict[str, str]
    ddl: str | None
    # What does not stop the pipeline, but its operator should know.
    advice: list[str]


def compile_plan(tx: Transaction, declaration: Declaration, pinned: Plan | None = None) -> Compiled:
    """Compile without changing anything. `pinned` fixes the tables to those of an earlier plan. Raises Invalid."""
    catalog = Catalog(tx)
    source, target = (pinned.source, pinned.target) if pinned else (declaration.source, declaration.target)
    try:
        tables = resolve(catalog, TableName.parse(source) if source else None, TableName.parse(target))
    except Invalid as invalid:
        raise Invalid(declaration.gaps() + invalid.problems) from None
    return _Compiler(catalog, declaration, tables).compile()


class _Compiler:
    def __init__(self, catalog: Catalog, declaration: Declaration, tables: Tables) -> None:
        self.catalog = catalog
        self.declaration = declaration
        self.tables = tables
        self.source = tables.source
        self.problems = declaration.gaps() + access_problems(catalog, tables)
        self.reads: set[str] = set()
        self.context: set[str] = set()

    def compile(self) -> Compiled:
        declaration, advanced = self.declaration, self.declaration.advanced
        key = self._key()
        filter_ = self._condition(declaration.filter, "filter")
        group, members = (self._grouping(), self._selection()) if declaration.trigger.group_by else (None, None)
        inputs = self._member_inputs() if declaration.trigger.group_by else self._inputs()
        self._check_packing()
        outputs = self._outputs(key)
        time_column = self._time_column()
        if self.problems:
            raise Invalid(self.problems)

        provider, _, model = (declaration.transform.model or "").partition("/")
        trigger = declaration.trigger
        plan = Plan(
            source=self.source.name.sql,
            target=self.tables.target_name.sql,
            key=key,
            filter=filter_,
            sample_fraction=advanced.sample_fraction,
            reads=[self._column(name) for name in sorted(self.reads)],
            context=sorted(self.context),
            time_column=time_column,
            time_is_indexed=time_column is not None and self._is_indexed(time_column.name),
            schedule=Schedule(trigger.cron or EVERY_MINUTE, trigger.timezone) if trigger.kind == "schedule" else None,
            group=group,
            question=Question(provider, model, declaration.transform.request_form, inputs, outputs, members),
            limits=Limits(**advanced.model_dump(exclude={"sample_fraction", "max_group_characters"})),
            declared_budget=declaration.budget.as_written() if declaration.budget else None,
        )
        missing = targets.missing_columns(self.tables, outputs)
        return Compiled(plan, self.tables, missing, targets.target_ddl(self.tables, key, missing), self._advice(plan))

    def _advice(self, plan: Plan) -> list[str]:
        target, advice = self.tables.target, []
        if self.source.facts.has_policies and not (target and target.facts.has_policies):
            advice.append(f"{self.tables.target_name} does not inherit the row-level security of {self.source.name}")
        advice += targets.overruled_types(self.catalog, self.tables, self.declaration.transform.outputs)
        if plan.group and not plan.group.is_indexed:
            index = f"CREATE INDEX CONCURRENTLY ON {plan.source} ({quoted(plan.key[0].source)})"
            advice.append(f"finding a group's members reads all of {self.source.name}; run {index}")
        return advice

    @contextmanager
    def _checking(self, *at: str | int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.problems.append(Problem(at, str(error)))
        except Invalid as invalid:
            self.problems += invalid.problems

    def _column(self, name: str) -> Column:
        if name not in self.source.attributes:
            raise ValueError(self.source.lacks(name))
        return self.catalog.column(self.source.attributes[name])

    def _key(self) -> list[KeyPart]:
        group_by = self.declaration.trigger.group_by
        with self._checking("trigger", "group_by"):
            keys = [[self._column(group_by).name]] if group_by else source_keys(self.source)
            return match_key(self.catalog, self.tables, keys)
        return []

    def _grouping(self) -> Grouping | None:
        trigger = self.declaration.trigger
        assert trigger.group_by and trigger.ready_when
        ready, signal = trigger.ready_when, None
        with self._checking("trigger", "ready_when", "signal"):
            signal = compile_condition(ready.signal, self.source, self.catalog) if ready.signal else None
        with self._checking():
            attributes = [self.source.attributes[name] for name in source_keys(self.source)[0]]
            names = sorted({trigger.group_by, *signal.columns} & self.source.attributes.keys()) if signal else []
            self.reads.update(names)
            return Grouping(
                row_key=[key_part(self.catalog, attribute, None, self.tables) for attribute in attributes],
                is_indexed=any(index.columns[0] == trigger.group_by for index in self.source.indexes),
                idle_seconds=ready.seconds("idle"),
                staleness_seconds=ready.seconds("max_staleness"),
                signal=signal.sql if signal else None,
                signal_reads=[self._column(name) for name in names],
                cost_ceiling=ready.cost_ceiling,
            )
        return None

    def _selection(self) -> Selection:
        members, characters = self.declaration.trigger.members, self.declaration.advanced.max_group_characters
        if members is None:
            return Selection(None, [], None, characters)
        for position, order in enumerate(members.orders):
            with self._checking("trigger", "members", "order_by", position):
                self.reads.add(self._column(order.column).name)
                type_check(self.catalog, f"SELECT FROM {self.source.name.sql} ORDER BY {quoted(order.column)}")
        return Selection(
            self._condition(members.prefer, "trigger", "members", "prefer"), members.orders, members.limit, characters
        )

    def _member_inputs(self) -> list[Input]:
        inputs = []
        for name, declared in self.declaration.transform.inputs.items():
            with self._checking("transform", "inputs", name):
                inputs.append(self._bind(Input(name, declared.column, declared.jsonata)))
        return inputs

    def _condition(self, text: str | None, *at: str) -> str | None:
        if text is not None:
            with self._checking(*at):
                condition = compile_condition(text, self.source, self.catalog)
                self.reads.update(condition.columns)
                return condition.sql
        return None

    def _inputs(self) -> list[Input]:
        transform = self.declaration.transform
        inputs = []
        for name in placeholders(transform.request_form):
            if declared := transform.inputs.get(name):
                with self._checking("transform", "inputs", name):
                    inputs.append(self._bind(Input(name, declared.column, declared.jsonata)))
            elif name in self.source.attributes:
                inputs.append(self._bind(Input(name, column=name)))
            else:
                hint = suggest(name, [*transform.inputs, *self.source.attributes])
                fault = f"{{{{{name}}}}} is neither an input nor a column of {self.source.name}{hint}"
                self.problems.append(Problem(("transform", transform.template_member), fault))
        return inputs

    def _check_packing(self) -> None:
        if self.declaration.advanced.rows_per_call > 1 and not can_pack(self.declaration.transform.request_form):
            fault = "needs every placeholder to stand in a message whose content is plain text"
            self.problems.append(Problem(("advanced", "rows_per_call"), fault))

    def _bind(self, bound: Input) -> Input:
        if bound.jsonata is None:
            self.reads.add(self._column(bound.column or "").name)
            return bound
        named = jsonata.names_in(bound.jsonata) & self.source.attributes.keys()
        whole_row = jsonata.may_read_everything(bound.jsonata)
        # JSONata reads a mistyped name as nothing, and the model would be paid to read the gap.
        if strangers := sorted(jsonata.row_names_in(bound.jsonata) - named):
            raise ValueError(self.source.lacks(strangers[0]))
        self.reads |= named
        self.context |= self.source.attributes.keys() if whole_row else named
        return bound

    def _outputs(self, key: list[KeyPart]) -> list[Output]:
        declared = self.declaration.transform.outputs
        outputs = []
        for position, output in enumerate(declared):
            with self._checking("transform", "outputs", position):
                outputs.append(targets.plan_output(self.catalog, self.tables, key, output))
        if key and declared:
            written = {part.target for part in key} | {output.column for output in declared}
            self.problems += targets.target_problems(self.catalog, self.tables, written)
        return outputs

    def _time_column(self) -> Column | None:
        if (name := self.declaration.time_column) is not None:
            with self._checking("time_column"):
                if (column := self._column(name)).base not in _TIME_TYPES:
                    raise ValueError(f"{name!r} is {column.type}, not a date or a timestamp")
                return column
            return None
        times = [column for name in self.source.attributes if (column := self._column(name)).base in _TIME_TYPES]
        obvious = times if len(times) == 1 else [column for column in times if column.name.lower() in _CREATION_NAMES]
        return obvious[0] if len(obvious) == 1 else None

    def _is_indexed(self, name: str) -> bool:
        return self.source.attributes[name].not_null and any(index.columns[0] == name for index in self.source.indexes)
