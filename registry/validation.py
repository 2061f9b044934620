"""Strict documents: settings and declarations share one way of refusing what they do not know."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from registry.errors import Invalid, Problem, suggest


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _explain_unknown_members(cls, data: Any) -> Any:
        # pydantic reports an unknown member with its value as the input, so the value can carry the advice.
        if not isinstance(data, dict):
            return data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value if key in known else suggest(str(key), known) for key, value in data.items()}

    @classmethod
    def parse(cls, data: object) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise Invalid(problem for details in error.errors() for problem in _problems(details)) from None

    def as_written(self) -> dict[str, Any]:
        """The members that were given, in a form that `parse` takes back."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)


def contradictions(problems: list[Problem]) -> None:
    """Fail a model validator with several problems, each at its own member."""
    if problems:
        raise PydanticCustomError("contradictions", "contradictory members", {"problems": problems})


def _problems(details: ErrorDetails) -> Iterator[Problem]:
    at = details["loc"]
    match details["type"]:
        case "contradictions":
            yield from (Problem(at + problem.at, problem.message) for problem in details["ctx"]["problems"])
        case "extra_forbidden":
            yield Problem(at, f"unknown member{details['input']}")
        case "missing":
            yield Problem(at, "is required")
        case "value_error":
            yield Problem(at, str(details["ctx"]["error"]))
        case "model_type" | "dict_type":
            yield Problem(at, "should be a mapping of names to values")
        case _:
            yield Problem(at, details["msg"].removeprefix("Input "))
