"""The results of an estimate, and checking them against a limit in dollars."""

from msgspec import Struct, field

from registry.errors import RowmillError
from registry.providers.pricing import format_dollars
from registry.providers.rates import PriceSource
from registry.transforms.estimates.ranges import Range, summed


class Price(Struct, kw_only=True):
    """The estimated cost of a set of rows or groups."""

    rows: int = 0
    # Unchanged rows, repeated requests and stored answers need no call, and a pack is one call.
    calls: int = 0
    input_tokens: Range = Range()
    output_tokens: Range = Range()
    # Both are None if the model has no price. `batch_usd` is also None if the provider has no batch API.
    usd: Range | None = Range()
    batch_usd: Range | None = None
    price_source: PriceSource | None = None
    is_sampled: bool = False
    # Reasons why the cost may be higher, or is not known in dollars.
    doubts: list[str] = field(default_factory=list)


class Recurring(Struct, frozen=True):
    """The estimated ongoing cost of keeping a pipeline current."""

    calls_per_day: float
    # The part that max_staleness causes.
    reevaluations_per_day: float
    usd_per_day: Range | None
    usd_per_month: Range | None
    basis: str


def refuse_above(max_usd: float, prices: dict[str, list[Price]], *, by_batch: bool = False) -> None:
    """Raise RowmillError unless the high end of the total is known to fit. `prices` is keyed by pipeline name."""
    all_prices = [price for pipeline_prices in prices.values() for price in pipeline_prices]
    if doubts := [
        f"{name}: {doubt}"
        for name, pipeline_prices in prices.items()
        for price in pipeline_prices
        for doubt in price.doubts
    ]:
        raise RowmillError(
            "\n".join(["--max-usd cannot be kept, because the price is not known", *dict.fromkeys(doubts)])
        )
    usd = summed((price.batch_usd if by_batch else price.usd) or Range() for price in all_prices)
    if usd.high > max_usd:
        raise RowmillError(
            f"this may cost up to {format_dollars(usd.high)} (most likely {format_dollars(usd.expected)}), "
            f"which is above --max-usd {max_usd:g}; nothing was changed"
        )
