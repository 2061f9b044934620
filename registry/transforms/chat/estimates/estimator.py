"""Estimating the calls, tokens, dollars and time that a plan needs for a set of rows."""

from functools import partial
from math import ceil
from statistics import fmean

from registry.db.database import Transaction
from registry.providers.input_tokens import InputTokens
from registry.providers.pricing import Pricing, dollars
from registry.queue.batches import staging
from registry.queue.outcomes import Force
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.chat.caps import is_known_to_reason
from registry.transforms.chat.estimates import demand, tokens
from registry.transforms.chat.requests import Requests
from registry.transforms.distillation.triage import StudentTriage
from registry.transforms.estimates.prices import Price
from registry.transforms.estimates.ranges import Range, combined
from registry.transforms.estimates.sampling import RowCounts
from registry.transforms.per_row.provider_estimator import ProviderEstimator
from registry.transforms.per_row.triage import Triage


class ChatEstimator(ProviderEstimator):
    """Builds the requests of a sample of rows, and prices them as the provider would."""

    _requests: Requests

    def __init__(self, tx: Transaction, settings: Settings, pipeline: Pipeline, *, has_target: bool) -> None:
        recipe = pipeline.deployed.question
        requests = Requests(recipe, settings.provider(recipe.provider))
        triage_type = StudentTriage if pipeline.deployed.distill else Triage
        triage = triage_type(settings, pipeline, requests, has_target=has_target)
        super().__init__(tx, settings, pipeline, requests, triage)
        self._pricing = Pricing(self._provider, recipe.model, recipe.form)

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

    @property
    def _output_cap(self) -> int:
        return self._requests.cap_for(self._plan.limits.rows_per_call)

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

        has_batches = staging.takes_chat_calls(provider, recipe)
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
