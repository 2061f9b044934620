"""A batch on its way to the provider and back. Each step is taken under the batch's lease, which must be fenced."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.recipes import ChatRecipe
from registry.providers.pricing import Cost, total
from registry.providers.replies import Ending
from registry.queue.batches.staging import MAX_PARKED
from registry.spend import answers, budgets
from registry.state import counters
from registry.state.counters import CallOutcome
from registry.state.leases import Lease

sql = Statements(__file__)

_PAGE_CALLS, _PAGE_BYTES = 5000, 8_000_000


class Batch(Struct, frozen=True):
    id: int
    # Every request's id starts with it, and so tells this batch from any other at the provider.
    token: str
    pipeline_id: int
    pipeline: str
    backfill_id: int
    # None for one that came with a restored copy.
    environment: str | None
    question: ChatRecipe
    state: Literal["filling", "sending", "out"]
    calls: int
    remote_id: str | None
    sent_at: datetime | None
    missed_at: datetime | None
    now: datetime
    # Its run has not been cancelled, and its question is still the one that is deployed.
    is_wanted: bool
    may_be_sent: bool
    expects_more: bool


class Sent(Struct, frozen=True):
    call: str
    hashes: list[str]
    worst: Cost
    failures: int


class Leftover(Struct, frozen=True):
    """What the next chunk should know of a request that has no valid answer."""

    request_hash: str
    failures: int
    reply: str | None = None
    ending: Ending | None = None


class Returned(NamedTuple):
    sent: Sent
    outcome: CallOutcome
    billed: Cost
    answers: Mapping[str, str]
    leftovers: Sequence[Leftover]


def leased(tx: Transaction, lease: Lease) -> Batch | None:
    return tx.first(Batch, sql("leased", pipeline_id="p.id"), lease_id=lease.id)


def look_again(tx: Transaction, batch: Batch, seconds: float) -> None:
    tx.run(sql("look_again"), id=batch.id, seconds=seconds)


def hasten(tx: Transaction, pipeline_id: int) -> None:
    """Have a pipeline's batches looked at now, since they may no longer be wanted."""
    tx.run(sql("hasten"), id=pipeline_id)


def seal(tx: Transaction, batch: Batch) -> None:
    tx.run(sql("seal"), id=batch.id)


def bodies(tx: Transaction, batch: Batch, after: str) -> list[tuple[str, str]]:
    """The next calls in the order of their ids, with their bodies."""
    return tx.tuples(sql("bodies"), id=batch.id, after=after or None, calls=_PAGE_CALLS, bytes=_PAGE_BYTES)


def note_sending(tx: Transaction, batch: Batch) -> None:
    tx.run(sql("note_sending"), id=batch.id)


def note_missed(tx: Transaction, batch: Batch) -> None:
    tx.run(sql("note_missed"), id=batch.id)


def note_out(tx: Transaction, batch: Batch, remote_id: str) -> None:
    tx.run(sql("note_out"), id=batch.id, remote_id=remote_id)


def known_remote_ids(tx: Transaction) -> set[str]:
    return set(tx.column(sql("remote_ids")))


def largest_call(tx: Transaction, batch: Batch) -> Cost:
    """The most input tokens and the most output tokens that were reserved for any call still in the batch."""
    return tx.one(Cost, sql("largest_call"), id=batch.id)


def unreturned(tx: Transaction, batch: Batch, calls: list[str]) -> dict[str, Sent]:
    """Results may be read twice, and only the first time finds their calls here."""
    return {sent.call: sent for sent in tx.all(Sent, sql("unreturned"), id=batch.id, calls=as_json(calls))}


def take_back(tx: Transaction, batch: Batch, returned: Sequence[Returned]) -> None:
    """Store these calls' answers, and settle their part of the reservation at its real cost."""
    if not returned:
        return
    answers.store(tx, batch.pipeline, {hash_: text for each in returned for hash_, text in each.answers.items()})
    leftovers = as_json([leftover for each in returned for leftover in each.leftovers])
    tx.run(sql("leave_over"), id=batch.id, leftovers=leftovers)
    tx.run(sql("forget_calls"), id=batch.id, calls=as_json([each.sent.call for each in returned]))
    ((reservation_id, number),) = tx.tuples(sql("next_receipt"), id=batch.id)
    billed = total(each.billed for each in returned)
    budgets.account(tx, number, [budgets.Receipt(reservation_id, total(each.sent.worst for each in returned), billed)])
    counters.add(tx, batch.pipeline_id, counters.of_outcomes([each.outcome for each in returned]))


def end(tx: Transaction, batch: Batch, *, answered: bool = False, delay: float = 0, forfeit: bool = False) -> None:
    """Wake its grains. Those without an answer are asked again, and cost nothing so far unless it is `forfeit`."""
    tx.run(sql("delete"), id=batch.id)
    tx.run(sql("wake"), id=batch.id, answered=answered, seconds=delay)
    tx.run(sql("release"), id=batch.id, forfeit=forfeit)
    budgets.unblock(tx)


def note_trouble(tx: Transaction, batch: Batch, reason: str | None) -> None:
    """What keeps its run from going on until somebody acts."""
    tx.run(sql("note_trouble"), run=batch.backfill_id, reason=reason)


def narrow_window(tx: Transaction, batch: Batch) -> None:
    """The provider has no room for it. Its limit cannot be asked for, so the run halves what it has out."""
    tx.run(sql("narrow_window"), run=batch.backfill_id)


def widen_window(tx: Transaction, batch: Batch) -> None:
    tx.run(sql("widen_window"), run=batch.backfill_id, calls=batch.calls, most=MAX_PARKED)
