"""Estimating how long a backfill would take under the current rate limits and budgets."""

from datetime import UTC, datetime, timedelta
from math import ceil

from registry.db.database import Transaction
from registry.providers.pricing import Cost
from registry.settings.model import Settings
from registry.spend import budgets
from registry.state import counters
from registry.state.pipelines import Pipeline

_UNMEASURED_CALL_SECONDS = 1.0
_PERIOD_SECONDS = {"day": 86_400, "month": 30.4 * 86_400}


def duration(tx: Transaction, settings: Settings, pipeline: Pipeline, cost: Cost) -> tuple[float | None, str]:
    """Return the seconds that it takes to spend `cost`, or None for never, and the name of the deciding limit."""
    plan = pipeline.deployed
    name, limits = plan.question.provider, plan.limits
    provider, totals = settings.provider(name), counters.read(tx, [pipeline.id])[pipeline.id]
    timed = sum(totals.get(bucket, 0) for bucket in counters.LATENCY_BUCKETS)
    latency = totals.get("call_seconds", 0) / timed if timed else _UNMEASURED_CALL_SECONDS
    slots = min(provider.max_concurrency, limits.max_concurrency or provider.max_concurrency)
    rates = [
        (cost.calls, provider.rpm, f"the rpm of provider {name}"),
        (cost.tokens, provider.tpm, f"the tpm of provider {name}"),
        (cost.calls, limits.rate_rpm, "rate_rpm"),
        (cost.tokens, limits.rate_tpm, "rate_tpm"),
    ]
    working = max(
        [
            (
                ceil(cost.calls / slots) * latency,
                f"{slots:,} calls at once, of {'' if timed else 'perhaps '}{latency:.2g} s each",
            ),
            *((60 * amount / rate, limited_by) for amount, rate, limited_by in rates if rate),
        ]
    )

    ceilings = budgets.ceilings(settings, pipeline)
    usage, now, slowest = budgets.usage(tx, ceilings), tx.now(), working
    for ceiling in (ceiling for ceiling in ceilings if ceiling.backfills_only):
        amount = getattr(cost, ceiling.measure)
        if (excess := amount - max(0, ceiling.limit - ceiling.used(usage))) <= 0:
            continue
        limited_by = f"the backfills' share of {ceiling.name}"
        if not ceiling.limit:
            return None, limited_by
        periods = ceil(excess / ceiling.limit) - 1
        waiting = _until_renewal(now, ceiling.period) + periods * _PERIOD_SECONDS[ceiling.period]
        slowest = max(slowest, (waiting + working[0] * (excess - periods * ceiling.limit) / amount, limited_by))
    return slowest


def _until_renewal(now: datetime, period: budgets.Period) -> float:
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    renewal = (
        today + timedelta(days=1) if period == "day" else (today.replace(day=28) + timedelta(days=4)).replace(day=1)
    )
    return (renewal - now).total_seconds()
