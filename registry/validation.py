"""Strict parsing of declarations with pydantic, whose problems are reported in the same words as those of settings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from registry import values
from registry.errors import Invalid, Problem, suggest

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}


def _rename_bounds(schema: dict[str, Any]) -> None:
    """Give bounds their JSON Schema names. pydantic keeps its own name for a bound that follows a validator."""
    for field in schema.get("properties", {}).values():
        for part in field.get("anyOf", [field]):
            part.update({keyword: part.pop(name) for name, keyword in _BOUNDS.items() if name in part})


class Document(BaseModel):
    """An immutable model of something that a person wrote. Unknown fields are refused."""

    model_config = ConfigDict(
        json_schema_extra=_rename_bounds,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, data: Any) -> Any:
        """Treat an empty field as left out, and ignore case in a choice among words."""
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        if not isinstance(data, dict):
            raise ValueError(values.not_a_mapping(fields))
        members = {}
        for name, value in data.items():
            if name not in fields:
                # pydantic reports an unknown field with its value as the input, so the value can carry the advice.
                members[name] = suggest(str(name), fields)
            elif isinstance(value, str) and get_origin(fields[name].annotation) is Literal:
                members[name] = value.strip().lower()
            elif value is not None:
                members[name] = value
        return members

    @classmethod
    def parse(cls, data: object) -> Self:
        """Validate the data. Raises Invalid with every problem."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise invalid_from(error) from None

    def as_written(self) -> dict[str, Any]:
        """Return the fields that were given, in a form that `parse` accepts."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)


def invalid_from(error: ValidationError) -> Invalid:
    """Put pydantic's errors into words for the person who wrote the document."""
    return Invalid(problem for details in error.errors() for problem in _problems(details))


def contradictions(problems: list[Problem]) -> None:
    """Fail a model validator with these problems, if there are any. Each is reported at its own field."""
    if problems:
        raise PydanticCustomError("contradictions", "contradictory members", {"problems": problems})


def _problems(details: ErrorDetails) -> Iterator[Problem]:
    at, given, context = details["loc"], details["input"], details.get("ctx", {})
    match details["type"]:
        case "contradictions":
            yield from (replace(problem, at=at + problem.at) for problem in context["problems"])
        case "extra_forbidden":
            yield Problem(at, f"unknown member{given}")
        case "missing":
            yield Problem(at, values.REQUIRED)
        case "value_error":
            yield Problem(at, str(context["error"]))
        case "literal_error":
            yield Problem(at, values.not_a_choice(context["expected"], given))
        case "string_type":
            yield Problem(at, values.EMPTY if given is None else values.WRONG_TYPE[str])
        case "dict_type":
            yield Problem(at, values.WRONG_TYPE[dict])
        case "list_type":
            yield Problem(at, values.WRONG_TYPE[list])
        case "too_short":
            yield Problem(at, values.EMPTY)
        case "too_long":
            yield Problem(at, values.too_many(len(given), context["max_length"]))
        case "bool_parsing" | "bool_type":
            yield Problem(at, values.WRONG_TYPE[bool])
        case _:
            yield Problem(at, details["msg"].removeprefix("Input "))
