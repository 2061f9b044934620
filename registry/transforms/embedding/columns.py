"""Adding, sizing and replacing the columns that hold a target's vectors."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import psycopg

from registry.db import publications
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import NO_TIME_LIMIT, Statements, escape_percent
from registry.errors import Invalid, Problem
from registry.plans import grains
from registry.plans.embeddings import EmbeddingModel
from registry.plans.plan import Plan
from registry.settings.model import Settings
from registry.spend import vectors
from registry.transforms.embedding import layout
from registry.transforms.embedding.layout import NEXT, SERVING, Layout, VectorColumn

sql = Statements(__file__, uses=[vectors.sql])

_MOST_INLINE_DIMENSIONS = 1900


class Pgvector(NamedTuple):
    # The quoted schema in which it is installed, if it is.
    schema: str | None
    is_available: bool
    may_be_installed: bool


def pgvector(tx: Transaction) -> Pgvector:
    return Pgvector(*tx.tuples(sql("pgvector"))[0])


def suits_pgvector(tx: Transaction, dimensions: int | None) -> bool:
    """Whether this server's pgvector can compute with vectors of a length. The embedded server says if it cannot."""
    return (dimensions or 0) % int(tx.value("SELECT current_setting('rowmill.pgvector_step', true)") or 1) == 0


def arrange(tx: Transaction, settings: Settings, pipeline: str, plan: Plan, earlier: EmbeddingModel | None) -> None:
    """Give the target a column for the vectors of the plan's model. Raises Invalid.

    `earlier` is the model that has written the target so far, if that is known.
    """
    target, model = plan.target, plan.embedding.embedder
    found = layout.read(tx, target, earlier)
    if found and found.newest.model == model:
        if not found.is_recorded:
            layout.record(tx, target, *found.columns)
        return
    if found and found.next:
        _abandon(tx, pipeline, plan, found.next)
    if found and found.serving.model == model:
        layout.record(tx, target, found.serving)
    elif found and _has_vectors(tx, target):
        layout.record(tx, target, found.serving, _add(tx, settings, target, NEXT, model))
    elif found and not found.is_recorded:
        layout.record(tx, target, _adopted(tx, target, found.serving, model))
    else:
        tx.script(f"ALTER TABLE {target} DROP COLUMN IF EXISTS {SERVING}, DROP COLUMN IF EXISTS {NEXT}")
        layout.record(tx, target, _add(tx, settings, target, SERVING, model))


def _has_vectors(tx: Transaction, target: str) -> bool:
    return bool(tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {target} WHERE {SERVING} IS NOT NULL)")))


def _adopted(tx: Transaction, target: str, column: VectorColumn, model: EmbeddingModel) -> VectorColumn:
    """Use the empty column of a table that somebody else created."""
    wanted = model.known_dimensions
    if column.pgvector_schema and not suits_pgvector(tx, column.dimensions or wanted):
        fault = f"the embedded pgvector fails on this processor at this many dimensions; make {SERVING} a real[]"
        raise Invalid([Problem(("target",), fault)])
    if wanted and column.dimensions and wanted != column.dimensions:
        fault = (
            f"its column {SERVING} has {column.dimensions:,} dimensions, and {model} gives {wanted:,}; run"
            f" ALTER TABLE {TableName.parse(target)} ALTER {SERVING} TYPE vector({wanted})"
        )
        raise Invalid([Problem(("target",), fault)])
    return replace(column, model=model, dimensions=column.dimensions or wanted)


def _add(tx: Transaction, settings: Settings, target: str, name: str, model: EmbeddingModel) -> VectorColumn:
    extension = pgvector(tx)
    if extension.schema is None and extension.may_be_installed:
        tx.script("CREATE EXTENSION IF NOT EXISTS vector")
        extension = pgvector(tx)
    schema = extension.schema if suits_pgvector(tx, model.known_dimensions) else None
    column = VectorColumn(name, model, model.known_dimensions, schema)
    publications.alter_target(tx, settings, target, _addition(target, column))
    return column


def _addition(target: str, column: VectorColumn) -> str:
    return _ddl("add", target, column)


def _ddl(statement: str, target: str, column: VectorColumn) -> str:
    # A vector is quickest to write and to compare inside its row. One that cannot fit there should not be compressed.
    mode = "MAIN" if (column.dimensions or 0) <= _MOST_INLINE_DIMENSIONS else "EXTERNAL"
    return sql.script(statement, target=target, column=column.name, type=column.type, storage_mode=mode)


def _abandon(tx: Transaction, pipeline: str, plan: Plan, column: VectorColumn) -> None:
    """Drop the column of a change of model that was not finished. Its vectors are kept, since they are paid for."""
    if column.model and not column.model.encoder:
        tx.script(NO_TIME_LIMIT)
        statement = sql("keep_column", target=plan.target, column=NEXT, grain=grains.grain_of_row(plan, "target"))
        tx.run(statement, pipeline=pipeline, model=column.model.digest)
    tx.script(f"ALTER TABLE {plan.target} DROP COLUMN {NEXT}")


def set_dimensions(tx: Transaction, target: str, model: EmbeddingModel, dimensions: int) -> Layout:
    """Record the length of the vectors of the newest column, which is empty, and state it in the column's type."""
    tx.script(f"LOCK {target} IN ACCESS EXCLUSIVE MODE")
    found = layout.read(tx, target, model)
    assert found
    if found.newest.dimensions is None:
        sized = replace(found.newest, dimensions=dimensions)
        if sized.pgvector_schema:
            if not suits_pgvector(tx, dimensions):
                sized = replace(sized, pgvector_schema=None)
            # Changing a type rewrites the table. That is quick only for the first column, whose table is still empty.
            retype = _ddl("retype", target, sized)
            statement = f"ALTER TABLE {target} DROP COLUMN {NEXT}; {_addition(target, sized)}" if found.next else retype
            # If a view uses the column, its type stays without a length, and the index and searches cast it.
            with suppress(psycopg.NotSupportedError, psycopg.errors.DependentObjectsStillExist), tx.savepoint():
                tx.script(statement)
        layout.record(tx, target, *found.columns[:-1], sized)
    updated = layout.read(tx, target, model)
    assert updated
    return updated


def switch(tx: Transaction, target: str, column: VectorColumn) -> None:
    """Put the complete column of the new model in the place of `embedding`."""
    tx.script(f"ALTER TABLE {target} DROP COLUMN {SERVING}; ALTER TABLE {target} RENAME {NEXT} TO {SERVING}")
    layout.record(tx, target, replace(column, name=SERVING))


def planned_type(tx: Transaction, plan: Plan) -> str:
    """Return the type that the column of the plan's model has, or would get."""
    model = plan.embedding.embedder
    found = layout.read(tx, plan.target, None)
    column = found.column_of(model) if found else None
    extension = pgvector(tx)
    dimensions = column.dimensions if column else model.known_dimensions
    is_usable = (extension.schema or extension.may_be_installed) and suits_pgvector(tx, dimensions)
    is_pgvector = column.pgvector_schema if column else is_usable
    return (f"vector({dimensions})" if dimensions else "vector") if is_pgvector else "real[]"


def notes(tx: Transaction, plan: Plan, before: Layout | None) -> list[str]:
    """Say what `arrange` has done that the user should know of."""
    model = plan.embedding.embedder
    after = layout.read(tx, plan.target, model)
    assert after
    if before and before.newest.model == model:
        return []
    said = []
    if after.next and after.serving.model:
        said.append(f"every row is embedded again with {model}; searches use the earlier vectors until all are done")
    if not suits_pgvector(tx, after.newest.dimensions):
        said.append(
            "embedding is real[], because the embedded pgvector fails on this processor at this many dimensions"
        )
    elif after.newest.pgvector_schema is None:
        fix = "have a superuser" if pgvector(tx).is_available else "install pgvector,"
        convert = f"ALTER TABLE {TableName.parse(plan.target)} ALTER {after.newest.name} TYPE vector(DIMENSIONS)"
        said.append(
            f"embedding is real[], so a search reads every row; for an index, {fix} run CREATE EXTENSION vector,"
            f" and then {convert}"
        )
    return said
