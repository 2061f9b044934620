"""`rowmill migrate`: upgrading the schema, and then everything that is derived from stored plans."""

from registry.db import schema
from registry.db.database import Database, Transaction
from registry.deployment import ownership_upkeep
from registry.deployment.trigger_upgrade import upgrade_functions
from registry.state import copies
from registry.tables import sandbox


def migrate(db: Database) -> bool:
    """Bring the schema to this version, and then set the owners and readers of Rowmill's tables.

    Returns whether the schema changed.
    """
    with db.transaction() as tx:
        is_copy = schema.stored_version(tx) == "0001" and copies.is_copy_of_first_release(tx)

    def before_commit(tx: Transaction) -> None:
        # This reads stored plans with today's code, so it cannot be part of any one migration.
        upgrade_functions(tx)
        if is_copy:
            copies.mark_as_new(tx)

    is_changed = schema.upgrade(db, before_commit)
    ownership_upkeep.after_migration(db)
    return is_changed


def make_roles(db: Database) -> str | None:
    """Create the roles that users' SQL runs as. If this role may not, return advice: nothing else needs them."""
    with db.transaction() as tx:
        return sandbox.make_roles(tx)
