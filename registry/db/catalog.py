"""Reading tables, columns and types from PostgreSQL's catalog."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import psycopg
from msgspec import Struct, structs

from registry.db.columns import Column, Shape, ValueKind
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements
from registry.errors import suggest

sql = Statements(__file__)

_KINDS: dict[str, ValueKind] = {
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
_FIRST_USER_OID = 16384


class CatalogType(Struct, frozen=True):
    sql: str
    base: str
    shape: Shape
    # The type's name, with every domain replaced by its base type.
    plain: str
    # The type that holds its values in Rowmill's tables, which must not keep the application from dropping a type.
    stored: str
    # For an enum or an array of one: its labels, keyed by an id that survives the renaming of a label.
    labels: dict[str, str] = {}
    # For a composite type or an array of one: the relation that lists its attributes.
    relation_id: int = 0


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
    # A view or other object that depends on the column, so that PostgreSQL would refuse to alter its type.
    used_by: str | None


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


class TableFacts(Struct, frozen=True):
    """A table's identity, and what the current role may do with it."""

    oid: int
    schema: str
    name: str
    kind: str
    owner: str
    owned: bool
    writable: bool
    readable: bool
    # Whether Rowmill created it.
    is_created: bool
    has_policies: bool
    hides_rows: bool
    has_children: bool

    @property
    def table(self) -> TableName:
        return TableName(self.schema, self.name)


@dataclass(frozen=True)
class CatalogTable:
    """A table with its columns, indexes and foreign keys."""

    facts: TableFacts
    attributes: dict[str, Attribute]
    indexes: list[Index]
    foreign_keys: list[ForeignKey]

    @property
    def name(self) -> TableName:
        return self.facts.table

    @property
    def hidden_rows_fault(self) -> str:
        """The message for a table whose `facts.hides_rows` is set."""
        return f"row-level security hides rows of {self.name} from this role; give it BYPASSRLS"

    def lacks(self, column: str) -> str:
        """Return the message for a column that the table does not have."""
        return f"{self.name} has no column {column!r}{suggest(column, self.attributes)}"


class _TypeRow(Struct, rename={"class_": "class"}):
    sql: str
    name: str
    class_: str
    base_id: int
    base_modifier: int
    element_id: int
    relation_id: int
    labels: dict[str, str] | None


class Catalog:
    """Looks up objects within one transaction, and remembers the types that it has read."""

    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self._types: dict[tuple[int, int], CatalogType] = {}

    def facts(self, name: TableName) -> TableFacts | None:
        return self.tx.first(TableFacts, sql("table"), schema=name.schema, name=name.name)

    def table(self, name: TableName) -> CatalogTable | None:
        facts = self.facts(name)
        if facts is None:
            return None
        return CatalogTable(
            facts,
            {attribute.name: attribute for attribute in self.attributes(facts.oid)},
            self.tx.all(Index, sql("indexes"), table=facts.oid),
            self.tx.all(ForeignKey, sql("foreign_keys"), table=facts.oid),
        )

    def attributes(self, relation_id: int) -> list[Attribute]:
        """Return the columns of a table, or the attributes of a composite type."""
        return self.tx.all(Attribute, sql("attributes"), table=relation_id)

    def no_such_table(self, name: TableName) -> str:
        known = self.tx.column(sql("table_names"), qualified=name.schema is not None)
        return f"there is no table {name}{suggest(str(name), known)}"

    def may_create_in(self, schema: str) -> bool | None:
        """Whether the current role may create tables in the schema, or None if there is no such schema."""
        allowed: bool | None = self.tx.value(sql("may_create_in"), schema=schema)
        return allowed

    def unsteady_functions(self, names: set[str]) -> list[str]:
        return self.tx.column(sql("unsteady_functions"), names=sorted(names))

    def aggregates(self, names: set[str], arguments: int | None = None) -> set[str]:
        return set(self.tx.column(sql("aggregates"), names=sorted(names), arguments=arguments))

    def no_such_aggregate(self, name: str) -> str:
        known = self.tx.column(sql("aggregates"), names=None, arguments=1)
        return f"{name} is not an aggregate function of one column{suggest(name, known)}"

    def type_of_query(self, query: str) -> CatalogType:
        """Return the type of a query's first column. The query is planned, and no row is read."""
        result = self.tx.connection.execute(f"{query} LIMIT 0").pgresult
        assert result
        return self._type(result.ftype(0), result.fmod(0))

    def column(self, attribute: Attribute) -> Column:
        type_ = self.type_of(attribute)
        return Column(attribute.name, attribute.number, type_.plain, type_.base, attribute.collation)

    def type_of(self, attribute: Attribute) -> CatalogType:
        return self._type(attribute.type_id, attribute.modifier)

    def stored(self, type_: CatalogType) -> CatalogType:
        """Return the type in which Rowmill's own tables hold values of this type."""
        return type_ if type_.stored == type_.sql else self.type_named(type_.stored) or type_

    def stored_types(self, columns: Mapping[str, str]) -> dict[str, str]:
        """Apply `stored` to a mapping of column names to type names."""
        added = self.tx.tuples(sql("added_types"), names=list(set(columns.values())))
        stored = {name: type_.stored for (name,) in added if (type_ := self.type_named(name))}
        return {column: stored.get(name, name) for column, name in columns.items()}

    def labels(self, type_name: str) -> dict[str, str]:
        """Return the labels of an enum or of an array of one, and nothing for any other type."""
        type_ = self.type_named(type_name)
        return type_.labels if type_ else {}

    def type_named(self, name: str) -> CatalogType | None:
        """Look up a type by a name that a user wrote. Returns None if there is no such type."""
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

    def _type(self, type_id: int, modifier: int) -> CatalogType:
        if (type_id, modifier) not in self._types:
            self._types[type_id, modifier] = self._describe(type_id, modifier)
        return self._types[type_id, modifier]

    def _describe(self, type_id: int, modifier: int) -> CatalogType:
        row = self.tx.one(_TypeRow, sql("type"), type_id=type_id, modifier=modifier)
        if row.class_ == "d":
            own_name = self.tx.one(_TypeRow, sql("type"), type_id=type_id, modifier=-1).sql
            return structs.replace(self._type(row.base_id, row.base_modifier), sql=own_name)
        if row.element_id:
            return _array_type(row.sql, self._type(row.element_id, modifier))
        if row.class_ == "e":
            shape = Shape("text", labels=list(row.labels.values()) if row.labels else None)
            return CatalogType(row.sql, "enum", shape, row.sql, "text", row.labels or {})

        max_length = magnitude = None
        if row.name in ("varchar", "bpchar") and modifier >= _HEADER:
            max_length = modifier - _HEADER
        elif row.name in ("int2", "int4", "int8"):
            magnitude = 2 ** (8 * int(row.name[-1]) - 1)
        elif row.name == "numeric" and modifier >= _HEADER:
            precision, scale = divmod(modifier - _HEADER, 1 << 16)
            magnitude = 10 ** (precision - scale) if 0 <= precision - scale <= 18 else None
        shape = Shape(_KINDS.get(row.name, "text"), max_length=max_length, magnitude_below=magnitude)
        # A base type comes from an extension, such as citext. Composite and range types are the application's own.
        is_user_defined = row.class_ != "b" and type_id >= _FIRST_USER_OID
        return CatalogType(
            row.sql, row.name, shape, row.sql, "text" if is_user_defined else row.sql, {}, row.relation_id
        )


def _array_type(name: str, element: CatalogType) -> CatalogType:
    def array_of(element_name: str) -> str:
        return name if element_name == element.sql else f"{element_name}[]"

    shape = structs.replace(element.shape, array=True)
    if element.base == "array":
        # The element is a domain over an array, and PostgreSQL has no arrays of arrays.
        return CatalogType(name, "array", shape, name, "text")
    plain, stored = array_of(element.plain), array_of(element.stored)
    return CatalogType(name, "array", shape, plain, stored, element.labels, element.relation_id)
