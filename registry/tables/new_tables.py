"""Stages the rows of a table that does not exist yet in the table that will become it, so they are written once.

No other session sees that table before the run commits. The sandbox's role may insert into it only through a temporary
view, and only while the table's own SELECT runs.
"""

from collections.abc import Mapping
from dataclasses import replace
from uuid import uuid4

from registry.db.catalog import Catalog
from registry.db.names import TableName
from registry.languages.sql.selects import Select
from registry.tables import outputs
from registry.tables.workspace import Staged, Workspace
from registry.tables.writes import TableWrite

# Logical decoding would report the rows under the name that the table has while they are written.
_IS_DECODED = "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())"
_HAS_OWN_COLLATION = """
SELECT EXISTS (SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
               WHERE attrelid = %(table)s::regclass AND attcollation <> typcollation)
"""


def stage(
    space: Workspace, write: TableWrite, select: Select, relations: Mapping[TableName, str], *, is_read: bool
) -> Staged | None:
    """Stage the rows in the future table. Returns None if they should be staged in a temporary table as usual.

    `is_read` says whether later SELECTs read the rows.
    """
    tx, catalog = space.tx, Catalog(space.tx)
    if write.predicates or catalog.facts(write.table):
        return None
    name = outputs.qualified(tx, write.table)
    if not catalog.may_create_in(name.schema or "") or tx.value(_IS_DECODED):
        return None
    if is_read and not space.sandbox.may_use_schema(tx, name.schema or ""):
        return None
    empty = space.select(select, relations, max_rows=0)
    columns = empty.columns
    # The table has the default collation, and later SELECTs must see a column's own, as they do in every other run.
    if is_read and tx.value(_HAS_OWN_COLLATION, table=empty.table):
        return None
    # An INSERT never uses parallel workers, which may save more time than a second write takes.
    if not columns or catalog.stored_types(columns) != columns or space.is_parallel(select, relations):
        return None
    table = TableName(name.schema, f"rowmill_new_{uuid4().hex}")
    outputs.create(tx, table, columns)
    return replace(space.select_into(table.sql, select, relations), is_future_table=True)
