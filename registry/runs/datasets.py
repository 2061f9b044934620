"""The rows that a job's steps pass to each other. They are tables in Rowmill's schema, so they outlive a worker.

While a publication includes that schema, a new table would stop the subscribers. Then the rows go into `dataset_rows`,
which subscribers already have, and the dataset is a view of its part of that table.

This module is the only writer of `rowmill.datasets` and `rowmill.dataset_rows`.
"""

from contextlib import suppress

import psycopg

from registry.db import publications
from registry.db.database import Database, Transaction
from registry.db.statements import Statements, comma_separated, literal
from registry.ownership import backups
from registry.runs.steps import Dataset
from registry.tables import stored_types

sql = Statements(__file__)


def create(tx: Transaction, run_id: int, query: str) -> Dataset:
    """Store the result of a query that Rowmill wrote."""
    dataset_id = tx.value(sql("register"), run=run_id)
    table = f"{stored_types.DATASET_PREFIX}{dataset_id}"
    is_published = publications.has_new_tables_of_rowmill(tx)
    rows = stored_types.create_table(tx, table, query, unlogged=is_published)
    if is_published:
        _replace_with_view(tx, dataset_id, table)
    backups.grant_new_table(tx, table)
    return Dataset(table, rows)


def is_fixed(data: Dataset) -> bool:
    """Whether the rows stay as they are. Otherwise they are a user's table, which may change at any time."""
    return data.table.startswith(stored_types.DATASET_PREFIX)


def digest(tx: Transaction, data: Dataset) -> str | None:
    """Return a digest that does not depend on the order of the rows, or None if they are not fixed.

    Hashing takes longer than storing the rows did, so only the steps that compare rows ask for it.
    """
    if data.digest is None and is_fixed(data):
        return str(tx.value(sql("digest", table=data.table)))
    return data.digest


def _replace_with_view(tx: Transaction, dataset_id: int, table: str) -> None:
    """Replace an unlogged table, which no publication includes, with a view of the same rows, types and comments."""
    columns = tx.tuples(sql("columns"), table=table)
    texts = comma_separated(f"{name}::text" for name, _, _ in columns)
    values = comma_separated(f"texts[{n}]::{type_} AS {name}" for n, (name, type_, _) in enumerate(columns, 1))
    statements = [sql.script("create_view", table=table, values=values, id=str(dataset_id))]
    statements += [f"COMMENT ON COLUMN {table}.{name} IS {literal(text)}" for name, _, text in columns if text]
    tx.script(";".join([sql.script("move_rows", table=table, id=str(dataset_id), texts=texts), *statements]))
    tx.run(sql("note_definition"), id=dataset_id, definition=";".join(statements))


def sweep(db: Database) -> None:
    """Drop the datasets that no unfinished run and no memory refers to."""
    with db.transaction(bulk=True) as tx:
        unused = tx.tuples(sql("unused"))
        is_published = bool(unused) and publications.has_new_tables_of_rowmill(tx)
    for dataset_id, is_view, has_rows in unused:
        with suppress(psycopg.errors.LockNotAvailable), db.transaction(bulk=True) as tx:
            if tx.value(sql("is_being_dumped")):
                return
            if is_view or not is_published:
                tx.script(sql.script("drop", kind="VIEW" if is_view else "TABLE", id=str(dataset_id)))
            elif has_rows:
                # A subscriber that has yet to copy the table would look for it forever, so it is only emptied.
                tx.script(f"TRUNCATE rowmill.data_{dataset_id}")
