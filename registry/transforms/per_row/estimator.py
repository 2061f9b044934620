"""Estimating which rows need a call, and the whole estimate of a transform whose calls have no price."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean
from typing import NamedTuple

from registry.db.database import Transaction
from registry.errors import counted
from registry.learning.metrics import interval_of_share
from registry.providers.pricing import Cost
from registry.queue.outcomes import Force
from registry.settings.model import Settings
from registry.spend import answers
from registry.state import counters
from registry.state.pipelines import Pipeline
from registry.transforms.estimates import sampling
from registry.transforms.estimates.budget_waits import with_budget_waits
from registry.transforms.estimates.estimator import Estimator
from registry.transforms.estimates.prices import Price, Recurring
from registry.transforms.estimates.ranges import Range, exactly
from registry.transforms.estimates.sampling import SIGMAS, RowCounts
from registry.transforms.per_row.inputs import input_columns
from registry.transforms.per_row.triage import Request, Triage

_SPENT_CALLS = "SELECT coalesce(sum(calls), 0)::float8 FROM rowmill.spend WHERE pipeline = %(name)s"
# Before this many calls, their mean time is mostly that of starting subprocesses.
_MEASURED_CALLS = 200


class NeededRequests(NamedTuple):
    # Those of all counted rows that have no stored answer.
    total: Range
    # The sample's distinct requests that have no stored answer, and all of its requests.
    paid: list[Request]
    needed: list[Request]
    sampled_rows: int


def needed_requests(tx: Transaction, triage: Triage, counts: RowCounts, force: Force) -> NeededRequests:
    """Run the workers' triage on the picked rows, and extrapolate to all that were counted."""
    decided = triage.dry_run(tx, list(counts.picks), force)
    needed = {grain: request for grain, request in decided.items() if request}
    # Of the grains that make the same request, only one pays.
    payer_by_hash = {request.hash: grain for grain, request in needed.items()}
    stored = {} if force == "answers" else answers.stored(tx, list(payer_by_hash))
    payers = {grain: needed[grain] for hash_, grain in payer_by_hash.items() if hash_ not in stored}
    paid = list(payers.values())

    rare = [grain in payers for grain in decided if counts.picks[grain]]
    count = exactly(counts.seen) * _share([grain in payers for grain in decided], counts.seen)
    count += counts.unseen * _share(rare, counts.rare + counts.unseen.high)
    return NeededRequests(count, paid, list(needed.values()), len(decided))


def _share(outcomes: Sequence[bool], population: float) -> Range:
    """Return Wilson's interval for the share of true outcomes, in a sample drawn without replacement."""
    if not (n := len(outcomes)):
        return Range(0, 0, 1)
    share = fmean(outcomes)
    interval = interval_of_share(share, n, SIGMAS * sqrt(max(0, 1 - n / population)))
    return Range(interval.low, share, interval.high)


class LocalEstimator(Estimator):
    """Counts a call for each row that needs one, and the time that the pipeline's limits impose on those calls."""

    def __init__(self, tx: Transaction, settings: Settings, pipeline: Pipeline, triage: Triage) -> None:
        super().__init__(tx, pipeline)
        self._settings, self._triage = settings, triage

    def price(self, wanted: str, force: Force, limit: int | None = None) -> Price:
        counts = sampling.take(self._tx, self._plan, wanted, sampling.THOROUGH, limit, inputs=input_columns(self._plan))
        calls = needed_requests(self._tx, self._triage, counts, force).total
        return Price(
            rows=round(counts.grains.expected),
            calls=round(min(calls.expected, counts.grains.expected)),
            is_sampled=counts.is_sampled or calls.low != calls.high,
        )

    def duration(self, price: Price) -> tuple[float | None, str | None]:
        if not price.calls:
            return 0, None
        tx, pipeline, limits = self._tx, self._pipeline, self._plan.limits
        working = 60 * price.calls / limits.rate_rpm if limits.rate_rpm else 0.0, "rate_rpm"
        if (slots := limits.max_concurrency) and (
            spent := tx.value(_SPENT_CALLS, name=pipeline.name)
        ) >= _MEASURED_CALLS:
            each = counters.read(tx, [pipeline.id])[pipeline.id].get("call_seconds", 0) / spent
            working = max(
                working, (price.calls * each / slots, f"{counted(slots, 'call')} at once, of {each:.2g} s each")
            )
        seconds, limited_by = with_budget_waits(tx, self._settings, pipeline, Cost(price.calls), working)
        return seconds, None if seconds == 0 else limited_by

    def recurring(self) -> Recurring | None:
        return Recurring(0, 0, Range(), Range(), "it runs on the workers")

    def notes(self, price: Price) -> list[str]:
        return ["it runs on the workers, so their speed and their number decide its time"] if price.calls else []
