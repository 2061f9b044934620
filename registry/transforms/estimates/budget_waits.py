"""Estimating how long a backfill would wait for its budgets to renew."""

from datetime import UTC, datetime, timedelta
from math import ceil

from registry.db.database import Transaction
from registry.providers.pricing import Cost
from registry.settings.model import Settings
from registry.spend import budgets
from registry.state.pipelines import Pipeline

_PERIOD_SECONDS = {"day": 86_400, "month": 30.4 * 86_400}


def with_budget_waits(
    tx: Transaction, settings: Settings, pipeline: Pipeline, cost: Cost, working: tuple[float, str]
) -> tuple[float | None, str]:
    """Return the seconds that it takes to spend `cost`, or None for never, and the name of the deciding limit.

    `working` holds the same two values as they would be without any budget.
    """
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
