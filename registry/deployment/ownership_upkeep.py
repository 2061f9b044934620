"""Keeping owners, policies and grants correct as the database changes, including for disabled pipelines."""

import logging
import time
from collections.abc import Callable
from functools import partial

from registry.db.database import Database, Transaction
from registry.db.errors import is_outage, loggable
from registry.db.names import TableName
from registry.db.statements import Statements
from registry.errors import Busy, RowmillError
from registry.kinds import registered
from registry.ownership import backups, created_tables, owners, roles
from registry.ownership.sources import Sources
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[roles.sql])
log = logging.getLogger(__name__)

# A GRANT on a table, or of a role, changes who may read the schema rowmill. It is noticed within this time.
_GRANTS_SECONDS = 60


class Upkeep:
    """Beat's periodic check. It costs one query while no policy and no view changes."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._digest: str | None = None
        self._grants_due = 0.0

    def check(self) -> None:
        with self._db.transaction(bulk=True) as tx:
            digest = tx.value(sql("digest"))
        if digest != self._digest and not protect_tables(self._db, seconds=0):
            self._digest = digest
        if time.monotonic() >= self._grants_due:
            with self._db.transaction(bulk=True) as tx:
                backups.update_grants(tx)
            self._grants_due = time.monotonic() + _GRANTS_SECONDS


def after_migration(db: Database) -> None:
    """Set the owner, policy and grants of every table that Rowmill created.

    Raises Busy if a table stays locked. Running it again continues where it stopped.
    """
    with db.transaction() as tx:
        if tx.value("SHOW transaction_read_only") == "on":
            return
    db.retry_on_lock(backups.update_grants, bulk=True)
    digest = None
    # A table that has just been protected may be the source of another.
    while digest != (digest := db.retry_on_lock(lambda tx: tx.value(sql("digest")), bulk=True)):
        if busy := protect_tables(db, seconds=10):
            raise Busy(
                f"the schema is up to date, but another transaction keeps {busy[0]} locked, so its owner and its"
                " row-level security are not set yet; run `rowmill migrate` again when that has ended"
            )
    _hand_over_remaining_tables(db)
    db.retry_on_lock(backups.update_grants, bulk=True)


def protect_tables(db: Database, *, seconds: float) -> list[str]:
    """Set each written table's owner and policy in its own transaction. Returns the tables that stayed locked."""
    with db.transaction(bulk=True) as tx:
        written = tx.tuples(sql("written_tables"))
    return [
        str(TableName.parse(table))
        for pipeline_id, table in written
        if not _attempt(db, table, partial(_protect, pipeline_id=pipeline_id, table=table), seconds)
    ]


def _attempt(db: Database, table: str, work: Callable[[Transaction], None], seconds: float) -> bool:
    """Run `work`, and return False if the table stayed locked.

    Any other error is only logged, so that a fault with one table does not leave the others unprotected.
    """
    try:
        db.retry_on_lock(work, seconds=seconds)
    except Busy:
        return False
    except Exception as error:
        if is_outage(error):
            raise
        log.error("cannot set a table's owner and policy", extra={"table": table, "error": loggable(error)})
    return True


def _protect(tx: Transaction, pipeline_id: int, table: str) -> None:
    pipeline = pipelines.by_id(tx, pipeline_id, lock=True)
    if pipeline and pipeline.plan:
        created_tables.protect_target(tx, pipeline.id, pipeline.plan)
    elif pipeline and pipeline.workflow:
        name = TableName.parse(table)
        reads = [] if tx.value(sql("has_lineage"), table=table) else _declared_sources(tx, pipeline, name)
        created_tables.protect_output(tx, name, reads)


def _declared_sources(tx: Transaction, pipeline: Pipeline, table: TableName) -> list[TableName]:
    """The tables that `table` is built from according to the declaration, for use until a run records them."""
    kind = registered.load_run_kind(pipeline.kind)
    return kind.sources_of(tx, kind.parse(pipelines.version(tx, pipeline, pipeline.generation)), table)


def _hand_over_remaining_tables(db: Database) -> None:
    """Give an owner to loaded tables and to the tables of deleted pipelines.

    Their sources are unknown, so the new owner must be a role that can read all of the application's tables.
    """
    with db.transaction(bulk=True) as tx:
        everything = Sources(backups.application_tables(tx), [], are_all_there=True)
        tables = [TableName(*row) for row in tx.tuples(sql("left_with_the_fleet"))]
    for table in tables:
        if not _attempt(db, table.sql, partial(owners.hand_over, table=table, sources=everything), 10):
            raise RowmillError(f"another transaction keeps {table} locked; run `rowmill migrate` again when it ends")
