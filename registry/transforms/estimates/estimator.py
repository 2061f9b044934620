"""The estimate of a transform that costs nothing, which transforms that cost money extend."""

from registry.db.database import Transaction
from registry.queue.outcomes import Force
from registry.state.pipelines import Pipeline
from registry.transforms.estimates import sampling
from registry.transforms.estimates.prices import Price, Recurring
from registry.transforms.estimates.ranges import Range


class Estimator:
    """Prices the plan of the given pipeline, which may be a draft and not the deployed plan."""

    def __init__(self, tx: Transaction, pipeline: Pipeline) -> None:
        self._tx, self._pipeline, self._plan = tx, pipeline, pipeline.deployed
        # Whether the token counts are scaled by what the provider has billed for the same recipe.
        self.is_measured = False

    def price(self, wanted: str, force: Force, limit: int | None = None) -> Price:
        """Price the source rows `s` that match the SQL condition `wanted`, or their first `limit` grains."""
        counts = sampling.take(self._tx, self._plan, wanted, sampling.THOROUGH, limit)
        return Price(rows=round(counts.grains.expected), is_sampled=counts.is_sampled)

    def price_of(self, grains: list[str]) -> Price:
        """Price these grains, whatever the target holds for them. Stored answers cost nothing."""
        return Price(rows=len(grains))

    def duration(self, price: Price) -> tuple[float | None, str | None]:
        """Return the seconds that the priced calls take, or None for never, and the name of the deciding limit."""
        return 0, None

    def recurring(self) -> Recurring | None:
        """Estimate the daily and monthly cost. Returns None if nothing tells how fast rows arrive."""
        return Recurring(0, 0, Range(), Range(), "it calls no model")

    def notes(self, price: Price) -> list[str]:
        """What the user should know about how far the price can be trusted."""
        return []
