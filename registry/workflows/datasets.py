"""Rows between the steps of a job. They are tables in Rowmill's schema, so that they outlive a worker."""

from contextlib import suppress

import psycopg

from registry.database import Database, Transaction
from registry.sql import Statements
from registry.workflows.progress import Data

sql = Statements(__file__)


def keep(tx: Transaction, run_id: int, query: str) -> Data:
    """The rows of a query of Rowmill's own, with a digest that does not depend on their order."""
    table = f"rowmill.data_{tx.value(sql('register'), run=run_id)}"
    tx.script(f"CREATE TABLE {table} AS {query}")
    ((rows, digest),) = tx.tuples(sql("digest", table=table))
    return Data(table, rows, digest)


def sweep(db: Database) -> None:
    with db.transaction(bulk=True) as tx:
        unused = tx.column(sql("unused"))
    for dataset_id in unused:
        with suppress(psycopg.errors.LockNotAvailable), db.transaction() as tx:
            tx.script(
                f"DROP TABLE IF EXISTS rowmill.data_{dataset_id}; DELETE FROM rowmill.datasets WHERE id = {dataset_id}"
            )
