"""Staged rows reach their table by INSERT, UPDATE and DELETE alone, so readers, views and grants are undisturbed."""

from dataclasses import replace

from registry.errors import RowmillError
from registry.planning.catalog import Catalog
from registry.sql import Statements, as_json, listed, quoted
from registry.workflows.outputs import Output, placed
from registry.workflows.selects import Select
from registry.workflows.workspace import Staged, Workspace
from registry.workflows.writes import Refresh, Write

sql = Statements(__file__)


def publish(workspace: Workspace, pipeline: str, write: Write, staged: Staged, refresh: Refresh) -> int:
    """Returns the rows that were inserted, changed or removed. Raises RowmillError."""
    output = Output(workspace.tx, pipeline, write, staged, refresh)
    writer = Writer(workspace, write, staged, output.name.sql, output.types)
    written = writer.write(is_empty=output.is_empty, is_whole=output.is_rebuilt)
    if output.lacks_indexes:
        output.index()
    return written


def rehearse(workspace: Workspace, pipeline: str, write: Write, staged: Staged, *, keep: bool) -> None:
    """For no rows. With `keep`, the table gets its columns now, so that others can be deployed on it."""
    if write.where:
        Writer(workspace, write, staged, staged.table, staged.columns).write(is_empty=True, is_whole=False)
    output = Output(workspace.tx, pipeline, write, staged, "no", is_dry=not keep)
    if output.lacks_indexes and keep:
        output.index()


def after_merge(workspace: Workspace, write: Write, staged: Staged) -> str:
    """A table of the rows that a merge by key will leave: the staged ones, and those that they do not replace."""
    table = Catalog(workspace.tx).table(placed(workspace.tx, write.table))
    if table is None or not set(write.key) <= table.attributes.keys() & staged.columns.keys():
        return staged.table
    held = {
        name: f"{f't.{quoted(name)}' if name in table.attributes else 'NULL'}::{type_}"
        for name, type_ in staged.columns.items()
    }
    same_key = " AND ".join(f"s.{quoted(name)} = {held[name]}" for name in write.key)
    staying = sql.script(
        "staying", values=listed(held.values()), target=table.name.sql, staged=staged.table, same_key=same_key
    )
    # For EXISTS the planner bets on an early match, and compares every pair of rows if there is none.
    has_any = workspace.rows(f"SELECT count(*) FROM ({staying}) staying")[0][0]
    return workspace.table_of(f"TABLE {staged.table} UNION ALL {staying}") if has_any else staged.table


class Writer:
    def __init__(self, workspace: Workspace, write: Write, staged: Staged, target: str, types: dict[str, str]) -> None:
        self._workspace, self._write, self._staged = workspace, write, staged
        names = list(map(quoted, staged.columns))
        # A cast to a text type would cut a long value, where storing it raises an error.
        cast = [f"s.{quoted(name)}::{'text' if 'char' in type_ else type_}" for name, type_ in types.items()]
        held = [f"t.{quoted(name)}{'::text' * ('char' in type_)}" for name, type_ in types.items()]
        values = [
            f"s.{quoted(name)}" if "char" in type_ else value
            for (name, type_), value in zip(types.items(), cast, strict=True)
        ]
        self._pieces = {
            "target": target,
            "staged": staged.table,
            "columns": listed(names),
            "values": listed(values),
            "assignments": listed(f"{name} = {value}" for name, value in zip(names, values, strict=True)),
            # By their bytes, since not every type has an equality, and 1.0 is not 1.00 to a reader.
            "differs": f"record_image_ne(ROW({listed(held)}), ROW({listed(cast)}))",
            "same_key": " AND ".join(f"t.{quoted(name)} = s.{quoted(name)}::{types[name]}" for name in write.key),
        }

    def _run(self, name: str, **pieces: str) -> int:
        return self._workspace.tx.run(sql(name, **self._pieces, **pieces))

    def write(self, *, is_empty: bool, is_whole: bool) -> int:
        write = self._write
        if write.key:
            self._refuse_repeated_keys()
        if write.where:
            self._refuse_strays(write.where)
        if is_empty or (write.mode == "append" and not is_whole):
            return self._run("insert")
        if not is_whole and write.on:
            return self._merge_on(write.on)
        if not is_whole and write.mode == "merge":
            return self._run("merge")
        scope = "true" if is_whole else self._replaced()
        if write.key:
            return self._run("delete_missing", scope=scope) + self._run("merge")
        self._run("delete", scope=scope)
        return self._run("insert")

    def _replaced(self) -> str:
        """SQL: the target's rows `t` that an overwrite replaces."""
        write = self._write
        if write.where:
            return (
                f"(t.tableoid, t.ctid) IN (TABLE"
                f" {self._matching(write.where, 'tableoid AS a, ctid AS b', self._target()).table})"
            )
        if write.mode != "replace_partitions":
            return "true"
        rows = (listed(f"{alias}.{quoted(name)}" for name in write.partition_by) for alias in "ts")
        is_null = " OR ".join(f"t.{quoted(name)} IS NULL" for name in write.partition_by)
        ours, theirs = rows
        with_nulls = self._workspace.rows(f"SELECT EXISTS (SELECT FROM {self._staged.table} t WHERE {is_null})")[0][0]
        # An index serves equality, which never matches NULL.
        row = "jsonb_build_array({})" if with_nulls else "{}"
        return f"({row.format(ours)}) IN (SELECT {row.format(theirs)} FROM {self._staged.table} s)"

    def _target(self) -> str:
        """For a predicate, which the users' role evaluates."""
        workspace = self._workspace
        workspace.sandbox.admit(workspace.tx, [self._write.table])
        return self._pieces["target"]

    def _matching(self, predicate: Select, columns: str, table: str, test: str = "") -> Staged:
        condition = predicate.text.removeprefix("SELECT ")
        return self._workspace.select(
            replace(predicate, text=f"SELECT {columns} FROM {table} WHERE {condition}{test}", mentions=())
        )

    def _refuse_strays(self, where: Select) -> None:
        """The next run would add them again."""
        if strays := self._matching(where, "1", self._staged.table, " IS NOT TRUE").rows:
            raise RowmillError(f"{strays:,} of its rows do not meet the predicate of the rows that they replace")

    def _refuse_repeated_keys(self) -> None:
        key = listed(map(quoted, self._write.key))
        # Nearly every group has one row, so a hash of them would spill, and takes three times as long as a sort.
        self._workspace.tx.script("SET LOCAL enable_hashagg = off")
        bad_keys = self._workspace.rows(sql.script("bad_key", key=key, staged=self._staged.table))
        self._workspace.tx.script("RESET enable_hashagg")
        for found, count in bad_keys:
            shown = ", ".join(
                f"{name} = {as_json(value):.200}" for name, value in zip(self._write.key, found, strict=True)
            )
            raise RowmillError(
                f"a key may not be NULL, and a row has {shown}"
                if None in found
                else f"{count:,} rows have the same key, a duplicate: {shown}"
            )

    def _merge_on(self, on: Select) -> int:
        columns = "target.tableoid AS part, target.ctid AS old, source.ctid AS new"
        pairs = self._matching(on, columns, f"{self._target()} AS target, {self._staged.table} AS source").table
        for (row,) in self._workspace.rows(sql.script("contested", pairs=pairs, target=self._pieces["target"])):
            raise RowmillError(f"several of its rows match the same row of the table, a duplicate: {row:.300}")
        return self._run("update_pairs", pairs=pairs) + self._run("insert_unpaired", pairs=pairs)
