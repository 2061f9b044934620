"""One step of a refresh: a poll of the cursor, then one batch, each in a transaction under the pipeline's one lease."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from registry.capture import catalog_digests, target_triggers
from registry.db.database import Database, Transaction
from registry.db.statements import Statements, comma_separated, literal
from registry.ownership import owners
from registry.plans.plan import Formulas, Grouping, Rollup
from registry.queue import backfill_pages, backfills, breaker, chunks, scans, settlement, target_checks
from registry.queue.groups.members import GroupReader
from registry.queue.outcomes import Leave, Outcome, Remove, Write
from registry.queue.rows import GrainRow
from registry.state import counters, leases, pipeline_updates, pipelines, progress
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms.formulas.writer import FormulaWriter, is_unskipped
from registry.transforms.rollup.writer import RollupWriter

sql = Statements(__file__)


class LeaseLost(Exception):
    """The lease, the plan or the catalog is no longer what the step began with."""


class Done(NamedTuple):
    written: int
    has_more: bool


def application_name(holder: str) -> str:
    """By which a refresh shows in pg_stat_activity."""
    return f"rowmill refresh {holder}"


def step(db: Database, holder: str, lease: Lease, pipeline: Pipeline) -> bool:
    """Returns whether there is more to do."""
    plan, done = pipeline.deployed, Done(0, False)
    if plan.cursor:
        with _guarded(db, holder, lease, pipeline) as tx, tx.reading_whole_tables():
            scans.poll_cursor(tx, pipeline, plan.cursor)
            pipeline = pipelines.by_id(tx, pipeline.id) or pipeline
    if plan.checks_target:
        with _guarded(db, holder, lease, pipeline) as tx, tx.reading_whole_tables():
            target_checks.check_if_due(tx, pipeline)
    if isinstance(plan.recipe, Rollup):
        with _guarded(db, holder, lease, pipeline, one_snapshot=True) as tx:
            done = _roll_up(tx, pipeline, plan.recipe)
    elif isinstance(plan.recipe, Formulas):
        with _guarded(db, holder, lease, pipeline) as tx:
            writer = FormulaWriter(tx, pipeline, plan.recipe)
            done = _groups(tx, pipeline, plan.group, writer, lease) if plan.group else _rows(tx, pipeline, writer)
    if pipeline.pause_cause == "statement" or not plan.calls_a_model:
        with db.transaction() as tx:
            if pipeline.pause_cause == "statement":
                breaker.close(tx, pipeline)
            progress.note_refresh(tx, pipeline.id, written=done.written, has_more=done.has_more)
            counters.add(tx, pipeline.id, {"rows_written": done.written})
    return done.has_more


@contextmanager
def _guarded(
    db: Database, holder: str, lease: Lease, pipeline: Pipeline, *, one_snapshot: bool = False
) -> Iterator[Transaction]:
    plan = pipeline.deployed
    statements = ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"] * one_snapshot + [
        f"SET LOCAL statement_timeout = {round(db.settings.sql_timeout_seconds * 1000)}",
        # Otherwise the statement of a worker that has been killed would run to its end, and keep its lease.
        "SET LOCAL client_connection_check_interval = 1000",
        f"SET LOCAL application_name = {literal(application_name(holder))}",
        # A deferred constraint would fail the commit, where no row can be blamed.
        "SET CONSTRAINTS ALL IMMEDIATE",
        target_triggers.as_own_write(pipeline.id),
    ]
    if one_snapshot:
        # To an older snapshot, a table that is truncated meanwhile looks empty.
        statements.append(f"LOCK {comma_separated([*plan.tables_with_triggers, plan.target])} IN ACCESS SHARE MODE")
    with db.transaction() as tx:
        if plan.calls_a_model:
            tx.script(";".join(statements))
        else:
            owners.lock_for_writing(tx, plan.target, statements)
        if not leases.fence(tx, [lease]) or not catalog_digests.is_current(tx, pipeline):
            raise LeaseLost
        yield tx


def _next_runs(tx: Transaction, pipeline: Pipeline) -> list[backfills.Backfill]:
    return tx.all(backfills.Backfill, sql("next_run"), id=pipeline.id)


def _roll_up(tx: Transaction, pipeline: Pipeline, rollup: Rollup) -> Done:
    runs = _next_runs(tx, pipeline)
    if not runs and not scans.has_changes_due(tx, pipeline):
        return Done(0, False)
    is_requested = any(run.kind == "requested" for run in runs)
    has_checksum = pipeline.deployed.checks_target
    whole = bool(runs) or (has_checksum and not target_checks.matches_checksum(tx, pipeline))
    written = RollupWriter(tx, pipeline, rollup).refresh(whole=whole, is_requested=is_requested)
    if has_checksum:
        target_checks.store_checksum(tx, pipeline)
    for run in runs:
        backfills.record_page(tx, run, "marked", None, written)
        backfills.finish_served(tx)
    return Done(written, False)


def _rows(tx: Transaction, pipeline: Pipeline, writer: FormulaWriter) -> Done:
    """A page of the log and a page of a walk, so that neither waits for the other to end."""
    plan = pipeline.deployed
    changed, has_more, needs_reconcile = writer.take_changes(scans.horizon(pipeline))
    written = writer.write_grains(changed) if changed else 0
    if needs_reconcile:
        pipeline_updates.request_reconcile(tx, pipeline.id)
    for run in _next_runs(tx, pipeline)[:1]:
        wanted = backfill_pages.window(plan, run) if run.kind == "requested" else is_unskipped(pipeline)
        order = [part.type for part in plan.key]
        rows, last = writer.write_page(
            run.position.after if run.position and run.position.order == order else None, wanted
        )
        estimate = backfill_pages.rough_total(tx, plan, wanted) if run.total is None and last else None
        backfills.record_page(
            tx,
            run,
            "source" if last else "marked",
            backfills.BackfillPosition(order, last) if last else None,
            rows,
            estimate,
        )
        if last:
            # A page and its position are lost together, and the last page's commit makes all before it durable.
            tx.script("SET LOCAL synchronous_commit = off")
        else:
            backfills.finish_served(tx)
        written, has_more = written + rows, True
    return Done(written, has_more or needs_reconcile)


def _groups(tx: Transaction, pipeline: Pipeline, group: Grouping, writer: FormulaWriter, lease: Lease) -> Done:
    """Groups come through the ledger, which knows when they are ready. Their claims never outlast this transaction."""
    most = pipeline.deployed.limits.rows_per_scan
    claims = chunks.claim(tx, pipeline.id, lease, chunks.queue_state(tx, pipeline.id), most, suspects=False)
    if not claims:
        return Done(0, False)
    found = GroupReader(pipeline, group, max_members=1).read(tx, claims, total_bytes=2**31, row_bytes=2**31)
    ended: list[Outcome] = []
    for claim, selected in zip(claims, found, strict=True):
        row = GrainRow._make(selected[: len(GrainRow._fields)])
        if row.size is None:
            ended.append(Remove(claim))
        elif row.is_skipped and claim.force == "none":
            ended.append(Leave(claim))
        else:
            ended.append(row.deferral or Write(claim, "", [], False))
    served = [outcome.claim.grain for outcome in ended if isinstance(outcome, Write | Remove)]
    with tx.reading_whole_tables(not group.is_indexed):
        written = writer.write_grains(served)
    settlement.settle(tx, pipeline, ended)
    return Done(written, len(claims) == most)
