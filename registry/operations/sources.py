"""The other databases that SQL pipelines and jobs may read."""

from msgspec import Struct

from registry.connectors import connections
from registry.db.database import Database
from registry.errors import RowmillError
from registry.operations.browsing import TableInfo
from registry.runs.run_limiter import RunLimiter

_SECONDS = 10


class ConnectionInfo(Struct, frozen=True):
    name: str
    dialect: str
    writable: bool
    tables: list[TableInfo]
    # Why the database cannot be read. None if it can.
    problem: str | None


def every(db: Database) -> list[ConnectionInfo]:
    """List the connections in rowmill.toml, each with its tables as `connection.table`."""
    return [_described(db, name) for name in db.settings.connections]


def _described(db: Database, name: str) -> ConnectionInfo:
    settings, tables, problem = db.settings.connection(name), dict[str, dict[str, str]](), None
    try:
        with connections(db, RunLimiter(db.settings, at_most=_SECONDS)) as remotes:
            for table, column, type_ in remotes.remote(name).columns():
                tables.setdefault(f"{name}.{table}", {})[column] = type_
    except RowmillError as error:
        problem = str(error)
    table_infos = [TableInfo(table, columns, None) for table, columns in tables.items()]
    return ConnectionInfo(name, settings.dialect, settings.writable, table_infos, problem)
