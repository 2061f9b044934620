"""Reserved costs and recorded spend. A receipt moves a call from the table `reservations` to the table `spend`.

A reservation belongs to a lease or to a batch, and holds the worst cost of its calls. `budgets` decides whether one
may be made.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct, structs

from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements, as_json
from registry.providers.pricing import Cost
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


class Receipt(Struct):
    """What some finished calls had reserved, and what they were billed."""

    reservation_id: int
    worst: Cost
    billed: Cost


class Reservation(Struct, gc=False):
    """A worker's copy of a reservation, from which its cost can be recorded if a failover loses the row."""

    id: int
    made_at: datetime
    pipeline: str
    provider: str
    model: str
    backfill: bool
    # What its finished calls were billed, plus the worst that the others can cost.
    cost: Cost
    last_receipt: int = 0

    def settle(self, number: int, receipt: Receipt) -> None:
        """Apply a receipt to this copy, once for each `number`."""
        if number > self.last_receipt:
            figures = zip(*map(structs.astuple, (self.cost, receipt.worst, receipt.billed)), strict=True)
            self.cost = Cost(*(so_far - worst + billed for so_far, worst, billed in figures))
            self.last_receipt = number


def add(
    tx: Transaction, pipeline: Pipeline, cost: Cost, *, backfill: bool, lease_id: int | None, batch_id: int | None
) -> Reservation:
    """Reserve a cost without checking any budget."""
    recipe = pipeline.deployed.per_row
    ((reservation_id, made_at),) = tx.tuples(
        sql("add"),
        lease_id=lease_id,
        batch_id=batch_id,
        pipeline=pipeline.name,
        provider=recipe.provider,
        model=recipe.model,
        backfill=backfill,
        calls=cost.calls,
        input_tokens=cost.input_tokens,
        output_tokens=cost.output_tokens,
        nanodollars=cost.nanodollars,
    )
    return Reservation(reservation_id, made_at, pipeline.name, recipe.provider, recipe.model, backfill, cost)


def account(tx: Transaction, number: int, receipts: list[Receipt]) -> None:
    """Release the receipts' reserved costs, and record their billed costs as spent.

    `number` must rise with each list that a holder sends, so that a list which is sent twice counts once.
    """
    if receipts:
        tx.run(sql("account"), number=number, receipts=as_json(receipts))


def account_batch(tx: Transaction, batch_id: int, worst: Cost, billed: Cost) -> None:
    """Do the same for some calls of a batch. The caller must see to it that no call is accounted twice."""
    ((reservation_id, number),) = tx.tuples(sql("next_receipt_of_batch"), id=batch_id)
    account(tx, number, [Receipt(reservation_id, worst, billed)])


def release_unused(tx: Transaction, lease_ids: list[int]) -> None:
    """Release what these leases still have reserved. Every call that they started must have its receipt."""
    tx.run(sql("delete_reservations_of_leases"), ids=lease_ids)


def release_batch(tx: Transaction, batch_id: int, *, forfeit: bool) -> None:
    """Release what a batch still has reserved. With `forfeit`, that counts as spent."""
    tx.run(sql("release_batch"), id=batch_id, forfeit=forfeit)


def book_lost(tx: Transaction, reservations: Sequence[Reservation]) -> set[int]:
    """Record as spent those of the reservations that a failover has lost, and return their ids."""
    return set(tx.column(sql("book_lost"), reservations=as_json(reservations)))


def reserved_calls(tx: Transaction, provider: str) -> list[tuple[str, str, int]]:
    """Return each holder and pipeline with its reserved calls, which include all of its calls in flight."""
    return tx.tuples(sql("reserved_calls"), provider=provider)


def expire_spend(tx: Transaction, age: timedelta) -> int:
    """Delete some of the old spend that no limit needs, and return the number of rows."""
    return delete_expired(tx, "spend", "day", age, sql.script("spend_is_unneeded"))
