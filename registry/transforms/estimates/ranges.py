"""Arithmetic on estimates that have a low, an expected and a high value."""

from collections.abc import Callable, Iterable

from msgspec import Struct


class Range(Struct, frozen=True):
    low: float = 0
    expected: float = 0
    high: float = 0

    def __add__(self, other: "Range") -> "Range":
        return combined(lambda left, right: left + right, self, other)

    def __mul__(self, other: "Range | float") -> "Range":
        return combined(lambda left, right: left * right, self, other if isinstance(other, Range) else exactly(other))

    def at_most(self, limit: float) -> "Range":
        return combined(min, self, exactly(limit))

    def rounded(self, digits: int | None = None) -> "Range":
        return combined(lambda value: round(value, digits), self)


def exactly(value: float) -> Range:
    return Range(value, value, value)


def around(value: float, share: float) -> Range:
    """Return a range from `value` divided by `1 + share` to `value` multiplied by it."""
    return Range(value / (1 + share), value, value * (1 + share))


def combined(function: Callable[..., float], *ranges: Range) -> Range:
    """Apply a function to the lows, the expected values and the highs. It must increase with each argument."""
    return Range(*(function(*(getattr(range_, end) for range_ in ranges)) for end in Range.__struct_fields__))


def summed(ranges: Iterable[Range]) -> Range:
    return sum(ranges, Range())
