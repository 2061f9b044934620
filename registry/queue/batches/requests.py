"""The table `batched`: the requests that are in a batch, and the leftovers that a batch did not answer.

A call holds a single request, or the requests of a pack. Its id is the hash of its first request, whose row also holds
the call's body and its worst cost.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements, as_json
from registry.providers.pricing import Cost
from registry.providers.replies import Ending
from registry.queue.batches import batches
from registry.queue.outcomes import Mark

sql = Statements(__file__, uses=[batches.sql])

# A request that has failed in this many batches is made as a live call, whose failures can be attributed.
MAX_FAILURES = 3
# What a batch's encoding adds to each body.
_ENVELOPE_BYTES = 160
_PAGE_CALLS, _PAGE_BYTES = 5000, 8_000_000


class NewCall(NamedTuple):
    """A call that is to be added to a batch."""

    hashes: list[str]
    body: bytes
    worst: Cost
    failures: int
    # For each request, the row that it is made for.
    marks: Sequence[Mark]

    @property
    def encoded_bytes(self) -> int:
        return len(self.body) + _ENVELOPE_BYTES


class SentCall(Struct, frozen=True):
    """A call in a batch, whose result has not been stored yet."""

    id: str
    hashes: list[str]
    worst: Cost
    failures: int


class BatchedRequest(Struct, frozen=True):
    """A request that is in the batch `batch_id`, or else is a leftover."""

    request_hash: str
    # The number of batches in which it has failed.
    failures: int
    # Set for a leftover whose reply held no valid answer.
    reply: str | None = None
    ending: Ending | None = None
    batch_id: int | None = None


def find(tx: Transaction, hashes: list[str]) -> dict[str, BatchedRequest]:
    """Return those of the requests that are in a batch or are leftovers. A leftover is deleted as it is returned.

    Look for stored answers after this call, not before. An answer is stored when its request leaves the batch.
    """
    return {found.request_hash: found for found in tx.all(BatchedRequest, sql("find"), hashes=as_json(hashes))}


def add(tx: Transaction, pipeline: str, batch_id: int, calls: Sequence[NewCall]) -> None:
    """Add calls to a batch. A call's body and worst cost are stored with the first of its requests."""
    rows = [
        {"request_hash": hash_, "call": call.hashes[0], "position": position, "failures": call.failures}
        | {"grain": mark.grain, "input_hash": mark.input_hash}
        | ({} if position else {"body": call.body.decode(), "worst": call.worst})
        for call in calls
        for position, (hash_, mark) in enumerate(zip(call.hashes, call.marks, strict=True))
    ]
    size = sum(call.encoded_bytes for call in calls)
    tx.run(sql("add"), id=batch_id, pipeline=pipeline, rows=as_json(rows), calls=len(calls), bytes=size)


def bodies(tx: Transaction, batch_id: int, after: str | None) -> list[tuple[str, str]]:
    """Return the ids and bodies of a page of calls, in the order of their ids."""
    return tx.tuples(sql("bodies"), id=batch_id, after=after, calls=_PAGE_CALLS, bytes=_PAGE_BYTES)


def body_of(tx: Transaction, batch_id: int, call_id: str) -> str:
    return str(tx.value(sql("body_of"), id=batch_id, call=call_id))


def largest_call(tx: Transaction, batch_id: int) -> Cost:
    """Return the most input tokens and the most output tokens that are reserved for any call still in the batch."""
    return tx.one(Cost, sql("largest_call"), id=batch_id)


def still_sent(tx: Transaction, batch_id: int, call_ids: list[str]) -> dict[str, SentCall]:
    """Return those of the calls that are still in the batch. So a result that is read twice is stored only once."""
    return {call.id: call for call in tx.all(SentCall, sql("still_sent"), id=batch_id, calls=as_json(call_ids))}


def remove_calls(tx: Transaction, batch_id: int, call_ids: list[str], leftovers: list[BatchedRequest]) -> None:
    """Take finished calls out of a batch, and keep their leftovers for the chunks that read those rows next."""
    tx.run(sql("keep_leftovers"), id=batch_id, leftovers=as_json(leftovers))
    tx.run(sql("delete_calls"), id=batch_id, calls=as_json(call_ids))


def origins(tx: Transaction, hashes: list[str]) -> dict[str, tuple[str | None, str | None]]:
    """Return the grain and the input hash of each of these requests, unless it has been erased."""
    return {hash_: (grain, inputs) for hash_, grain, inputs in tx.tuples(sql("origins"), hashes=as_json(hashes))}


def erase(
    tx: Transaction, pipeline: str, pipeline_id: int, grains: list[str], *, also_unawaited: bool
) -> tuple[int, list[int]]:
    """Erase these grains' requests. Returns their number, and the batches that they are in.

    A request that is in a batch stays without its body, so that its call is still billed. `also_unawaited` adds the
    requests that no row is parked on, since their rows have changed or are gone.
    """
    values = {"pipeline": pipeline, "id": pipeline_id, "grains": grains, "also_unawaited": also_unawaited}
    leftovers = tx.run(sql("erase_leftovers"), **values)
    batch_ids = tx.column(sql("erase"), **values)
    return leftovers + len(batch_ids), sorted(set(batch_ids))


def remove_all(tx: Transaction, batch_id: int) -> None:
    tx.run(sql("delete_all"), id=batch_id)


def expire_leftovers(tx: Transaction, age: timedelta) -> int:
    """Delete some of the old leftovers that no chunk has asked for, and return their number."""
    return delete_expired(tx, "batched", "staged_at", age, "batch_id IS NULL")
