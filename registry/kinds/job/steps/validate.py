"""Check rows against rules, and pass them on unchanged."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from registry.db.statements import comma_separated, literal, quoted
from registry.declarations.texts import Column, Columns
from registry.errors import counted, suggest
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import RowsStep, without_values
from registry.languages.sql import selects
from registry.runs.states import RunState
from registry.validation import Document, Whole


class AllowedRange(Document):
    min: str | None = None
    max: str | None = None


class Validate(RowsStep):
    required: list[Column] = Field(default_factory=list)
    not_null: list[Column] = Field(default_factory=list)
    # Each item is a column, or a list of columns that are unique together.
    unique: list[Columns] = Field(default_factory=list)
    ranges: dict[Column, AllowedRange] = Field(default_factory=dict)
    min_rows: Annotated[Whole, Field(ge=0)] = 0
    # SQL conditions that no row may make false.
    rules: list[str] = Field(default_factory=list, max_length=200)
    on_failure: Literal["fail", "warn"] = "fail"

    gives_rows: ClassVar = True
    figures: ClassVar = ("broken_rules",)

    @model_validator(mode="after")
    def _rules_are_conditions(self) -> Self:
        selects.parsed(without_values(self._sql), (), None)
        return self

    @property
    def _counts(self) -> dict[str, str]:
        """For each rule, SQL that counts the rows which break it."""
        broken = {f"{column} is null": f"{quoted(column)} IS NULL" for column in self.not_null}
        for column, bounds in self.ranges.items():
            ends = ("below", "<", bounds.min), ("above", ">", bounds.max)
            broken |= {
                f"{column} is {word} {end}": f"{quoted(column)} {sign} {literal(end)}"
                for word, sign, end in ends
                if end is not None
            }
        broken |= {f"{rule} is false": f"NOT ({rule}\n)" for rule in self.rules}
        counts = {label: f"count(*) FILTER (WHERE {condition})" for label, condition in broken.items()}
        for key in self.unique:
            whole = f"FILTER (WHERE num_nulls({(columns := comma_separated(map(quoted, key)))}) = 0)"
            counts[f"{', '.join(key)} repeats"] = f"count(*) {whole} - count(DISTINCT ({columns})) {whole}"
        return counts

    @property
    def _sql(self) -> str:
        return f"SELECT ARRAY[{comma_separated(['count(*)', *self._counts.values()])}] AS counts FROM data"

    def gives_only_input_rows(self) -> bool:
        return True

    def run(self, context: StepContext) -> None:
        with context.working() as space:
            columns = context.staged(space, self.input).columns
        named = [*self.required, *self.not_null, *self.ranges, *(column for key in self.unique for column in key)]
        faults = [
            f"there is no column {column}{suggest(column, columns)}"
            for column in dict.fromkeys(named)
            if column not in columns
        ]
        if not faults:
            with context.querying(self._sql, self.data) as (space, staged):
                (([rows, *counts],),) = space.rows(f"TABLE {staged.table}")
            faults = [
                f"{label} in {counted(count)}" for label, count in zip(self._counts, counts, strict=True) if count
            ]
            if rows < self.min_rows:
                faults.append(f"it has {counted(rows)}, and min_rows is {self.min_rows:,}")
        state: RunState = "succeeded" if not faults else "failed" if self.on_failure == "fail" else "with_warnings"
        context.done(
            state=state,
            message="; ".join(faults) or None,
            data=context.rows(self.input),
            rows_read=0,
            broken_rules=len(faults),
        )
