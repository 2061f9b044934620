"""Access to other databases, by the names that the operator has given them, and to files on the web.

To add a kind of database, write a module here that sets CONNECTOR to a subclass of `Connector`, and add the module's
name to `settings.connection_urls.DIALECTS`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from tempfile import TemporaryFile

from registry.connectors.connector import Connector
from registry.db.database import Database
from registry.db.limiter import Limiter
from registry.db.spool import Spool
from registry.settings.model import Connection


def connector_class(settings: Connection) -> type[Connector]:
    """The connector for a connection's dialect. Its module, and so its driver, is imported on first use."""
    connector: type[Connector] = import_module(f"{__name__}.{settings.dialect}").CONNECTOR
    return connector


class Connections:
    """The other databases that one run uses. Each is opened once, so all reads from it share one snapshot."""

    def __init__(self, db: Database, limiter: Limiter, spool_files: ExitStack) -> None:
        self._db, self._limiter, self._spool_files = db, limiter, spool_files
        self._open: dict[str, Connector] = {}

    def remote(self, name: str, *, to_write: bool = False) -> Connector:
        """The open connector for a connection. `to_write` takes effect only in the call that opens it."""
        if name not in self._open:
            settings = self._db.settings.connection(name)
            self._open[name] = connector_class(settings)(name, settings, self._db, self._limiter, to_write)
        return self._open[name]

    def spool(self, name: str, query: str, max_rows: int | None = None) -> Spool:
        """Copy the result of a query on that connection into a temporary file."""
        file = self._spool_files.enter_context(TemporaryFile(prefix="rowmill-"))  # noqa: SIM115
        # MariaDB evaluates a subquery of one row while it plans, whatever the limit, unless the condition is false.
        limit = "" if max_rows is None else f" WHERE {max_rows > 0} LIMIT {max_rows}"
        return Spool(self.remote(name).extract(f"SELECT * FROM (\n{query}\n) AS q{limit}", file), file)

    def close(self) -> None:
        """Close the connections, which ends their snapshots. The spools stay readable."""
        while self._open:
            self._open.popitem()[1].close()


@contextmanager
def connections(db: Database, limiter: Limiter) -> Iterator[Connections]:
    """Close the connections and delete the spools when the block ends."""
    with ExitStack() as spool_files, closing(Connections(db, limiter, spool_files)) as opened:
        yield opened
