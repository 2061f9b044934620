"""Describes how rows are written to a table, and how many rows a write touched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from registry.db.names import TableName
from registry.errors import counted

if TYPE_CHECKING:
    # Short commands import this module, and need not load the SQL parser.
    from registry.languages.sql.selects import Select

Mode = Literal["append", "overwrite", "merge", "replace_partitions"]
# How much a run may rebuild. A full refresh rebuilds the "rows". A full refresh that gives only part of the rows may
# change the "columns", and keeps the other rows.
RefreshScope = Literal["no", "columns", "rows"]


@dataclass(frozen=True)
class TableWrite:
    """Where and how staged rows are written."""

    table: TableName
    mode: Mode
    key: Sequence[str] = ()
    partition_by: Sequence[str] = ()
    # Both have the form `SELECT (predicate)`. `where` selects the rows that an overwrite replaces, and `on` pairs the
    # rows of a merge.
    where: "Select | None" = None
    on: "Select | None" = None
    # Whether the table's name depends on a run's values.
    is_dynamic: bool = False
    # Whether the types were inferred from a file's values, so that the next file may have other types.
    types_may_vary: bool = False
    # The tables of this database from which the rows come.
    sources: Sequence[TableName] = ()

    @property
    def gives_every_row(self) -> bool:
        return not self.where and self.mode != "replace_partitions"

    @property
    def replaces_every_row(self) -> bool:
        return self.mode == "overwrite" and not self.where

    @property
    def predicates(self) -> list["Select"]:
        return [select for select in (self.where, self.on) if select]


class Written(Struct, frozen=True):
    """The rows that a write has touched."""

    # Inserted or changed.
    stored: int
    removed: int
    total: int

    @classmethod
    def by_key(cls, stored: int, removed: int = 0) -> "Written":
        return cls(stored, removed, stored + removed)

    @classmethod
    def by_replacing(cls, stored: int, removed: int) -> "Written":
        """In the total, a row that takes the place of a removed row counts once, as a changed row does."""
        return cls(stored, removed, max(stored, removed))

    def figures(self, *, is_dry: bool = False) -> dict[str, int]:
        if is_dry:
            return {"rows_to_write": self.total, "rows_to_remove": self.removed}
        return {"rows_written": self.total, "rows_removed": self.removed}

    def log_line(self, *, is_dry: bool = False) -> str:
        verbs = "would insert, change or remove" if is_dry else "inserted, changed or removed"
        return f"{verbs} {counted(self.total)}: {self.stored:,} inserted or changed, {self.removed:,} removed"
