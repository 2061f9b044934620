"""Estimating the calls, tokens and dollars of a provider's embeddings."""

from math import ceil, sqrt
from statistics import fmean, pstdev

from registry.providers.pricing import Pricing, dollars
from registry.queue.outcomes import Force
from registry.transforms.embedding.requests import PassageRequests
from registry.transforms.estimates.prices import Price
from registry.transforms.estimates.ranges import Range, around
from registry.transforms.estimates.sampling import SIGMAS, RowCounts
from registry.transforms.per_row.estimator import needed_requests
from registry.transforms.per_row.provider_estimator import TOKENS_PER_BYTE, ProviderEstimator

# Prices are asked for this many tokens, which is below any rate for long calls.
_PRICED_TOKENS = 10_000


class EmbeddingEstimator(ProviderEstimator):
    """Splits a sample of rows, and prices the passages that have no vector yet."""

    _requests: PassageRequests

    def _priced(self, counts: RowCounts, force: Force) -> Price:
        needed = needed_requests(self._tx, self._triage, counts, force)
        sizes = [len(request.body) for request in needed.paid] or [1]
        is_exact = needed.total.low == needed.total.high and needed.sampled_rows == counts.seen
        error = 0 if is_exact else SIGMAS * pstdev(sizes) / fmean(sizes) / sqrt(len(sizes))
        size = needed.total * around(fmean(sizes), error)
        stats = self._token_stats
        rate = around(stats.input_tokens / stats.bytes, 0.1 + 0.5 / sqrt(stats.rows)) if stats else TOKENS_PER_BYTE
        tokens = size * rate
        passages = needed.total.expected * fmean([request.parts for request in needed.paid] or [1])
        requests = self._requests
        by_batch = Pricing(self._provider, self._plan.embedding.model, by_batch=True)
        return Price(
            rows=round(counts.grains.expected),
            calls=ceil(max(passages / requests.texts_per_pack(self._plan), size.expected / requests.max_bytes)),
            input_tokens=tokens.rounded(),
            usd=_usd(self._pricing, tokens),
            batch_usd=_usd(by_batch, tokens) if requests.api and requests.api.batch_api() else None,
            price_source=self._pricing.source,
            is_sampled=counts.is_sampled or not is_exact,
        )


def _usd(pricing: Pricing, tokens: Range) -> Range | None:
    if not pricing.source:
        return None if tokens.high else Range()
    return tokens * (dollars(pricing.billed(_PRICED_TOKENS, 0, 0, 0, 0).nanodollars) / _PRICED_TOKENS)
