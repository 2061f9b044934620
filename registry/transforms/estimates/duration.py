"""Estimating how long a backfill would take under the current rate limits and budgets."""

from math import ceil

from registry.db.database import Transaction
from registry.errors import counted
from registry.providers.pricing import Cost
from registry.providers.rate_limits import counted_tokens, counting_of
from registry.settings.model import Settings
from registry.state import counters
from registry.state.pipelines import Pipeline
from registry.transforms.estimates.budget_waits import with_budget_waits

_UNMEASURED_CALL_SECONDS = 1.0


def duration(
    tx: Transaction, settings: Settings, pipeline: Pipeline, cost: Cost, caps: int = 0
) -> tuple[float | None, str]:
    """Return the seconds that it takes to spend `cost`, or None for never, and the name of the deciding limit.

    `caps` is the sum of the calls' limits on output tokens, which some providers count in place of the bill.
    """
    plan = pipeline.deployed
    name, limits = plan.per_row.provider, plan.limits
    provider, totals = settings.provider(name), counters.read(tx, [pipeline.id])[pipeline.id]
    timed = sum(totals.get(bucket, 0) for bucket in counters.LATENCY_BUCKETS)
    latency = totals.get("call_seconds", 0) / timed if timed else _UNMEASURED_CALL_SECONDS
    slots = min(provider.max_concurrency, limits.max_concurrency or provider.max_concurrency)
    tokens = counted_tokens(counting_of(provider), cost, caps)
    rates = [
        (cost.calls, provider.rpm, f"the rpm of provider {name}"),
        (tokens, provider.tpm, f"the tpm of provider {name}"),
        (cost.calls, limits.rate_rpm, "rate_rpm"),
        (tokens, limits.rate_tpm, "rate_tpm"),
    ]
    working = max(
        [
            (
                ceil(cost.calls / slots) * latency,
                f"{counted(slots, 'call')} at once, of {'' if timed else 'perhaps '}{latency:.2g} s each",
            ),
            *((60 * amount / rate, limited_by) for amount, rate, limited_by in rates if rate),
        ]
    )

    return with_budget_waits(tx, settings, pipeline, cost, working)
