"""One of a transform's `outputs`: a column of the target, or a list that is also kept as the rows of a child table."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from registry.db.names import TableName
from registry.declarations.texts import Column, Expression, Jsonata, Table
from registry.errors import Invalid, Problem
from registry.languages.json_schema.checking import MAX_ITEMS, checked
from registry.validation import Document, contradictions
from registry.values import Whole, plain_number

MAX_OUTPUTS = 200
MAX_VALUES = 1000
MAX_CHILD_TABLES = 10

Scalar = str | bool | int | float

ONLY_FOR_PREDICTIONS = ("label", "confidence", "probability_of")
_ONLY_FOR_COLUMNS = ("type", "values", "jsonata", "nullable", "expression", "min", "max", "schema")


def _number(value: Any) -> int | float:
    number = plain_number(value)
    return int(number) if number == int(number) else float(number)


_Bound = Annotated[int | float, BeforeValidator(_number)]
_Items = Annotated[Whole, Field(ge=0, le=MAX_ITEMS)]


class OutputDeclaration(Document):
    """One column of the target. With `table`, it is a list of items, and each item is a row of that table."""

    column: Column = ""
    type: str = "text"
    description: str | None = None
    # The allowed values, or a description for each.
    values: list[JsonValue] | dict[str, str | None] | None = None
    jsonata: Jsonata | None = None
    nullable: bool = False
    expression: Expression | None = None
    min: _Bound | None = None
    max: _Bound | None = None
    min_items: _Items | None = None
    max_items: _Items | None = None
    # For a trained model: the label to predict, and in place of its value, that value's or one class's probability.
    label: Column | None = None
    confidence: bool = False
    probability_of: str | None = None
    # pydantic's models have a method named `schema`.
    json_schema: dict[str, JsonValue] | None = Field(default=None, alias="schema")
    table: Table | None = None
    outputs: "list[OutputDeclaration]" = Field(default_factory=list, max_length=MAX_OUTPUTS)

    @property
    def name(self) -> str:
        """The output's name in an answer, and its column in the target."""
        return TableName.parse(self.table).name if self.table else self.column

    @property
    def given(self) -> set[str]:
        """The fields that were written, by the names that users know."""
        return {"schema" if name == "json_schema" else name for name in self.model_fields_set}

    @property
    def column_type(self) -> str:
        """The type of the column, if it has to be created."""
        return "jsonb" if "type" not in self.given and (self.table or self.json_schema is not None) else self.type

    @field_validator("values", mode="before")
    @classmethod
    def _lists_values(cls, values: Any) -> Any:
        if not isinstance(values, list | dict):
            raise ValueError("should be a list, written as [a, b], or a mapping of each value to its description")
        if not values:
            raise ValueError("is empty")
        if len(values) > MAX_VALUES:
            raise ValueError(f"holds {len(values):,} items, and the most is {MAX_VALUES:,}")
        if isinstance(values, list):
            return values
        faults = [name for name, text in values.items() if not isinstance(text, Scalar | None)]
        contradictions([Problem((str(name),), "should be a text that describes this value") for name in faults])
        return {str(name): None if text is None else str(text) for name, text in values.items()}

    @field_validator("probability_of", mode="before")
    @classmethod
    def _as_a_class(cls, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool) else value

    @field_validator("json_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        try:
            if not checked(schema):
                raise ValueError("says nothing; give it a type, such as {type: object, properties: {…}}")
        except Invalid as invalid:
            contradictions(invalid.problems)
        return schema

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.name:
            contradictions([Problem(("table" if self.outputs else "column",), "is required")])
        if self.name.startswith("_"):
            raise ValueError(f"{self.name!r} starts with _, which marks system columns")
        if self.name != self.name.strip():
            raise ValueError(f"{self.name!r} starts or ends with a space")
        contradictions(list(self._list_problems() if self.table else self._column_problems()))
        for low, high in ("min", "max"), ("min_items", "max_items"):
            if {low, high} <= self.given and getattr(self, low) > getattr(self, high):
                contradictions([Problem((low,), f"is above {high}, so no value would be valid")])
        return self

    def _column_problems(self) -> Iterator[Problem]:
        if self.confidence and self.probability_of is not None:
            yield Problem((), "takes confidence or probability_of, not both")
        if self.values and self.jsonata:
            yield Problem((), "is refined by values or by jsonata, not by both")
        if not all(isinstance(value, Scalar) for value in self.values or ()):
            yield Problem((), "values are texts, numbers or booleans; to allow null, add nullable: true")
        if self.outputs:
            yield Problem(("outputs",), "belongs to an output with table; a jsonb column takes schema")
        if self.json_schema is not None:
            for name in sorted(self.given & {"values", "min", "max"}):
                yield Problem((name,), "has no meaning beside schema; state it in the schema")
            if self.jsonata:
                yield Problem((), "is refined by schema or by jsonata, not by both")

    def _list_problems(self) -> Iterator[Problem]:
        if self.column:
            yield Problem(("column",), "give column or table, not both")
        for name in _ONLY_FOR_COLUMNS:
            if name in self.given:
                hint = f"; to limit the list's length, write {name}_items" if name in ("min", "max") else ""
                yield Problem((name,), f"has no meaning beside table{hint}")
        if not self.outputs:
            yield Problem(("outputs",), "is required: the columns of the table, as in [{column: topic}]")
        yield from repeated_names(self.outputs)
        for position, output in enumerate(self.outputs):
            at = ("outputs", position)
            if output.table:
                yield Problem((*at, "table"), "a child table cannot have one of its own; use a column with a schema")
            if output.column == "position":
                yield Problem((*at, "column"), "'position' is the column that numbers the list's items")
            for name in sorted(output.given & {"jsonata", "expression", *ONLY_FOR_PREDICTIONS}):
                yield Problem((*at, name), "has no meaning for a column of a child table")


def repeated_names(outputs: Sequence[OutputDeclaration]) -> list[Problem]:
    names = [output.name for output in outputs]
    return [
        Problem(("outputs", position, "table" if output.table else "column"), f"two outputs write {output.name!r}")
        for position, output in enumerate(outputs)
        if output.name in names[:position]
    ]
