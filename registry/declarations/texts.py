"""The types of fields whose text has its own syntax. The text is parsed for errors, and kept as it was written."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from registry.db.names import TableName, check_column_name
from registry.languages import jsonata
from registry.languages.durations import parse_duration
from registry.languages.sql import expressions, insert_select


def _checked_by(check: Callable[[str], object]) -> AfterValidator:
    def validate(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate)


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError("should be up to 100 letters, digits, _, . or -")


def _check_function(reference: str) -> None:
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), name]):
        raise ValueError("should be package.module:function, such as scoring.rules:score")
    if "__main__" in module:
        raise ValueError("names a program, which importing would run; move the function to another module")


Function = Annotated[str, Field(max_length=300), _checked_by(_check_function)]
Name = Annotated[str, _checked_by(_check_name)]
Table = Annotated[str, _checked_by(TableName.parse)]
Column = Annotated[str, _checked_by(check_column_name)]
Condition = Annotated[str, _checked_by(expressions.parse_condition)]
Jsonata = Annotated[str, _checked_by(jsonata.Expression)]
Duration = Annotated[str, _checked_by(parse_duration)]
Expression = Annotated[str, _checked_by(expressions.parse_expression)]
Statement = Annotated[str, _checked_by(insert_select.parse_statement)]
# A column of the source, or `target.column` of an enrichment.
Reference = Annotated[str, Field(min_length=1, max_length=127)]
Columns = Annotated[
    list[Column], BeforeValidator(lambda value: [value] if isinstance(value, str) else value), Field(max_length=32)
]
