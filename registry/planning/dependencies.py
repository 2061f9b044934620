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


class _Found(Dependency, frozen=True):
    # Of a function whose body is a string. PostgreSQL does not record what such a body refers to.
    body: str | None
    # Of a function that is written in SQL or a procedural language.
    digest: str | None


class Found(Struct, frozen=True):
    dependencies: set[Dependency]
    definitions: set[str]


def called_names(text: str) -> set[str]:
    """Every name that an opening parenthesis follows. A keyword among them does no harm."""
    return _names(_CALLED_NAME, text)


def _names(pattern: re.Pattern[str], text: str) -> set[str]:
    return {quoted.replace('""', '"') or bare.lower() for quoted, bare in pattern.findall(text)}


def find(tx: Transaction, objects: Iterable[CatalogObject], called: Iterable[str] = ()) -> Found:
    """Find these objects and all that they use, directly or not.

    A function's name is watched even if no such function exists yet, because a new overload may take its calls over.
    """
    roots = set(objects)
    while True:
        found = tx.all(_Found, sql("used"), roots=as_json(list(roots)))
        bodies = "\n".join(each.body for each in found if each.body)
        mentioned = _mentioned_in(tx, bodies)
        if mentioned <= roots:
            break
        roots |= mentioned
    dependencies = {Dependency(each.kind, each.schema, each.name) for each in found}
    dependencies |= {Dependency("function", "", name) for name in {*called, *called_names(bodies)}}
    return Found(dependencies, {each.digest for each in found if each.digest})


def definitions_in(tx: Transaction, text: str) -> list[str]:
    """A digest of each of the application's functions that some SQL may call, directly or not."""
    return sorted(find(tx, _mentioned_in(tx, text)).definitions)


def _mentioned_in(tx: Transaction, bodies: str) -> set[CatalogObject]:
    if not bodies:
        return set()
    return set(tx.all(CatalogObject, sql("mentioned"), names=sorted(_names(_ANY_NAME, bodies)), text=bodies))


def of_columns(tx: Transaction, types: Iterable[str], collations: Iterable[str]) -> list[CatalogObject]:
    return tx.all(CatalogObject, sql("of_columns"), types=list(types), collations=list(collations))


def of_source(tx: Transaction, source_id: int) -> list[CatalogObject]:
    """The source itself, if it is a view."""
    return tx.all(CatalogObject, sql("of_source"), id=source_id)


def record(tx: Transaction, pipeline_id: int, dependencies: list[Dependency]) -> bool:
    """Store them where the catalog watch reads them without decoding a plan. Returns whether they have changed."""
    return bool(tx.value(sql("record"), id=pipeline_id, dependencies=as_json(dependencies)))
