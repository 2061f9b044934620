"""Runs users' SQL as a separate role, inside a SECURITY DEFINER function, which SET ROLE cannot escape.

All pipelines share that role, so Rowmill gives it no lasting right. It reaches tables through temporary views that the
fleet's role owns: PostgreSQL checks a view's tables and their row-level security against the view's owner, but runs its
functions as the reader.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

import psycopg
from msgspec import Struct

from registry.db.catalog import Catalog, TableFacts
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements, comma_separated, quoted
from registry.errors import RowmillError, SafeError

sql = Statements(__file__)

# One role runs SELECTs, and may write only to the new table that takes a SELECT's rows (see `new_tables`). The other
# runs a job's INSERTs, UPDATEs and DELETEs.
RoleSuffix = Literal["sql", "dml"]
SUFFIXES: tuple[RoleSuffix, ...] = ("sql", "dml")
WRITE_RIGHTS = ("INSERT", "UPDATE", "DELETE")


class _RoleState(Struct, frozen=True):
    owner: str
    role: str
    exists: bool
    is_usable: bool
    can_use_rowmill_schema: bool
    has_function: bool


def _role_state(tx: Transaction, suffix: RoleSuffix) -> _RoleState:
    return tx.one(_RoleState, sql("state"), suffix=suffix, function=f"rowmill.as_{suffix}")


def make_roles(tx: Transaction) -> str | None:
    """Create the sandbox's roles. Returns advice on what a superuser must run if the current role may not."""
    statements = []
    for state in (_role_state(tx, suffix) for suffix in SUFFIXES):
        if not state.exists:
            statements.append(f"CREATE ROLE {quoted(state.role)} NOLOGIN;")
        if not state.is_usable:
            statements.append(f"GRANT {quoted(state.role)} TO {quoted(state.owner)};")
    try:
        with tx.savepoint():
            tx.script(" ".join(statements))
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.UniqueViolation):
        return f"SQL pipelines and jobs need roles of their own; have a superuser run: {' '.join(statements)}"
    return None


def revoke_grants(tx: Transaction) -> None:
    """Revoke all that the roles were granted in this database. The roles stay, because other databases may use them."""
    if roles := [quoted(state.role) for suffix in SUFFIXES if (state := _role_state(tx, suffix)).has_function]:
        tx.script(f"DROP OWNED BY {comma_separated(roles)}")


class Sandbox:
    """One of the two roles, with the tables that its SQL may read."""

    def __init__(self, tx: Transaction, suffix: RoleSuffix = "sql") -> None:
        """Create the role's function on first use, and again if a restore has changed the function's owner."""
        state, self.function = _role_state(tx, suffix), f"rowmill.as_{suffix}"
        self.role, self._name = quoted(state.role), state.role
        # The keys are the names as the SQL writes them.
        self.admitted: dict[TableName, TableFacts] = {}
        if state.can_use_rowmill_schema:
            raise SafeError(f"the role {state.role} runs users' SQL, so it must have no right on the schema rowmill")
        if not state.has_function:
            with tx.long_lock_timeout():
                tx.run(sql("lock_setup"))
            if advice := make_roles(tx):
                raise SafeError(advice)
            tx.script(sql.script("function", function=self.function, role=self.role))

    def admit(self, tx: Transaction, names: Iterable[TableName]) -> list[TableFacts]:
        """Let this sandbox's SQL read these tables.

        A missing table is ignored here, and PostgreSQL reports it later.
        """
        catalog, admitted = Catalog(tx), []
        for name in names:
            if name.schema == "rowmill":
                raise SafeError(f"{name} is in Rowmill's own schema, which a pipeline's SQL may not read")
            facts = catalog.facts(name)
            if facts and facts.schema != "information_schema" and not facts.schema.startswith("pg_"):
                self._require_every_row(tx, facts)
                self.admitted[name] = facts
                admitted.append(facts)
        return admitted

    def _require_every_row(self, tx: Transaction, table: TableFacts) -> None:
        if not (table.readable and tx.value(sql("may_use_schema"), schema=table.schema)):
            raise self._missing_rights_error(table, self._missing_rights(tx, table, ["SELECT"]))
        if hidden := tx.tuples(sql("hidden_rows"), table=table.oid, role=self._name):
            name, reader = hidden[0]
            raise SafeError(
                f"row-level security would hide rows of {name} from the role {reader};"
                f" have a superuser run: ALTER ROLE {reader} BYPASSRLS;"
            )

    def open_view(self, tx: Transaction, view: str) -> None:
        """Let the role read a view of a user's SELECT, unless that uses more than the admitted tables."""
        tables = self.admitted.values()
        if forbidden := tx.value(
            sql("forbidden_use"),
            view=view,
            role=self._name,
            tables=[table.oid for table in tables],
            schemas=[table.schema for table in tables],
        ):
            raise SafeError(f"permission denied for {forbidden}")
        tx.script(f"GRANT SELECT ON {view} TO {self.role}")

    def write_rights(self, tx: Transaction, table: TableFacts) -> list[str]:
        """The rights to write that an operator has granted to the role."""
        return [right for right in WRITE_RIGHTS if tx.value(sql("has_right"), **self._right_parameters(table, right))]

    def is_subject_to_policies(self, tx: Transaction, table: TableFacts) -> bool:
        return table.has_policies and not tx.value(sql("bypasses_policies"), role=self._name)

    def may_use_schema(self, tx: Transaction, schema: str) -> bool:
        return bool(tx.value(sql("role_may_use_schema"), role=self._name, schema=schema))

    def _right_parameters(self, table: TableFacts, right: str) -> dict[str, object]:
        return {"role": self._name, "table": table.oid, "right": right}

    def _missing_rights(self, tx: Transaction, table: TableFacts, rights: Sequence[str]) -> list[str]:
        """The rights that the role lacks, spelled as GRANT and REVOKE expect them."""
        lacking = [
            f"{right} ON {table.table.sql}"
            for right in rights
            if not tx.value(sql("has_right"), **self._right_parameters(table, right))
        ]
        if not self.may_use_schema(tx, table.schema):
            lacking.insert(0, f"USAGE ON SCHEMA {quoted(table.schema)}")
        return lacking

    def _grants(self, rights: Sequence[str]) -> str:
        return " ".join(f"GRANT {right} TO {self.role};" for right in rights)

    def _missing_rights_error(self, table: TableFacts, rights: Sequence[str]) -> RowmillError:
        return RowmillError(f"the owner of {table.table} must run: {self._grants(rights)}")

    @contextmanager
    def granting(self, tx: Transaction, rights: Mapping[TableFacts, Sequence[str]]) -> Iterator[None]:
        """Grant rights on the tables themselves, and revoke them before any other transaction can see them.

        Use this only where a view will not do, because a GRANT locks the table's row of pg_class until the transaction
        ends.
        """
        granted = []
        for table, wanted in rights.items():
            if lacking := self._missing_rights(tx, table, wanted):
                self._grant(tx, lacking)
                if refused := self._missing_rights(tx, table, wanted):
                    raise self._missing_rights_error(table, refused)
                granted += lacking
        yield
        tx.script(" ".join(f"REVOKE {right} FROM {self.role};" for right in granted))

    def _grant(self, tx: Transaction, rights: Sequence[str]) -> None:
        try:
            # A role that may not pass a right on gets an error or only a warning.
            with suppress(psycopg.errors.InsufficientPrivilege), tx.savepoint():
                tx.script(self._grants(rights))
        except psycopg.errors.InternalError_ as error:
            # "tuple concurrently updated": another session has changed the same row of the catalog.
            if error.diag.source_function != "simple_heap_update":
                raise
            raise psycopg.errors.SerializationFailure from None

    def advice(self, error: psycopg.Error) -> str:
        """Advice to append to PostgreSQL's error for a statement that the role ran."""
        if error.diag.source_function == "check_enable_rls":
            return f"; have a superuser run: ALTER ROLE {self.role} BYPASSRLS;"
        if error.diag.source_function == "aclcheck_error":
            return f"; its owner can GRANT that TO {self.role}"
        return ""
