"""Strict parsing of settings and declarations, which report their problems in the same way."""

import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from registry.errors import Invalid, Problem, suggest

_NUMBER = re.compile(r"[-+]?(?:[0-9][0-9_]{0,30}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}


def plain_number(value: Any) -> Decimal:
    """Parse a number that may be given as text, as in an environment variable. Raises ValueError."""
    if not _NUMBER.fullmatch(text := str(value).strip()):
        raise ValueError(f"should be a number in plain digits, with no comma, unit or currency sign, not {text!r:.40}")
    return Decimal(text)


def whole_number(value: Any) -> int:
    """Parse an integer. Raises ValueError, also for 5.000, in which the dot may separate thousands."""
    number = plain_number(value)
    if re.fullmatch(r"[0-9]{1,3}\.000", str(value).strip()):
        raise ValueError(f"{value} could be {int(number)} or {int(number) * 1000}; write it as one of these")
    if number != number.to_integral_value():
        raise ValueError(f"should be a whole number, not {value}")
    return int(number)


# pydantic alone would read true as 1.
Whole = Annotated[int, BeforeValidator(whole_number)]
Real = Annotated[float, BeforeValidator(lambda value: float(plain_number(value)))]
Count = Annotated[Whole, Field(ge=1, le=1_000_000_000)]
Ceiling = Annotated[Whole, Field(ge=0, le=10**15)]
Seconds = Annotated[Real, Field(gt=0, le=86_400)]
Share = Annotated[Real, Field(gt=0, le=1)]


def _rename_bounds(schema: dict[str, Any]) -> None:
    """Give bounds their JSON Schema names. pydantic keeps its own name for a bound that follows a validator."""
    for field in schema.get("properties", {}).values():
        for part in field.get("anyOf", [field]):
            part.update({keyword: part.pop(name) for name, keyword in _BOUNDS.items() if name in part})


# Lets a list be written as one text, separated by commas or spaces.
Listed = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)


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
            raise ValueError(f"should be a mapping of members such as {', '.join(list(fields)[:3])}")
        values = {}
        for name, value in data.items():
            if name not in fields:
                # pydantic reports an unknown field with its value as the input, so the value can carry the advice.
                values[name] = suggest(str(name), fields)
            elif isinstance(value, str) and get_origin(fields[name].annotation) is Literal:
                values[name] = value.strip().lower()
            elif value is not None:
                values[name] = value
        return values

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
            yield Problem(at, "is required")
        case "value_error":
            yield Problem(at, str(context["error"]))
        case "literal_error":
            yield Problem(at, f"should be {context['expected']}, not {given!r:.40}")
        case "string_type":
            yield Problem(at, "is empty" if given is None else "should be text; put quotes around it")
        case "dict_type":
            yield Problem(at, "should be a mapping of names to values")
        case "list_type":
            yield Problem(at, "should be a list, written as [a, b] or with a dash before each item")
        case "too_short":
            yield Problem(at, "is empty")
        case "too_long":
            yield Problem(at, f"holds {len(given):,} items, and the most is {context['max_length']:,}")
        case "bool_parsing" | "bool_type":
            yield Problem(at, "should be true or false")
        case _:
            yield Problem(at, details["msg"].removeprefix("Input "))
