"""What a call costs. Money is counted in whole billionths of a dollar, so sums are exact."""

from collections.abc import Iterable
from decimal import Decimal
from math import ceil
from typing import Self

from msgspec import Struct, structs

from registry.errors import RowmillError
from registry.plans.plan import Plan
from registry.settings.model import Price, Provider, Settings

NANO = 10**9
_CACHE_WRITE_PREMIUM = {"anthropic": Decimal("1.25")}
# Providers wrap messages and schemas in text of their own, and bill for it.
_WRAPPING_TOKENS = {"anthropic": 500}


class Cost(Struct, frozen=True, gc=False):
    """Input includes the cached tokens, and output the reasoning tokens."""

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
    """One model's prices. A model without any costs no money, which is why a money budget refuses it."""

    def __init__(self, provider: Provider, model: str, *, by_batch: bool = False) -> None:
        price = provider.prices.get(model) or Price(input=Decimal(0), output=Decimal(0))
        cached = price.input if price.cached_input is None else price.cached_input
        premium = _CACHE_WRITE_PREMIUM.get(provider.api, 1)
        written = price.input * premium if price.cache_write is None else price.cache_write
        share = 1 - Decimal(str(provider.batch_discount)) if by_batch else 1
        # Dollars for a million tokens are thousands of nanodollars for one.
        self._input, self._cached, self._written, self._output = (
            float(dollars * share * 1000) for dollars in (price.input, cached, written, price.output)
        )
        self._dearest_input = max(self._input, self._cached, self._written)
        self.wrapping_tokens = _WRAPPING_TOKENS.get(provider.api, 0)

    @classmethod
    def of(cls, settings: Settings, plan: Plan) -> Self:
        name, model = plan.question.provider, plan.question.model
        provider = settings.provider(name)
        if model not in provider.prices and (
            provider.budget.counts_money or settings.budget_of(plan.budget).counts_money
        ):
            raise RowmillError(f"a budget in dollars needs {missing_price(plan)}")
        return cls(provider, model)

    def worst(self, request_bytes: int, output_cap: int) -> Cost:
        """No tokenizer makes more than a token of a byte."""
        tokens = request_bytes + self.wrapping_tokens
        return Cost(1, 0, tokens, 0, output_cap, 0, ceil(tokens * self._dearest_input + output_cap * self._output))

    def billed(self, input_tokens: int, cached: int, written: int, output_tokens: int, reasoning: int) -> Cost:
        plain = max(0, input_tokens - cached - written)
        money = plain * self._input + cached * self._cached + written * self._written + output_tokens * self._output
        return Cost(1, 0, input_tokens, cached, output_tokens, reasoning, ceil(money))


def dollars(nanodollars: int) -> float:
    return nanodollars / NANO


def nanodollars(usd: float | Decimal) -> int:
    return int(Decimal(str(usd)) * NANO)


def format_dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 or not usd else f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}"


def missing_price(plan: Plan) -> str:
    name, model = plan.question.provider, plan.question.model
    return (
        f'the price of {name}/{model}; add input and output under [providers.{name}.prices."{model}"] in rowmill.toml'
    )


def require_dollars(settings: Settings, plan: Plan) -> None:
    if plan.question.model not in settings.provider(plan.question.provider).prices:
        raise RowmillError(f"--max-usd needs {missing_price(plan)}")
