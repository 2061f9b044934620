"""Publishes staged rows to their table.

Only INSERT, UPDATE and DELETE are used. The table is never replaced, so readers, views and grants are undisturbed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import psycopg

from registry.db import publications
from registry.db.catalog import Catalog
from registry.db.statements import Statements, as_json, comma_separated, quoted
from registry.errors import SafeError, counted
from registry.tables import stored_types
from registry.tables.outputs import OutputTable, qualified
from registry.tables.workspace import Staged, Workspace
from registry.tables.writes import RefreshScope, TableWrite, Written

if TYPE_CHECKING:
    # The SQL parser is slow to load, and `rowmill load` does not need it.
    from registry.languages.sql.selects import Select

sql = Statements(__file__)


def _prepare_output(
    workspace: Workspace,
    pipeline: str,
    write: TableWrite,
    staged: Staged,
    refresh: RefreshScope,
    *,
    is_dry: bool = False,
) -> OutputTable:
    tx = workspace.tx
    name = qualified(tx, write.table)
    with publications.refusing_additions(tx, workspace.settings, name.sql):
        return OutputTable(tx, pipeline, replace(write, table=name), staged, refresh, is_dry=is_dry)


def publish(workspace: Workspace, pipeline: str, write: TableWrite, staged: Staged, refresh: RefreshScope) -> Written:
    """Make the table fit the staged rows, and write them as `write` says. Raises RowmillError."""
    if staged.is_future_table:
        # Later SELECTs of the run may have read it.
        workspace.tx.script(f"REVOKE SELECT ON {staged.table} FROM {workspace.sandbox.role}")
    output = _prepare_output(workspace, pipeline, write, staged, refresh)
    if output.has_staged_rows:
        _index_new_table(workspace, write, output, replace(staged, table=output.name.sql))
        return Written.by_key(staged.rows)
    writer = TableWriter(workspace, write, staged, output.name.sql, output.types)
    has_null_keys = bool(writer.null_key_columns)
    if has_null_keys:
        output.allow_null_keys()
    written = writer.write(is_empty=output.is_empty, is_whole=output.is_rebuilt)
    if not has_null_keys:
        output.restore_primary_key()
    if output.lacks_indexes:
        output.index(has_null_keys=has_null_keys)
    if staged.is_future_table:
        workspace.tx.script(f"DROP TABLE {staged.table} CASCADE")  # Its table was created during the run.
    return Written.by_replacing(written.stored, output.rows_removed) if output.rows_removed else written


def _index_new_table(workspace: Workspace, write: TableWrite, output: OutputTable, staged: Staged) -> None:
    """Building the primary key finds a repeated or NULL key too, so the rows are searched only if that fails."""
    try:
        with workspace.tx.savepoint():
            output.index(has_null_keys=False)
    except (psycopg.errors.UniqueViolation, psycopg.errors.NotNullViolation):
        writer = TableWriter(workspace, write, staged, staged.table, staged.columns)
        output.index(has_null_keys=bool(writer.null_key_columns))


def dry_run(workspace: Workspace, pipeline: str, write: TableWrite, staged: Staged, *, keep: bool) -> None:
    """Check that a write would be accepted, given a staged table without rows.

    With `keep`, the table is created or altered now, so that other pipelines can be deployed on it.
    """
    if write.where:
        TableWriter(workspace, write, staged, staged.table, staged.columns).write(is_empty=True, is_whole=False)
    output = _prepare_output(workspace, pipeline, write, staged, "no", is_dry=not keep)
    if output.lacks_indexes and keep:
        output.index(has_null_keys=False)


def rows_not_given(workspace: Workspace, write: TableWrite, staged: Staged) -> str | None:
    """A query for the table's rows whose key no staged row has. None if the table or a key column is missing."""
    table = Catalog(workspace.tx).table(qualified(workspace.tx, write.table))
    if table is None or not set(write.key) <= table.attributes.keys() & staged.columns.keys():
        return None
    stored_values = {
        name: f"{f't.{quoted(name)}' if name in table.attributes else 'NULL'}::{type_}"
        for name, type_ in staged.columns.items()
    }
    same_key = same_key_sql(
        {name: (stored_values[name], f"s.{quoted(name)}") for name in write.key},
        [name for name in write.key if not table.attributes[name].not_null],
    )
    values = comma_separated(f"{value} AS {quoted(name)}" for name, value in stored_values.items())
    return sql.script("rows_not_given", values=values, target=table.name.sql, staged=staged.table, same_key=same_key)


def after_merge(workspace: Workspace, write: TableWrite, staged: Staged) -> str:
    """The name of a table with the rows that a merge by key would leave: the staged rows and the kept rows."""
    if (kept_rows := rows_not_given(workspace, write, staged)) is None:
        return staged.table
    # For EXISTS the planner bets on an early match, and compares every pair of rows if there is none.
    has_any = workspace.rows(f"SELECT count(*) FROM ({kept_rows}) kept")[0][0]
    return workspace.table_of(f"TABLE {staged.table} UNION ALL {kept_rows}") if has_any else staged.table


def same_key_sql(sides: Mapping[str, tuple[str, str]], nullable: Collection[str]) -> str:
    """SQL that is true if both sides of each key column are equal. In the `nullable` columns, NULL equals NULL.

    IS NOT DISTINCT FROM would compare every pair of rows, whereas arrays can be hashed. An array of a NULL array is
    empty, so the NULLs are counted too.
    """
    return " AND ".join(
        f"ARRAY[{one}] = ARRAY[{other}] AND num_nulls({one}) = num_nulls({other})"
        if name in nullable
        else f"{one} = {other}"
        for name, (one, other) in sides.items()
    )


def shown_key(columns: Sequence[str], values: Sequence[object]) -> str:
    return ", ".join(f"{name} = {as_json(value):.200}" for name, value in zip(columns, values, strict=True))


class TableWriter:
    """Writes staged rows to a table whose columns already fit them."""

    def __init__(
        self, workspace: Workspace, write: TableWrite, staged: Staged, target: str, types: dict[str, str]
    ) -> None:
        self._workspace, self._write, self._staged = workspace, write, staged
        names = list(map(quoted, staged.columns))
        # A cast to a text type would cut a long value, where storing it raises an error.
        cast = [f"s.{quoted(name)}::{'text' if 'char' in type_ else type_}" for name, type_ in types.items()]
        stored_values = [f"t.{quoted(name)}{'::text' if 'char' in type_ else ''}" for name, type_ in types.items()]
        values = [
            f"s.{quoted(name)}" if "char" in type_ else value
            for (name, type_), value in zip(types.items(), cast, strict=True)
        ]
        self._pieces = {
            "target": target,
            "staged": staged.table,
            "columns": comma_separated(names),
            "values": comma_separated(values),
            "assignments": comma_separated(f"{name} = {value}" for name, value in zip(names, values, strict=True)),
            # Rows are compared by their bytes, because not every type has equality, and a reader can tell 1.0 from
            # 1.00.
            "differs": f"record_image_ne(ROW({comma_separated(stored_values)}), ROW({comma_separated(cast)}))",
        }
        self._types = types

    def _run(self, name: str, **pieces: str) -> int:
        return self._workspace.tx.run(sql(name, **self._pieces, **pieces))

    def write(self, *, is_empty: bool, is_whole: bool) -> Written:
        """Write the rows. `is_empty` describes the table, and `is_whole` replaces all of its rows whatever the mode."""
        write = self._write
        sides = {name: (f"t.{quoted(name)}", f"s.{quoted(name)}::{self._types[name]}") for name in write.key}
        same_key = same_key_sql(sides, self.null_key_columns)
        if write.where:
            self._require_rows_within(write.where)
        if is_empty or (write.mode == "append" and not is_whole):
            return Written.by_key(self._run("insert"))
        if not is_whole and write.on:
            return Written.by_key(self._merge_on(write.on))
        if not is_whole and write.mode == "merge":
            return Written.by_key(self._run("merge", same_key=same_key))
        scope = "true" if is_whole else self._overwritten_rows()
        if write.key:
            removed = self._run("delete_missing", scope=scope, same_key=same_key)
            return Written.by_key(self._run("merge", same_key=same_key), removed)
        removed = self._run("delete", scope=scope)
        return Written.by_replacing(self._run("insert"), removed)

    def _overwritten_rows(self) -> str:
        """An SQL condition for the target's rows `t` that an overwrite replaces."""
        write = self._write
        if write.where:
            target = f"{self._target()} AS {quoted(write.table.name)}"
            matching = self._matching(write.where, "tableoid AS a, ctid AS b", target)
            return f"(t.tableoid, t.ctid) IN (TABLE {matching.table})"
        if write.mode != "replace_partitions":
            return "true"
        target_columns = comma_separated(f"t.{quoted(name)}" for name in write.partition_by)
        staged_columns = comma_separated(f"s.{quoted(name)}{self._cast_to_text(name)}" for name in write.partition_by)
        is_null = " OR ".join(f"t.{quoted(name)} IS NULL" for name in write.partition_by)
        with_nulls = self._workspace.rows(f"SELECT EXISTS (SELECT FROM {self._staged.table} t WHERE {is_null})")[0][0]
        # Plain equality can use an index but never matches NULL, so arrays are compared only if needed.
        row = "jsonb_build_array({})" if with_nulls else "{}"
        return f"({row.format(target_columns)}) IN (SELECT {row.format(staged_columns)} FROM {self._staged.table} s)"

    def _target(self) -> str:
        """The relation under which the sandbox's role reads the target, to evaluate a user's predicate."""
        workspace = self._workspace
        workspace.sandbox.admit(workspace.tx, [self._write.table])
        restored = {name: self._staged.columns[name] for name in self._held_as_text}
        if not restored:
            return self._pieces["target"]
        # The predicate must compare an enum as it does in the staged rows.
        columns = stored_types.casting(workspace.described(self._pieces["target"], 0).columns, restored)
        return workspace.view_of(f"SELECT tableoid, ctid, {columns} FROM {self._pieces['target']}")

    @cached_property
    def _held_as_text(self) -> list[str]:
        """The columns that the target stores as text, because their staged type belongs to the application."""
        stored = Catalog(self._workspace.tx).stored_types(self._staged.columns)
        return [
            name
            for name, type_ in self._types.items()
            if type_ in ("text", "text[]") and type_ == stored[name] != self._staged.columns[name]
        ]

    def _cast_to_text(self, name: str) -> str:
        return f"::{self._types[name]}" if name in self._held_as_text else ""

    def _matching(self, predicate: "Select", columns: str, table: str, test: str = "") -> Staged:
        condition = predicate.text.removeprefix("SELECT ")
        return self._workspace.select(
            replace(predicate, text=f"SELECT {columns} FROM {table} WHERE {condition}{test}", mentions=())
        )

    def _require_rows_within(self, where: "Select") -> None:
        """Refuse staged rows outside the overwritten range, because the next run would add them again."""
        if outside := self._matching(where, "1", self._staged.table, " IS NOT TRUE").rows:
            raise SafeError(f"it gives {counted(outside)} outside the predicate of the rows that it replaces")

    @cached_property
    def null_key_columns(self) -> list[str]:
        """The key's columns in which a staged row has NULL. Raises RowmillError if two rows have the same key."""
        key = self._write.key
        if not key:
            return []
        statement = sql.script(
            "repeated_or_null_keys",
            key=comma_separated(f"s.{quoted(name)}" for name in key),
            nulls=comma_separated(f"num_nulls(s.{quoted(name)})" for name in key),
            staged=self._staged.table,
        )
        # Nearly every group has one row, so a hash of them would spill, and takes three times as long as a sort.
        self._workspace.tx.script("SET LOCAL enable_hashagg = off")
        unusual_keys = self._workspace.rows(statement)
        self._workspace.tx.script("RESET enable_hashagg")
        if repeated := next(((values, count) for values, count, _ in unusual_keys if count > 1), None):
            values, count = repeated
            raise SafeError(f"{count:,} rows have the same key, a duplicate", shown_key(key, values))
        return [name for position, name in enumerate(key) if any(nulls[position] for _, _, nulls in unusual_keys)]

    def _merge_on(self, on: "Select") -> int:
        columns = "target.tableoid AS part, target.ctid AS old, source.ctid AS new"
        pairs = self._matching(on, columns, f"{self._target()} AS target, {self._staged.table} AS source").table
        if matched_twice := self._workspace.rows(
            sql.script("matched_twice", pairs=pairs, target=self._pieces["target"])
        ):
            ((row,),) = matched_twice
            raise SafeError("several of its rows match the same row of the table, a duplicate", f"{row:.300}")
        return self._run("update_pairs", pairs=pairs) + self._run("insert_unpaired", pairs=pairs)
