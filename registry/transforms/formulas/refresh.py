"""One transaction of a SQL enrichment's refresh: choosing the rows or groups to write, and recording progress."""

from registry.db.database import Transaction
from registry.plans.plan import Grouping
from registry.queue import backfill_pages, backfills, chunks, lookup_edits, pending, scans, settlement
from registry.queue.groups.members import GroupReader
from registry.queue.outcomes import Leave, Outcome, Remove, Write
from registry.queue.rows import GrainRow
from registry.state import pipeline_updates
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms.formulas.writer import FormulaWriter, is_unskipped
from registry.transforms.transform import Refreshed


def refresh_rows(tx: Transaction, pipeline: Pipeline, writer: FormulaWriter) -> Refreshed:
    """Write a page of the log and a page of a backfill, so that neither waits for the other to end."""
    changed, has_more, needs_reconcile = _take_changes(tx, pipeline, writer)
    written = writer.write_grains(changed) if changed else 0
    if needs_reconcile:
        pipeline_updates.request_reconcile(tx, pipeline.id)
    backfills.follow_lookup_edits(tx, pipeline)
    if running := backfills.unmarked(tx, pipeline.id):
        written += _write_backfill_page(tx, pipeline, writer, running[0])
        has_more = True
    return Refreshed(written, has_more or needs_reconcile)


def _take_changes(tx: Transaction, pipeline: Pipeline, writer: FormulaWriter) -> tuple[list[str], bool, bool]:
    """Return the changed grains that are due, whether more are, and whether a reconciling backfill is needed.

    With `settle`, changes go through the queue, and wait there. Without it, they come straight from the log.
    """
    plan = pipeline.deployed
    rows = plan.limits.rows_per_scan
    if plan.settle_seconds:
        has_more, needs_reconcile = scans.scan(tx, pipeline, rows)
    else:
        changed, has_more, needs_reconcile = writer.take_changes(scans.horizon(pipeline))
        # Otherwise the refresh may be for the marks that are left after an edit has removed `settle`.
        if changed:
            return changed, has_more, needs_reconcile
    settled = pending.take_settled(tx, pipeline.id, rows)
    return settled, has_more or len(settled) == rows, needs_reconcile


def _write_backfill_page(
    tx: Transaction, pipeline: Pipeline, writer: FormulaWriter, backfill: backfills.Backfill
) -> int:
    """Write the backfill's next range of keys, and return the rows written."""
    plan = pipeline.deployed
    wanted = backfill_pages.window(plan, backfill) if backfill.kind == "requested" else is_unskipped(pipeline)
    if backfill.kind == "lookup_edit":
        lookup_edits.begin_pass(tx, pipeline.id)
        wanted += f" AND {lookup_edits.refers(pipeline.id, plan)}"
    order = [part.type for part in plan.key]
    rows, last = writer.write_page(
        backfill.position.after if backfill.position and backfill.position.order == order else None, wanted
    )
    estimate = backfill_pages.rough_total(tx, plan, wanted) if backfill.total is None and last else None
    starts_again = backfill.kind == "lookup_edit" and not last and lookup_edits.end_pass(tx, pipeline.id)
    backfills.record_page(
        tx,
        backfill,
        "source" if last or starts_again else "marked",
        backfills.BackfillPosition(order, last) if last else None,
        rows,
        estimate,
    )
    if last:
        # A crash loses a page together with its position. The last page's commit makes all earlier pages durable.
        tx.script("SET LOCAL synchronous_commit = off")
    else:
        backfills.finish_settled(tx)
    return rows


def refresh_groups(
    tx: Transaction, pipeline: Pipeline, group: Grouping, writer: FormulaWriter, lease: Lease
) -> Refreshed:
    """Claim and write the groups that the queue says are ready. The claims end within this transaction."""
    max_groups = pipeline.deployed.limits.rows_per_scan
    claims = chunks.claim(tx, pipeline.id, lease, chunks.queue_state(tx, pipeline.id), max_groups, suspects=False)
    if not claims:
        return Refreshed()
    groups = GroupReader(pipeline, group, max_members=1).read(tx, claims, total_bytes=2**31, row_bytes=2**31)
    outcomes: list[Outcome] = []
    for claim, selected in zip(claims, groups, strict=True):
        row = GrainRow._make(selected[: len(GrainRow._fields)])
        if row.size is None:
            outcomes.append(Remove(claim))
        elif row.is_skipped and claim.force == "none":
            outcomes.append(Leave(claim))
        else:
            outcomes.append(row.deferral(claim) if row.deferral else Write(claim, "", [], False))
    served = [outcome.claim.grain for outcome in outcomes if isinstance(outcome, Write | Remove)]
    with tx.reading_whole_tables(not group.is_indexed):
        written = writer.write_grains(served)
    settlement.settle(tx, pipeline, outcomes)
    return Refreshed(written, len(claims) == max_groups)
