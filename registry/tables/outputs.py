"""Records which tables a SQL pipeline or a job owns, and alters their columns and keys to fit new rows.

This module is the only writer of `rowmill.outputs`.
"""

from collections.abc import Mapping

from msgspec import Struct

from registry.db.catalog import Catalog, CatalogTable
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements, comma_separated, escape_percent, quoted
from registry.db.widening import holds
from registry.errors import RowmillError, SafeError
from registry.ownership import created_tables, owners
from registry.plans.target_names import key_index
from registry.tables.workspace import Staged, definitions
from registry.tables.writes import RefreshScope, TableWrite

sql = Statements(__file__)

# This constraint is dropped with its table, so it distinguishes Rowmill's table from a table that somebody has since
# created under the same name.
MARK = "rowmill_output"
_MARK_CONSTRAINT = f"CONSTRAINT {MARK} CHECK (true)"


class _OutputRecord(Struct, frozen=True):
    pipeline: str
    columns: list[str]
    key: list[str] | None


def qualified(tx: Transaction, table: TableName) -> TableName:
    """The table's name with its schema: the schema in which the table exists, or else public."""
    if table.schema == "rowmill" or (table.schema or "").startswith("pg_"):
        raise SafeError(f"the schema {table.schema} is not for a pipeline's tables; choose another")
    facts = None if table.schema else Catalog(tx).facts(table)
    return facts.table if facts else TableName(table.schema or "public", table.name)


def create(tx: Transaction, table: TableName, columns: Mapping[str, str]) -> None:
    tx.script(f"CREATE TABLE {table.sql} ({definitions(columns)}, {_MARK_CONSTRAINT})")


def owner_of(tx: Transaction, table: TableName) -> str | None:
    """The name of the pipeline, of any kind, that writes the table."""
    owner: str | None = tx.value(sql("owner"), table=table.sql)
    return owner


def claim(tx: Transaction, pipeline: str, name: TableName, *, adopt: bool = False) -> CatalogTable | None:
    """Record that the pipeline owns the table, and return the table if it exists.

    Raises RowmillError if another pipeline writes the table, or if the pipeline did not create it and may not `adopt`
    it.
    """
    if (owner := owner_of(tx, name)) not in (None, pipeline):
        raise SafeError(f"{name} is already written by the pipeline {owner}")
    catalog = Catalog(tx)
    table, owned = catalog.table(name), tx.first(_OutputRecord, sql("owned"), table=name.sql)
    if table is None and catalog.may_create_in(name.schema or "") is None:
        raise SafeError(f"there is no schema {name.schema!r}")
    if table and table.facts.kind not in "rp":
        raise SafeError(f"{name} is not a table")
    is_marked = table and tx.value(sql("is_marked"), table=table.facts.oid, mark=MARK)
    if table and not (is_marked and owned and owned.pipeline == pipeline):
        if not adopt:
            raise SafeError(f"{name} exists, and {pipeline} did not make it; applying with --adopt lets it write there")
        tx.script("" if is_marked else f"ALTER TABLE {name.sql} ADD {_MARK_CONSTRAINT} NOT VALID")
        tx.run(sql("record"), table=name.sql, pipeline=pipeline, columns=[], key=None)
    elif not owned or owned.pipeline != pipeline:
        tx.run(sql("record"), table=name.sql, pipeline=pipeline, columns=[], key=None)
    return table


def release(tx: Transaction, pipeline: str, keeping: list[str]) -> None:
    """Forget the pipeline's tables that are not in `keeping` and no longer exist.

    A table that still exists stays the pipeline's, so that a rollback to an earlier version can write it again.
    """
    tx.run(sql("release"), pipeline=pipeline, keeping=keeping)


class OutputTable:
    """A table that has been claimed, and created or altered to fit the staged rows."""

    def __init__(
        self,
        tx: Transaction,
        pipeline: str,
        write: TableWrite,
        staged: Staged,
        refresh: RefreshScope,
        *,
        is_dry: bool = False,
    ) -> None:
        self._tx, self._write, self._staged, self.name = tx, write, staged, qualified(tx, write.table)
        staged.require_columns([*write.key, *write.partition_by])
        table = claim(tx, pipeline, self.name)
        owned = tx.one(_OutputRecord, sql("owned"), table=self.name.sql)
        self._wanted_types = Catalog(tx).stored_types(staged.columns)
        self.types = dict(self._wanted_types)
        self.is_rebuilt = refresh == "rows" and write.gives_every_row and owned.key is not None
        # An empty table gets its indexes after its rows.
        self.is_empty = self.lacks_indexes = table is None
        # The rows that were deleted so that the columns could change.
        self.rows_removed = 0
        # An adopted table keeps the key that its creator gave it.
        self._key_columns = write.key if table and owned.key is not None else ()
        self._has_required_key = any(
            table and name in table.attributes and table.attributes[name].not_null for name in self._key_columns
        )
        if table and not is_dry:
            owners.lock_for_writing(tx, self.name.sql)
        self.has_staged_rows = table is None and staged.is_future_table
        if self.has_staged_rows:
            tx.script(f"ALTER TABLE {staged.table} RENAME TO {quoted(self.name.name)}")
        elif table is None:
            create(tx, self.name, self.types)
        elif (changes := self._alterations(table, owned, refresh)) and not is_dry:
            if self.is_empty:
                self.rows_removed = tx.run(escape_percent(f"DELETE FROM {self.name.sql}"))
            tx.script(f"ALTER TABLE {self.name.sql} {comma_separated(changes)}")
        if not is_dry:
            created_tables.protect_output(
                tx, self.name, write.sources, is_new=table is None, is_emptied=self.is_rebuilt
            )
        if (owned.columns, owned.key) != (list(staged.columns), list(write.key)):
            key = None if table and owned.key is None else list(write.key)
            tx.run(sql("record"), table=self.name.sql, pipeline=pipeline, columns=list(staged.columns), key=key)

    def _alterations(self, table: CatalogTable, owned: _OutputRecord, refresh: RefreshScope) -> list[str]:
        """The ALTER TABLE clauses that make the table fit the staged rows. Raises NeedsFullRefresh."""
        catalog, columns, is_adopted = Catalog(self._tx), self._wanted_types, owned.key is None
        current = {name: catalog.type_of(attribute).sql for name, attribute in table.attributes.items()}
        self.types |= {
            name: current[name]
            for name in columns
            if name in current and (is_adopted or self._can_stay(name, current[name]))
        }
        retyped = [name for name, type_ in self.types.items() if current.get(name, type_) != type_]
        gone = [name for name in owned.columns if name in current and name not in columns and not is_adopted]
        is_rekeyed = not is_adopted and owned.key != list(self._write.key)

        faults = [
            f"{n} is {current[n]}, and would become {columns[n]}" for n in retyped if not holds(columns[n], current[n])
        ]
        faults += [f"{name} would be dropped" for name in gone]
        if is_rekeyed:
            faults.append("its key would change")
        if faults and refresh == "no":
            raise NeedsFullRefresh(f"{self.name} needs a run with --full-refresh: {'; '.join(faults)}")
        self.is_empty = bool(faults) and self.is_rebuilt
        self.lacks_indexes = is_rekeyed or self.is_empty

        changes = [self._drop_key] if self.lacks_indexes else []
        changes += [
            f"ALTER {quoted(name)} DROP NOT NULL" for name in owned.key or () if is_rekeyed and name not in gone
        ]
        changes += [f"DROP COLUMN {quoted(name)}" for name in gone]
        changes += [f"ADD COLUMN {quoted(name)} {type_}" for name, type_ in columns.items() if name not in current]
        return changes + [
            (
                f"ALTER {quoted(name)} TYPE {columns[name]} USING"
                f" {'NULL' if self.is_empty else quoted(name)}::{columns[name]}"
            )
            for name in retyped
        ]

    def _can_stay(self, name: str, current: str) -> bool:
        """Whether the column's current type can store the staged values."""
        if current == self._staged.columns[name] or holds(current, self._wanted_types[name]):
            return True
        has_values = escape_percent(
            f"SELECT EXISTS (SELECT FROM {self._staged.table} WHERE {quoted(name)} IS NOT NULL)"
        )
        return self._write.types_may_vary and (current == "text" or not self._tx.value(has_values))

    @property
    def _drop_key(self) -> str:
        return f"DROP CONSTRAINT IF EXISTS {quoted(key_index(self.name.sql))}"

    def _holds_null_keys(self) -> bool:
        key = comma_separated(map(quoted, self._write.key))
        return bool(
            self._tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {self.name.sql} WHERE num_nulls({key}) > 0)"))
        )

    def allow_null_keys(self) -> None:
        """Drop the primary key, which refuses NULL. `index` then makes a unique constraint in its place."""
        if self._has_required_key:
            optional = comma_separated(f"ALTER {quoted(name)} DROP NOT NULL" for name in self._key_columns)
            # Until the new constraint exists, a publication needs another way to identify changed rows.
            self._tx.script(f"ALTER TABLE {self.name.sql} {self._drop_key}, {optional}, REPLICA IDENTITY FULL")
            self.lacks_indexes = True

    def restore_primary_key(self) -> None:
        """Drop the unique constraint if no key has a NULL any more, so that `index` creates a primary key again.

        That locks readers out, so it happens only in a full refresh, or if another pipeline follows the table by key.
        """
        if not self._key_columns or self._has_required_key or self.lacks_indexes:
            return
        is_needed = self.is_rebuilt or self._tx.value(sql("is_followed"), table=self.name.sql)
        if is_needed and not self._holds_null_keys():
            self._tx.script(f"ALTER TABLE {self.name.sql} {self._drop_key}")
            self.lacks_indexes = True

    def index(self, *, has_null_keys: bool) -> None:
        """Create the key and the index on the partition columns.

        `has_null_keys` describes the staged rows only. The rows that the table has kept are checked here.
        """
        name, write, index = self.name.sql, self._write, key_index(self.name.sql)
        add, key = f"ADD CONSTRAINT {quoted(index)}", comma_separated(map(quoted, write.key))
        # Without a primary key or a replica identity, a publication of all tables would refuse the table's deletes.
        if not write.key:
            change = "REPLICA IDENTITY FULL"
        elif has_null_keys or (not self.is_empty and self._holds_null_keys()):
            change = f"{add} UNIQUE NULLS NOT DISTINCT ({key}), REPLICA IDENTITY FULL"
        else:
            change = f"{add} PRIMARY KEY ({key}), REPLICA IDENTITY DEFAULT"
        statements = [f"ALTER TABLE {name} {change}"]
        if write.partition_by:
            statements.append(
                f"CREATE INDEX IF NOT EXISTS {quoted(index + '_parts')} ON {name}"
                f" ({comma_separated(map(quoted, write.partition_by))})"
            )
        self._tx.script(";".join(statements))


class NeedsFullRefresh(RowmillError):
    """The table could take the new rows only by losing data, which needs the user's consent."""
