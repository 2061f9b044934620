"""Letting the application's owner read the schema rowmill, without which the owner's pg_dump fails.

Rowmill's tables hold keys, values and answers from every source. So an owner may read them only while it can read every
table that the fleet can read. An owner that cannot do so could not dump the whole database anyway.

Default privileges are not used, because a dump that holds them can be restored only by the fleet's role.
"""

from collections.abc import Sequence

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.ownership import roles

sql = Statements(__file__, uses=[roles.sql])


def application_tables(tx: Transaction) -> list[int]:
    """Return the OIDs of the tables that an owner must be able to read before it may read Rowmill's tables."""
    return tx.column(sql("application_tables"))


def update_grants(tx: Transaction) -> None:
    """Grant and revoke on the whole schema rowmill. No statement runs if the grants are already right."""
    readers = tx.column(sql("readers"), tables=application_tables(tx))
    _apply(tx, tx.column(sql("schema_grants"), readers=readers) + _table_statements(tx, readers, None))


def grant_new_table(tx: Transaction, table: str) -> None:
    """Give a new table in the schema rowmill the same grants as the other tables there."""
    tx.script(";".join(_table_statements(tx, tx.column(sql("present_readers")), table)))


def _table_statements(tx: Transaction, readers: Sequence[int], table: str | None) -> list[str]:
    return tx.column(sql("table_grants"), readers=readers, table=table)


def _apply(tx: Transaction, statements: Sequence[str]) -> None:
    if statements:
        # Of two sessions that grant on one object at once, PostgreSQL fails the second.
        with tx.long_lock_timeout():
            tx.run(sql("lock_grants"))
        tx.script(";".join(statements))
