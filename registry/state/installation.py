"""The checks that a process makes before it works in a database."""

from registry.db import schema
from registry.db.database import Database
from registry.errors import RowmillError
from registry.state import copies


def require_current(db: Database, *, to_write: bool = False) -> None:
    """Raise RowmillError unless the schema's version fits this code, and separate a new copy from its original.

    With `to_write`, a copy that cannot be separated yet is an error too.
    """
    with db.transaction() as tx:
        schema.require_current_version(tx)
        obstacle = copies.separate_if_possible(tx)
    if obstacle and to_write:
        raise RowmillError(obstacle)


def installation_id(db: Database) -> str:
    require_current(db)
    with db.transaction() as tx:
        if installation := tx.value("SELECT rowmill.installation_id()"):
            return str(installation)
    raise RowmillError("the schema rowmill is still being restored; wait for that to finish")
