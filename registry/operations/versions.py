"""Saving and reading declarations. A save makes a new working version and changes nothing that runs."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from msgspec import Struct

from registry import pipelines
from registry.database import Database, Transaction
from registry.declarations.files import Draft
from registry.declarations.model import Declaration
from registry.declarations.names import TableName
from registry.errors import Invalid, Problem, RowmillError
from registry.operations import audit
from registry.pipelines import Pipeline
from registry.planning.catalog import Catalog
from registry.sql import as_json

T = TypeVar("T")
Change = Literal["created", "changed", "unchanged"]


class Saved(Struct, frozen=True):
    name: str
    generation: int
    change: Change


def save(db: Database, actor: str, drafts: Sequence[Draft]) -> list[Saved]:
    return db.insist(lambda tx: all_or_none(tx, drafts, lambda draft: save_draft(tx, actor, draft)))


def all_or_none(tx: Transaction, drafts: Sequence[Draft], step: Callable[[Draft], T]) -> list[T]:
    """Take every draft through the step, so that the problems of all of them are reported together."""
    pipelines.lock_registry(tx)
    results, complaints = [], []
    for draft in drafts:
        try:
            with tx.savepoint():
                results.append(step(draft))
        except Invalid as invalid:
            complaints += draft.locate(invalid.problems)
    if complaints:
        raise RowmillError("\n".join(complaints))
    return results


def save_draft(tx: Transaction, actor: str, draft: Draft) -> Saved:
    declaration = draft.declaration
    name, written = declaration.name, declaration.as_written()
    with tx.patiently():
        pipeline = pipelines.find(tx, name, lock=True)
    if pipeline and _is_same(pipelines.version(tx, pipeline, pipeline.working_generation), written):
        return Saved(name, pipeline.working_generation, "unchanged")
    if pipeline and draft.based_on not in (None, pipeline.working_generation):
        fault = (
            f"this edit is based on generation {draft.based_on}, but generation {pipeline.working_generation} "
            f"has been saved since; start again from `rowmill show {name}`"
        )
        raise Invalid([Problem(("generation",), fault)])

    if pipeline and pipeline.kind != declaration.kind:
        raise Invalid([Problem(("kind",), f"{name} is of kind {pipeline.kind}; delete it to make it another")])

    target = _likely_target(tx, declaration)
    require_free(tx, target, name)
    if pipeline is None:
        saved = _create(tx, declaration, target)
    else:
        # A deployed pipeline keeps its target until the new version is deployed.
        saved = pipelines.update(
            tx,
            pipeline.id,
            working_generation=pipeline.working_generation + 1,
            updated_at=tx.now(),
            target=pipeline.target if pipeline.plan else target.sql,
        )
    tx.run(
        "INSERT INTO rowmill.versions (pipeline_id, generation, declaration, saved_by)"
        " VALUES (%(id)s, %(generation)s, %(declaration)s, %(actor)s)",
        id=saved.id,
        generation=saved.working_generation,
        declaration=as_json(written),
        actor=actor,
    )
    audit.record(tx, actor, name, "save", generation=saved.working_generation)
    return Saved(name, saved.working_generation, "changed" if pipeline else "created")


def _is_same(stored: dict[str, Any], written: dict[str, Any]) -> bool:
    """The order of inputs is that of a member's fields."""
    return (
        stored == written
        and len({tuple(each.get("transform", {}).get("inputs", ())) for each in (stored, written)}) == 1
    )


def _create(tx: Transaction, declaration: Declaration, target: TableName) -> Pipeline:
    statement = """
        WITH created AS (
            INSERT INTO rowmill.pipelines (name, kind, working_generation, target)
            VALUES (%(name)s, %(kind)s, 1, %(target)s) RETURNING *
        ), progress AS (INSERT INTO rowmill.progress SELECT id FROM created)
        SELECT * FROM created
    """
    return tx.one(Pipeline, statement, name=declaration.name, kind=declaration.kind, target=target.sql)


def _likely_target(tx: Transaction, declaration: Declaration) -> TableName:
    """A draft's tables need not exist yet, so this is where its target would be."""
    catalog, target = Catalog(tx), TableName.parse(declaration.target)
    if existing := catalog.table(target):
        return existing.name
    source = catalog.table(TableName.parse(declaration.source_name)) if declaration.source_name else None
    return TableName(target.schema or (source.name.schema if source else "public"), target.name)


def require_free(tx: Transaction, target: TableName, name: str) -> None:
    statement = "SELECT name FROM rowmill.pipelines WHERE target = %(target)s AND name <> %(name)s"
    if owner := tx.value(statement, target=target.sql, name=name):
        raise Invalid([Problem(("target",), f"{target} is already the target of the pipeline {owner}")])


def show(db: Database, name: str, *, deployed: bool = False) -> dict[str, Any]:
    """The working version, or the deployed one, in a form that can be edited and saved again."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        if deployed and pipeline.generation is None:
            raise RowmillError(f"{name} has never been deployed")
        generation = pipeline.generation if deployed else pipeline.working_generation
        # The generation says what an edit starts from, so that saving the deployed version discards a draft.
        return {"name": name, "generation": pipeline.working_generation} | pipelines.version(tx, pipeline, generation)
