"""Gives the statements of a job's `sql` step access to their tables, with rights that no other transaction can use."""

import re
from collections.abc import Collection, Iterable, Mapping

from registry.db.catalog import TableFacts
from registry.db.names import TableName
from registry.errors import Invalid
from registry.languages.sql import lexing
from registry.languages.sql.selects import Select
from registry.tables import outputs
from registry.tables.sandbox import WRITE_RIGHTS
from registry.tables.workspace import StatementRefused, Workspace

# The classes of the errors with which PostgreSQL refuses on a view what it allows on a table: MERGE, system columns,
# ON CONFLICT ON CONSTRAINT, GROUP BY a primary key, and a trigger or function that reads the table itself.
_REFUSALS_OF_VIEWS = ("0A", "42", "55")


class TableAccess:
    """Runs statements that may write the job's own tables, and other tables if an operator has granted that."""

    def __init__(
        self, space: Workspace, job: str, declared: Iterable[TableName], inputs: Mapping[TableName, str]
    ) -> None:
        self._space, self._tx, self._sandbox = space, space.tx, space.sandbox
        tables = set(self._sandbox.admitted.values())
        own_names = {outputs.qualified(space.tx, name) for name in declared}
        self._own = {table for table in tables if table.table in own_names}
        for table in self._own:
            outputs.claim(space.tx, job, table.table)
        self._rights = {
            table: ["SELECT", *(WRITE_RIGHTS if table in self._own else self._sandbox.write_rights(space.tx, table))]
            for table in tables
        }
        self._protected = {table for table in tables if self._sandbox.is_subject_to_policies(space.tx, table)}
        self._views = {table: space.expose(table.table.sql, rights) for table, rights in self._rights.items()}
        self._inputs = {name: space.expose(table) for name, table in inputs.items()}

    def execute(self, statement: Select) -> int:
        """Run a statement through views, or else directly on as few tables as possible. Raises Invalid."""
        *attempts, last = self._attempts(statement)
        for direct in attempts:
            try:
                return self._execute_on(statement, direct)
            except StatementRefused as refused:
                if not (refused.error.sqlstate or "").startswith(_REFUSALS_OF_VIEWS):
                    raise
        try:
            return self._execute_on(statement, last)
        except StatementRefused as refused:
            raise Invalid([statement.problem(self._with_table_names(str(refused)))]) from None

    def _attempts(self, statement: Select) -> list[frozenset[TableFacts]]:
        """For each attempt, the tables that the statement reaches without a view."""
        admitted = self._sandbox.admitted
        named = {admitted[name] for name in statement.tables if name in admitted}
        writable = {table for table in named if self._rights[table] != ["SELECT"]}
        code = " ".join(piece.text for piece in lexing.pieces(statement.text) if piece.kind == "code")
        words = set(re.findall(r"\w+", code.lower()))
        # A view raises no error for these two keywords, but it stores NULL for DEFAULT and ignores ONLY.
        always: set[TableFacts] = set()
        if "default" in words:
            always |= writable
        if "only" in words:
            always |= {table for table in named if table.kind == "p" or table.has_children}
        # Only a view bypasses the policies of a table that the job does not own.
        view_only = self._protected - self._own
        widening: list[set[TableFacts]] = [set(), writable, set(self._rights)]
        return list(dict.fromkeys(frozenset(always | (tables - view_only)) for tables in widening))

    def _execute_on(self, statement: Select, direct: Collection[TableFacts]) -> int:
        views = {name: self._views[table] for name, table in self._sandbox.admitted.items() if table not in direct}
        protected = [table.table.sql for table in direct if table in self._protected & self._own]
        with self._tx.savepoint(), self._sandbox.granting(self._tx, {table: self._rights[table] for table in direct}):
            # This locks the table, so no reader finds it without its policies.
            self._tx.script("".join(f"ALTER TABLE {table} DISABLE ROW LEVEL SECURITY;" for table in protected))
            rows = self._space.execute(statement, statement.reading(views | self._inputs))
            self._tx.script("".join(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;" for table in protected))
        return rows

    def _with_table_names(self, message: str) -> str:
        names = {view.removeprefix("pg_temp."): table.name for table, view in self._views.items()}
        return re.sub(r"(?:view )?(_rowmill_\d+)", lambda match: names.get(match[1], match[0]), message)
