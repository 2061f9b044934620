"""What Rowmill needs of another database."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import IO, Any, ClassVar

from registry.db.database import Database
from registry.db.limiter import Limiter
from registry.db.names import TableName
from registry.db.statements import comma_separated, escape_percent
from registry.errors import RowmillError, Unreachable
from registry.settings.model import Connection

RECEIPTS = "rowmill_receipts"
CONNECT_SECONDS = 10
COLUMNS = """
SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = {schema}
ORDER BY table_name, ordinal_position LIMIT 50000
"""


class Connector(ABC):
    """It holds one transaction, which is read-only unless it was opened to write. Its methods raise RowmillError."""

    # How to let the login see the transactions of others.
    SEES_ALL_ADVICE: ClassVar[str]

    def __init__(self, name: str, settings: Connection, db: Database, limiter: Limiter, to_write: bool) -> None:
        self.name, self.settings, self.db, self.limiter = name, settings, db, limiter
        if to_write and not settings.writable:
            raise RowmillError(f"the connection {name} is read-only; writable = true in rowmill.toml changes that")
        self.connect(to_write)

    def failure(self, message: str, *, is_passing: bool) -> RowmillError:
        return (Unreachable if is_passing else RowmillError)(f"connection {self.name}: {message}")

    def table(self, name: str) -> str:
        return ".".join(self.quoted(part) for part in TableName.parse(name) if part)

    def named(self, names: Sequence[str], types: Sequence[str]) -> dict[str, str]:
        if twice := [name for name in names if names.count(name) > 1]:
            raise self.failure(f"two columns are named {twice[0]!r}", is_passing=False)
        return dict(zip(names, types, strict=True))

    @abstractmethod
    def connect(self, to_write: bool) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def quoted(self, name: str) -> str: ...

    @abstractmethod
    def extract(self, query: str, file: IO[bytes]) -> dict[str, str]:
        """Write the rows in COPY's text format. Returns the columns, with PostgreSQL's types."""

    @abstractmethod
    def execute(self, statement: str, rows: Sequence[Sequence[Any]] = ((),)) -> int:
        """Once for each row of values. Returns the rows touched."""

    @abstractmethod
    def columns(self) -> Sequence[Sequence[str]]:
        """Each one's table, name and type, for the tables that need no schema before their names."""

    @abstractmethod
    def open_transactions(self) -> list[str] | None:
        """What `have_ended` needs to know of the transactions that are open now, or None if they cannot be seen."""

    @abstractmethod
    def have_ended(self, transactions: list[str]) -> bool | None:
        """Whether those that `open_transactions` saw have all ended, or None if the server does not show that."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        """What ends an INSERT, so that it updates the other columns of a row that is there. All are quoted."""

    def put(
        self, table: str, columns: Sequence[str], key: Sequence[str], batches: Iterable[Sequence[Sequence[Any]]]
    ) -> None:
        """`table` is quoted."""
        names = {name: self.quoted(name) for name in columns}
        clause = (
            self.on_conflict([names[name] for name in key], [names[n] for n in names if n not in key]) if key else ""
        )
        head, tail = escape_percent(f"INSERT INTO {table} ({comma_separated(names.values())})"), escape_percent(clause)
        for batch in batches:
            self.execute(f"{head} VALUES ({comma_separated(['%s'] * len(columns))}) {tail}", batch)

    def is_first_delivery(self, receipt: str) -> bool:
        """The receipt commits with the rows, so a write that is tried again can tell whether they are there."""
        self.execute(f"CREATE TABLE IF NOT EXISTS {RECEIPTS} (receipt varchar(64) PRIMARY KEY)")
        return self.execute(f"INSERT INTO {RECEIPTS} VALUES (%s) {self.on_conflict(['receipt'], [])}", [[receipt]]) > 0
