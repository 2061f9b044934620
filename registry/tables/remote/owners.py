"""Records which tables of other databases a SQL pipeline owns.

This module is the only writer of `rowmill.remote_outputs`.
"""

from msgspec import Struct, structs

from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements
from registry.errors import RowmillError
from registry.settings.model import Settings
from registry.state import pipelines
from registry.tables.remote.dialect import Shape

sql = Statements(__file__)


class Ownership(Struct, frozen=True):
    pipeline: str
    # An adopted table keeps its own columns, types and key.
    is_adopted: bool
    # The columns that the last run wrote. Rowmill leaves any others alone.
    columns: list[str]


def mark(pipeline: str) -> str:
    """The comment of a table that the pipeline has created.

    It is stored together with the table, whereas the record here commits later and may be lost in a crash.
    """
    return f"Written by the Rowmill pipeline {pipeline}"


def connection_of(tx: Transaction, settings: Settings, table: TableName) -> str | None:
    """The connection that a written table's name starts with, or None for a table of this database.

    A schema of the same name comes first, unless the table was published to the connection before the schema was made.
    """
    if table.schema is None or table.schema not in settings.connections:
        return None
    is_local = Catalog(tx).may_create_in(table.schema) is not None and _find(tx, table) is None
    return None if is_local else table.schema


def claim(tx: Transaction, pipeline: str, table: TableName, shape: Shape | None, *, adopt: bool = False) -> Ownership:
    """Record that the pipeline owns the table, whose `shape` is None if it does not exist.

    Raises RowmillError if another pipeline writes it, or if this one did not create it and may not `adopt` it.
    """
    before = _find(tx, table)
    if before and before.pipeline != pipeline:
        other = pipelines.find(tx, before.pipeline)
        if other and (shape or (other.workflow and str(table) in other.workflow.writes)):
            raise RowmillError(f"{table} is already written by the pipeline {other.name}")
    own = before if before and before.pipeline == pipeline else None
    is_adopted = shape is not None and shape.comment != mark(pipeline)
    if is_adopted and not (adopt or (own and own.is_adopted)):
        raise RowmillError(f"{table} exists, and {pipeline} did not make it; applying with --adopt lets it write there")
    ownership = Ownership(pipeline, is_adopted, own.columns if own and shape else [])
    if ownership != before:
        record(tx, table, ownership)
    return ownership


def record(tx: Transaction, table: TableName, ownership: Ownership) -> None:
    tx.run(sql("record"), connection=table.schema, name=table.name, **structs.asdict(ownership))


def _find(tx: Transaction, table: TableName) -> Ownership | None:
    return tx.first(Ownership, sql("find"), connection=table.schema, name=table.name)
