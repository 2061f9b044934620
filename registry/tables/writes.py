"""The ways in which rows reach a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from registry.db.names import TableName
from registry.errors import counted

if TYPE_CHECKING:
    from registry.languages.sql.selects import Select

Mode = Literal["append", "overwrite", "merge", "replace_partitions"]
# Whether a run is a full refresh. One that has only some of a table's rows may change its columns, and keeps the rest.
RefreshScope = Literal["no", "columns", "rows"]


@dataclass(frozen=True)
class Write:
    table: TableName
    mode: Mode
    key: Sequence[str] = ()
    partition_by: Sequence[str] = ()
    # Each is `SELECT (predicate)`: which rows an overwrite replaces, and which rows a merge takes for the same.
    where: "Select | None" = None
    on: "Select | None" = None
    # Its name is known only to a run.
    is_dynamic: bool = False
    # A file's types are judged by its values, so those of the next file may differ.
    types_may_vary: bool = False
    # The tables of this database that its rows come from.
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
