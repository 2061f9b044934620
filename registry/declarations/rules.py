"""The rules that rows must meet, as a job's `validate` step and a SQL pipeline's `validate` declare them."""

import re
from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from registry.db.names import TableName
from registry.db.statements import comma_separated, literal, quoted
from registry.declarations.texts import Column, Columns
from registry.languages import templates
from registry.languages.sql import selects
from registry.validation import Document
from registry.values import Whole

# The name under which the rules' SQL reads the rows that are checked.
DATA = TableName(None, "data")


class RowRule(NamedTuple):
    """One rule that single rows can break, as SQL over the table `data`."""

    # What is wrong with such a row, such as "total is null".
    fault: str
    # An aggregate that counts those rows, and a SELECT of them.
    aggregate: str
    rows: str

    def mentioned(self, columns: Collection[str]) -> list[str]:
        """The columns whose names occur in the rule."""
        return [name for name in columns if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.fault, re.IGNORECASE)]


def _no_row_where(fault: str, condition: str) -> RowRule:
    return RowRule(fault, f"count(*) FILTER (WHERE {condition})", f"SELECT * FROM data WHERE {condition}")


def _no_repeat_of(key: list[str]) -> RowRule:
    columns = comma_separated(map(quoted, key))
    without_nulls = f"FILTER (WHERE num_nulls({columns}) = 0)"
    repeated = f"SELECT {columns} FROM data GROUP BY {columns} HAVING count(*) > 1"
    return RowRule(
        f"{', '.join(key)} repeats",
        f"count(*) {without_nulls} - count(DISTINCT ({columns})) {without_nulls}",
        f"SELECT * FROM data WHERE ({columns}) IN ({repeated}) ORDER BY {columns}",
    )


class AllowedRange(Document):
    min: str | None = None
    max: str | None = None


class Rules(Document):
    required: list[Column] = Field(default_factory=list)
    not_null: list[Column] = Field(default_factory=list)
    # Each item is a column, or a list of columns that are unique together.
    unique: list[Columns] = Field(default_factory=list)
    ranges: dict[Column, AllowedRange] = Field(default_factory=dict)
    min_rows: Annotated[Whole, Field(ge=0)] = 0
    # SQL conditions that no row may make false.
    rules: list[str] = Field(default_factory=list, max_length=200)
    on_failure: Literal["fail", "warn"] = "fail"

    @model_validator(mode="after")
    def _rules_are_conditions(self) -> Self:
        if not all(self.unique):
            raise ValueError("each item of unique should be a column, or a list of columns")
        selects.parsed(templates.without_values(self.count_query), (), None)
        return self

    @property
    def named_columns(self) -> list[str]:
        """The columns that must exist."""
        unique = [column for key in self.unique for column in key]
        return list(dict.fromkeys([*self.required, *self.not_null, *self.ranges, *unique]))

    @property
    def row_rules(self) -> list[RowRule]:
        found = [_no_row_where(f"{column} is null", f"{quoted(column)} IS NULL") for column in self.not_null]
        for column, bounds in self.ranges.items():
            for word, sign, end in ("below", "<", bounds.min), ("above", ">", bounds.max):
                if end is not None:
                    found.append(_no_row_where(f"{column} is {word} {end}", f"{quoted(column)} {sign} {literal(end)}"))
        found += [_no_row_where(f"{rule} is false", f"NOT ({rule}\n)") for rule in self.rules]
        return list(dict.fromkeys([*found, *map(_no_repeat_of, self.unique)]))

    @property
    def count_query(self) -> str:
        """A SELECT of one array: the number of all rows, and then of those that break each of `row_rules`."""
        counts = ["count(*)", *(rule.aggregate for rule in self.row_rules)]
        return f"SELECT ARRAY[{comma_separated(counts)}] AS counts FROM data"
