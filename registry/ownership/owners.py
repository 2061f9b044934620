"""Giving what Rowmill creates to the application's owner, who can then back it up, grant it and alter it.

The fleet's role is a member of that owner, so it keeps every right that it needs.
"""

from collections.abc import Sequence
from typing import Literal
from uuid import uuid4

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.errors import RowmillError
from registry.ownership import roles
from registry.ownership.sources import Sources

sql = Statements(__file__, uses=[roles.sql])


def statements(kind: Literal["TABLE", "FUNCTION"], schema: str, name: str, owner: str, *, is_direct: bool) -> list[str]:
    """Return the statements that change an object's owner. `name` is quoted, and includes a function's arguments.

    PostgreSQL gives a role an object only in a schema where that role may create objects. If the new owner may not,
    pass `is_direct=False`. The object then changes owner in a schema that exists only within this transaction.
    """
    if is_direct:
        return [f"ALTER {kind} {quoted(schema)}.{name} OWNER TO {quoted(owner)}"]
    scratch = f"rowmill_{uuid4().hex}"
    return [
        f"CREATE SCHEMA {scratch} AUTHORIZATION {quoted(owner)}",
        f"ALTER {kind} {quoted(schema)}.{name} SET SCHEMA {scratch}",
        f"ALTER {kind} {scratch}.{name} OWNER TO {quoted(owner)}",
        f"ALTER {kind} {scratch}.{name} SET SCHEMA {quoted(schema)}",
        f"DROP SCHEMA {scratch}",
    ]


def mark_target(tx: Transaction, target: str) -> None:
    """Record that Rowmill created this target. `rowmill.is_created` reads the mark."""
    tx.script(f"COMMENT ON COLUMN {target}._generation IS 'Rowmill created this table.'")


def lock_for_writing(tx: Transaction, table: str, first: Sequence[str] = ()) -> None:
    """Lock a table against new triggers, and check that the fleet can safely write to it.

    Raises RowmillError if a write would run a function of the table's owner with the fleet's rights. The statements in
    `first` run before the lock, in the same round trip.
    """
    script = [*first, f"LOCK {table} IN ROW EXCLUSIVE MODE", f"SELECT rowmill.untrusted_function({literal(table)})"]
    ((function,),) = tx.connection.execute(";".join(script)).set_result(-1).fetchall()
    if function:
        raise RowmillError(
            f"a write to {TableName.parse(table)} would run {function} with the rights of Rowmill's role;"
            f" run ALTER FUNCTION {function} SECURITY DEFINER"
        )


def revoke_default_grants(tx: Transaction, table: TableName, sources: Sources) -> None:
    """Revoke a new table from the roles that got it by default privileges and cannot read all of its sources."""
    if grantees := tx.column(sql("grantees_without_access"), table=table.sql, sources=sources.tables):
        tx.script(f"REVOKE ALL ON {table.sql} FROM {comma_separated(grantees)}")


def reader_without_access(tx: Transaction, table: str, source: str) -> str | None:
    """Return a role that may read a table but not the given source of it, if there is such a role."""
    role: str | None = tx.value(sql("reader_without_access"), table=table, source=source)
    return role


def hand_over(tx: Transaction, table: TableName, sources: Sources) -> None:
    """If the table still belongs to the fleet, give it to a role that can read every row of its sources."""
    candidates = tx.tuples(
        sql("next_owner"),
        schema=table.schema,
        name=table.name,
        sources=sources.tables + sources.protected,
    )
    if not candidates:
        return
    ((owner, can_take, is_direct),) = candidates
    if can_take:
        tx.script(";".join(statements("TABLE", table.schema or "", quoted(table.name), owner, is_direct=is_direct)))
    elif not tx.value(sql("can_grant"), role=owner, table=table.sql):
        tx.script(f"GRANT SELECT ON {table.sql} TO {quoted(owner)} WITH GRANT OPTION")
