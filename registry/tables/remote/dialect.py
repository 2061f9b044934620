"""What publishing a table needs to know about one kind of database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module

from registry.connectors.connector import Connector
from registry.db.names import TableName
from registry.db.statements import comma_separated, escape_percent
from registry.plans.target_names import key_index
from registry.tables.workspace import Staged, Workspace

# How long a change of columns waits for the table's readers. New readers wait behind it for that long.
ALTER_WAIT_SECONDS = 10


@dataclass(frozen=True)
class Shape:
    """A table as the other database has it."""

    # The types have PostgreSQL's names, so that `widening.holds` can compare them.
    columns: dict[str, str]
    comment: str
    # The columns of the primary key, or else of the unique constraint that Rowmill made in its place.
    key: list[str]
    has_primary_key: bool


@dataclass
class Alteration:
    """The changes that make a table fit new rows."""

    added: dict[str, str] = field(default_factory=dict)
    retyped: dict[str, str] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    # The new key, if it changes. It is a unique constraint if it must allow NULL.
    key: Sequence[str] | None = None
    allows_null_keys: bool = False

    def __bool__(self) -> bool:
        return bool(self.added or self.retyped or self.dropped) or self.key is not None


class RemoteDialect(ABC):
    """Statements on one open connection. Methods take plain names, except for a `table`, which is quoted already."""

    def __init__(self, remote: Connector) -> None:
        self.remote, self.quoted = remote, remote.quoted

    def run(self, statement: str) -> int:
        return self.remote.execute(escape_percent(statement))

    def names(self, columns: Collection[str], prefix: str = "") -> str:
        return comma_separated(prefix + self.quoted(name) for name in columns)

    def key_name(self, name: str) -> str:
        return key_index(TableName(None, name).sql)

    def key_clause(self, name: str, key: Sequence[str], *, allows_nulls: bool) -> str:
        kind = self.unique if allows_nulls else "PRIMARY KEY"
        return f"CONSTRAINT {self.quoted(self.key_name(name))} {kind} ({self.names(key)})"

    def insert_into(self, table: str, columns: Collection[str]) -> str:
        """The start of an INSERT, up to its SELECT."""
        return f"INSERT INTO {table} ({self.names(columns)})"

    def changing_schema(self, name: str) -> AbstractContextManager[None]:
        """Enclose the statements that create or alter the named table."""
        return nullcontext()

    @property
    @abstractmethod
    def unique(self) -> str:
        """The words for a unique constraint on a key that has NULLs."""

    @abstractmethod
    def types_for(self, columns: Mapping[str, str], key: Sequence[str]) -> dict[str, str]:
        """The types in which that database stores columns of these types, named as in `Shape`."""

    @abstractmethod
    def shape(self, name: str) -> Shape | None:
        """Describe the table if it exists. Raises RowmillError if a transaction cannot write it."""

    @abstractmethod
    def create(
        self, name: str, types: Mapping[str, str], key: Sequence[str], *, allows_nulls: bool, comment: str
    ) -> None: ...

    @abstractmethod
    def alter(self, name: str, shape: Shape, alteration: Alteration, *, is_empty: bool) -> None: ...

    @abstractmethod
    def create_temporary(self, table: str, types: Mapping[str, str], key: Sequence[str]) -> None: ...

    @abstractmethod
    def create_temporary_like(self, table: str, model: str, columns: Collection[str], key: Sequence[str]) -> None:
        """Create a temporary table whose columns store and compare values as those of the table `model` do."""

    @abstractmethod
    def fill(self, table: str, space: Workspace, staged: Staged) -> None:
        """Send the staged rows. Raises RowmillError for a value that the database cannot store."""

    @abstractmethod
    def same_values(self, table: str, columns: Sequence[str], nullable: Collection[str]) -> str:
        """A condition that these columns are equal in `table` and in `s`. In the `nullable` ones, NULL equals NULL."""

    @abstractmethod
    def update_changed(self, table: str, source: str, same_key: str, columns: Collection[str]) -> int:
        """Update the rows that differ in any way from their row in `source`, which `same_key` calls `s`."""


def dialect_of(remote: Connector) -> RemoteDialect:
    dialect: RemoteDialect = import_module(f"{__package__}.{remote.settings.dialect}").DIALECT(remote)
    return dialect
