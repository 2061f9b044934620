"""Publishing to another PostgreSQL database, where changes to a table's columns are part of the transaction too."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from registry.connectors.postgresql import PostgresConnector
from registry.db.statements import comma_separated, literal, quoted
from registry.errors import RowmillError
from registry.tables.publishing import same_key_sql
from registry.tables.remote.dialect import ALTER_WAIT_SECONDS, Alteration, RemoteDialect, Shape
from registry.tables.workspace import Staged, Workspace, definitions

_SHAPE = """
SELECT relkind::text, coalesce(obj_description(c.oid, 'pg_class'), ''), contype IS NOT DISTINCT FROM 'p', (
    SELECT json_object_agg(attname, format_type(atttypid, atttypmod) ORDER BY attnum) FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
), ARRAY(
    SELECT attname::text FROM unnest(conkey) WITH ORDINALITY AS k (number, position)
    JOIN pg_attribute ON attrelid = c.oid AND attnum = number ORDER BY position
)
FROM pg_class c LEFT JOIN pg_constraint ON conrelid = c.oid AND conname = %s WHERE c.oid = to_regclass(%s)
"""


class PostgresDialect(RemoteDialect):
    remote: PostgresConnector

    @property
    def unique(self) -> str:
        return "UNIQUE NULLS NOT DISTINCT"

    def insert_into(self, table: str, columns: Collection[str]) -> str:
        return f"{super().insert_into(table, columns)} OVERRIDING SYSTEM VALUE"

    @contextmanager
    def changing_schema(self, name: str) -> Iterator[None]:
        self.run(f"SET LOCAL lock_timeout = '{ALTER_WAIT_SECONDS}s'")
        with self.remote.protecting_subscribers(quoted(name)):
            yield
        self.run("SET LOCAL lock_timeout = DEFAULT")

    def types_for(self, columns: Mapping[str, str], key: Sequence[str]) -> dict[str, str]:
        return dict(columns)

    def shape(self, name: str) -> Shape | None:
        if not (found := self.remote.query(_SHAPE, [self.key_name(name), quoted(name)])):
            return None
        ((kind, comment, has_primary_key, columns, key),) = found
        if kind not in "rp":
            raise RowmillError(f"{self.remote.name}.{name} is not a table")
        return Shape(columns or {}, comment, key, has_primary_key)

    def _key_changes(self, name: str, key: Sequence[str], *, allows_nulls: bool) -> list[str]:
        # Without a primary key or a replica identity, a publication of all tables would refuse the table's deletes.
        identity = f"REPLICA IDENTITY {'DEFAULT' if key and not allows_nulls else 'FULL'}"
        return [f"ADD {self.key_clause(name, key, allows_nulls=allows_nulls)}", identity] if key else [identity]

    def create(
        self, name: str, types: Mapping[str, str], key: Sequence[str], *, allows_nulls: bool, comment: str
    ) -> None:
        table = quoted(name)
        self.run(f"CREATE TABLE {table} ({definitions(types)})")
        self.run(f"ALTER TABLE {table} {comma_separated(self._key_changes(name, key, allows_nulls=allows_nulls))}")
        self.run(f"COMMENT ON TABLE {table} IS {literal(comment)}")

    def alter(self, name: str, shape: Shape, alteration: Alteration, *, is_empty: bool) -> None:
        alter = f"ALTER TABLE {quoted(name)}"
        if alteration.key is not None and shape.key:
            optional = comma_separated(f"ALTER {quoted(column)} DROP NOT NULL" for column in shape.key)
            self.run(f"{alter} DROP CONSTRAINT {quoted(self.key_name(name))}, {optional}")
        changes = [f"DROP COLUMN {quoted(column)}" for column in alteration.dropped]
        changes += [f"ADD COLUMN {quoted(column)} {type_}" for column, type_ in alteration.added.items()]
        changes += [
            f"ALTER {quoted(column)} TYPE {type_} USING {'NULL' if is_empty else quoted(column)}::{type_}"
            for column, type_ in alteration.retyped.items()
        ]
        if alteration.key is not None:
            changes += self._key_changes(name, alteration.key, allows_nulls=alteration.allows_null_keys)
        self.run(f"{alter} {comma_separated(changes)}")

    def create_temporary(self, table: str, types: Mapping[str, str], key: Sequence[str]) -> None:
        self.run(f"CREATE TEMP TABLE {table} ({definitions(types)}) ON COMMIT DROP")

    def create_temporary_like(self, table: str, model: str, columns: Collection[str], key: Sequence[str]) -> None:
        self.run(f"CREATE TEMP TABLE {table} ON COMMIT DROP AS SELECT {self.names(columns)} FROM {model} WITH NO DATA")
        if key:
            # Two keys may become one in that table's types, as 1.1 and 1.2 do in a numeric(5, 0).
            self.run(f"CREATE UNIQUE INDEX ON {table} ({self.names(key)})")

    def fill(self, table: str, space: Workspace, staged: Staged) -> None:
        columns = self.names(staged.columns)
        with space.tx.connection.cursor() as cursor, cursor.copy(f"COPY {staged.table} ({columns}) TO STDOUT") as rows:
            self.remote.copy_in(f"{table} ({columns})", rows)
        self.run(f"ANALYZE {table}")

    def same_values(self, table: str, columns: Sequence[str], nullable: Collection[str]) -> str:
        return same_key_sql({name: (f"{table}.{quoted(name)}", f"s.{quoted(name)}") for name in columns}, nullable)

    def update_changed(self, table: str, source: str, same_key: str, columns: Collection[str]) -> int:
        assignments = comma_separated(f"{quoted(name)} = s.{quoted(name)}" for name in columns)
        # Texts are compared, because not every type has equality, and a reader can tell 1.0 from 1.00.
        differs = f"ROW({self.names(columns, f'{table}.')})::text <> ROW({self.names(columns, 's.')})::text"
        return self.run(f"UPDATE {table} SET {assignments} FROM {source} s WHERE {same_key} AND {differs}")


DIALECT = PostgresDialect
