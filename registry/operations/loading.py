"""Loading a file into a table. The rows stream from the caller's machine, so the API has no route for this."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psycopg
from msgspec import Struct

from registry.db import publications
from registry.db.catalog import Catalog, CatalogTable, CatalogType
from registry.db.database import Database, Transaction
from registry.db.errors import server_message
from registry.db.names import TableName
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import comma_separated, literal, quoted
from registry.errors import RowmillError, suggest
from registry.files.columns import FileLayout
from registry.files.formats import FileOptions
from registry.files.headings import column_names
from registry.files.reading import FileReader, OnProgress
from registry.operations.arguments import table_named
from registry.ownership import created_tables
from registry.runs.run_limiter import RunLimiter
from registry.state import audit
from registry.tables import outputs
from registry.tables.publishing import TableWriter
from registry.tables.workspace import Staged, Workspace, definitions
from registry.tables.writes import Mode, TableWrite


class Loaded(Struct, frozen=True):
    table: str
    rows: int
    columns: dict[str, str]
    key: list[str]
    # Whether Rowmill added the key column, because the file had none.
    key_added: bool
    # The lines above the header, which were left out.
    title: list[str]
    # The totals and notes below the data, which were left out.
    footer: list[str]
    # For the columns whose headings gave the same name: the heading that each name stands for.
    repeated_headings: dict[str, str]


def _loaded(
    reading: FileReader, table: TableName, rows: int, columns: dict[str, str], key: Sequence[str], *, key_added: bool
) -> Loaded:
    return Loaded(
        str(table), rows, columns, list(key), key_added, reading.title, reading.footer, reading.repeated_headings
    )


@restarts_after_giving_way
def load(
    db: Database,
    actor: str,
    path: Path,
    table: str,
    spelling: FileOptions,
    *,
    key: Sequence[str] = (),
    mode: Mode | None = None,
    progress: OnProgress = lambda *_: None,
) -> Loaded:
    """Load all of a file's rows, or none. An existing table is written only if `mode` is given."""
    try:
        with db.transaction(bulk=True) as tx:
            tx.allow_pauses()
            name = outputs.qualified(tx, table_named(table))
            if owner := outputs.owner_of(tx, name):
                raise RowmillError(f"{name} is written by the pipeline {owner}")
            catalog = Catalog(tx)
            existing = catalog.table(name)
            if existing and mode is None:
                raise RowmillError(f"{name} exists already; say --mode append, merge or overwrite, or name a new table")
            attributes = existing.attributes if existing else {}
            expected = {column: catalog.type_of(attribute).plain for column, attribute in attributes.items()}
            with FileReader(path, str(path), spelling, expected) as reading:
                key = _key_columns(reading, key, path)
                if existing and mode:
                    loaded = _into_existing(db, tx, reading, existing, key, mode, progress)
                else:
                    loaded = _into_new(db, tx, reading, name, key, progress)
                    created_tables.hand_over_loaded(tx, name)
            audit.record(tx, actor, None, "load", table=loaded.table, rows=loaded.rows)
    except (psycopg.DataError, psycopg.IntegrityError) as error:
        where = error.diag.message_detail or (error.diag.context or "").partition(", ")[2].replace("line", "row", 1)
        raise RowmillError(f"{path}: {server_message(error)}; {where:.300}; nothing was loaded") from None
    return loaded


def _key_columns(reading: FileReader, key: Sequence[str], path: Path) -> list[str]:
    """The names of the key's columns, which may have been given as their headings."""
    if not set(column_names(key, reading.names)) <= set(reading.names):
        reading.find_all_columns()
    names = column_names(key, reading.names)
    if unknown := [given for given, name in zip(key, names, strict=True) if name not in reading.names]:
        raise RowmillError(f"{path} has no column {unknown[0]!r}{suggest(unknown[0], reading.names)}")
    return names


def _into_new(
    db: Database, tx: Transaction, reading: FileReader, name: TableName, key: list[str], progress: OnProgress
) -> Loaded:
    columns: dict[str, str] = {}

    def is_numbered() -> bool:
        return not key and "id" not in reading.names

    @contextmanager
    def sink(layout: FileLayout) -> Iterator[Callable[[Any], object]]:
        columns.clear()
        columns.update({"id": "bigint"} if is_numbered() else {}, **layout.types)
        with tx.savepoint(), tx.connection.cursor() as cursor:
            tx.script(f"SET LOCAL DateStyle = 'ISO, {layout.day_order}'")
            with publications.refusing_additions(tx, db.settings, name.sql):
                tx.script(f"CREATE TABLE {name.sql} ({definitions(columns)})")
            with (
                cursor.copy(f"COPY {name.sql} FROM STDIN (FORMAT csv)") as copy,
                _writing_in_background(copy.write) as write,
            ):
                yield write

    rows = reading.copy_to(sink, progress, numbered_as=None if key else "id")
    alter = f"ALTER TABLE {name.sql}"
    # If no key was asked for and the file's id has repeats or gaps, id stays an ordinary column.
    with nullcontext() if key else suppress(psycopg.IntegrityError), tx.savepoint():
        tx.script(f"{alter} ADD PRIMARY KEY ({comma_separated(map(quoted, key or ['id']))})")
        if is_numbered():
            tx.script(f"{alter} ALTER id ADD GENERATED BY DEFAULT AS IDENTITY (START {rows + 1})")
        return _loaded(reading, name, rows, columns, key or ["id"], key_added=is_numbered())
    added = next(free for n in count() if (free := "row_id" + "_" * n) not in columns)
    tx.script(f"{alter} ADD COLUMN {added} bigint PRIMARY KEY GENERATED BY DEFAULT AS IDENTITY")
    return _loaded(reading, name, rows, columns | {added: "bigint"}, [added], key_added=True)


@contextmanager
def _writing_in_background(write: Callable[[Any], object]) -> Iterator[Callable[[Any], object]]:
    """Write each block in a thread while the next block is prepared. psycopg's own queue would hold 128 MB."""

    with ThreadPoolExecutor(1) as thread:
        under_way = [thread.submit(object)]

        def submit(block: Any) -> None:
            under_way.pop().result()
            under_way.append(thread.submit(write, block))

        yield submit
        under_way.pop().result()


def _into_existing(
    db: Database,
    tx: Transaction,
    reading: FileReader,
    table: CatalogTable,
    key: Sequence[str],
    mode: Mode,
    progress: OnProgress,
) -> Loaded:
    table_types = {name: Catalog(tx).type_of(attribute).sql for name, attribute in table.attributes.items()}
    with TemporaryFile(prefix="rowmill-") as file:
        spool, rows = reading.spool(file, progress)
        if unknown := [column for column in spool.columns if column not in table_types]:
            raise RowmillError(table.lacks(unknown[0]))
        unique = [index.columns for index in table.indexes if index.unique and set(index.columns) <= set(spool.columns)]
        keys = [list(key)] if key else unique
        if mode == "merge" and not keys:
            raise RowmillError(f"--mode merge needs a --key, since the file has no key of {table.name}")
        types = {column: table_types[column] for column in spool.columns}
        read_as = {
            name: _parse_type(inferred, types[name], reading.options) for name, inferred in spool.columns.items()
        }
        from_json = {
            name: types[name]
            for name, inferred in spool.columns.items()
            if inferred == "jsonb" and _is_array_or_composite(Catalog(tx).type_of(table.attributes[name]))
        }
        workspace = Workspace(db, tx, RunLimiter(db.settings))
        staged = workspace.load(replace(spool, columns=read_as | dict.fromkeys(from_json, "json")))
    if from_json:
        staged = _converted_from_json(workspace, staged, from_json)
    for column in (column for column in types if read_as[column] != types[column]):
        _refuse_changed_values(workspace, staged, column, types[column])
    write = TableWrite(table.name, mode, keys[0] if keys and mode != "append" else ())
    writer = TableWriter(workspace, write, staged, table.name.sql, types)
    if empty := writer.null_key_columns:
        raise RowmillError(f"a key may not be NULL, and a row has {empty[0]} = null")
    writer.write(is_empty=False, is_whole=False)
    for column in types:
        if sequence := tx.value(
            "SELECT pg_get_serial_sequence(%(table)s, %(column)s)", table=table.name.sql, column=column
        ):
            highest = f"SELECT max({quoted(column)}) AS most FROM {staged.table}"
            tx.script(
                f"SELECT setval({literal(sequence)}, most) FROM ({highest}) m, {sequence} WHERE most >= last_value"
            )
    tx.script("DISCARD TEMP")
    return _loaded(reading, table.name, rows, types, write.key, key_added=False)


def _is_array_or_composite(type_: CatalogType) -> bool:
    return type_.plain.endswith("]") or bool(type_.relation_id)


def _converted_from_json(workspace: Workspace, staged: Staged, types: dict[str, str]) -> Staged:
    """Turn the lists and objects in these columns into arrays and composite values."""
    values = [
        f"(SELECT v FROM json_to_record(json_build_object('v', s.{quoted(name)})) r(v {types[name]})) AS {quoted(name)}"
        if name in types
        else quoted(name)
        for name in staged.columns
    ]
    table = workspace.table_of(f"SELECT {comma_separated(values)} FROM {staged.table} s")
    return Staged(table, staged.columns | types, staged.rows)


def _parse_type(inferred: str, table_type: str, spelling: FileOptions) -> str:
    """Choose the type to parse a column as.

    That is the table's own type, unless PostgreSQL would round a value or guess whether the day comes first.
    """
    if table_type.startswith("numeric(") and not table_type.endswith("]"):
        return "numeric"
    is_cut = table_type == "date" and inferred.startswith("timestamp")
    is_temporal = table_type == "date" or (table_type.startswith("timestamp") and not table_type.endswith("]"))
    is_guessed = is_temporal and inferred == "text" and not spelling.dates
    return inferred if is_cut or is_guessed else table_type


def _refuse_changed_values(workspace: Workspace, staged: Staged, column: str, table_type: str) -> None:
    name, is_text = quoted(column), staged.columns[column] == "text"
    is_changed = rf"{name} ~ '^\s*\d\d?[-/.]\d'" if is_text else f"{name} <> {name}::{table_type}"
    if changed := workspace.rows(f"SELECT {name}::text FROM {staged.table} WHERE {is_changed} LIMIT 1"):
        ((value,),) = changed
        fault = (
            "could have the day or the month first; say which with --dates"
            if is_text
            else f"would be rounded to {table_type}"
        )
        raise RowmillError(f"{value!r:.60} in {column} {fault}; nothing was loaded")
