"""A figure that is not known exactly."""

from collections.abc import Callable, Iterable

from msgspec import Struct


class Range(Struct, frozen=True):
    low: float = 0
    expected: float = 0
    high: float = 0

    def __add__(self, other: "Range") -> "Range":
        return combined(lambda one, two: one + two, self, other)

    def __mul__(self, other: "Range | float") -> "Range":
        return combined(lambda one, two: one * two, self, other if isinstance(other, Range) else exactly(other))

    def at_most(self, most: float) -> "Range":
        return combined(min, self, exactly(most))

    def rounded(self, digits: int | None = None) -> "Range":
        return combined(lambda value: round(value, digits), self)


def exactly(value: float) -> Range:
    return Range(value, value, value)


def around(value: float, share: float) -> Range:
    """As many times below as above."""
    return Range(value / (1 + share), value, value * (1 + share))


def combined(rising: Callable[..., float], *ranges: Range) -> Range:
    """For a function that rises with each of its arguments."""
    return Range(*(rising(*(getattr(each, end) for each in ranges)) for end in Range.__struct_fields__))


def summed(ranges: Iterable[Range]) -> Range:
    return sum(ranges, Range())
