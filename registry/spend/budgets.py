"""Checking budgets. A call is reserved at its worst cost before it starts, and settled at its real cost afterwards."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.providers.pricing import Cost, format_nanodollars, nanodollars, total
from registry.settings.model import Settings
from registry.settings.providers import Budget
from registry.spend import reservations
from registry.spend.reservations import Reservation
from registry.state.pipelines import Pipeline

sql = Statements(__file__)

Scope = Literal["pipeline", "provider"]
Period = Literal["day", "month"]
Measure = Literal["calls", "tokens", "nanodollars"]


class Usage(Struct, frozen=True):
    """A total of spent or reserved costs in the current day or month."""

    pipeline: str
    provider: str
    today: bool
    backfill: bool
    reserved: bool
    batched: bool
    calls: int
    tokens: int
    nanodollars: int


@dataclass(frozen=True)
class Ceiling:
    """A single limit of a pipeline's or a provider's budget, or the backfills' share of that limit."""

    scope: Scope
    owner: str
    period: Period
    measure: Measure
    limit: int
    backfills_only: bool = False

    def used(self, usage: Iterable[Usage]) -> int:
        """Return how much of the usage counts against this ceiling."""
        return sum(
            getattr(entry, self.measure)
            for entry in usage
            if getattr(entry, self.scope) == self.owner
            and (entry.today or self.period == "month")
            and (entry.backfill or not self.backfills_only)
        )

    @property
    def name(self) -> str:
        return f"the {'daily' if self.period == 'day' else 'monthly'} budget of {self.scope} {self.owner}"

    def describe_excess(self, used: int, wanted: int) -> str:
        def amount(count: int) -> str:
            return format_nanodollars(count) if self.measure == "nanodollars" else f"{count:,}"

        unit = "" if self.measure == "nanodollars" else f" {self.measure}"
        budget = self.name
        text = f"{amount(used)} of {amount(self.limit)}{unit} used"
        if self.measure != "calls":
            text += f", and the next call could take {amount(wanted)}"
        return (
            f"backfills have used their share of {budget} ({text})"
            if self.backfills_only
            else f"{budget} is spent ({text})"
        )


@lru_cache(maxsize=4096)
def ceilings_of(scope: Scope, owner: str, budget: Budget) -> Sequence[Ceiling]:
    """Return a budget's ceilings, followed by the backfills' share of each."""

    def in_nanodollars(amount: Decimal | None) -> int | None:
        return None if amount is None else nanodollars(amount)

    limits: list[tuple[Period, Measure, int | None]] = [
        ("month", "nanodollars", in_nanodollars(budget.monthly_usd)),
        ("day", "nanodollars", in_nanodollars(budget.usd)),
        ("day", "tokens", budget.tokens),
        ("day", "calls", budget.calls),
    ]
    share = Decimal(str(budget.backfill_share))
    return [
        Ceiling(scope, owner, period, measure, int(limit * share) if backfills_only else limit, backfills_only)
        for backfills_only in (False, True)
        for period, measure, limit in limits
        if limit is not None
    ]


def ceilings(settings: Settings, pipeline: Pipeline) -> list[Ceiling]:
    """Return the ceilings of a pipeline and of its provider, with the backfills' shares last."""
    plan = pipeline.deployed
    if not plan.recipe.costs_money:
        return []
    if plan.per_row.is_local:
        return list(ceilings_of("pipeline", pipeline.name, plan.budget)) if plan.budget else []
    provider = settings.providers.get(plan.per_row.provider)
    shared = ceilings_of("provider", plan.per_row.provider, provider.budget) if provider else []
    own = ceilings_of("pipeline", pipeline.name, settings.budget_of(plan.budget))
    return sorted([*shared, *own], key=lambda ceiling: ceiling.backfills_only)


def usage(tx: Transaction, of: Sequence[Ceiling] | None = None) -> list[Usage]:
    """Return the usage that counts against the ceilings `of`, or all usage of this month."""
    owners = {ceiling.scope: ceiling.owner for ceiling in of or ()}
    monthly = of is None or any(ceiling.period == "month" for ceiling in of)
    return tx.all(
        Usage,
        sql("usage"),
        period="month" if monthly else "day",
        everything=of is None,
        pipeline=owners.get("pipeline"),
        provider=owners.get("provider"),
    )


class BudgetSpent(Struct, frozen=True):
    """A daily or monthly ceiling has no room for the next call."""

    reason: str
    ceiling: Ceiling


class BackfillLimitReached(Struct, frozen=True):
    """A backfill's `--max-usd` has no room for the next call."""

    reason: str
    backfill_id: int


Refusal = BudgetSpent | BackfillLimitReached


@dataclass(frozen=True)
class Grant:
    """The first `count` calls are reserved. The others must wait, at least until other reservations are settled."""

    count: int = 0
    reservation: Reservation | None = None
    # Set if nothing was reserved, and no call that is in flight can make room by costing less than its worst.
    refusal: Refusal | None = None

    @property
    def reservation_id(self) -> int:
        return self.reservation.id if self.reservation else 0


def reserve(
    tx: Transaction,
    pipeline: Pipeline,
    limits: Sequence[Ceiling],
    worst: Sequence[Cost],
    *,
    backfill_id: int | None,
    lease_id: int | None = None,
    batch_id: int | None = None,
) -> Grant:
    """Reserve as many calls as fit, in order, for a batch or for a lease that the caller has fenced.

    The caller must pass a refusal to `queue.over_budget.pause` in the same transaction, which holds the budgets' locks.
    """
    limits = [ceiling for ceiling in limits if backfill_id or not ceiling.backfills_only]
    backfill_limit = tx.value(sql("backfill_limit"), id=backfill_id) if backfill_id else None
    scopes = {f"{ceiling.scope}:{ceiling.owner}" for ceiling in limits}
    if backfill_limit is not None:
        scopes.add(f"pipeline:{pipeline.name}")
    if scopes:
        # Always in the same order, so that two workers cannot deadlock.
        tx.run(sql("lock_budgets"), scopes=sorted(scopes, reverse=True))

    count = len(worst)
    if backfill_id and backfill_limit is not None:
        spent, reserved = backfill_usage(tx, pipeline, backfill_id)
        count = _count_fitting(worst, "nanodollars", backfill_limit - spent - reserved)
        if count == 0 and reserved:
            return Grant()
        if count == 0:
            return Grant(refusal=_backfill_refusal(pipeline, backfill_id, backfill_limit, spent, worst[0]))
    if limits:
        entries = usage(tx, limits)
        for ceiling in limits:
            count = min(count, _count_fitting(worst, ceiling.measure, ceiling.limit - ceiling.used(entries)))
        if count == 0:
            return Grant(refusal=_budget_refusal(limits, entries, worst[0]))

    cost, is_backfill = total(worst[:count]), backfill_id is not None
    return Grant(
        count, reservations.add(tx, pipeline, cost, backfill=is_backfill, lease_id=lease_id, batch_id=batch_id)
    )


def _count_fitting(costs: Sequence[Cost], measure: Measure, room: int) -> int:
    return bisect_right(list(accumulate(map(attrgetter(measure), costs))), room)


def backfill_usage(tx: Transaction, pipeline: Pipeline, backfill_id: int) -> tuple[int, int]:
    """Return the nanodollars that the pipeline's backfills have spent since this one began, and those reserved."""
    ((spent, reserved),) = tx.tuples(sql("backfill_usage"), id=backfill_id, pipeline=pipeline.name)
    return spent, reserved


def _backfill_refusal(pipeline: Pipeline, backfill_id: int, limit: int, spent: int, cost: Cost) -> BackfillLimitReached:
    reason = (
        f"it has spent {format_nanodollars(spent)} of its {format_nanodollars(limit)},"
        f" and the next call could take {format_nanodollars(cost.nanodollars)};"
        f" `rowmill backfill resume {pipeline.name} --max-usd N` raises that"
    )
    return BackfillLimitReached(reason, backfill_id)


def is_backfill_refusal(reason: str | None) -> bool:
    """Whether the stored reason for a backfill's pause is that it has reached its limit."""
    return (reason or "").startswith("it has spent ")


def _budget_refusal(limits: list[Ceiling], entries: list[Usage], cost: Cost) -> BudgetSpent | None:
    """Return the first ceiling that would have no room for `cost` even if the live calls in flight were free.

    A batch may take a day, so its reservation counts as spent here. The end of a batch lets workers try again.
    """
    for ceiling in limits:
        batched = ceiling.used(entry for entry in entries if entry.batched)
        used = batched + ceiling.used(entry for entry in entries if not entry.reserved)
        wanted = getattr(cost, ceiling.measure)
        if used + wanted > ceiling.limit:
            reason = ceiling.describe_excess(used, wanted)
            if batched:
                reason += ", unless batches that are out leave some of it"
            return BudgetSpent(reason, ceiling)
    return None
