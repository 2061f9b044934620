"""What PostgreSQL says of tables and types."""

import re
from dataclasses import dataclass

import psycopg
from msgspec import Struct, structs

from registry.database import Transaction
from registry.declarations.names import TableName
from registry.errors import suggest
from registry.planning.plan import Column, Kind, Shape
from registry.sql import Statements

sql = Statements(__file__)

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("float4", "float8", "numeric"), "number"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    "bool": "boolean",
    "date": "date",
    "time": "time",
    "timestamp": "timestamp",
    "timestamptz": "timestamptz",
    "uuid": "uuid",
}
_TYPE_NAME = re.compile(r'(?:[\w .]|"[^"\0]+"|\( *\d+ *(?:, *\d+ *)?\)|\[\])+')
# A modifier counts the four bytes of a value's length header.
_HEADER = 4


class Type(Struct, frozen=True):
    sql: str
    base: str
    shape: Shape


class Attribute(Struct, frozen=True):
    name: str
    number: int
    type_id: int
    modifier: int
    not_null: bool
    has_default: bool
    generated: bool
    collation: str | None
    deterministic: bool
    comment: str | None


class Index(Struct, frozen=True):
    name: str
    unique: bool
    immediate: bool
    columns: list[str]


class ForeignKey(Struct, frozen=True):
    schema: str
    table: str
    # From the referenced table's columns to this table's.
    columns: dict[str, str]


class Facts(Struct, frozen=True):
    oid: int
    schema: str
    name: str
    kind: str
    owner: str
    owned: bool
    writable: bool
    readable: bool
    has_policies: bool
    hides_rows: bool
    has_heirs: bool

    @property
    def table(self) -> TableName:
        return TableName(self.schema, self.name)


@dataclass(frozen=True)
class Table:
    facts: Facts
    attributes: dict[str, Attribute]
    indexes: list[Index]
    foreign_keys: list[ForeignKey]

    @property
    def name(self) -> TableName:
        return self.facts.table

    def lacks(self, column: str) -> str:
        return f"{self.name} has no column {column!r}{suggest(column, self.attributes)}"


class _TypeRow(Struct, rename={"class_": "class"}):
    sql: str
    name: str
    class_: str
    base_id: int
    base_modifier: int
    element_id: int
    labels: list[str] | None


class Catalog:
    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self._types: dict[tuple[int, int], Type] = {}

    def facts(self, name: TableName) -> Facts | None:
        return self.tx.first(Facts, sql("table"), schema=name.schema, name=name.name)

    def table(self, name: TableName) -> Table | None:
        facts = self.facts(name)
        if facts is None:
            return None
        return Table(
            facts,
            {attribute.name: attribute for attribute in self.tx.all(Attribute, sql("attributes"), table=facts.oid)},
            self.tx.all(Index, sql("indexes"), table=facts.oid),
            self.tx.all(ForeignKey, sql("foreign_keys"), table=facts.oid),
        )

    def no_such_table(self, name: TableName) -> str:
        known = self.tx.column(sql("table_names"), qualified=name.schema is not None)
        return f"there is no table {name}{suggest(str(name), known)}"

    def may_create_in(self, schema: str) -> bool | None:
        allowed: bool | None = self.tx.value(sql("may_create_in"), schema=schema)
        return allowed

    def unsteady_functions(self, names: set[str]) -> list[str]:
        return self.tx.column(sql("unsteady_functions"), names=sorted(names))

    def aggregates(self, names: set[str], arguments: int | None = None) -> set[str]:
        return set(self.tx.column(sql("aggregates"), names=sorted(names), arguments=arguments))

    def no_such_aggregate(self, name: str) -> str:
        known = self.tx.column(sql("aggregates"), names=None, arguments=1)
        return f"{name} is not an aggregate function of one column{suggest(name, known)}"

    def type_of_query(self, query: str) -> Type:
        """Of its first column. The query is planned, and no row is read."""
        result = self.tx.connection.execute(f"{query} LIMIT 0").pgresult
        assert result
        return self._type(result.ftype(0), result.fmod(0))

    def column(self, attribute: Attribute) -> Column:
        type_ = self.type_of(attribute)
        return Column(attribute.name, attribute.number, type_.sql, type_.base, attribute.collation)

    def type_of(self, attribute: Attribute) -> Type:
        return self._type(attribute.type_id, attribute.modifier)

    def type_named(self, name: str) -> Type | None:
        if not _TYPE_NAME.fullmatch(name):
            return None
        try:
            with self.tx.savepoint():
                # to_regtype accepts a type's name and nothing else, so the name is safe to use after it.
                type_id = self.tx.value(
                    "SELECT oid::bigint FROM pg_type WHERE oid = to_regtype(%(name)s) AND typtype <> 'p'", name=name
                )
                result = type_id and self.tx.connection.execute(f"SELECT NULL::{name} WHERE false").pgresult
        except (psycopg.ProgrammingError, psycopg.DataError):
            return None
        return self._type(type_id, result.fmod(0)) if result else None

    def _type(self, type_id: int, modifier: int) -> Type:
        if (type_id, modifier) not in self._types:
            self._types[type_id, modifier] = self._describe(type_id, modifier)
        return self._types[type_id, modifier]

    def _describe(self, type_id: int, modifier: int) -> Type:
        row = self.tx.one(_TypeRow, sql("type"), type_id=type_id, modifier=modifier)
        if row.class_ == "d":
            own_name = self.tx.one(_TypeRow, sql("type"), type_id=type_id, modifier=-1).sql
            return structs.replace(self._type(row.base_id, row.base_modifier), sql=own_name)
        if row.element_id:
            return Type(row.sql, "array", structs.replace(self._type(row.element_id, modifier).shape, array=True))
        if row.class_ == "e":
            return Type(row.sql, "enum", Shape("text", labels=row.labels))

        max_length = magnitude = None
        if row.name in ("varchar", "bpchar") and modifier >= _HEADER:
            max_length = modifier - _HEADER
        elif row.name in ("int2", "int4", "int8"):
            magnitude = 2 ** (8 * int(row.name[-1]) - 1)
        elif row.name == "numeric" and modifier >= _HEADER:
            precision, scale = divmod(modifier - _HEADER, 1 << 16)
            magnitude = 10 ** (precision - scale) if 0 <= precision - scale <= 18 else None
        shape = Shape(_KINDS.get(row.name, "text"), max_length=max_length, magnitude_below=magnitude)
        return Type(row.sql, row.name, shape)
