"""The values that people write, such as counts and lists, and the words for a wrong value.

A field states its rules in its annotation. pydantic applies them to declarations and to the API's arguments, and
`settings.sections` to the settings. Every command imports this module, which therefore does not import pydantic until
pydantic asks for a rule.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Annotated, Any

_NUMBER = re.compile(r"[-+]?(?:[0-9][0-9_]{0,30}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")

REQUIRED, EMPTY = "is required", "is empty"
WRONG_TYPE: dict[type, str] = {
    str: "should be text; put quotes around it",
    dict: "should be a mapping of names to values",
    list: "should be a list, written as [a, b] or with a dash before each item",
    bool: "should be true or false",
}


def not_a_mapping(members: Iterable[str]) -> str:
    return f"should be a mapping of members such as {', '.join(list(members)[:3])}"


def not_a_choice(choices: str, given: object) -> str:
    return f"should be {choices}, not {given!r:.40}"


def too_many(items: int, most: int) -> str:
    return f"holds {items:,} items, and the most is {most:,}"


class Before:
    """Converts a written value before its type is checked. The function raises ValueError."""

    # By this attribute of `annotated_types.GroupedMetadata`, pydantic knows to iterate over a rule.
    __is_annotated_types_grouped_metadata__ = True

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.convert = convert

    def __iter__(self) -> Iterator[object]:
        from pydantic import BeforeValidator

        yield BeforeValidator(self.convert)


class Limits:
    """Takes `ge`, `gt`, `le`, `min_length`, `max_length` and `pattern`, as pydantic's `Field` does."""

    __is_annotated_types_grouped_metadata__ = True

    def __init__(self, **limits: Any) -> None:
        self.limits = limits

    def __iter__(self) -> Iterator[object]:
        from pydantic import Field

        yield from Field(**self.limits).metadata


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
Whole = Annotated[int, Before(whole_number)]
Real = Annotated[float, Before(lambda value: float(plain_number(value)))]
Count = Annotated[Whole, Limits(ge=1, le=1_000_000_000)]
Ceiling = Annotated[Whole, Limits(ge=0, le=10**15)]
Seconds = Annotated[Real, Limits(gt=0, le=86_400)]
Share = Annotated[Real, Limits(gt=0, le=1)]

# Lets a list be written as one text, separated by commas or spaces.
Listed = Before(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
