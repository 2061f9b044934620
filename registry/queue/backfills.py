"""The table `backfills`. A backfill marks grains that no change has marked.

There are four kinds: a pipeline's first load, a reconciliation of the target with the source, a backfill that an
operator requested, and the rows that a large edit of a looked-up table touches. `backfill_pages` does the marking.
"""

from datetime import date, datetime, timedelta
from typing import Literal

from msgspec import Struct, structs

from registry.capture import repeated_keys
from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements, as_json
from registry.queue import claims, lookup_edits, pending, skipped
from registry.queue.groups import readiness
from registry.queue.outcomes import Force
from registry.state import pipeline_updates
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[pending.sql, readiness.sql])

BackfillKind = Literal["first_load", "reconcile", "requested", "lookup_edit"]
BackfillState = Literal["running", "paused", "done", "failed", "cancelled"]
Phase = Literal["target", "dead_letters", "groups", "source", "marked"]


class BackfillPosition(Struct, frozen=True):
    """Where a backfill continues: its sort order, and the values of the last row that it examined."""

    order: list[str]
    after: list[str]


class Extent(Struct, frozen=True, kw_only=True):
    """Which rows a backfill covers."""

    kind: BackfillKind = "requested"
    first_day: date | None = None
    last_day: date | None = None
    stale_only: bool = False
    row_limit: int | None = None
    force: Force = "none"


class Backfill(Extent, frozen=True, kw_only=True):
    """A row of `backfills`."""

    id: int
    pipeline_id: int
    state: BackfillState
    reason: str | None
    by_batch: bool
    max_nanodollars: int | None
    phase: Phase
    position: BackfillPosition | None
    total: int | None
    marked: int
    started_at: datetime
    finished_at: datetime | None


def start(
    tx: Transaction, pipeline: Pipeline, extent: Extent, *, by_batch: bool = False, max_nanodollars: int | None = None
) -> Backfill:
    """Record a new backfill over this extent, and return it."""
    return tx.one(
        Backfill,
        sql("start"),
        id=pipeline.id,
        name=pipeline.name,
        phase="target" if extent.kind in ("first_load", "reconcile") else "source",
        by_batch=by_batch,
        max_nanodollars=max_nanodollars,
        **structs.asdict(extent),
    )


def has_backfilled(tx: Transaction, pipeline: Pipeline) -> bool:
    return bool(tx.value(sql("has_backfilled"), id=pipeline.id))


def has_first_or_requested(tx: Transaction, pipeline_id: int) -> bool:
    """Whether a first load or a requested backfill is unfinished. A pipeline has one of these at a time."""
    return bool(tx.value(sql("has_first_or_requested"), id=pipeline_id))


def reconcile(tx: Transaction, pipeline: Pipeline) -> None:
    """Have every row of the target compared with the source. A pipeline's first such backfill is its first load."""
    claims.mark_in_flight_again(tx, pipeline.id)
    if not has_backfilled(tx, pipeline):
        start(tx, pipeline, Extent(kind="first_load"))
    elif not tx.run(sql("restart_reconcile"), id=pipeline.id):
        start(tx, pipeline, Extent(kind="reconcile"))


def follow_lookup_edits(tx: Transaction, pipeline: Pipeline) -> bool:
    """Have a backfill mark the rows of the large edits that a scan has set aside. Returns whether one was started."""
    if not pipeline.deployed.lookups or not lookup_edits.any_left(tx, pipeline.id):
        return False
    if tx.run(sql("reopen_lookup_edit"), id=pipeline.id):
        return False
    start(tx, pipeline, Extent(kind="lookup_edit"))
    return True


def skip_history(tx: Transaction, pipeline: Pipeline, *, keeping_changes: bool = False) -> int:
    """Skip the rows that exist now, so that only a change or a requested backfill marks them. Returns their number.

    With `keeping_changes`, a row that has an unprocessed change is not skipped.
    """
    plan = pipeline.deployed
    if not plan.group:
        repeated_keys.require_none(tx, plan)
    pipeline_updates.skip_history(tx, pipeline)
    return skipped.record(tx, pipeline.id, plan, keeping_changes=keeping_changes)


def unmarked(tx: Transaction, pipeline_id: int) -> list[Backfill]:
    """The pipeline's running backfills that have pages left, oldest first."""
    return tx.all(Backfill, sql("unmarked"), id=pipeline_id)


def finish_settled(tx: Transaction) -> None:
    """Finish the backfills whose marks have all been settled."""
    tx.run(sql("finish"))


def record_page(
    tx: Transaction,
    backfill: Backfill,
    phase: Phase,
    position: BackfillPosition | None,
    marked: int,
    estimate: int | None = None,
) -> None:
    """Record a backfill's progress after a page. `estimate` is the number of grains that it has left to mark."""
    values = {"phase": phase, "position": position and as_json(position), "marked": marked, "estimate": estimate}
    tx.run(sql("advance"), id=backfill.id, **values)


def count_more_marks(tx: Transaction, backfill_id: int, rows: int) -> None:
    """Add rows that were marked outside its pages to a backfill's progress."""
    tx.run(sql("count_more_marks"), id=backfill_id, rows=rows)


def by_id(tx: Transaction, backfill_id: int) -> Backfill | None:
    return tx.first(Backfill, "SELECT * FROM rowmill.backfills WHERE id = %(id)s", id=backfill_id)


def locked(tx: Transaction, backfill_id: int) -> Backfill:
    """Read a backfill, and lock it until the transaction ends."""
    return tx.one(Backfill, sql("locked"), id=backfill_id)


def pause(tx: Transaction, backfill_id: int, reason: str) -> None:
    tx.run(sql("set_state"), id=backfill_id, state="paused", reason=reason)


def pause_at_limit(tx: Transaction, backfill_id: int, reason: str) -> None:
    """Pause a running backfill that has reached its `--max-usd`, unless its row is locked."""
    tx.run(sql("pause_at_limit"), id=backfill_id, reason=reason)


def pause_requested(tx: Transaction, pipeline_id: int, reason: str) -> None:
    """Pause the backfills that an operator requested. Without the other kinds, rows would be missed."""
    tx.run(sql("pause_requested"), id=pipeline_id, reason=reason)


def resume(tx: Transaction, backfill_id: int) -> None:
    tx.run(sql("set_state"), id=backfill_id, state="running", reason=None)


def fail(tx: Transaction, backfill_id: int, reason: str) -> None:
    tx.run(sql("fail"), id=backfill_id, reason=reason)


def cancel(tx: Transaction, backfill_id: int) -> None:
    """End a backfill, and drop its marks. Its grains that are in flight are settled as usual."""
    tx.run(sql("cancel"), backfill_id=backfill_id)


def drop_returned_marks(tx: Transaction, pipeline_id: int | None = None) -> None:
    """Drop the marks that were in flight when their backfill was cancelled, and have since been handed back.

    This covers one pipeline or all, and takes the marks off their backfill's count of rows.
    """
    tx.run(sql("drop_returned_marks"), id=pipeline_id)


def set_terms(tx: Transaction, backfill_id: int, *, by_batch: bool = False, max_nanodollars: int | None) -> None:
    """Switch a backfill to batches, or give it a new ceiling. False and None leave a term as it is."""
    tx.run(sql("set_terms"), id=backfill_id, by_batch=by_batch, max_nanodollars=max_nanodollars)


def rewind(tx: Transaction, pipeline_id: int) -> None:
    """Send the unfinished backfills back to the start of their phase. Marking a row twice costs no call."""
    tx.run(sql("rewind"), id=pipeline_id)


def start_over(tx: Transaction, pipeline_id: int) -> None:
    """Have the unfinished backfills mark every row again, after the pipeline's marks have been purged."""
    tx.run(sql("start_over"), id=pipeline_id)


def note_obstacle(tx: Transaction, backfill_id: int, reason: str | None) -> None:
    """Record why a running backfill cannot go on until somebody acts, or with None that it can."""
    tx.run(sql("note_obstacle"), id=backfill_id, reason=reason)


def narrow_batch_window(tx: Transaction, backfill_id: int) -> None:
    """Limit the calls that a backfill may have in batches to half of those that it has now."""
    tx.run(sql("narrow_batch_window"), id=backfill_id)


def widen_batch_window(tx: Transaction, backfill_id: int, calls: int, most: int) -> None:
    """Raise that limit, up to `most`, after the provider has taken a batch of this many calls."""
    tx.run(sql("widen_batch_window"), id=backfill_id, calls=calls, most=most)


def expire(tx: Transaction, age: timedelta) -> int:
    """Delete backfills that ended long ago. Returns how many."""
    return delete_expired(tx, "backfills", "finished_at", age, sql.script("is_unneeded"))
