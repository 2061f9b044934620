"""Stores rows in Rowmill's schema without depending on the application's types, and restores those types on reading.

A column with one of the application's types or collations would keep the application from dropping that type or
collation. So such a column is stored with a built-in type, and its comment names the original.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.db.statements import comma_separated, literal, quoted

# The start of the name of each table that `create_table` is used for. The comments of other tables name no types.
DATASET_PREFIX = "rowmill.data_"

_COLLATE = " COLLATE "
_COLUMNS = """
SELECT attname::text AS name, format_type(atttypid, atttypmod) AS type, col_description(attrelid, attnum) AS comment,
       CASE WHEN attcollation >= 16384 THEN attcollation::regcollation::text END AS collation
FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class _Column(Struct, frozen=True):
    name: str
    type: str
    # Set only if the collation belongs to the application.
    collation: str | None
    comment: str | None


def create_table(tx: Transaction, table: str, query: str, *, unlogged: bool = False) -> int:
    """Create a table of the query's rows, with only built-in types and collations. Return the number of rows."""
    create = f"CREATE UNLOGGED TABLE {table}" if unlogged else f"CREATE TABLE {table}"
    tx.script(f"{create} AS {query} WITH NO DATA")
    columns = tx.all(_Column, _COLUMNS, table=table)
    stored_types = Catalog(tx).stored_types({column.name: column.type for column in columns})
    casts, comments = {}, []
    for column in columns:
        original, stored = column.type, stored_types[column.name]
        if column.collation:
            original, stored = original + _COLLATE + column.collation, stored + _COLLATE + '"default"'
        if original != stored:
            casts[column.name] = stored
            comments.append(f"COMMENT ON COLUMN {table}.{quoted(column.name)} IS {literal(original)}")
    tx.script(f"DROP TABLE {table}")
    rows = tx.connection.execute(f"{create} AS SELECT {casting(stored_types, casts)} FROM ({query}) q").rowcount
    if comments:
        tx.script(";".join(comments))
    return rows


def with_original_types(tx: Transaction, table: str) -> str | None:
    """A query that casts a dataset's columns back to the types that still exist, or None if no column needs a cast."""
    if not table.startswith(DATASET_PREFIX):
        return None
    columns = tx.all(_Column, _COLUMNS, table=table)
    casts = {column.name: column.comment for column in columns if column.comment and _exists(tx, column.comment)}
    return f"SELECT {casting([column.name for column in columns], casts)} FROM {table}" if casts else None


def _exists(tx: Transaction, original: str) -> bool:
    type_, _, collation = original.partition(_COLLATE)
    if collation and not tx.value("SELECT to_regcollation(%(name)s)", name=collation):
        return False
    return Catalog(tx).type_named(type_) is not None


def casting(columns: Iterable[str], types: Mapping[str, str]) -> str:
    """A select list of the columns, with a cast for each column that `types` names."""
    return comma_separated(
        f"{quoted(name)}::{types[name]} AS {quoted(name)}" if name in types else quoted(name) for name in columns
    )
