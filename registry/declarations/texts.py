"""Members that are text in a language of their own. Each is parsed for its errors, and kept as it was written."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, Field

from registry.declarations.durations import parse_duration
from registry.declarations.names import TableName, check_column_name
from registry.planning import expressions, statements
from registry.prompts import jsonata


def _checked_by(check: Callable[[str], object]) -> AfterValidator:
    def validate(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate)


Table = Annotated[str, _checked_by(TableName.parse)]
Column = Annotated[str, _checked_by(check_column_name)]
Condition = Annotated[str, _checked_by(expressions.parse)]
Jsonata = Annotated[str, _checked_by(jsonata.Expression)]
Duration = Annotated[str, _checked_by(parse_duration)]
Expression = Annotated[str, _checked_by(expressions.parse_expression)]
Statement = Annotated[str, _checked_by(statements.parse_statement)]
# A column of the source, or `target.column` of an enrichment.
Reference = Annotated[str, Field(min_length=1, max_length=127)]
