"""Rows between the steps of a job. They are tables in Rowmill's schema, so that they outlive a worker."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import psycopg
from msgspec import Struct

from registry.db import publications
from registry.db.catalog import Catalog
from registry.db.database import Database, Transaction
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.ownership import backups
from registry.runs import dataset_views
from registry.runs.steps import Dataset

sql = Statements(__file__)

_COLLATE = " COLLATE "
_COLUMNS = """
SELECT attname::text AS name, format_type(atttypid, atttypmod) AS type, col_description(attrelid, attnum) AS comment,
       CASE WHEN attcollation >= 16384 THEN attcollation::regcollation::text END AS collation
FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class _Column(Struct, frozen=True):
    name: str
    type: str
    # Set only for a collation of the application's.
    collation: str | None
    comment: str | None


def create(tx: Transaction, run_id: int, query: str) -> Dataset:
    """The rows of a query of Rowmill's own, with a digest that does not depend on their order."""
    dataset_id = tx.value(sql("register"), run=run_id)
    table = f"rowmill.data_{dataset_id}"
    if publications.has_new_tables_of_rowmill(tx):
        _create(tx, "UNLOGGED TABLE", table, query)
        dataset_views.replace_with_view(tx, dataset_id, table)
    else:
        _create(tx, "TABLE", table, query)
    backups.grant_new_table(tx, table)
    ((rows, digest),) = tx.tuples(sql("digest", table=table))
    return Dataset(table, rows, digest)


def _create(tx: Transaction, kind: str, table: str, query: str) -> None:
    """A column with a type or a collation of the application's would keep the application from dropping that.

    So the column gets a built-in one, and its comment names the original.
    """
    tx.script(f"CREATE {kind} {table} AS {query} WITH NO DATA")
    columns = tx.all(_Column, _COLUMNS, table=table)
    stored = Catalog(tx).stored_types({column.name: column.type for column in columns})
    casts, comments = {}, []
    for column in columns:
        own, plain = column.type, stored[column.name]
        if column.collation:
            own, plain = own + _COLLATE + column.collation, plain + _COLLATE + '"default"'
        if own != plain:
            casts[column.name] = plain
            comments.append(f"COMMENT ON COLUMN {table}.{quoted(column.name)} IS {literal(own)}")
    create = f"CREATE {kind} {table} AS SELECT {casting(stored, casts)} FROM ({query}) q"
    tx.script(";".join([f"DROP TABLE {table}", create, *comments]))


def with_own_types(tx: Transaction, table: str) -> str | None:
    """A query that gives a dataset's columns their types back, as far as those still exist. None if none needs it."""
    if not table.startswith("rowmill.data_"):
        return None
    columns = tx.all(_Column, _COLUMNS, table=table)
    casts = {column.name: column.comment for column in columns if column.comment and _exists(tx, column.comment)}
    return f"SELECT {casting([column.name for column in columns], casts)} FROM {table}" if casts else None


def _exists(tx: Transaction, own_type: str) -> bool:
    type_, _, collation = own_type.partition(_COLLATE)
    if collation and not tx.value("SELECT to_regcollation(%(name)s)", name=collation):
        return False
    return Catalog(tx).type_named(type_) is not None


def casting(columns: Iterable[str], types: Mapping[str, str]) -> str:
    """A select list of the columns, in which those that `types` names are cast."""
    return comma_separated(
        f"{quoted(name)}::{types[name]} AS {quoted(name)}" if name in types else quoted(name) for name in columns
    )


def sweep(db: Database) -> None:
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
                # A subscriber that has yet to copy the table would look for it for ever, so it is dropped later.
                tx.script(f"TRUNCATE rowmill.data_{dataset_id}")
