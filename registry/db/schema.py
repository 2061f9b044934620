"""The schema `rowmill`: checking that its version fits this code, and running its migrations."""

from collections.abc import Callable
from pathlib import Path
from typing import cast

import psycopg

from registry.db import publications
from registry.db.connections import Connection
from registry.db.database import Database, Transaction
from registry.db.errors import READ_ONLY_MESSAGE, server_message
from registry.errors import RowmillError

SCHEMA_VERSION = "0030"
OLDEST_POSTGRESQL = 15
# SQL_ASCII stores whatever bytes it is given.
_ENCODINGS = ("UTF8", "SQL_ASCII")
MIGRATIONS = Path(__file__).parents[1] / "migrations"


def stored_version(tx: Transaction) -> str | None:
    if not tx.value("SELECT to_regclass('rowmill.alembic_version')"):
        return None
    version: str = tx.value("SELECT version_num FROM rowmill.alembic_version")
    return version


def require_current_version(tx: Transaction) -> None:
    """Raise RowmillError, with the fix, unless the schema is at the version that this code needs."""
    version = _checked_version(tx)
    if version is None:
        raise RowmillError("this database has no rowmill schema yet; run `rowmill migrate`")
    _refuse_newer(version)
    if version != SCHEMA_VERSION:
        raise RowmillError(f"the schema is at {version} and this Rowmill needs {SCHEMA_VERSION}; run `rowmill migrate`")


def _checked_version(tx: Transaction) -> str | None:
    version = stored_version(tx)
    if version is None and tx.value("SELECT to_regclass('rowmill.pipelines')"):
        raise RowmillError(
            "the schema rowmill has tables and no rows, as after `pg_dump -s`; wait for the restore or the subscription"
            " that fills it, or run DROP SCHEMA rowmill CASCADE and then `rowmill migrate`"
        )
    return version


def _refuse_newer(version: str | None) -> None:
    if version and version > SCHEMA_VERSION:
        raise RowmillError(f"the schema is at {version}, newer than this Rowmill's {SCHEMA_VERSION}; upgrade Rowmill")


def upgrade(db: Database, before_commit: Callable[[Transaction], None]) -> bool:
    """Run the missing migrations and then `before_commit`, all in one transaction. Returns whether any was missing."""
    with db.transaction() as tx:
        version = _checked_version(tx)
        server = tx.connection.info.server_version // 10_000
        encoding, is_read_only = tx.value("SHOW server_encoding"), tx.value("SHOW transaction_read_only") == "on"
    if server < OLDEST_POSTGRESQL:
        raise RowmillError(f"Rowmill needs PostgreSQL {OLDEST_POSTGRESQL} or later, and this server is {server}")
    _refuse_newer(version)
    if version == SCHEMA_VERSION:
        return False
    if is_read_only:
        raise RowmillError(READ_ONLY_MESSAGE)
    if version is None and encoding not in _ENCODINGS:
        raise RowmillError(
            f"this database's encoding is {encoding}, which cannot hold every character that a model may answer;"
            " restore its dump into one made by CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0"
        )

    _run_migrations(db, before_commit)
    return True


def _run_migrations(db: Database, before_commit: Callable[[Transaction], None]) -> None:
    # Alembic and SQLAlchemy take longer to import than most commands take to run.
    from alembic import command, config
    from sqlalchemy import NullPool, create_engine, exc

    alembic = config.Config()
    alembic.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    engine = create_engine(
        "postgresql+psycopg://", creator=db.connect, poolclass=NullPool, isolation_level="READ COMMITTED"
    )
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('rowmill.migrate'))")
            if not connection.exec_driver_sql("SELECT to_regnamespace('rowmill')").scalar():
                connection.exec_driver_sql("CREATE SCHEMA rowmill")
            alembic.attributes["connection"] = connection
            tx = Transaction(cast(Connection, connection.connection.driver_connection))
            with publications.refusing_additions(tx, db.settings, None):
                command.upgrade(alembic, "head")
                before_commit(tx)
    except exc.DBAPIError as error:
        if isinstance(error.orig, psycopg.errors.InsufficientPrivilege):
            raise RowmillError(
                f"{server_message(error.orig)}; grant this role CREATE on the database, or let it own a schema rowmill"
            ) from None
        if isinstance(error.orig, psycopg.Error):
            raise RowmillError(f"the migration failed, and nothing has changed: {server_message(error.orig)}") from None
        raise
