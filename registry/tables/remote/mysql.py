"""Publishing to MariaDB or MySQL, where creating or altering a table commits the transaction."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from registry.connectors.connector import Connector
from registry.db import widening
from registry.db.catalog import Catalog
from registry.db.statements import comma_separated, quoted
from registry.errors import RowmillError
from registry.tables.remote.dialect import ALTER_WAIT_SECONDS, Alteration, RemoteDialect, Shape
from registry.tables.workspace import Staged, Workspace

_TIMESTAMP = "timestamp without time zone"
# PostgreSQL's name of each type that is spelled differently there, and that spelling as information_schema has it.
_SPELLINGS = {
    "boolean": "tinyint(1)",
    "integer": "int",
    "real": "float",
    "double precision": "double",
    _TIMESTAMP: "datetime(6)",
    "time without time zone": "time(6)",
    "text": "longtext",
    "bytea": "longblob",
}
_NAMES = {spelling: name for name, spelling in _SPELLINGS.items()}
_MAX_DIGITS, _MAX_SCALE = 65, 30
# An index holds 3,072 bytes, and a character takes up to four.
_KEY_CHARACTERS = 700
_BATCH_ROWS = 2000

_TABLE = """
SELECT table_type, transactions, table_comment FROM information_schema.tables LEFT JOIN information_schema.engines
USING (engine) WHERE table_schema = database() AND table_name = %s
"""
_COLUMNS = """
SELECT column_name, data_type, column_type FROM information_schema.columns
WHERE table_schema = database() AND table_name = %s ORDER BY ordinal_position
"""
_KEY = """
SELECT index_name, column_name FROM information_schema.statistics
WHERE table_schema = database() AND table_name = %s AND index_name IN ('PRIMARY', %s) ORDER BY seq_in_index
"""


class MySqlDialect(RemoteDialect):
    def __init__(self, remote: Connector) -> None:
        super().__init__(remote)
        # In any other mode, a value that does not fit would be cut or replaced, and a key of 0 could get a new number.
        self.run(
            "SET autocommit = 0, sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',"
            f" lock_wait_timeout = {ALTER_WAIT_SECONDS}"
        )

    @property
    def unique(self) -> str:
        return "UNIQUE"

    @cached_property
    def _collation(self) -> str:
        """The default collations would take `a`, `A` and `a ` for one key."""
        ((version,),) = self.remote.query("SELECT version()")
        return "utf8mb4_nopad_bin" if "mariadb" in version.lower() else "utf8mb4_0900_bin"

    def types_for(self, columns: Mapping[str, str], key: Sequence[str]) -> dict[str, str]:
        types = {name: _stored_type(type_) for name, type_ in columns.items()}
        unbounded = [name for name in key if types[name] in ("text", "bytea")]
        for name in unbounded:
            kind = "character varying" if types[name] == "text" else "varbinary"
            types[name] = f"{kind}({_KEY_CHARACTERS // len(unbounded)})"
        return types

    def shape(self, name: str) -> Shape | None:
        if not (found := self.remote.query(_TABLE, [name])):
            return None
        (kind, has_transactions, comment), label = found[0], f"{self.remote.name}.{name}"
        if "VIEW" in kind:
            raise RowmillError(f"{label} is not a table")
        if has_transactions != "YES":
            raise RowmillError(f"{label} has an engine without transactions; change it to InnoDB")
        columns = {column: _type_name(*types) for column, *types in self.remote.query(_COLUMNS, [name])}
        key = self.remote.query(_KEY, [name, self.key_name(name)])
        primary = [column for index, column in key if index == "PRIMARY"]
        return Shape(columns, comment, primary or [column for _, column in key], bool(primary))

    def _definition(self, name: str, type_: str) -> str:
        spelled = _SPELLINGS.get(type_, type_)
        is_text = type_.startswith(("text", "character"))
        return f"{self.quoted(name)} {spelled}" + (f" COLLATE {self._collation}" if is_text else "")

    def _definitions(self, types: Mapping[str, str], *more: str) -> str:
        return comma_separated([*(self._definition(name, type_) for name, type_ in types.items()), *more])

    def create(
        self, name: str, types: Mapping[str, str], key: Sequence[str], *, allows_nulls: bool, comment: str
    ) -> None:
        keys = [self.key_clause(name, key, allows_nulls=allows_nulls)] if key else []
        self.run(
            f"CREATE TABLE {self.quoted(name)} ({self._definitions(types, *keys)})"
            f" ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = {self.remote.literal(comment)}"
        )

    def alter(self, name: str, shape: Shape, alteration: Alteration, *, is_empty: bool) -> None:
        changes, retyped = [], alteration.retyped
        if alteration.key is not None and shape.key:
            changes.append(
                "DROP PRIMARY KEY" if shape.has_primary_key else f"DROP INDEX {self.quoted(self.key_name(name))}"
            )
            # Defining a column again removes the NOT NULL that the primary key gave it.
            retyped = {
                column: shape.columns[column] for column in shape.key if column not in alteration.dropped
            } | retyped
        changes += [f"DROP COLUMN {self.quoted(column)}" for column in alteration.dropped]
        changes += [f"ADD COLUMN {self._definition(column, type_)}" for column, type_ in alteration.added.items()]
        changes += [f"MODIFY COLUMN {self._definition(column, type_)}" for column, type_ in retyped.items()]
        if alteration.key:
            changes.append(f"ADD {self.key_clause(name, alteration.key, allows_nulls=alteration.allows_null_keys)}")
        self.run(f"ALTER TABLE {self.quoted(name)} {comma_separated(changes)}")

    def _unique_keys(self, key: Sequence[str]) -> list[str]:
        """The index also refuses two keys that become one in the table's types or collation."""
        return [f"UNIQUE ({self.names(key)})"] if key else []

    def create_temporary(self, table: str, types: Mapping[str, str], key: Sequence[str]) -> None:
        self.run(
            f"CREATE TEMPORARY TABLE {table} ({self._definitions(types, *self._unique_keys(key))}) ENGINE = InnoDB"
        )

    def create_temporary_like(self, table: str, model: str, columns: Collection[str], key: Sequence[str]) -> None:
        keys = "".join(f"({unique})" for unique in self._unique_keys(key))
        self.run(
            f"CREATE TEMPORARY TABLE {table} {keys} ENGINE = InnoDB SELECT {self.names(columns)} FROM {model} LIMIT 0"
        )

    def fill(self, table: str, space: Workspace, staged: Staged) -> None:
        types = Catalog(space.tx).stored_types(staged.columns)
        _refuse_rounding(space, staged.table, types)
        values = comma_separated(self._outgoing(quoted(name), type_) for name, type_ in types.items())
        with space.tx.connection.cursor("outgoing") as cursor:
            cursor.execute(f"SELECT {values} FROM {staged.table}")
            self.remote.put(table, list(staged.columns), (), iter(lambda: cursor.fetchmany(_BATCH_ROWS), []))

    def _outgoing(self, column: str, type_: str) -> str:
        """SQL for the value to send. Python's own types would lose some values, such as an interval's months."""
        if type_.endswith("]"):
            return f"to_json({column})::text"
        if type_.startswith("timestamp"):
            return self.remote.as_remote_text(column, type_)
        return column if type_ in ("boolean", "bytea") else f"{column}::text"

    def same_values(self, table: str, columns: Sequence[str], nullable: Collection[str]) -> str:
        return " AND ".join(f"{table}.{name} <=> s.{name}" for name in map(self.quoted, columns))

    def update_changed(self, table: str, source: str, same_key: str, columns: Collection[str]) -> int:
        assignments = comma_separated(f"{table}.{name} = s.{name}" for name in map(self.quoted, columns))
        # A collation may take different texts as equal, and a FLOAT loses digits when it is cast.
        same = " AND ".join(
            f"{table}.{name} <=> s.{name} AND CAST({table}.{name} AS BINARY) <=> CAST(s.{name} AS BINARY)"
            for name in map(self.quoted, columns)
        )
        return self.run(f"UPDATE {table} JOIN {source} s ON {same_key} SET {assignments} WHERE NOT ({same})")


def _stored_type(type_: str) -> str:
    parsed = widening.parse(type_)
    if parsed.is_array:
        return "text"
    if parsed.name == "numeric":
        fits = (
            parsed.size is not None
            and 0 <= parsed.scale <= _MAX_SCALE
            and 0 <= parsed.size <= _MAX_DIGITS - parsed.scale
        )
        return type_ if fits else f"numeric({_MAX_DIGITS},{_MAX_SCALE})"
    if parsed.name.startswith("timestamp"):
        return _TIMESTAMP
    if parsed.name == "uuid":
        return "character varying(36)"
    return parsed.name if parsed.name in ("smallint", "bigint", "date", *_SPELLINGS) else "text"


def _type_name(data_type: str, column_type: str) -> str:
    """PostgreSQL's name for a type that `_definition` writes. Any other type keeps its own name."""
    # An integer's type may have a width for display, as in int(11).
    spelled = data_type if data_type in ("smallint", "int", "bigint") and "unsigned" not in column_type else column_type
    return _NAMES.get(spelled) or spelled.replace("decimal(", "numeric(").replace("varchar(", "character varying(")


def _refuse_rounding(space: Workspace, table: str, types: Mapping[str, str]) -> None:
    """The server rounds a long fraction even in strict mode."""
    for name, type_ in types.items():
        is_unbounded = _stored_type(type_) == f"numeric({_MAX_DIGITS},{_MAX_SCALE})"
        if is_unbounded and space.rows(f"SELECT FROM {table} WHERE min_scale({quoted(name)}) > {_MAX_SCALE} LIMIT 1"):
            raise RowmillError(
                f"{name} has a value with more than {_MAX_SCALE} decimal places, which that database would round;"
                " round it in the SELECT"
            )


DIALECT = MySqlDialect
