"""A model's prices for each service tier and length of request, whether they come from the settings or are built in."""

from abc import ABC, abstractmethod
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct

from registry.settings.providers import ModelPrice, TokenPrices

# The batch API's prices are looked up as those of a tier.
BATCH = "batch"
# What OpenAI and Anthropic charge for writing to the prompt cache, as multiples of the input price.
_WRITE_PREMIUM, _HOUR_WRITE_PREMIUM = Decimal("1.25"), Decimal(2)


class Rates(NamedTuple):
    """US dollars for a million tokens of each kind."""

    input: Decimal
    cached_input: Decimal
    cache_write: Decimal
    # For a cache entry that is to last an hour.
    hour_cache_write: Decimal
    audio_input: Decimal
    output: Decimal


class PriceSource(Struct, frozen=True):
    """Where a price came from."""

    name: str
    # When the list was last checked against the providers' pages. None for a price in the settings.
    as_of: date | None = None

    def __str__(self) -> str:
        return f"{self.name}, as of {self.as_of}" if self.as_of else self.name


class PriceSheet(ABC):
    """All the prices of one model."""

    source: PriceSource
    # The most input tokens that the model takes, if that is known.
    context_tokens: int | None = None

    @abstractmethod
    def steps(self, tier: str | None, at: datetime) -> list[tuple[int, Rates]] | None:
        """Return a tier's rates, or None if the tier has none of its own. The tier None is the standard one.

        Each set of rates comes with the input tokens above which it applies to the whole call, in rising order from 0.
        """


class ConfiguredPrice(PriceSheet):
    """A price in the settings."""

    source = PriceSource("the settings")

    def __init__(self, price: ModelPrice) -> None:
        self._price = price

    def steps(self, tier: str | None, at: datetime) -> list[tuple[int, Rates]] | None:
        price = self._price if tier is None else self._price.tiers.get(tier)
        if price is None:
            return None
        steps = [(0, _rates(price))]
        if price.long_context:
            steps.append((price.long_context.above, _rates(price.long_context)))
        return steps


def _rates(price: TokenPrices) -> Rates:
    written = price.input * _WRITE_PREMIUM if price.cache_write is None else price.cache_write
    return Rates(
        input=price.input,
        cached_input=price.input if price.cached_input is None else price.cached_input,
        cache_write=written,
        hour_cache_write=max(written, price.input * _HOUR_WRITE_PREMIUM),
        audio_input=price.input,
        output=price.output,
    )
