"""The table `batches`. A batch is `filling`, then `sending`, then `out` at the provider, and is deleted when it ends.

Chunks fill a batch under their backfill's lock (see `staging`). The later steps need the batch's own lease, fenced.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.recipes import PerRowRecipe
from registry.queue import distillations
from registry.state import pipelines
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[distillations.sql, pipelines.sql])

# A backfill marks no more grains while this many are parked on its batches, so that `pending` stays small.
MAX_PARKED = 200_000


class Batch(Struct, frozen=True):
    id: int
    # Every call's id starts with the token, which tells this batch from any other at the provider.
    token: str
    pipeline_id: int
    pipeline: str
    backfill_id: int
    # None if the batch came with a restored copy of the database.
    environment: str | None
    recipe: PerRowRecipe
    state: Literal["filling", "sending", "out"]
    calls: int
    remote_id: str | None
    # The provider's file with its requests.
    upload_id: str | None
    sent_at: datetime | None
    # When a search at the provider first failed to find a batch that may have been sent.
    missed_at: datetime | None
    now: datetime
    # Its backfill has not been cancelled, and its recipe is still the deployed one.
    is_wanted: bool
    # Its pipeline and its backfill are running.
    may_be_sent: bool
    expects_more: bool
    # It has ended, and only the provider's files are left to delete.
    is_collected: bool


class Outstanding(Struct, frozen=True):
    """A batch that is at its provider, or may be."""

    pipeline: str
    provider: str
    token: str
    calls: int
    remote_id: str | None
    upload_id: str | None
    sent_at: datetime


class OpenBatch(Struct, frozen=True):
    """A batch that still takes calls, with its size so far."""

    id: int
    calls: int
    bytes: int


def find_or_open(tx: Transaction, pipeline: Pipeline, backfill_id: int, environment: str) -> OpenBatch:
    """Lock and return the batch that a backfill is filling, and open a new one if there is none."""
    values = {"backfill_id": backfill_id, "since": pipeline.question_since}
    return tx.first(OpenBatch, sql("find_open"), **values) or tx.one(
        OpenBatch,
        sql("open"),
        id=pipeline.id,
        name=pipeline.name,
        environment=environment,
        recipe=as_json(pipeline.deployed.per_row),
        **values,
    )


def seal(tx: Transaction, batch_id: int) -> None:
    """Let a batch take no more calls, and make it due to be sent."""
    tx.run(sql("seal"), id=batch_id)


def delete_if_empty(tx: Transaction, batch_id: int) -> None:
    tx.run(sql("delete_if_empty"), id=batch_id)


def room_in_window(tx: Transaction, backfill_id: int) -> int | None:
    """Return how many more calls a backfill may have in batches, or None if there is no limit."""
    room: int | None = tx.value(sql("room_in_window"), backfill_id=backfill_id)
    return None if room is None else max(0, room)


def await_oldest(tx: Transaction, backfill_id: int) -> int | None:
    """Make a backfill wait for the end of its oldest batch, and return that batch's id if it has a batch."""
    batch_id: int | None = tx.value(sql("await_oldest"), backfill_id=backfill_id)
    return batch_id


def count_parked(tx: Transaction, backfill_id: int, grains_by_batch: Mapping[int, int]) -> None:
    """Add to the batches' counts of parked grains. At MAX_PARKED in all, the backfill waits for these batches."""
    tx.run(sql("count_parked"), backfill_id=backfill_id, counts=as_json(grains_by_batch), max_parked=MAX_PARKED)


def leased(tx: Transaction, lease: Lease) -> Batch | None:
    return tx.first(Batch, sql("leased"), lease_id=lease.id)


def poll_after(tx: Transaction, batch_id: int, seconds: float) -> None:
    tx.run(sql("poll_after"), id=batch_id, seconds=seconds)


def add_collected(tx: Transaction, batch_id: int, seconds: float) -> None:
    """Have the provider's files of a batch deleted after this long. Call it before the batch ends."""
    tx.run(sql("add_collected"), id=batch_id, seconds=seconds)


def poll_now(tx: Transaction, pipeline_id: int) -> None:
    """Make a pipeline's batches due, after a change that may mean that they are no longer wanted."""
    tx.run(sql("poll_now"), id=pipeline_id)


def note_sending(tx: Transaction, batch_id: int, upload_id: str | None) -> bool:
    """Return whether the batch still exists."""
    return bool(tx.value(sql("note_sending"), id=batch_id, upload_id=upload_id))


def stop_sending(tx: Transaction, environment: str) -> list[Outstanding]:
    """Delete the batches that have not been sent, and return those that this environment has sent."""
    tx.run(sql("delete_unsent"))
    return tx.all(Outstanding, sql("outstanding"), environment=environment)


def note_missed(tx: Transaction, batch_id: int) -> None:
    tx.run(sql("note_missed"), id=batch_id)


def note_out(tx: Transaction, batch_id: int, remote_id: str) -> None:
    tx.run(sql("note_out"), id=batch_id, remote_id=remote_id)


def known_remote_ids(tx: Transaction) -> set[str]:
    return set(tx.column(sql("remote_ids")))


def delete(tx: Transaction, batch_id: int) -> None:
    """Delete a batch, after waiting for the transactions that are adding calls to it or parking grains on it."""
    tx.run(sql("delete"), id=batch_id)


def trace_filling(tx: Transaction) -> None:
    """After a failover, have the batches that were being filled looked for at their providers before they are sent.

    The commit that recorded their sending may have been lost.
    """
    tx.run(sql("trace_filling"))


def release_restored(tx: Transaction, pipeline_id: int | None) -> None:
    """Let a restored copy poll the batches that it came with, for one pipeline or for all."""
    tx.run(sql("release_restored"), id=pipeline_id)


def delete_filling(tx: Transaction, batch_ids: Sequence[int], age: timedelta | None) -> list[int]:
    """Delete the unsent batches among these and among those older than `age`, and return their ids."""
    return tx.column(sql("delete_filling"), ids=list(batch_ids), age=age)
