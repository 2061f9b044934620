"""Resolving a declaration's source and target, and the key that ties their rows together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from registry.db.catalog import Attribute, Catalog, CatalogTable, CatalogType, ForeignKey
from registry.db.names import TableName
from registry.db.statements import quoted
from registry.db.widening import holds
from registry.errors import Invalid, Problem
from registry.planning.retyping import Retyping
from registry.plans.grains import KEY_TYPES
from registry.plans.joins import KeyPart

NOT_TABLES = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}
_DEFAULT_COLLATION = 'pg_catalog."default"'
# Within each of these families, a value has the same text in every type.
_KEY_FAMILIES = ({"int2", "int4", "int8"}, {"varchar", "text", "enum"})


@dataclass(frozen=True)
class Tables:
    """A declaration's source and target, as the catalog describes them."""

    source: CatalogTable
    target_name: TableName
    # None if the target does not exist yet.
    target: CatalogTable | None
    retyping: Retyping


class MissingIndex(NamedTuple):
    # What is slow without the index, in words that "of the source" can follow.
    cost: str
    table: CatalogTable
    columns: list[str]


def resolve(catalog: Catalog, source_name: TableName | None, target_name: TableName, *, by_cursor: bool) -> Tables:
    """Find both tables. Without them nothing else can be checked, so this raises at the first problem."""
    target = catalog.table(target_name)
    if source_name is None:
        referenced = {TableName(key.schema, key.table) for key in _identifying(target)}
        if len(referenced) != 1:
            raise Invalid([Problem(("source",), "is required, unless the target's key refers to exactly one table")])
        (source_name,) = referenced
    source = catalog.table(source_name)
    if source is None:
        raise Invalid([Problem(("source",), catalog.no_such_table(source_name))])
    if target is None and target_name.schema is None:
        target_name = TableName(source.name.schema, target_name.name)
        target = catalog.table(target_name)

    tables = Tables(source, target.name if target else target_name, target, Retyping(catalog, target))
    for field, name, table in ("source", source.name, source), ("target", tables.target_name, target):
        if name.schema == "rowmill":
            raise Invalid([Problem((field,), "the schema rowmill is Rowmill's own; choose another")])
        kind = table.facts.kind if table else "r"
        is_pollable = field == "source" and kind in NOT_TABLES
        if kind not in "rp" and not (is_pollable and by_cursor):
            advice = ", which carries no triggers; read it with capture: {cursor: COLUMN}" if is_pollable else ""
            raise Invalid([Problem((field,), f"{name} is {NOT_TABLES.get(kind, 'not a table')}{advice}")])
    if tables.target_name == source.name:
        raise Invalid([Problem(("target",), "is the source itself; results go to a table of their own")])
    return tables


def access_problems(catalog: Catalog, tables: Tables, joined: list[CatalogTable], *, by_cursor: bool) -> list[Problem]:
    """The privileges that the fleet's role lacks, and the properties of the tables that rule them out."""
    source, target = tables.source, tables.target
    problems = [
        Problem((field,), table.hidden_rows_fault)
        for field, table in (("source", source), ("target", target), *(("source", table) for table in joined))
        if table and table.facts.hides_rows
    ]
    for table in joined + ([] if by_cursor else [source]):
        if not table.facts.owned:
            fault = f"capture needs the rights of its owner; GRANT {quoted(table.facts.owner)} TO this role"
            problems.append(Problem(("source",), fault))
    if by_cursor and not source.facts.readable:
        problems.append(Problem(("source",), f"this role needs SELECT on {source.name}"))
    if source.facts.has_children:
        problems.append(Problem(("source",), f"other tables inherit from {source.name}, so its key is not unique"))
    if target and not target.facts.writable:
        problems.append(Problem(("target",), f"this role needs SELECT, INSERT, UPDATE and DELETE on {target.name}"))
    if not target and (refusal := creation_fault(catalog, tables.target_name)):
        problems.append(Problem(("target",), refusal))
    return problems


def creation_fault(catalog: Catalog, table: TableName) -> str | None:
    """Return why this role cannot create the table, or None if it can."""
    if allowed := catalog.may_create_in(schema := table.schema or ""):
        return None
    return f"there is no schema {schema!r}" if allowed is None else f"this role may not create tables in {schema}"


def source_keys(source: CatalogTable) -> list[list[str]]:
    """The source's unique keys, the primary key first. Raises Invalid if there is none."""
    keys = [
        index.columns
        for index in source.indexes
        if index.unique and all(source.attributes[name].not_null for name in index.columns)
    ]
    if not keys:
        fault = f"{source.name} has no primary key; add one, or a unique index on columns that are NOT NULL"
        raise Invalid([Problem(("source",), fault)])
    return keys


def match_key(catalog: Catalog, tables: Tables, keys: list[list[str]], own_key: Sequence[str] = ()) -> list[KeyPart]:
    """Find the first of these keys of the source that, with `own_key`, is unique in the target. Raises Invalid."""
    source, target = tables.source, tables.target
    if target is None:
        return [key_part(catalog, source.attributes[name], None, tables) for name in keys[0]]

    declared = [key.columns for key in _identifying(target) if (key.schema, key.table) == source.name]
    for key in keys:
        for names in (*declared, dict(zip(key, key, strict=True))):
            if names.keys() == set(key) and {*names.values(), *own_key} in unique_keys(target):
                return [
                    key_part(catalog, source.attributes[name], target.attributes[names[name]], tables) for name in key
                ]
    fault = f"{target.name} needs a primary key on ({', '.join([*keys[0], *own_key])})"
    if not own_key:
        fault += f", or one that refers to {source.name}"
    raise Invalid([Problem(("target",), fault)])


def key_part(catalog: Catalog, in_source: Attribute, in_target: Attribute | None, tables: Tables) -> KeyPart:
    """Pair a key column of the source with the target's, which is None if it is yet to be created. Raises Invalid."""
    type_ = catalog.type_of(in_source)
    if type_.base not in KEY_TYPES or not in_source.deterministic:
        fault = f"its key column {in_source.name!r} is {type_.sql}, in which equal values can be spelled differently"
        raise Invalid([Problem(("source",), fault)])
    if in_target is None:
        name, held = in_source.name, catalog.stored(type_)
        # Only a built-in collation is copied. Using the application's own would stop the application from dropping it.
        collation = in_source.collation if (in_source.collation or "").startswith("pg_catalog.") else None
    else:
        name, collation = in_target.name, in_target.collation
        held = tables.retyping.column_type(name, type_, values_have_changed=True)
    if not _holds_key(held, type_):
        wanted = type_.stored if tables.retyping.is_created else type_.sql
        in_the_way = f", which {in_target.used_by} stands in the way of" if in_target and in_target.used_by else ""
        fault = (
            f"its key column {name!r} is {held.sql} but the source's is {type_.sql}; "
            f"run ALTER TABLE {tables.target_name.sql} ALTER {quoted(name)} TYPE {wanted}{in_the_way}"
        )
        raise Invalid([Problem(("target",), fault)])
    is_label = type_.base == "enum" and held.base != "enum"
    collations = {"source": in_source.collation} if in_source.collation else {}
    if in_source.collation or is_label:
        collations["target"] = collation or _DEFAULT_COLLATION
    return KeyPart(in_source.name, name, type_.plain, type_.base, collations, is_label)


def _holds_key(column: CatalogType, values: CatalogType) -> bool:
    """Whether the column holds every value and spells it alike, since grains are made from both tables' text."""
    bases = {column.base, values.base}
    is_spelled_alike = len(bases) == 1 or any(bases <= family for family in _KEY_FAMILIES)
    return is_spelled_alike and (holds(column.plain, values.plain) or holds(column.plain, values.stored))


def unique_keys(table: CatalogTable) -> list[set[str]]:
    """The sets of columns that can be the conflict target of an upsert."""
    return [set(index.columns) for index in table.indexes if index.unique and index.immediate]


def _identifying(target: CatalogTable | None) -> list[ForeignKey]:
    """The target's foreign keys that are also unique keys."""
    if target is None:
        return []
    return [key for key in target.foreign_keys if set(key.columns.values()) in unique_keys(target)]
