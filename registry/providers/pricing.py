"""What a call costs, and how money is converted and shown.

Money is counted in nanodollars, whole billionths of a dollar, so that sums are exact.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from math import ceil
from typing import Any, NamedTuple

from msgspec import Struct, structs

from registry.db.statements import as_json
from registry.providers import price_list
from registry.providers.dialects import dialect_of
from registry.providers.rates import BATCH, ConfiguredPrice, PriceSheet, Rates
from registry.settings.providers import ModelPrice, Provider

NANO = 10**9

_FREE = ConfiguredPrice(ModelPrice(input=Decimal(0), output=Decimal(0)))
# A faster tier whose own price is not known is taken to cost double, as it does for most listed models.
_PREMIUM_TIERS, _PREMIUM_FACTOR = ("priority", "fast"), 2
# A faulty gateway could name a new tier in every reply.
_MAX_TIERS = 16
_REFRESH_SECONDS = 900
_BATCH_HOURS = 24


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


def price_of(provider: Provider, model: str) -> PriceSheet | None:
    """Return a model's price from the settings, or else from the built-in list. None if neither has one."""
    if configured := provider.prices.get(model):
        return ConfiguredPrice(configured)
    seller = price_list.seller_of(provider)
    return price_list.listed_price(seller, model) if seller else None


class _Step(NamedTuple):
    """Nanodollars for a token of each kind, in a call that has more than `above` input tokens."""

    above: int
    input: float
    cached: float
    written: float
    output: float


class Pricing:
    """What the calls to one model cost. A model without a price counts as free, so a budget in dollars refuses it.

    `form` is the declared request, whose parameters and parts can select dearer rates. The attribute `source` is None
    if the model has no price.
    """

    def __init__(
        self, provider: Provider, model: str, form: Mapping[str, Any] | None = None, *, by_batch: bool = False
    ) -> None:
        sheet, form = price_of(provider, model), form or {}
        self.source = sheet.source if sheet else None
        self._sheet = sheet or _FREE
        self._provider, self._by_batch = provider, by_batch
        self.wrapping_tokens = dialect_of(provider).wrapping_tokens
        declared = as_json(form)
        self._caches_for_an_hour, self._has_audio = '"ttl":"1h"' in declared, '"input_audio"' in declared
        asked = form.get("speed") or form.get("service_tier")
        # The tier that the request asks for. With none, the provider's project may still choose a dearer one.
        self.tier = asked if isinstance(asked, str) and asked != "auto" else None
        self._possible_tiers = {None, self.tier}
        if self.tier is None and self._sheet.steps("priority", datetime.now(UTC)):
            self._possible_tiers |= {"priority"}
        # Called with a tier that has rates which earlier calls were not reserved for.
        self.on_raise: Callable[[str], None] = lambda tier: None
        self._refresh()

    def worst(self, request_bytes: int, output_cap: int) -> Cost:
        """Return the most that a call can cost. No tokenizer makes more than one token of a byte."""
        if time.time() >= self._valid_until:
            self._refresh()
        tokens, money = request_bytes + self.wrapping_tokens, 0.0
        for above, per_input, per_output in self._dearest:
            if tokens >= above:
                money = max(money, tokens * per_input + output_cap * per_output)
        return Cost(1, 0, tokens, 0, output_cap, 0, ceil(money))

    def billed(
        self, input_tokens: int, cached: int, written: int, output_tokens: int, reasoning: int, tier: str | None = None
    ) -> Cost:
        """Return the cost of one call with this usage. The counts are those of `replies.Tokens`.

        `tier` is the service tier that the reply names. Later calls are reserved as if they could be served by it too.
        """
        if time.time() >= self._valid_until:
            self._refresh()
        steps = self._steps_by_tier.get(tier or self.tier) or self.learn_tier(tier or self.tier)
        step = steps[0]
        for longer in steps:
            if input_tokens > longer.above:
                step = longer
        uncached = max(0, input_tokens - cached - written)
        money = uncached * step.input + cached * step.cached + written * step.written + output_tokens * step.output
        return Cost(1, 0, input_tokens, cached, output_tokens, reasoning, ceil(money))

    def learn_tier(self, tier: str | None) -> list[_Step]:
        """Reserve later calls as if this tier could serve them. Return its rates."""
        steps = self._steps(tier, datetime.now(UTC))
        if len(self._possible_tiers) < _MAX_TIERS:
            self._possible_tiers, known = self._possible_tiers | {tier}, set(self._dearest)
            self._refresh()
            if tier and not known.issuperset(self._dearest):
                self.on_raise(tier)
        return steps

    def _refresh(self) -> None:
        """Look up the rates again. Listed prices change on set days, and some of them with the time of day."""
        now, tiers = datetime.now(UTC), self._possible_tiers
        self._steps_by_tier = {tier: self._steps(tier, now) for tier in tiers}
        # A call may end, and be billed, well after it was reserved.
        hours = range(_BATCH_HOURS + 1 if self._by_batch else 2)
        steps = {step for hour in hours for tier in tiers for step in self._steps(tier, now + timedelta(hours=hour))}
        self._dearest = [(step.above, max(step.input, step.cached, step.written), step.output) for step in steps]
        self._valid_until = (now.timestamp() // _REFRESH_SECONDS + 1) * _REFRESH_SECONDS

    def _steps(self, tier: str | None, at: datetime) -> list[_Step]:
        if self._by_batch:
            is_overridden = "batch_discount" in self._provider.given
            own = None if is_overridden else self._sheet.steps(BATCH, at)
            factor = 1 - Decimal(str(self._provider.batch_discount))
        else:
            own = self._sheet.steps(tier, at) or (self._sheet.steps("priority", at) if tier == "fast" else None)
            factor = Decimal(_PREMIUM_FACTOR if tier in _PREMIUM_TIERS else 1)
        if own:
            return [self._step(above, rates, Decimal(1)) for above, rates in own]
        return [self._step(above, rates, factor) for above, rates in self._sheet.steps(None, at) or ()]

    def _step(self, above: int, rates: Rates, factor: Decimal) -> _Step:
        # A reply's totals do not say which tokens were audio or were cached for an hour, so all get the dearer rate.
        plain = max(rates.input, rates.audio_input) if self._has_audio else rates.input
        written = rates.hour_cache_write if self._caches_for_an_hour else rates.cache_write
        # A dollar for a million tokens is a thousand nanodollars for a token.
        return _Step(above, *(float(usd * factor * 1000) for usd in (plain, rates.cached_input, written, rates.output)))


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
