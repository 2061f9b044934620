"""The table `groups`, which decides when each group is evaluated.

A scan records activity on a group instead of marking it. Each row stores the times at which the group's conditions will
hold, and the table derives `due_at` from them. Finding the due groups is then one index range.
"""

from collections.abc import Sequence
from datetime import timedelta

from registry.capture import changes
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated
from registry.plans import grains, images
from registry.plans.plan import Grouping, Plan
from registry.queue import lookup_edits, pending
from registry.queue.outcomes import Dead, Defer, Keep, Leave, Outcome, Remove, Write

sql = Statements(__file__, uses=[changes.sql, pending.sql])


def _conditions(group: Grouping) -> dict[str, object]:
    def interval(seconds: float | None) -> timedelta | None:
        return timedelta(seconds=seconds) if seconds else None

    return {
        "idle": interval(group.idle_seconds),
        "staleness": interval(group.staleness_seconds),
        "ceiling": group.cost_ceiling,
    }


def scan(tx: Transaction, pipeline_id: int, plan: Plan, group: Grouping, through: int, rows: int) -> tuple[bool, bool]:
    """Record the activity in one page of the log. Returns whether the page was full, and whether to reconcile."""

    def signals(image: str) -> str:
        row = comma_separated(images.logged_row(group.signal_reads, image))
        return (
            f"(SELECT {group.signal} FROM (SELECT {row}) s WHERE {image} IS NOT NULL) IS TRUE"
            if group.signal
            else "false"
        )

    by_row = plan.by_row
    that_row = grains.has_grain(by_row, "source", "row_after")
    is_member = f"EXISTS (SELECT FROM {plan.rows} s WHERE {that_row} AND {grains.eligible(plan)} OFFSET 0)"
    statement = sql(
        "scan",
        source=plan.rows,
        **lookup_edits.scan_pieces(pipeline_id, plan),
        row_before=grains.grain_of_image(by_row, "before"),
        row_after=grains.grain_of_image(by_row, "after"),
        grain_before=grains.grain_of_image(plan, "before"),
        grain_after=grains.grain_of_image(plan, "after"),
        grain_in_target=grains.grain_of_image(plan, "image"),
        signals_before=signals("before"),
        signals_after=signals("after"),
        is_member=is_member if plan.filter or plan.joins or plan.sample_fraction < 1 else "true",
        in_group=grains.has_grain(plan, "source", "touched.grain"),
        eligible=grains.eligible(plan),
    )
    with tx.reading_whole_tables(not group.is_indexed):
        ((is_full, needs_reconcile),) = tx.tuples(
            statement, id=pipeline_id, through=through, rows=rows, **_conditions(group)
        )
    return is_full, needs_reconcile


def release(tx: Transaction, pipeline_id: int, rows: int) -> int:
    """Mark up to this many of the groups that are due. The pipeline must be locked."""
    return tx.run(sql("release"), id=pipeline_id, rows=rows)


def settle(tx: Transaction, pipeline_id: int, group: Grouping, ended: Sequence[Outcome]) -> None:
    """Record the outcomes of claimed groups. Call this before their claims are deleted."""
    served = [
        {"grain": o.claim.grain, "evaluated": isinstance(o, Write | Dead), "has_result": not isinstance(o, Leave)}
        for o in ended
        if isinstance(o, Write | Dead | Keep | Leave)
    ]
    deferred = [
        {
            "grain": o.claim.grain,
            "is_ready": o.is_ready,
            "quiet_since": o.quiet_since,
            "open_since": o.open_since,
            "force": o.claim.force,
            "backfill_id": None if o.claim.live else o.claim.backfill_id,
        }
        for o in ended
        if isinstance(o, Defer)
    ]
    for statement, rows in ("served", served), ("defer", deferred):
        if rows:
            tx.run(sql(statement), id=pipeline_id, rows=as_json(rows), **_conditions(group))
    if emptied := [outcome.claim.grain for outcome in ended if isinstance(outcome, Remove)]:
        tx.run(sql("forget"), id=pipeline_id, grains=as_json(emptied))


def reschedule(tx: Transaction, pipeline_id: int, group: Grouping, earlier: Grouping) -> None:
    """Recompute every group's times if the conditions have changed."""
    if _conditions(group) != _conditions(earlier):
        tx.run(sql("reschedule"), id=pipeline_id, **_conditions(group))


def evaluate_now(tx: Transaction, pipeline_id: int, grain: str) -> None:
    """Put a group at the head of the queue, whatever its conditions say. It is paid for even if it is unchanged."""
    tx.run(sql("reset_conditions"), id=pipeline_id, grain=grain)
    pending.mark_urgent(tx, pipeline_id, grain)


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Delete all of a pipeline's groups."""
    tx.run(sql("purge"), id=pipeline_id)
