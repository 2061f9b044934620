"""What a call costs, and how money is converted and shown.

Money is counted in nanodollars, whole billionths of a dollar, so that sums are exact.
"""

from collections.abc import Iterable
from decimal import Decimal
from math import ceil

from msgspec import Struct, structs

from registry.providers.dialects import dialect_of
from registry.settings.model import ModelPrice, Provider

NANO = 10**9


class Cost(Struct, frozen=True, gc=False):
    """The usage and price of some calls. Input includes the cached tokens, and output the reasoning tokens."""

    calls: int = 0
    failed_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    nanodollars: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


NOTHING = Cost()


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*map(structs.astuple, costs), strict=True)))


class Pricing:
    """A model's prices. A model that has none in the settings counts as free, so a budget in dollars refuses it."""

    def __init__(self, provider: Provider, model: str, *, by_batch: bool = False) -> None:
        price = provider.prices.get(model) or ModelPrice(input=Decimal(0), output=Decimal(0))
        cached = price.input if price.cached_input is None else price.cached_input
        dialect = dialect_of(provider)
        written = price.input * dialect.cache_write_premium if price.cache_write is None else price.cache_write
        share = 1 - Decimal(str(provider.batch_discount)) if by_batch else 1
        # A dollar for a million tokens is a thousand nanodollars for a token.
        self._input, self._cached, self._written, self._output = (
            float(dollars * share * 1000) for dollars in (price.input, cached, written, price.output)
        )
        self._highest_input = max(self._input, self._cached, self._written)
        self.wrapping_tokens = dialect.wrapping_tokens

    def worst(self, request_bytes: int, output_cap: int) -> Cost:
        """Return the most that a call can cost. No tokenizer makes more than one token of a byte."""
        tokens = request_bytes + self.wrapping_tokens
        return Cost(1, 0, tokens, 0, output_cap, 0, ceil(tokens * self._highest_input + output_cap * self._output))

    def billed(self, input_tokens: int, cached: int, written: int, output_tokens: int, reasoning: int) -> Cost:
        """Return the cost of a call with this usage. The arguments are those of `replies.Tokens`."""
        uncached = max(0, input_tokens - cached - written)
        money = uncached * self._input + cached * self._cached + written * self._written + output_tokens * self._output
        return Cost(1, 0, input_tokens, cached, output_tokens, reasoning, ceil(money))


def dollars(nanodollars: int) -> float:
    return nanodollars / NANO


def nanodollars(usd: float | Decimal) -> int:
    return int(Decimal(str(usd)) * NANO)


def format_dollars(usd: float) -> str:
    """Format an amount in cents, or with more decimal places if it is below a dollar."""
    if usd >= 1 or not usd:
        return f"${usd:,.2f}"
    return f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}"


def format_nanodollars(amount: int) -> str:
    """Format an amount to a millionth of a dollar, for a message that compares it with a limit."""
    return f"${dollars(amount):,.6f}".rstrip("0").rstrip(".")
