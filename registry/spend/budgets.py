"""Budgets. A call is reserved at its worst cost before it starts, and settled at its real cost afterwards."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter
from typing import Literal

from msgspec import Struct, structs

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.providers.pricing import NANO, Cost, dollars, total
from registry.settings.model import Budget, Settings
from registry.state.pipelines import Pipeline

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
    batched: bool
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
            return _money(count) if self.measure == "nanodollars" else f"{count:,}"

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


def _money(nanodollars: int) -> str:
    return f"${dollars(nanodollars):,.6f}".rstrip("0").rstrip(".")


@lru_cache(maxsize=4096)
def ceilings_of(scope: Scope, owner: str, budget: Budget) -> Sequence[Ceiling]:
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
    if not plan.recipe.costs_money:
        return []
    provider = settings.providers.get(plan.question.provider)
    shared = ceilings_of("provider", plan.question.provider, provider.budget) if provider else []
    own = ceilings_of("pipeline", pipeline.name, settings.budget_of(plan.budget))
    return sorted([*shared, *own], key=lambda ceiling: ceiling.backfills_only)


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


class Reservation(Struct, gc=False):
    """A worker's copy of a reservation, from which it can be booked again if a failover loses the row."""

    id: int
    made_at: datetime
    pipeline: str
    provider: str
    model: str
    backfill: bool
    # What its settled calls were billed, and the worst that the others can cost.
    cost: Cost
    last_receipt: int = 0

    def settle(self, number: int, receipt: "Receipt") -> None:
        if number > self.last_receipt:
            figures = zip(*map(structs.astuple, (self.cost, receipt.worst, receipt.billed)), strict=True)
            self.cost = Cost(*(so_far - worst + billed for so_far, worst, billed in figures))
            self.last_receipt = number


@dataclass(frozen=True)
class Grant:
    """The first `count` calls are reserved. The rest must wait, at least for other reservations to settle."""

    count: int
    reservation_id: int
    # Set if no call that is in flight can make room.
    refusal: str | None = None
    reservation: Reservation | None = None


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
    """For a lease, which must be fenced, or for a batch. With a refusal, the pipeline or its run has been stopped."""
    limits = [ceiling for ceiling in limits if backfill_id or not ceiling.backfills_only]
    run_limit = tx.value(sql("run_limit"), run=backfill_id) if backfill_id else None
    scopes = {f"{ceiling.scope}:{ceiling.owner}" for ceiling in limits}
    scopes |= set() if run_limit is None else {f"pipeline:{pipeline.name}"}
    count = len(worst)
    if scopes:
        tx.run(sql("take_turn"), scopes=sorted(scopes, reverse=True))
    if run_limit is not None:
        ((spent, held),) = tx.tuples(sql("run_usage"), run=backfill_id, pipeline=pipeline.name)
        if not (count := _fitting(worst, "nanodollars", run_limit - spent - held)):
            return Grant(0, 0, None if held else _pause_run(tx, pipeline, backfill_id, run_limit, spent, worst[0]))
    if limits:
        entries = usage(tx, limits)
        count = min(count, *(_fitting(worst, each.measure, each.limit - each.used(entries)) for each in limits))
        if count == 0:
            return Grant(0, 0, _block_if_spent(tx, pipeline, limits, entries, worst[0]))

    reserved = total(worst[:count])
    question = pipeline.deployed.question
    ((reservation_id, made_at),) = tx.tuples(
        sql("reserve"),
        lease_id=lease_id,
        batch_id=batch_id,
        pipeline=pipeline.name,
        provider=question.provider,
        model=question.model,
        backfill=backfill_id is not None,
        calls=reserved.calls,
        input_tokens=reserved.input_tokens,
        output_tokens=reserved.output_tokens,
        nanodollars=reserved.nanodollars,
    )
    reservation = Reservation(
        reservation_id, made_at, pipeline.name, question.provider, question.model, backfill_id is not None, reserved
    )
    return Grant(count, reservation_id, reservation=reservation)


def _fitting(costs: Sequence[Cost], measure: Measure, room: int) -> int:
    return bisect_right(list(accumulate(map(attrgetter(measure), costs))), room)


def _pause_run(tx: Transaction, pipeline: Pipeline, run_id: int | None, limit: int, spent: int, cost: Cost) -> str:
    reason = (
        f"it has spent {_money(spent)} of its {_money(limit)}, and the next call could take {_money(cost.nanodollars)};"
        f" `rowmill backfill resume {pipeline.name} --max-usd N` raises that"
    )
    tx.run(sql("pause_run"), run=run_id, reason=reason)
    return reason


def _block_if_spent(
    tx: Transaction, pipeline: Pipeline, limits: list[Ceiling], entries: list[Usage], cost: Cost
) -> str | None:
    """A batch may take a day, so what it has reserved counts as spent. Its end lets workers look again."""
    for ceiling in limits:
        batched = ceiling.used(entry for entry in entries if entry.batched)
        used, wanted = batched + ceiling.used(e for e in entries if not e.reserved), getattr(cost, ceiling.measure)
        if used + wanted > ceiling.limit:
            reason = ceiling.complaint(used, wanted) + ", unless batches that are out leave some of it" * bool(batched)
            tx.run(
                sql(
                    "block",
                    pipeline_id=str(pipeline.id),
                    until="backfill_over_budget_until" if ceiling.backfills_only else "over_budget_until",
                ),
                id=pipeline.id,
                revision=pipeline.revision,
                period=ceiling.period,
                reason=reason,
            )
            return reason
    return None


def release_unused(tx: Transaction, lease_ids: list[int]) -> None:
    """For leases whose calls all have a receipt, so that what they still have reserved was never spent."""
    tx.run("DELETE FROM rowmill.reservations WHERE lease_id = ANY(%(ids)s::bigint[])", ids=lease_ids)


def reserved_calls(tx: Transaction, provider: str) -> list[tuple[str, str, int]]:
    """Holder, pipeline and count. No call is in flight without being reserved."""
    return tx.tuples(sql("reserved_calls"), provider=provider)


def unblock(tx: Transaction, pipeline_id: int | None = None) -> None:
    """Let workers look again, after a budget may have been raised. This lifts nothing: they reserve as ever."""
    tx.run(sql("unblock"), id=pipeline_id)


def unblock_answered(tx: Transaction) -> None:
    """Answers that are paid for may reach the queue just after a block. Writing them takes no budget."""
    tx.run(sql("unblock_answered", pipeline_id="p.id"))


class Receipt(Struct):
    reservation_id: int
    worst: Cost
    billed: Cost


def account(tx: Transaction, number: int, receipts: list[Receipt]) -> None:
    """`number` rises with each list of receipts that a holder sends."""
    if receipts:
        statement = sql("account", billed_totals=sql.script("billed_totals"))
        tx.run(statement, number=number, receipts=as_json(receipts))


def book_lost(tx: Transaction, reservations: Sequence[Reservation]) -> set[int]:
    """Count as spent those of the reservations that do not exist, and return their ids."""
    statement = sql("book_lost", billed_totals=sql.script("billed_totals"))
    return set(tx.column(statement, reservations=as_json(reservations)))
