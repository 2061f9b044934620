"""The ways in which rows reach a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from registry.declarations.names import TableName

if TYPE_CHECKING:
    from registry.workflows.selects import Select

Mode = Literal["append", "overwrite", "merge", "replace_partitions"]
# Whether a run is a full refresh. One that has only some of a table's rows may change its columns, and keeps the rest.
Refresh = Literal["no", "columns", "rows"]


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
    types_may_waver: bool = False

    @property
    def gives_every_row(self) -> bool:
        return not self.where and self.mode != "replace_partitions"

    @property
    def predicates(self) -> list["Select"]:
        return [select for select in (self.where, self.on) if select]
