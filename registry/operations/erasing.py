"""Erasing a deleted row from everything that Rowmill derived from it or kept of it."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Annotated

import psycopg

from registry.db.catalog import Catalog, CatalogTable
from registry.db.database import Database, Transaction
from registry.db.errors import loggable
from registry.db.names import TableName
from registry.db.retries import retry_on_lock
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.erasure import (
    former_plans,
    kept_versions,
    orphaned_answers,
    queue_rows,
    reach,
    relinking,
    stored_answers,
    targets,
    traces,
)
from registry.erasure.former_plans import Follower
from registry.erasure.reach import Reached, RowKey
from registry.erasure.report import Erased
from registry.errors import NotFound, RowmillError
from registry.operations import keys
from registry.operations.arguments import table_named
from registry.operations.keys import Key
from registry.operations.waiting import Barrier
from registry.queue import scans
from registry.runs import datasets
from registry.state import audit, pipelines, processes
from registry.values import Limits

MAX_SECONDS = 600
_POLL_SECONDS = 0.05
_LOCK_SECONDS = 10


def erase(
    db: Database, actor: str, table: str, key: Key, timeout: Annotated[float, Limits(ge=0, le=MAX_SECONDS)] = 60
) -> Erased:
    """Remove at once all that Rowmill derived from or kept of a row that has been deleted from a table.

    This cannot be undone. It waits up to `timeout` seconds for rollups and for calls in flight. `remaining` lists what
    could not be removed yet; it is safe to call again.
    """
    deadline = time.monotonic() + timeout

    def begin(tx: Transaction) -> tuple[Erased, list[Follower], list[Reached], list[pipelines.Pipeline]]:
        followers = former_plans.followers(tx)
        found = _table(tx, table)
        reached, in_runs, abandoned, unknown = reach.find(
            tx, followers, found.facts.table.sql, _deleted_key(tx, found, followers, key)
        )
        names = [*(each.pipeline.name for each in reached), *(each.name for each in in_runs)]
        report = Erased(str(found.facts.table), list(dict.fromkeys(names)))
        for name in abandoned:
            report.remains(None, f"whatever {TableName.parse(name)} holds of the row; no pipeline writes it any more")
        if unknown:
            report.notes.append(
                f"No known pipeline wrote these targets, so check them yourself: {comma_separated(unknown)}."
            )
        for each in pipelines.every(tx):
            if each.is_unreadable:
                report.remains(each.name, "whatever it holds of the row, since its plan cannot be read")
        written = [table for each in in_runs if each.workflow for table in each.workflow.writes]
        derived = [*(each.plan.target for each in reached), *written, *abandoned]
        kept_versions.report_remaining(tx, [report.table, *derived], report)
        # The audit trail is open to viewers and outlives the row, so it does not get the key.
        audit.record(tx, actor, None, "erase", table=report.table, pipelines=report.pipelines)
        return report, followers, reached, in_runs

    report, followers, reached, in_runs = db.retry_on_lock(begin, bulk=True)
    for each in reached:
        report = _erase_from(db, each, report, deadline)

    def erase_from_runs(tx: Transaction, draft: Erased) -> None:
        for pipeline in in_runs:
            for eraser in traces.RUN_ERASERS:
                eraser(tx, pipeline, draft)

    if in_runs:
        report = _reporting(db, report, erase_from_runs)
        datasets.sweep(db)
    for each in reached:
        _relink(db, each.follower)
    report = _reporting(db, report, lambda tx, draft: stored_answers.erase(tx, followers, reached, draft))
    plans = [plan for each in reached if each.plan.recipe.costs_money for plan in each.plan.for_each_model]
    if providers := sorted({plan.per_row.provider for plan in plans if not plan.per_row.is_local}):
        report.notes.append(f"What was sent to {comma_separated(providers)} is kept there by the provider's own terms.")
    return report


def _table(tx: Transaction, name: str) -> CatalogTable:
    found = Catalog(tx).table(table_named(name))
    if found is None:
        raise NotFound(f"there is no table named {name!r}; name the table that the row was deleted from")
    return found


def _deleted_key(tx: Transaction, table: CatalogTable, followers: Sequence[Follower], key: Key) -> RowKey:
    """Read the key, and check that the table has no such row. It is the pipelines' key, or else the primary key."""
    name = table.facts.table
    declared = {tuple(reach.key_columns(each.plan)) for each in followers if each.plan.source == name.sql} - {()}
    unique = [tuple(index.columns) for index in table.indexes if index.unique]
    candidates = [*declared] if len(declared) == 1 else [*unique, *sorted(declared)]
    columns = next((each for each in candidates if set(each) <= table.attributes.keys()), None)
    if columns is None:
        raise RowmillError(f"{name} has no primary key, and no pipeline names a key for it")
    texts = keys.key_texts(key, columns)
    matches = " AND ".join(f"{escape_percent(quoted(column))} = %(v{n})s" for n, column in enumerate(columns))
    try:
        statement = f"SELECT EXISTS (SELECT FROM {escape_percent(name.sql)} WHERE {matches})"
        is_there = tx.value(statement, **{f"v{n}": text for n, text in enumerate(texts)})
    except (psycopg.DataError, UnicodeError):
        is_there = None
    if is_there is None or None in texts:
        raise RowmillError(f"{key!r} is not a value of the key of {name}, which is ({comma_separated(columns)})")
    if is_there:
        raise RowmillError(f"{name} still has this row, so Rowmill would derive everything again; delete the row first")
    return dict(zip(columns, texts, strict=True))


def _reporting(db: Database, report: Erased, work: Callable[[Transaction, Erased], None]) -> Erased:
    """Run a transaction, and return the report with what its committed attempt has added."""

    def attempt(tx: Transaction) -> Erased:
        work(tx, draft := deepcopy(report))
        return draft

    return db.retry_on_lock(attempt, bulk=True)


def _erase_from(db: Database, reached: Reached, report: Erased, deadline: float) -> Erased:
    pipeline, plan = reached.pipeline, reached.plan

    def work(tx: Transaction, draft: Erased) -> None:
        if not reached.follower.is_former:
            # No scan may mark the grain between the check that its row is gone and the deletion of its mark.
            pipelines.locked(tx, pipeline.name)
        targets.erase(tx, db.settings, reached, draft)
        for eraser in traces.ERASERS:
            eraser(tx, reached, draft)

    is_deployed = reached.follower.has_written and not reached.follower.is_former
    is_rollup = is_deployed and not plan.recipe.is_keyed_by_source
    try:
        is_current = is_deployed and reached.is_mixed_in and _catch_up(db, reached, deadline)
        # A claim that begins later finds the row gone, so it makes no call with it.
        own = [] if reached.own_grain is None else [reached.own_grain]
        is_in_flight = not _wait_until(db, lambda: not _is_claimed(db, reached, own), deadline)
        report = _reporting(db, report, work)
        if is_in_flight or (reached.is_mixed_in and not is_current and _is_claimed(db, reached, reached.grains)):
            report.remains(pipeline.name, "the answer of a call that is in flight; run `erase` again when it has ended")
        if (is_rollup and plan.recipe.keeps_history) or (is_deployed and plan.write_back and reached.is_mixed_in):
            # The first has to rebuild without the row, and the second has to clear the copies of deleted results.
            is_current = _catch_up(db, reached, deadline)
    except (RowmillError, psycopg.IntegrityError, *stored_answers.MISFITS) as error:
        report.remains(pipeline.name, f"its results and its queue, which could not be changed: {loggable(error)}")
        return report
    if is_deployed and reached.is_mixed_in and not is_current and (held := _held_until_current(db, reached)):
        report.remains(pipeline.name, f"{held}, until the pipeline has caught up; run `erase` again after that")
    return report


def _relink(db: Database, follower: Follower) -> None:
    """Link the first release's answers to the rows that exist, so that the erasure spares them."""
    if follower.is_former or not follower.has_written or not orphaned_answers.stores_answers(follower):
        return

    def attempt() -> None:
        with db.transaction(bulk=True) as tx:
            is_needed = orphaned_answers.needs_relinking(tx, follower)
        if is_needed:
            relinking.relink(db, follower.pipeline)

    # If the plan no longer fits its tables, the erasure goes ahead without.
    with suppress(*stored_answers.MISFITS):
        retry_on_lock(attempt, _LOCK_SECONDS, _LOCK_SECONDS)


def _held_until_current(db: Database, reached: Reached) -> str | None:
    """Return what a pipeline that has not caught up may still hold, although its known results are erased."""
    plan = reached.plan
    if not plan.recipe.is_keyed_by_source:
        return f"the row's share of {TableName.parse(plan.target)}, and its logged values"
    if plan.write_back:
        return f"values that were written back to {TableName.parse(plan.source)}"
    with db.transaction() as tx:
        if tx.value(_MAY_HAVE_MISSED, id=reached.pipeline.id, is_member_known=reached.row_grain is not None):
            return "any result that included the row, if that was deleted by a TRUNCATE or in a way that is not logged"
    return None


def _catch_up(db: Database, reached: Reached, deadline: float) -> bool:
    """Wait until the fleet has applied the changes so far, and return whether it has.

    A pipeline that costs nothing is scanned even if it is disabled or on a schedule. No other is made to spend.
    """
    with db.transaction() as tx:
        pipeline = pipelines.locked(tx, reached.pipeline.name)
        if pipeline.hold_reason or pipeline.copy_hold:
            return False
        if pipeline.deployed.recipe.is_computed_in_sql:
            scans.request(tx, pipeline)
        elif not pipeline.enabled or pipeline.schedule or pipeline.paused_at or pipeline.out_of_budget_until(tx.now()):
            return False
    barrier = Barrier.raised(db, pipeline.name)
    return _wait_until(db, lambda: barrier.is_passed(db), deadline)


def _is_claimed(db: Database, reached: Reached, grains: list[str]) -> bool:
    with db.transaction() as tx:
        return queue_rows.is_claimed(tx, reached.pipeline.id, grains)


def _wait_until(db: Database, condition: Callable[[], bool], deadline: float) -> bool:
    """Wait for the fleet to bring a condition about. Returns False if the time is up, or no fleet is running."""
    while not condition():
        with db.transaction() as tx:
            roles = {process.role for process in processes.processes(tx) if process.alive}
        if roles != {"worker", "beat"} or time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


_MAY_HAVE_MISSED = """
SELECT storage_digest IS NULL
    OR EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = p.id AND num_nulls(before, after) = 2)
    OR EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = p.id AND kind = 'reconcile' AND finished_at IS NULL)
    OR NOT %(is_member_known)s AND EXISTS (SELECT FROM rowmill.cursors WHERE pipeline_id = p.id)
FROM rowmill.pipelines p WHERE id = %(id)s
"""
