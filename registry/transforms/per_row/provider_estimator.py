"""What the estimates of all transforms that call a provider share."""

from abc import ABC, abstractmethod
from datetime import timedelta

from registry.db.database import Transaction
from registry.db.statements import quoted
from registry.providers.pricing import NANO, Cost, Pricing, price_of
from registry.queue import chains
from registry.queue.outcomes import Force
from registry.settings.model import Settings
from registry.spend import token_stats
from registry.spend.prices import missing_price
from registry.state.pipelines import Pipeline
from registry.transforms.estimates import duration, sampling
from registry.transforms.estimates.estimator import Estimator
from registry.transforms.estimates.prices import Price, Recurring
from registry.transforms.estimates.ranges import Range, exactly, summed
from registry.transforms.estimates.sampling import ROUGH, THOROUGH, RowCounts
from registry.transforms.per_row.inputs import input_columns
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.triage import Triage

# English prose has about four bytes a token. Code, numbers and most other scripts have fewer.
TOKENS_PER_BYTE = Range(1 / 6, 1 / 4, 1 / 2)

_RECENT_DAYS = 7
_DAYS_A_MONTH = 30.4
_LIVE_CALLS_A_DAY = f"""
SELECT coalesce(sum(calls) / (current_date - min(day)), 0)::float8 FROM rowmill.spend
WHERE pipeline = %(name)s AND NOT backfill AND day BETWEEN current_date - {_RECENT_DAYS} AND current_date - 1
"""


class ProviderEstimator(Estimator, ABC):
    """Counts and samples rows, and derives the duration and the recurring cost from the price of a sample."""

    def __init__(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline, requests: RequestBuilder, triage: Triage
    ) -> None:
        super().__init__(tx, pipeline)
        recipe = self._plan.per_row
        self._settings, self._requests, self._triage = settings, requests, triage
        self._provider = settings.provider(recipe.provider)
        self._pricing = Pricing(self._provider, recipe.model)
        self._token_stats = token_stats.of(tx, requests.digest)
        self.is_measured = self._token_stats is not None

    @abstractmethod
    def _priced(self, counts: RowCounts, force: Force) -> Price:
        """Price the counted rows by those that were picked."""

    def price(self, wanted: str, force: Force, limit: int | None = None) -> Price:
        price = self._priced(self._count(wanted, THOROUGH, limit), force)
        if price.usd is None:
            price.doubts.append(f"dollars need {missing_price(self._settings, self._plan)}")
        for fallback in self._plan.for_each_model[1:]:
            if not price_of(self._settings.provider(fallback.per_row.provider), fallback.per_row.model):
                price.doubts.append(f"a fallback's dollars need {missing_price(self._settings, fallback)}")
        if loading := chains.still_loading(self._tx, self._plan):
            price.doubts.append(f"{', '.join(loading)} has yet to write some of the rows that it reads")
        return price

    def price_of(self, grains: list[str]) -> Price:
        counts = RowCounts(exactly(len(grains)), len(grains), 0, Range(), dict.fromkeys(grains, False), None, False)
        return self._priced(counts, "inputs")

    def _count(self, wanted: str, effort: sampling.Effort, limit: int | None = None) -> RowCounts:
        return sampling.take(self._tx, self._plan, wanted, effort, limit, inputs=input_columns(self._plan))

    def duration(self, price: Price) -> tuple[float | None, str | None]:
        if not price.calls:
            return 0, None
        spent = round((price.usd or Range()).expected * NANO)
        cost = Cost(
            price.calls, 0, round(price.input_tokens.expected), 0, round(price.output_tokens.expected), 0, spent
        )
        return duration.duration(self._tx, self._settings, self._pipeline, cost, price.calls * self._output_cap)

    @property
    def _output_cap(self) -> int:
        """The most output tokens that a call asks for."""
        return 0

    def recurring(self) -> Recurring | None:
        tx, plan = self._tx, self._plan
        parts: list[tuple[Price, float, str]] = []
        if plan.time_column:
            recent = f"s.{quoted(plan.time_column.name)} > now() - interval '{_RECENT_DAYS} days'"
            counts, now = self._count(recent, ROUGH), tx.now()
            days = max(1, (now - (counts.oldest or now)) / timedelta(days=1))
            basis = (
                f"the {'groups' if plan.group else 'rows'} of the last {_RECENT_DAYS} days, by {plan.time_column.name}"
            )
            parts.append((self._priced(counts, "answers"), 1 / days, basis))
        reevaluations = 0.0
        if plan.group and plan.group.staleness_seconds:
            all_groups = self._priced(self._count("true", THOROUGH), "answers")
            times = min(86_400 / plan.group.staleness_seconds, plan.group.cost_ceiling or float("inf"))
            reevaluations = all_groups.calls * times
            parts.append((all_groups, times, "max_staleness"))
        # Edits of old rows show only in what the pipeline has spent.
        if (observed := tx.value(_LIVE_CALLS_A_DAY, name=self._pipeline.name)) > sum(p.calls * n for p, n, _ in parts):
            typical = self._priced(self._count("true", ROUGH), "answers")
            parts = [(typical, observed / max(1, typical.calls), f"its live calls in the last {_RECENT_DAYS} days")]
        if not parts:
            return None
        has_price = self._pricing.source is not None
        daily = summed((price.usd or Range()) * times for price, times, _ in parts)
        return Recurring(
            round(sum(price.calls * times for price, times, _ in parts), 1),
            round(reevaluations, 1),
            daily.rounded(9) if has_price else None,
            (daily * _DAYS_A_MONTH).rounded(9) if has_price else None,
            " and ".join(basis for _, _, basis in parts),
        )
