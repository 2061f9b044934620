"""Users' SQL runs as a role of its own, inside a SECURITY DEFINER function, where no SET ROLE can undo that."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import psycopg
from msgspec import Struct

from registry.database import Transaction
from registry.declarations.names import TableName
from registry.errors import RowmillError
from registry.planning.catalog import Catalog, Facts
from registry.sql import Statements, listed, quoted

sql = Statements(__file__)

# One role runs SELECTs and is never given a right to write. The other runs a job's INSERTs, UPDATEs and DELETEs.
Suffix = Literal["sql", "dml"]
SUFFIXES: tuple[Suffix, ...] = ("sql", "dml")


class _State(Struct, frozen=True):
    owner: str
    role: str
    exists: bool
    is_usable: bool
    is_too_strong: bool
    has_function: bool


def _state(tx: Transaction, suffix: Suffix) -> _State:
    return tx.one(_State, sql("state"), suffix=suffix, function=f"rowmill.as_{suffix}")


def make_roles(tx: Transaction) -> str | None:
    """Returns what a superuser must run, if this role may not."""
    statements = []
    for state in (_state(tx, suffix) for suffix in SUFFIXES):
        statements += [f"CREATE ROLE {quoted(state.role)} NOLOGIN;"] * (not state.exists)
        statements += [f"GRANT {quoted(state.role)} TO {quoted(state.owner)};"] * (not state.is_usable)
    try:
        with tx.savepoint():
            tx.script(" ".join(statements))
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.UniqueViolation):
        return f"SQL pipelines and jobs need roles of their own; have a superuser run: {' '.join(statements)}"
    return None


def dismiss(tx: Transaction) -> None:
    """Take back all that was granted in this database. The roles stay, since other databases may use them."""
    if roles := [quoted(state.role) for suffix in SUFFIXES if (state := _state(tx, suffix)).has_function]:
        tx.script(f"DROP OWNED BY {listed(roles)}")


class Sandbox:
    def __init__(self, tx: Transaction, suffix: Suffix = "sql") -> None:
        """The function is made on first use, and again if a restore has given it another owner."""
        state, self.function = _state(tx, suffix), f"rowmill.as_{suffix}"
        self.role, self._name = quoted(state.role), state.role
        if state.is_too_strong:
            raise RowmillError(f"the role {state.role} runs users' SQL, so it must have no right on the schema rowmill")
        if not state.has_function:
            self._take_turn(tx)
            if advice := make_roles(tx):
                raise RowmillError(advice)
            tx.script(sql.script("function", function=self.function, role=self.role))

    def _take_turn(self, tx: Transaction) -> None:
        with tx.patiently():
            tx.run(sql("take_turn"))

    def admit(self, tx: Transaction, names: Iterable[TableName]) -> list[Facts]:
        """Let it read these tables. One that is not found is left for PostgreSQL to complain of."""
        catalog, found = Catalog(tx), []
        for name in names:
            if name.schema == "rowmill":
                raise RowmillError(f"{name} is in Rowmill's own schema, which a pipeline's SQL may not read")
            is_builtin = name.schema == "information_schema" or (name.schema or "").startswith("pg_")
            if not is_builtin and (facts := catalog.facts(name)):
                self.grant(tx, facts, ["SELECT"])
                found.append(facts)
        return found

    def grant(self, tx: Transaction, table: Facts, rights: list[str]) -> None:
        def lacking() -> list[str]:
            ((has_schema, has_table),) = tx.tuples(sql("access"), role=self._name, table=table.oid, rights=rights)
            on_schema = [f"GRANT USAGE ON SCHEMA {quoted(table.schema)} TO {self.role};"] * (not has_schema)
            return on_schema + [f"GRANT {listed(rights)} ON {table.table.sql} TO {self.role};"] * (not has_table)

        if statements := lacking():
            self._take_turn(tx)
            # A role that may not pass a right on gets an error or only a warning.
            with suppress(psycopg.errors.InsufficientPrivilege), tx.savepoint():
                tx.script(" ".join(statements))
            if statements := lacking():
                raise RowmillError(f"the owner of {table.table} must run: {' '.join(statements)}")
