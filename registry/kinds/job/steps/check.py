"""Answer yes or no, about what an earlier step reported or about the first cell of a SELECT."""

from decimal import Decimal, InvalidOperation
from operator import eq, ge, gt, le, lt, ne
from typing import Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from registry.errors import Location
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep, Query
from registry.transforms.per_row.inputs import as_text

Comparison = Literal["is", "is_not", "more_than", "at_least", "less_than", "at_most", "empty", "not_empty"]

_OPERATORS = {"is": eq, "is_not": ne, "more_than": gt, "at_least": ge, "less_than": lt, "at_most": le}


def holds(found: str | None, comparison: Comparison, value: str) -> bool:
    """Compare two numbers as numbers, and other values as text. NULL is neither more nor less than any value."""
    if comparison in ("empty", "not_empty"):
        return bool(found) == (comparison == "not_empty")
    if found is None:
        return comparison == "is_not"
    try:
        return bool(_OPERATORS[comparison](Decimal(found), Decimal(value)))
    except InvalidOperation:
        return bool(_OPERATORS[comparison](found, value))


class Check(InputStep):
    # A reference of the form `step.figure`.
    of: str | None = None
    sql: Query | None = None
    comparison: Comparison
    value: str | None = None

    figures: ClassVar = ("answer", "found")

    @field_validator("value", mode="before")
    @classmethod
    def _spell_booleans(cls, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if (self.of is None) == (self.sql is None):
            raise ValueError("needs either of or sql")
        if (self.value is None) != (self.comparison in ("empty", "not_empty")):
            raise ValueError(
                f"{'needs a' if self.value is None else 'takes no'} value for the comparison {self.comparison}"
            )
        return self

    def figure_references(self) -> dict[Location, str]:
        return {("of",): self.of} if self.of else {}

    def run(self, context: StepContext) -> None:
        if self.sql:
            with context.querying(self.sql, self.data, max_rows=1) as (space, staged):
                found = next((row[0] for row in space.texts(staged, 1) if row), None)
        else:
            found = None if (figure := context.figure(self.of or "")) is None else as_text(figure)
        answer = "yes" if holds(found, self.comparison, context.fill(self.value or "")) else "no"
        context.done(
            data=context.rows(self.input) if self.input and self.output_names() else None,
            rows_read=0,
            answer=answer,
            found=found,
        )
