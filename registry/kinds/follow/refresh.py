"""One step of a refresh: poll the cursor, check the target, have the transform write one batch, and write back.

Each part runs in its own transaction, under the pipeline's single refresh lease.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from registry.capture import catalog_digests, target_triggers
from registry.db.database import Database, Transaction
from registry.db.statements import comma_separated, literal
from registry.kinds.follow.write_back import Copier
from registry.ownership import owners
from registry.queue import breaker, scans, target_checks
from registry.state import counters, leases, pipelines, progress
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms.registered import transform_of
from registry.transforms.transform import Refreshed


class RefreshOutdated(Exception):
    """The lease, the plan or the catalog has changed since the step began."""


def _application_name(holder: str) -> str:
    """The name under which a worker's refreshes appear in pg_stat_activity."""
    return f"rowmill refresh {holder}"


def cancel_statements(tx: Transaction, holder: str) -> None:
    """Cancel the statements that a worker's refreshes are running."""
    statement = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = %(name)s"
    tx.run(statement, name=_application_name(holder))


def step(db: Database, holder: str, lease: Lease, pipeline: Pipeline) -> bool:
    """Run one step, and return whether there is more to do. Raises RefreshOutdated or RefreshFailed."""
    plan, refreshed = pipeline.deployed, Refreshed()
    if plan.cursor:
        with _fenced_transaction(db, holder, lease, pipeline) as tx, tx.reading_whole_tables():
            scans.poll_cursor(tx, pipeline, plan.cursor)
            pipeline = pipelines.by_id(tx, pipeline.id) or pipeline
    if plan.checks_target:
        with _fenced_transaction(db, holder, lease, pipeline) as tx, tx.reading_whole_tables():
            target_checks.check_if_due(tx, pipeline)
    if plan.recipe.is_computed_in_sql:
        transform = transform_of(plan)
        with _fenced_transaction(db, holder, lease, pipeline, one_snapshot=transform.needs_one_snapshot) as tx:
            refreshed = transform.refresh(tx, pipeline, lease)
    fenced = partial(_fenced_transaction, db, holder, lease, pipeline)
    has_more_to_copy = bool(plan.write_back) and Copier(db, pipeline, fenced).copy_page()
    if pipeline.pause_cause == "statement" or plan.recipe.is_computed_in_sql:
        with db.transaction() as tx:
            if pipeline.pause_cause == "statement":
                breaker.close(tx, pipeline)
            progress.note_refresh(tx, pipeline.id, written=refreshed.written, has_more=refreshed.has_more)
            counters.add(tx, pipeline.id, {"rows_written": refreshed.written})
    return refreshed.has_more or has_more_to_copy


@contextmanager
def _fenced_transaction(
    db: Database, holder: str, lease: Lease, pipeline: Pipeline, *, one_snapshot: bool = False
) -> Iterator[Transaction]:
    """A transaction that has checked that the lease is still held, and that the plan is still current."""
    plan = pipeline.deployed
    statements = [
        f"SET LOCAL statement_timeout = {round(db.settings.sql_timeout_seconds * 1000)}",
        # Otherwise the statement of a worker that has been killed would run to its end, and keep its lease.
        "SET LOCAL client_connection_check_interval = 1000",
        f"SET LOCAL application_name = {literal(_application_name(holder))}",
        # A deferred constraint would fail the commit, where the failing row cannot be found.
        "SET CONSTRAINTS ALL IMMEDIATE",
        target_triggers.as_own_write(pipeline.id),
    ]
    if one_snapshot:
        statements.insert(0, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        # To an older snapshot, a table that is truncated meanwhile looks empty.
        statements.append(f"LOCK {comma_separated([*plan.tables_with_triggers, plan.target])} IN ACCESS SHARE MODE")
    with db.transaction() as tx:
        if plan.recipe.is_computed_in_sql:
            owners.lock_for_writing(tx, plan.target, statements)
        else:
            tx.script(";".join(statements))
        if not leases.fence(tx, [lease]) or not catalog_digests.is_current(tx, pipeline):
            raise RefreshOutdated
        yield tx
