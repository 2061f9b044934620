"""Estimating the calls, tokens, dollars and time that a plan needs for a set of rows."""

from datetime import timedelta
from functools import partial
from math import ceil
from statistics import fmean

from registry.db.database import Transaction
from registry.db.statements import quoted
from registry.providers.input_tokens import InputTokens
from registry.providers.pricing import NANO, Cost, Pricing, dollars, price_of
from registry.queue import chains
from registry.queue.batches import staging
from registry.queue.outcomes import Force
from registry.settings.model import Settings
from registry.spend import token_stats
from registry.spend.prices import missing_price
from registry.state.pipelines import Pipeline
from registry.transforms.chat.caps import is_known_to_reason
from registry.transforms.chat.estimates import demand, duration, tokens
from registry.transforms.chat.requests import Requests
from registry.transforms.estimates import sampling
from registry.transforms.estimates.estimator import Estimator
from registry.transforms.estimates.prices import Price, Recurring
from registry.transforms.estimates.ranges import Range, combined, summed
from registry.transforms.estimates.sampling import ROUGH, THOROUGH, RowCounts
from registry.transforms.per_row.inputs import input_columns
from registry.transforms.per_row.triage import Triage

_RECENT_DAYS = 7
_DAYS_A_MONTH = 30.4
_LIVE_CALLS_A_DAY = f"""
SELECT coalesce(sum(calls) / (current_date - min(day)), 0)::float8 FROM rowmill.spend
WHERE pipeline = %(name)s AND NOT backfill AND day BETWEEN current_date - {_RECENT_DAYS} AND current_date - 1
"""


class ChatEstimator(Estimator):
    """Builds the requests of a sample of rows, and prices them as the provider would."""

    def __init__(self, tx: Transaction, settings: Settings, pipeline: Pipeline, *, has_target: bool) -> None:
        super().__init__(tx, pipeline)
        self._settings, plan = settings, pipeline.deployed
        self._provider = settings.provider(plan.question.provider)
        self._pricing = Pricing(self._provider, plan.question.model, plan.question.form)
        self._requests = Requests(plan.question, self._provider)
        self._triage = Triage(settings, pipeline, self._requests, has_target=has_target)
        self._token_stats = token_stats.of(tx, self._requests.digest)
        self.is_measured = self._token_stats is not None

    def price(self, wanted: str, force: Force, limit: int | None = None) -> Price:
        price = self._priced(self._count(wanted, THOROUGH, limit), force)
        if price.usd is None:
            price.doubts.append(f"dollars need {missing_price(self._settings, self._plan)}")
        for fallback in self._plan.for_each_model[1:]:
            if not price_of(self._settings.provider(fallback.question.provider), fallback.question.model):
                price.doubts.append(f"a fallback's dollars need {missing_price(self._settings, fallback)}")
        if loading := chains.still_loading(self._tx, self._plan):
            price.doubts.append(f"{', '.join(loading)} has yet to write some of the rows that it reads")
        return price

    def notes(self, price: Price) -> list[str]:
        if not price.calls or self.is_measured:
            return []
        notes = []
        recipe, requests = self._plan.question, self._requests
        if requests.default_cap and requests.reasoning_tokens and not is_known_to_reason(recipe.model, recipe.form):
            notes.append(f"a model that reasons may add up to {requests.default_cap.wide:,} tokens to each answer")
        if requests.has_attachments:
            notes.append("the high end takes each image and document at the most that it can be billed")
        name = self._pipeline.name
        return [*notes, f"tokens are judged from sizes; `rowmill try {name}` measures them, and narrows the range"]

    def _count(self, wanted: str, effort: sampling.Effort, limit: int | None = None) -> RowCounts:
        return sampling.take(self._tx, self._plan, wanted, effort, limit, inputs=input_columns(self._plan))

    def _priced(self, counts: RowCounts, force: Force) -> Price:
        recipe, provider = self._plan.question, self._provider
        bounds, rows_per_call = InputTokens(provider, recipe.model), self._plan.limits.rows_per_call
        need = demand.of(self._tx, self._triage, self._requests, bounds, rows_per_call, counts, force)
        live = self._pricing
        input_tokens = tokens.input_tokens(recipe, self._requests, need, live.wrapping_tokens, self._token_stats)
        output_tokens = tokens.output_tokens(recipe, self._requests, need, self._token_stats)
        cached = tokens.cached_tokens(recipe, need)
        written = Range(0, 0, input_tokens.high if cached.low > 0 else 0)

        def usd(pricing: Pricing) -> Range | None:
            if not pricing.source:
                return None if need.requests.high else Range()
            return (
                combined(partial(_dollars, pricing, need), input_tokens, cached, written, output_tokens) * need.requests
            )

        has_batches = staging.is_offered(provider) and not staging.needs_downloads(provider, recipe)
        by_batch = Pricing(provider, recipe.model, recipe.form, by_batch=True)
        return Price(
            rows=round(counts.grains.expected),
            calls=ceil(round(min(need.requests.expected, counts.grains.expected)) * need.calls - 1e-9),
            input_tokens=(input_tokens * need.requests).rounded(),
            output_tokens=(output_tokens * need.requests).rounded(),
            usd=usd(live),
            batch_usd=usd(by_batch) if has_batches else None,
            price_source=live.source,
            is_sampled=counts.is_sampled or not need.is_exact,
        )

    def duration(self, price: Price) -> tuple[float | None, str | None]:
        if not price.calls:
            return 0, None
        spent = round((price.usd or Range()).expected * NANO)
        cost = Cost(
            price.calls, 0, round(price.input_tokens.expected), 0, round(price.output_tokens.expected), 0, spent
        )
        caps = price.calls * self._requests.cap_for(self._plan.limits.rows_per_call)
        return duration.duration(self._tx, self._settings, self._pipeline, cost, caps)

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


def _dollars(pricing: Pricing, need: demand.RequestDemand, *counts: float) -> float:
    """Return the mean price of a request with these mean counts of input, cached, written and output tokens.

    Each sampled request is priced at its own size, because a long call has dearer rates than the mean would have.
    """
    input_tokens, cached, written, output_tokens = (count / need.calls for count in counts)
    bills = (
        pricing.billed(round(size), round(min(cached, size)), round(min(written, size)), round(output_tokens), 0)
        for size in (input_tokens * share for share in need.relative_sizes)
    )
    return fmean(dollars(bill.nanodollars) for bill in bills) * need.calls
