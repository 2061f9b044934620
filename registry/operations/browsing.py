"""Listing tables, a target's rows beside their source rows, and the members of a group."""

from typing import Annotated

from msgspec import Struct

from registry.db.database import Database
from registry.db.names import TableName
from registry.db.statements import Statements
from registry.errors import NotFound, RowmillError
from registry.operations import keys, row_filters, row_pages, target_columns, target_rows
from registry.operations.keys import Key
from registry.operations.row_filters import RowMark
from registry.operations.row_pages import RowsPerPage
from registry.operations.target_columns import TargetColumn
from registry.operations.target_rows import TargetRow, Texts
from registry.state import pipelines
from registry.values import Limits

sql = Statements(__file__)

MAX_MEMBERS = 2000
# For all of one reply. Each member gets an equal share.
_MEMBER_CHARACTERS = 20_000_000


class TableInfo(Struct, frozen=True):
    """A table or view, and the pipeline that writes it, if any."""

    name: str
    # Maps each column's name to its type.
    columns: dict[str, str]
    written_by: str | None


class TargetLayout(Struct, frozen=True):
    columns: list[TargetColumn]
    marks: list[RowMark]
    # Whether each row is the result of a group of source rows, which `members` lists.
    has_members: bool
    can_be_redone: bool


class GroupMembers(Struct, frozen=True):
    total: int
    # The newest of them, the oldest first. Each has the source columns that fill the inputs, as text.
    members: list[Texts]


def tables(db: Database) -> list[TableInfo]:
    """List the tables and views that a declaration could name, with their columns."""
    with db.transaction(bulk=True) as tx:
        owners = dict(tx.tuples(sql("writers")))
        catalog_rows = tx.tuples(sql("tables"))
    return [
        TableInfo(
            str(TableName(None if is_visible else schema, name)), columns, owners.get(TableName(schema, name).sql)
        )
        for schema, name, is_visible, columns in catalog_rows
    ]


def layout(db: Database, name: str) -> TargetLayout:
    """Describe a target for review: its columns with their labels, and the marks that its rows can have."""
    with db.transaction() as tx:
        plan = pipelines.named(tx, name).deployed
        columns = target_columns.of(tx, plan)
    return TargetLayout(columns, row_filters.marks_of(plan), plan.group is not None, not plan.recipe.is_computed_in_sql)


def rows(db: Database, name: str, *, after: str | None = None, limit: RowsPerPage = 50) -> list[TargetRow]:
    """List a target's rows beside their source values, by descending key. `after` is the last row's `position`."""
    return row_pages.find(db, name, after=after, limit=limit).rows


def members(
    db: Database, name: str, key: Key, limit: Annotated[int, Limits(ge=1, le=MAX_MEMBERS)] = 200
) -> GroupMembers:
    """Return the newest members of a group that pass the filter, such as the messages of a conversation."""
    characters = _MEMBER_CHARACTERS // limit
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        plan = pipeline.deployed
        if plan.group is None:
            raise RowmillError(f"{name} has no groups: its trigger is not of kind: group")
        grain = keys.grain_of_key(tx, pipeline, key)
        with tx.reading_whole_tables(not plan.group.is_indexed):
            found = target_rows.newest_members(tx, plan, [grain], limit, characters).get(grain)
    if found is None:
        raise NotFound(f"no member of a group {key!r} passes the filter of {name}")
    return GroupMembers(found.total, [target_rows.as_member(plan, member, characters) for member in found.newest])
