"""Other databases, by the names that the operator has given them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryFile

from registry.connectors.connector import Connector
from registry.db.database import Database
from registry.db.limiter import Limiter
from registry.db.spool import Spool


class Connections:
    """Each is opened once, so that all that is read from it comes from one snapshot."""

    def __init__(self, db: Database, limiter: Limiter, exits: ExitStack) -> None:
        self._db, self._limiter, self._exits = db, limiter, exits
        self._open: dict[str, Connector] = {}

    def remote(self, name: str, *, to_write: bool = False) -> Connector:
        if name not in self._open:
            from registry.connectors import mysql, postgresql

            settings = self._db.settings.connection(name)
            kind = mysql.MySql if settings.is_mysql else postgresql.Postgres
            self._open[name] = kind(name, settings, self._db, self._limiter, to_write)
        return self._open[name]

    def spool(self, name: str, query: str, most: int | None = None) -> Spool:
        file = self._exits.enter_context(TemporaryFile(prefix="rowmill-"))  # noqa: SIM115
        # MariaDB works out a subquery of one row while it plans, whatever the limit.
        limit = "" if most is None else f" WHERE {most > 0} LIMIT {most}"
        return Spool(self.remote(name).extract(f"SELECT * FROM (\n{query}\n) AS q{limit}", file), file)

    def close(self) -> None:
        """The spools stay."""
        while self._open:
            self._open.popitem()[1].close()


@contextmanager
def connections(db: Database, limiter: Limiter) -> Iterator[Connections]:
    with ExitStack() as exits, closing(Connections(db, limiter, exits)) as opened:
        yield opened
