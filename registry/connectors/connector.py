"""The interface to another database: how its SQL is lexed and quoted, and how its rows are read and written."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import IO, Any, ClassVar

from registry.db.database import Database
from registry.db.limiter import Limiter
from registry.db.names import TableName
from registry.db.statements import comma_separated, escape_percent
from registry.errors import RowmillError, Unreachable
from registry.languages import templates
from registry.languages.sql.lexing import Syntax
from registry.settings.model import Connection

RECEIPTS = "rowmill_receipts"
CONNECT_SECONDS = 10
COLUMNS = """
SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = {schema}
ORDER BY table_name, ordinal_position LIMIT 50000
"""


def require_writable(name: str, settings: Connection) -> None:
    if not settings.writable:
        raise RowmillError(f"the connection {name} is read-only; writable = true in rowmill.toml changes that")


class Connector(ABC):
    """One transaction on another database, which is read-only unless it was opened to write.

    The class methods need no connection, so declarations can be compiled with them. The other methods raise
    RowmillError, or its subclass Unreachable if trying again may help.
    """

    # How the database tells code from strings, names and comments.
    SYNTAX: ClassVar[Syntax]
    # Advice on how to let the login see other sessions' transactions.
    VISIBILITY_ADVICE: ClassVar[str]

    def __init__(self, name: str, settings: Connection, db: Database, limiter: Limiter, to_write: bool) -> None:
        self.name, self.settings, self.db, self.limiter = name, settings, db, limiter
        if to_write:
            require_writable(name, settings)
        self.connect(to_write)

    # Writing SQL for the database.

    @classmethod
    @abstractmethod
    def quoted(cls, name: str) -> str:
        """Quote an identifier."""

    @classmethod
    def table(cls, name: str) -> str:
        """Quote a table's name, which may include a schema."""
        return ".".join(cls.quoted(part) for part in TableName.parse(name) if part)

    @classmethod
    def literal(cls, value: str) -> str:
        """Quote a value as a string constant."""
        return templates.fill_sql("{{ cursor.value }}", {"cursor.value": value}, cls.SYNTAX)

    @classmethod
    def as_remote_text(cls, expression: str, type_: str) -> str:
        """SQL for Rowmill's own database that turns an extracted value into text which this database can read."""
        return f"{expression}::text"

    @classmethod
    @abstractmethod
    def on_conflict(cls, key: Sequence[str], others: Sequence[str]) -> str:
        """The clause that makes an INSERT update the other columns of an existing row. The names are already quoted."""

    # The transaction.

    @abstractmethod
    def connect(self, to_write: bool) -> None:
        """Open the connection with `engines.connect`, and begin the transaction."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def failure(self, message: str, *, is_transient: bool) -> RowmillError:
        return (Unreachable if is_transient else RowmillError)(f"connection {self.name}: {message}")

    # Reading.

    @abstractmethod
    def extract(self, query: str, file: IO[bytes]) -> dict[str, str]:
        """Write the query's rows in COPY's text format, and return the columns with their PostgreSQL types."""

    @abstractmethod
    def query(self, statement: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        """The rows of a query with a small result. MariaDB and MySQL give every value as text or bytes."""

    @abstractmethod
    def columns(self) -> Sequence[Sequence[str]]:
        """The table, name and type of each column in the tables that can be named without a schema."""

    @abstractmethod
    def open_transactions(self) -> list[str] | None:
        """Describe the transactions that are open now, for `have_ended`. Returns None if they cannot be seen."""

    @abstractmethod
    def have_ended(self, transactions: list[str]) -> bool | None:
        """Whether the transactions that `open_transactions` saw have all ended, or None if that cannot be seen."""

    def column_types(self, names: Sequence[str], types: Sequence[str]) -> dict[str, str]:
        """Pair a result's column names with their types, and refuse a repeated name."""
        if repeated := [name for name in names if names.count(name) > 1]:
            raise self.failure(f"two columns are named {repeated[0]!r}", is_transient=False)
        return dict(zip(names, types, strict=True))

    # Writing.

    @abstractmethod
    def execute(self, statement: str, rows: Sequence[Sequence[Any]] = ((),)) -> int:
        """Run the statement once for each row of values, and return the number of rows that it changed."""

    def put(
        self, table: str, columns: Sequence[str], key: Sequence[str], batches: Iterable[Sequence[Sequence[Any]]]
    ) -> None:
        """Insert the rows, and update those whose `key` exists already. `table` is already quoted."""
        names = {name: self.quoted(name) for name in columns}
        others = [quoted for name, quoted in names.items() if name not in key]
        upsert = self.on_conflict([names[name] for name in key], others) if key else ""
        head, tail = escape_percent(f"INSERT INTO {table} ({comma_separated(names.values())})"), escape_percent(upsert)
        for batch in batches:
            self.execute(f"{head} VALUES ({comma_separated(['%s'] * len(columns))}) {tail}", batch)

    def is_first_delivery(self, receipt: str) -> bool:
        """Store a receipt, and return whether it is new.

        The receipt commits with the rows, so a repeated write can tell whether the rows are there already.
        """
        self.execute(f"CREATE TABLE IF NOT EXISTS {RECEIPTS} (receipt varchar(64) PRIMARY KEY)")
        return self.execute(f"INSERT INTO {RECEIPTS} VALUES (%s) {self.on_conflict(['receipt'], [])}", [[receipt]]) > 0
