"""Budgets. A call is reserved at its worst cost before it starts, and settled at its real cost afterwards."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from registry.database import Transaction
from registry.money.costs import NANO, Cost, dollars, total
from registry.pipelines import Pipeline
from registry.settings import Budget, Settings
from registry.sql import Statements, as_json

sql = Statements(__file__)

Scope = Literal["pipeline", "provider"]
Period = Literal["day", "month"]
Measure = Literal["calls", "tokens", "nanodollars"]


class Usage(Struct, frozen=True):
    pipeline: str
    provider: str
    today: bool
    backfill: bool
    reserved: bool
    calls: int
    tokens: int
    nanodollars: int


@dataclass(frozen=True)
class Ceiling:
    scope: Scope
    owner: str
    period: Period
    measure: Measure
    limit: int
    backfills_only: bool = False

    def used(self, usage: Iterable[Usage]) -> int:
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

    def complaint(self, used: int, wanted: int) -> str:
        def amount(count: int) -> str:
            return f"${dollars(count):,.6f}".rstrip("0").rstrip(".") if self.measure == "nanodollars" else f"{count:,}"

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


def ceilings_of(scope: Scope, owner: str, budget: Budget) -> list[Ceiling]:
    def nano(amount: Decimal | None) -> int | None:
        return None if amount is None else int(amount * NANO)

    limits: list[tuple[Period, Measure, int | None]] = [
        ("month", "nanodollars", nano(budget.monthly_usd)),
        ("day", "nanodollars", nano(budget.usd)),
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
    plan = pipeline.deployed
    if not plan.calls_a_model:
        return []
    provider = settings.providers.get(plan.question.provider)
    both = ceilings_of("provider", plan.question.provider, provider.budget) if provider else []
    both += ceilings_of("pipeline", pipeline.name, settings.budget_of(plan.budget))
    return sorted(both, key=lambda ceiling: ceiling.backfills_only)


def usage(tx: Transaction, of: Sequence[Ceiling] | None = None) -> list[Usage]:
    """What counts against these ceilings, or against any."""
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


@dataclass(frozen=True)
class Grant:
    """The first `count` calls are reserved. The rest must wait, at least for other reservations to settle."""

    count: int
    reservation_id: int
    is_spent: bool = False


def reserve(
    tx: Transaction, pipeline: Pipeline, limits: Sequence[Ceiling], lease_id: int, backfill: bool, worst: Sequence[Cost]
) -> Grant:
    """The lease must be fenced. If not even settled reservations could make room, the pipeline is over budget."""
    limits = [ceiling for ceiling in limits if backfill or not ceiling.backfills_only]
    count = len(worst)
    if limits:
        scopes = sorted({f"{ceiling.scope}:{ceiling.owner}" for ceiling in limits}, reverse=True)
        tx.run(sql("take_turn"), scopes=scopes)
        entries = usage(tx, limits)
        count = min(_fitting(worst, ceiling.measure, ceiling.limit - ceiling.used(entries)) for ceiling in limits)
        if count == 0:
            spent = [entry for entry in entries if not entry.reserved]
            return Grant(0, 0, _block_if_spent(tx, pipeline, limits, spent, worst[0]))

    reserved = total(worst[:count])
    question = pipeline.deployed.question
    reservation_id = tx.value(
        sql("reserve"),
        lease_id=lease_id,
        pipeline=pipeline.name,
        provider=question.provider,
        model=question.model,
        backfill=backfill,
        calls=reserved.calls,
        input_tokens=reserved.input_tokens,
        output_tokens=reserved.output_tokens,
        nanodollars=reserved.nanodollars,
    )
    return Grant(count, reservation_id)


def _fitting(costs: Sequence[Cost], measure: Measure, room: int) -> int:
    return bisect_right(list(accumulate(map(attrgetter(measure), costs))), room)


def _block_if_spent(tx: Transaction, pipeline: Pipeline, limits: list[Ceiling], spent: list[Usage], cost: Cost) -> bool:
    for ceiling in limits:
        used, wanted = ceiling.used(spent), getattr(cost, ceiling.measure)
        if used + wanted > ceiling.limit:
            tx.run(
                sql("block", until="backfill_over_budget_until" if ceiling.backfills_only else "over_budget_until"),
                id=pipeline.id,
                revision=pipeline.revision,
                period=ceiling.period,
                reason=ceiling.complaint(used, wanted),
            )
            return True
    return False


def reserved_calls(tx: Transaction, provider: str) -> list[tuple[str, str, int]]:
    """Holder, pipeline and count. No call is in flight without being reserved."""
    return tx.tuples(sql("reserved_calls"), provider=provider)


def unblock(tx: Transaction, pipeline_id: int | None = None) -> None:
    """Let workers look again, after a budget may have been raised. This lifts nothing: they reserve as ever."""
    tx.run(sql("unblock"), id=pipeline_id)


class Receipt(Struct):
    reservation_id: int
    worst: Cost
    billed: Cost


def account(tx: Transaction, number: int, receipts: list[Receipt]) -> None:
    """`number` rises with each batch of receipts that a holder sends."""
    if receipts:
        tx.run(sql("account"), number=number, receipts=as_json(receipts))
