"""The functions, operators, types, collations and views that a plan's meaning depends on.

They are recorded by name. An object that is dropped and made again, or restored from a dump, has a new OID.
"""

import re
from collections.abc import Iterable

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.plan import Dependency

sql = Statements(__file__)

_NAME = r'"((?:[^"]|"")+)"|([^\W\d][\w$]*)'
_ANY_NAME = re.compile(_NAME)
_CALLED_NAME = re.compile(rf"(?:{_NAME})\s*\(")


class CatalogObject(Struct, frozen=True):
    """An object as pg_depend identifies it."""

    catalog_id: int
    id: int


class _UsedObject(Dependency, frozen=True):
    # Set for a function whose body is a string. PostgreSQL does not record what such a body refers to.
    body: str | None
    # Set for a function that is written in SQL or a procedural language.
    digest: str | None


class Resolved(Struct, frozen=True):
    """The objects that some SQL depends on, and a digest of each of the application's functions among them."""

    dependencies: set[Dependency]
    definitions: set[str]


def called_names(text: str) -> set[str]:
    """Every name that is followed by an opening parenthesis. Keywords may be included, and do no harm."""
    return _names(_CALLED_NAME, text)


def _names(pattern: re.Pattern[str], text: str) -> set[str]:
    return {quoted.replace('""', '"') or bare.lower() for quoted, bare in pattern.findall(text)}


def find(tx: Transaction, objects: Iterable[CatalogObject], called: Iterable[str] = ()) -> Resolved:
    """Find these objects and all that they use, directly or not.

    A function's name is watched even if no such function exists yet, because a new overload may take its calls over.
    """
    roots = set(objects)
    while True:
        used = tx.all(_UsedObject, sql("used"), roots=as_json(list(roots)))
        bodies = "\n".join(object_.body for object_ in used if object_.body)
        mentioned = _mentioned_in(tx, bodies)
        if mentioned <= roots:
            break
        roots |= mentioned
    dependencies = {Dependency(object_.kind, object_.schema, object_.name) for object_ in used}
    dependencies |= {Dependency("function", "", name) for name in {*called, *called_names(bodies)}}
    return Resolved(dependencies, {object_.digest for object_ in used if object_.digest})


def definitions_in(tx: Transaction, text: str) -> list[str]:
    """A digest of each of the application's functions that some SQL may call, directly or not."""
    return sorted(find(tx, _mentioned_in(tx, text)).definitions)


def _mentioned_in(tx: Transaction, bodies: str) -> set[CatalogObject]:
    if not bodies:
        return set()
    return set(tx.all(CatalogObject, sql("mentioned"), names=sorted(_names(_ANY_NAME, bodies)), text=bodies))


def of_columns(tx: Transaction, types: Iterable[str], collations: Iterable[str]) -> list[CatalogObject]:
    """The catalog's objects for these types and collations."""
    return tx.all(CatalogObject, sql("of_columns"), types=list(types), collations=list(collations))


def of_source(tx: Transaction, source_id: int) -> list[CatalogObject]:
    """The source itself, if it is a view."""
    return tx.all(CatalogObject, sql("of_source"), id=source_id)


def record(tx: Transaction, pipeline_id: int, dependencies: list[Dependency]) -> bool:
    """Store the dependencies where the drift check reads them without decoding a plan. Returns whether they changed."""
    return bool(tx.value(sql("record"), id=pipeline_id, dependencies=as_json(dependencies)))
