"""Writes staged rows to one table of another database, by the same rules as `tables.publishing` does here."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from hashlib import sha256

from msgspec import structs

from registry.db.catalog import Catalog
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.db.widening import holds
from registry.errors import RowmillError, suggest
from registry.tables.outputs import NeedsFullRefresh
from registry.tables.publishing import TableWriter
from registry.tables.remote import owners
from registry.tables.remote.dialect import Alteration, RemoteDialect, Shape
from registry.tables.workspace import Staged, Workspace
from registry.tables.writes import RefreshScope, TableWrite, Written


class RemoteOutput:
    """A table that has been claimed and compared with the staged rows. Call `send`, `fit` and `write` in that order."""

    def __init__(
        self,
        space: Workspace,
        dialect: RemoteDialect,
        pipeline: str,
        write: TableWrite,
        staged: Staged,
        refresh: RefreshScope,
    ) -> None:
        """Changes nothing in the other database. Raises RowmillError, or its subclass NeedsFullRefresh."""
        self._space, self._dialect, self._write, self._staged = space, dialect, write, staged
        self._name = write.table.name
        self._table, self._incoming = dialect.quoted(self._name), _temporary_name(self._name)
        staged.require_columns([*write.key, *write.partition_by])
        self._null_keys = _null_key_columns(space, write, staged)
        self._shape = dialect.shape(self._name)
        self._ownership = owners.claim(space.tx, pipeline, write.table, self._shape)
        self._is_rebuilt = refresh == "rows" and write.gives_every_row and not self._ownership.is_adopted
        self._types = dialect.types_for(Catalog(space.tx).stored_types(staged.columns), write.key)
        self._alteration, self._must_empty, self._emptied_rows = Alteration(), False, 0
        if self._shape and self._ownership.is_adopted:
            self._require_columns(self._shape)
        elif self._shape:
            self._plan_alteration(self._shape, refresh)

    @property
    def fits(self) -> bool:
        """Whether the table exists and can take the rows as it is."""
        return self._shape is not None and not self._alteration

    def _require_columns(self, shape: Shape) -> None:
        if missing := [name for name in self._staged.columns if name not in shape.columns]:
            hint = suggest(missing[0], shape.columns) or "; add it there, or leave it out of the SELECT"
            raise RowmillError(f"the adopted table {self._write.table} has no column {missing[0]!r}{hint}")

    def _plan_alteration(self, shape: Shape, refresh: RefreshScope) -> None:
        current, wanted, key = shape.columns, self._types, list(self._write.key)
        is_rekeyed = key != shape.key
        # A new key may need a narrower type than its column has.
        settled = [name for name in wanted if name in current and not (is_rekeyed and name in key)]
        self._types = wanted | {name: current[name] for name in settled if holds(current[name], wanted[name])}
        change = self._alteration = Alteration(
            added={name: type_ for name, type_ in wanted.items() if name not in current},
            retyped={name: type_ for name, type_ in self._types.items() if current.get(name, type_) != type_},
            dropped=[name for name in self._ownership.columns if name in current and name not in wanted],
            allows_null_keys=bool(self._null_keys),
        )
        faults = [
            f"{name} is {current[name]}, and would become {type_}"
            for name, type_ in change.retyped.items()
            if not holds(type_, current[name])
        ]
        faults += [f"{name} would be dropped" for name in change.dropped]
        if is_rekeyed:
            faults.append("its key would change")
        if faults and refresh == "no":
            raise NeedsFullRefresh(f"{self._write.table} needs a run with --full-refresh: {'; '.join(faults)}")
        self._must_empty = bool(faults) and self._is_rebuilt
        if is_rekeyed or (self._null_keys and shape.has_primary_key):
            change.key = key

    def send(self) -> None:
        """Copy the rows into a temporary table there, so that a value which does not fit fails before any change."""
        if self._ownership.is_adopted:
            self._dialect.create_temporary_like(self._incoming, self._table, self._staged.columns, self._write.key)
        else:
            self._dialect.create_temporary(self._incoming, self._types, self._write.key)
        self._dialect.fill(self._incoming, self._space, self._staged)

    def fit(self) -> None:
        """Create the table, or alter it to fit the rows."""
        dialect = self._dialect
        if self._shape is None:
            comment, allows_nulls = owners.mark(self._ownership.pipeline), bool(self._null_keys)
            with dialect.changing_schema(self._name):
                dialect.create(self._name, self._types, self._write.key, allows_nulls=allows_nulls, comment=comment)
        elif self._alteration:
            if self._must_empty:
                self._emptied_rows = dialect.run(f"DELETE FROM {self._table}")
            with dialect.changing_schema(self._name):
                dialect.alter(self._name, self._shape, self._alteration, is_empty=self._must_empty)
        if self._ownership.columns != (columns := list(self._staged.columns)):
            owners.record(self._space.tx, self._write.table, structs.replace(self._ownership, columns=columns))

    def write(self) -> Written:
        """Insert, update and delete rows. The caller commits."""
        write, table, dialect = self._write, self._table, self._dialect
        columns = self._staged.columns
        insert = f"{dialect.insert_into(table, columns)} SELECT {dialect.names(columns, 's.')} FROM {self._incoming} s"
        if self._shape is None or self._must_empty or (write.mode == "append" and not self._is_rebuilt):
            return Written.by_replacing(dialect.run(insert), self._emptied_rows)
        if not write.key:
            removed = dialect.run(f"DELETE FROM {table} WHERE {self._replaced_rows()}")
            return Written.by_replacing(dialect.run(insert), removed)
        same_key, removed = dialect.same_values(table, write.key, self._null_keys), 0
        if write.mode != "merge" or self._is_rebuilt:
            is_gone = f"NOT EXISTS (SELECT 1 FROM {self._incoming} s WHERE {same_key})"
            removed = dialect.run(f"DELETE FROM {table} WHERE {self._replaced_rows()} AND {is_gone}")
        others = [name for name in columns if name not in write.key]
        changed = dialect.update_changed(table, self._incoming, same_key, others) if others else 0
        added = dialect.run(f"{insert} WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {same_key})")
        return Written.by_key(changed + added, removed)

    def _replaced_rows(self) -> str:
        """A condition for the table's rows that the new rows replace."""
        if self._write.mode != "replace_partitions":
            return "true"
        # MySQL cannot read one temporary table twice in a statement, so the partitions get a table of their own.
        columns, partitions, dialect = self._write.partition_by, f"{self._incoming}_parts", self._dialect
        dialect.create_temporary_like(partitions, self._incoming, columns, ())
        dialect.run(f"INSERT INTO {partitions} SELECT DISTINCT {dialect.names(columns)} FROM {self._incoming}")
        return f"EXISTS (SELECT 1 FROM {partitions} s WHERE {dialect.same_values(self._table, columns, columns)})"


def keys_not_given(
    space: Workspace, dialect: RemoteDialect, write: TableWrite, staged: Staged, examples: int
) -> tuple[int, Sequence[Sequence[object]]]:
    """Count the table's rows whose key no staged row has, and return their first keys. Changes nothing."""
    shape, key = dialect.shape(write.table.name), write.key
    if shape is None or not {*key} <= shape.columns.keys() & staged.columns.keys():
        return 0, []
    space.tx.allow_pauses()
    table, incoming = dialect.quoted(write.table.name), _temporary_name(write.table.name)
    keys = space.table_of(f"SELECT {comma_separated(map(quoted, key))} FROM {staged.table}")
    same_key = dialect.same_values(table, key, _null_key_columns(space, write, staged))
    dialect.create_temporary_like(incoming, table, key, key)
    dialect.fill(incoming, space, replace(staged, table=keys, columns={name: staged.columns[name] for name in key}))
    found = dialect.remote.query(
        escape_percent(
            f"SELECT count(*) OVER (), {dialect.names(key)} FROM {table} WHERE NOT EXISTS"
            f" (SELECT 1 FROM {incoming} s WHERE {same_key}) ORDER BY {dialect.names(key)} LIMIT {examples}"
        )
    )
    return int(found[0][0]) if found else 0, [row[1:] for row in found]


def _null_key_columns(space: Workspace, write: TableWrite, staged: Staged) -> Collection[str]:
    """Raises RowmillError if a key repeats."""
    return TableWriter(space, write, staged, staged.table, staged.columns).null_key_columns


def _temporary_name(table: str) -> str:
    return f"_rowmill_{sha256(table.encode()).hexdigest()[:16]}"
