"""The built-in prices, which are those that the package genai-prices was released with.

The list is read from the package's bundled data, so nothing is ever fetched. Importing it takes 0.2 s, and happens only
when the price of a model at a public address is needed.
"""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from registry.errors import RowmillError, suggest
from registry.providers.rates import BATCH, PriceSheet, PriceSource, Rates
from registry.settings.providers import Provider

if TYPE_CHECKING:
    from genai_prices import types

# On Azure, a model's name is whatever its deployment was called, and prices vary by region. The address says neither.
_NEVER_BY_ADDRESS = ("azure",)
_UNLISTED_ADDRESSES = {"aws": r"https://bedrock-mantle\.[a-z0-9-]+\.api\.aws"}
_CHECKED_ON = re.compile(r"(?:verified on|checked on|released) (\d{4}-\d\d-\d\d)", re.IGNORECASE)


@cache
def _sellers() -> dict[str, "types.Provider"]:
    from genai_prices.data import providers

    return {seller.id: seller for seller in providers}


def seller_of(provider: Provider) -> str | None:
    """Return the company whose list prices apply to a provider. Raises RowmillError if `prices_from` names none.

    Only the provider's address or its setting `prices_from` decides. Its name proves nothing about who sends the bill.
    """
    if provider.prices_from is None:
        return seller_at(provider.base_url)
    if provider.prices_from not in _sellers():
        hint = suggest(provider.prices_from, _sellers()) or f"; it has {', '.join(_sellers())}"
        raise RowmillError(f"prices_from: the built-in list has no prices from {provider.prices_from!r}{hint}")
    return provider.prices_from


@cache
def seller_at(base_url: str) -> str | None:
    """Return the company that owns an address, if the list knows it."""
    address = urlsplit(base_url)
    if address.scheme != "https":
        return None
    origin = f"https://{address.hostname}"
    patterns = [(name, seller.api_pattern) for name, seller in _sellers().items() if name not in _NEVER_BY_ADDRESS]
    for name, pattern in (*patterns, *_UNLISTED_ADDRESSES.items()):
        # The list's patterns would also match the start of another host, such as api.openai.com.example.net.
        if (match := re.match(pattern, origin + address.path)) and match.end() >= len(origin):
            return name
    return None


def likely_seller(provider_name: str, model: str) -> str | None:
    """Return a company that lists this model and that the provider may stand for. It serves only as a suggestion."""
    candidates = [provider_name, "openai", "anthropic", "google"]
    return next((seller for seller in candidates if seller in _sellers() and listed_price(seller, model)), None)


@cache
def listed_price(seller: str, model: str) -> PriceSheet | None:
    """Return a model's listed price, or None if it is not listed or is not billed by its tokens alone."""
    listed = _sellers()[seller].find_model(model, all_providers=list(_sellers().values()))
    if listed is None:
        return None
    prices = listed.get_prices(datetime.now(UTC))
    is_free = not any(vars(prices).values())
    is_by_tokens = prices.input_mtok is not None and prices.requests_kcount is None
    return _ListedPrice(seller, listed) if is_free or is_by_tokens else None


@cache
def _list_date() -> date | None:
    """Return the last day on which the list says that a price was checked. The list carries no date of its own."""
    comments = (model.price_comments or "" for seller in _sellers().values() for model in seller.models)
    newest = max((day for comment in comments for day in _CHECKED_ON.findall(comment)), default=None)
    return date.fromisoformat(newest) if newest else None


class _ListedPrice(PriceSheet):
    def __init__(self, seller: str, listed: "types.ModelInfo") -> None:
        from genai_prices import __version__

        self._listed = listed
        self.source = PriceSource(f"genai-prices {__version__}, {seller}/{listed.id}", _list_date())
        self.context_tokens = listed.context_window
        # The list selects a variant by one condition, such as service_tier: flex, speed: fast or processing: batch.
        self._variants = {
            tier: variant.when
            for variant in listed.price_variants or ()
            for condition, tier in variant.when.items()
            if condition in ("service_tier", "speed") or tier == BATCH
        }

    def steps(self, tier: str | None, at: datetime) -> list[tuple[int, Rates]] | None:
        if tier is not None and tier not in self._variants:
            return None
        prices = self._listed.get_prices(at, self._variants[tier] if tier else None)
        if tier is not None and prices == self._listed.get_prices(at):
            return None  # The variant does not apply on this day.
        starts = {step.start for price in vars(prices).values() for step in getattr(price, "tiers", ())}
        return [(start, _rates(prices, start)) for start in sorted({0, *starts})]


def _rates(prices: "types.ModelPrice", start: int) -> Rates:
    """Return the rates for a request with more than `start` input tokens."""

    def rate(price: Any, otherwise: Decimal) -> Decimal:
        if price is None or isinstance(price, Decimal):
            return otherwise if price is None else price
        return Decimal([price.base, *(step.price for step in price.tiers if step.start <= start)][-1])

    plain = rate(prices.input_mtok, Decimal(0))
    written = rate(prices.cache_write_mtok, plain)
    return Rates(
        input=plain,
        cached_input=rate(prices.cache_read_mtok, plain),
        cache_write=written,
        hour_cache_write=rate(prices.cache_write_1h_mtok, written),
        audio_input=rate(prices.input_audio_mtok, plain),
        output=rate(prices.output_mtok, Decimal(0)),
    )
