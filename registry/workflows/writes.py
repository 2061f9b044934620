"""The ways in which rows reach a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from registry.declarations.names import TableName

if TYPE_CHECKING:
    from registry.workflows.selects import Select

Mode = Literal["append", "overwrite", "merge", "replace_partitions"]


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

    @property
    def predicates(self) -> list["Select"]:
        return [select for select in (self.where, self.on) if select]
