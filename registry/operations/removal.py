"""Deleting a pipeline, or all of Rowmill. Targets and their rows stay."""

from collections.abc import Callable

from msgspec import Struct

from registry.capture import triggers
from registry.db.database import Database, Transaction
from registry.db.schema import stored_version
from registry.erasure import former_plans
from registry.errors import RowmillError
from registry.kinds.follow import plans
from registry.ownership import created_tables, row_security
from registry.queue import releases
from registry.queue.batches import batches
from registry.queue.batches.batches import Outstanding
from registry.state import audit, pipeline_updates, pipelines
from registry.tables import sandbox


class Deleted(Struct, frozen=True):
    name: str
    deleted: bool


def delete(db: Database, actor: str, name: str) -> Deleted:
    """Remove a pipeline. Its target and the rows in it stay."""

    def work(tx: Transaction) -> int:
        pipelines.lock_registry(tx)
        pipeline = pipelines.locked(tx, name)
        releases.revoke(tx, pipeline.id)
        batches.poll_now(tx, pipeline.id)
        if pipeline.plan:
            former_plans.record(tx, name, pipeline.plan, has_written=pipeline.started_at is not None)
        pipeline_updates.delete(tx, pipeline.id)
        audit.record(tx, actor, name, "delete", generation=pipeline.generation)
        created_tables.release(tx, pipeline)
        triggers.remove(tx, pipeline.id)
        return pipeline.id

    pipeline_id = db.retry_on_lock(work)
    # Emptying a long log takes too long to do while the source is locked.
    db.retry_on_lock(lambda tx: plans.purge_deleted(tx, pipeline_id), bulk=True)
    return Deleted(name, True)


def uninstall(db: Database, actor: str, end_batches: Callable[[list[Outstanding]], None] | None = None) -> list[str]:
    """Delete every pipeline and the schema rowmill. Returns the names of the deleted pipelines.

    `end_batches` gets the batches that are still at providers. If it raises, the schema stays for another attempt.
    """
    with db.transaction() as tx:
        if stored_version(tx) is None:
            raise RowmillError("this database has no rowmill schema")
        if dependents := tx.column(_DEPENDENT_VIEWS):
            raise RowmillError(f"the view {dependents[0]} reads the schema rowmill and would go with it; drop it first")
        names: list[str] = tx.column("SELECT name FROM rowmill.pipelines ORDER BY name")
    # Pipelines are deleted one by one. Dropping the schema first would hold each source's lock while waiting for the
    # next.
    for name in names:
        delete(db, actor, name)
    outstanding = db.retry_on_lock(lambda tx: batches.stop_sending(tx, db.settings.environment))
    if outstanding and end_batches:
        end_batches(outstanding)
    db.retry_on_lock(row_security.remove_all, bulk=True)
    db.retry_on_lock(sandbox.revoke_grants, bulk=True)
    db.retry_on_lock(lambda tx: tx.script("DROP SCHEMA rowmill CASCADE"), bulk=True)
    return names


_DEPENDENT_VIEWS = """
SELECT DISTINCT r.ev_class::regclass::text FROM pg_depend d
JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
JOIN (
    SELECT tableoid AS catalog, oid, relnamespace FROM pg_class
    UNION ALL SELECT tableoid, oid, pronamespace FROM pg_proc
) used ON (used.catalog, used.oid) = (d.refclassid, d.refobjid)
JOIN pg_class dependent ON dependent.oid = r.ev_class
WHERE used.relnamespace = 'rowmill'::regnamespace AND dependent.relnamespace <> used.relnamespace
"""
