"""The `rowmill` schema: creating it, upgrading it, and knowing whether this code fits it."""

from pathlib import Path

import psycopg

from registry.database import Database, Transaction, explain
from registry.errors import RowmillError

SCHEMA_VERSION = "0011"
OLDEST_POSTGRESQL = 15
MIGRATIONS = Path(__file__).with_name("migrations")


def stored_version(tx: Transaction) -> str | None:
    if not tx.value("SELECT to_regclass('rowmill.alembic_version')"):
        return None
    version: str = tx.value("SELECT version_num FROM rowmill.alembic_version")
    return version


def require_current(db: Database) -> None:
    with db.transaction() as tx:
        version = stored_version(tx)
    if version is None:
        raise RowmillError("this database has no rowmill schema yet; run `rowmill migrate`")
    _refuse_newer(version)
    if version != SCHEMA_VERSION:
        raise RowmillError(f"the schema is at {version} and this Rowmill needs {SCHEMA_VERSION}; run `rowmill migrate`")


def _refuse_newer(version: str | None) -> None:
    if version and version > SCHEMA_VERSION:
        raise RowmillError(f"the schema is at {version}, newer than this Rowmill's {SCHEMA_VERSION}; upgrade Rowmill")


def installation_id(db: Database) -> str:
    require_current(db)
    with db.transaction() as tx:
        return str(tx.value("SELECT id FROM rowmill.installation"))


def make_roles(db: Database) -> str | None:
    """Those that users' SQL runs as. Returns what to do if this role may not make them; nothing else needs them."""
    from registry.workflows import sandbox

    with db.transaction() as tx:
        return sandbox.make_roles(tx)


def migrate(db: Database) -> bool:
    """Bring the schema to this version, all or nothing. Returns whether anything changed."""
    with db.transaction() as tx:
        version = stored_version(tx)
        server = tx.connection.info.server_version // 10_000
    if server < OLDEST_POSTGRESQL:
        raise RowmillError(f"Rowmill needs PostgreSQL {OLDEST_POSTGRESQL} or later, and this server is {server}")
    _refuse_newer(version)
    if version == SCHEMA_VERSION:
        return False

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
            command.upgrade(alembic, "head")
    except exc.DBAPIError as error:
        if isinstance(error.orig, psycopg.errors.InsufficientPrivilege):
            raise RowmillError(
                f"{explain(error.orig)}; grant this role CREATE on the database, or let it own a schema rowmill"
            ) from None
        raise
    return True
