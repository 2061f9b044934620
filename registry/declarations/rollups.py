"""The `group_by` and `measures` fields of an aggregate."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from registry.declarations.texts import Column, Condition, Expression, Reference
from registry.errors import Problem
from registry.languages import cron
from registry.validation import Document, contradictions

MAX_KEYS = 16
MAX_MEASURES = 200


def _is_a_zone(name: str) -> str:
    cron.check("0 0 0 * * *", name)
    return name


def _is_no_system_column(name: str) -> str:
    if name.startswith("_"):
        raise ValueError(f"{name!r} starts with _, which marks system columns")
    return name


Zone = Annotated[str, AfterValidator(_is_a_zone)]
OutputColumn = Annotated[Column, AfterValidator(_is_no_system_column)]


class GroupKeyDeclaration(Document):
    """One entry of `group_by`: a column, a period of a time column, or an expression."""

    column: Reference | None = None
    expression: Expression | None = None
    period: Literal["hour", "day", "week", "month"] | None = None
    timezone: Zone | None = None
    name: OutputColumn | None = Field(default=None, alias="as")

    @model_validator(mode="before")
    @classmethod
    def _a_word_is_its_column(cls, key: Any) -> Any:
        if isinstance(key, dict) and isinstance(period := key.get("period"), str):
            return key | {"period": period.strip().lower()}
        return {"column": key} if isinstance(key, str) else key

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.column is None) == (self.expression is None):
            raise ValueError("needs either column or expression")
        checks = [
            ("as", "is required for an expression", self.expression and not self.name),
            ("period", "needs a column, not an expression", self.period and self.expression),
            ("timezone", "has no meaning without a period", self.timezone and not self.period),
        ]
        contradictions([Problem((field,), message) for field, message, applies in checks if applies])
        return self


class Measure(Document):
    """One entry of `measures`: an aggregate function of a column, or an expression."""

    name: OutputColumn
    function: Annotated[str, Field(pattern=r"^[A-Za-z_]\w{0,62}$")] | None = None
    column: Reference | None = None
    distinct: bool = False
    where: Condition | None = None
    expression: Expression | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.function is None) == (self.expression is None):
            raise ValueError("needs either function or expression")
        beside = sorted(self.model_fields_set & {"column", "distinct", "where"}) if self.expression else []
        problems = [Problem((field,), "has no meaning beside an expression") for field in beside]
        if self.distinct and not self.column and not beside:
            problems.append(Problem(("distinct",), "needs a column"))
        contradictions(problems)
        return self
