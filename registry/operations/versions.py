"""Saving and reading declarations. A save makes a new working version and changes nothing that runs."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.declarations.edits import Edit, edits
from registry.errors import Invalid, NotFound, Outdated, Problem, RowmillError
from registry.kinds import registered
from registry.kinds.drafts import Draft, draft_from, invalid_drafts
from registry.operations.arguments import Generation, PageSize
from registry.state import audit, pipeline_updates, pipelines, saved_versions

T = TypeVar("T")
Change = Literal["created", "changed", "unchanged"]


class Saved(Struct, frozen=True):
    name: str
    generation: int
    change: Change


class SavedVersion(Struct, frozen=True):
    generation: int
    saved_at: datetime
    saved_by: str
    deployed_at: datetime | None
    is_deployed: bool
    # Compared with the previous generation.
    edits: list[Edit]
    # The version of a trained model that it has served.
    served_model: str | None = None


def save(db: Database, actor: str, drafts: Sequence[Draft]) -> list[Saved]:
    """Save working versions, all or none. They may be incomplete."""
    return db.retry_on_lock(lambda tx: all_or_none(tx, drafts, lambda draft: save_draft(tx, actor, draft)))


def create(db: Database, actor: str, declaration: Draft) -> Saved:
    """Save a new pipeline as a draft, which may be incomplete."""

    def step(tx: Transaction) -> Saved:
        if pipelines.find(tx, name := declaration.declaration.name):
            raise RowmillError(f"there is a pipeline named {name} already")
        return save_draft(tx, actor, declaration)

    return db.retry_on_lock(lambda tx: all_or_none(tx, [declaration], lambda _: step(tx)))[0]


def put(db: Database, actor: str, name: str, declaration: Draft) -> Saved:
    """Save a whole declaration as the working version. If it has a `generation`, that must still be the working one."""

    def step(tx: Transaction) -> Saved:
        if declaration.declaration.name != name:
            raise Invalid([Problem(("name",), f"should be {name}, since a pipeline cannot be renamed")])
        working = stored.working_generation if (stored := pipelines.find(tx, name)) else None
        if declaration.based_on not in (None, working):
            now = f"generation {working} has been saved since" if working else "it has been deleted since"
            raise Outdated(f"this edit of {name} is based on generation {declaration.based_on}, but {now}")
        return save_draft(tx, actor, declaration)

    return db.retry_on_lock(lambda tx: all_or_none(tx, [declaration], lambda _: step(tx)))[0]


def update(db: Database, actor: str, name: str, changes: dict[str, Any]) -> Saved:
    """Change some fields of the working version, as a JSON merge patch. A null removes a field."""
    return put(db, actor, name, draft_from(_patched(show(db, name), changes)))


def _patched(value: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    fields = value if isinstance(value, dict) else {}
    merged = fields | {name: _patched(fields.get(name), field) for name, field in patch.items()}
    return {name: field for name, field in merged.items() if field is not None}


def all_or_none(tx: Transaction, drafts: Sequence[Draft], step: Callable[[Draft], T]) -> list[T]:
    """Lock the registry and call `step` on every draft. The problems of all drafts are raised together."""
    pipelines.lock_registry(tx)
    results, faults = [], []
    for draft in drafts:
        try:
            with tx.savepoint():
                results.append(step(draft))
        except Invalid as invalid:
            faults.append((draft, invalid.problems))
    if faults:
        raise invalid_drafts(faults)
    return results


def save_draft(tx: Transaction, actor: str, draft: Draft) -> Saved:
    """Store a draft as the working version, unless it is unchanged. The registry must be locked."""
    declaration = draft.declaration
    name, written = declaration.name, declaration.as_written()
    with tx.long_lock_timeout():
        pipeline = pipelines.find(tx, name, lock=True)
    # If the token of a job's author has been revoked, saving the job unchanged makes the actor its author.
    is_orphaned = pipeline and registered.revoked_author(tx, pipeline, pipeline.working_generation)
    if pipeline and not is_orphaned and _is_same(pipelines.version(tx, pipeline, pipeline.working_generation), written):
        return Saved(name, pipeline.working_generation, "unchanged")
    if pipeline and draft.based_on not in (None, pipeline.working_generation):
        fault = (
            f"this edit is based on generation {draft.based_on}, but generation {pipeline.working_generation} "
            f"has been saved since; start again from `rowmill show {name}`"
        )
        raise Invalid([Problem(("generation",), fault)])

    if pipeline and pipeline.kind != declaration.kind:
        raise Invalid([Problem(("kind",), f"{name} is of kind {pipeline.kind}; delete it to make it another")])

    table = draft.kind.resolve_target(tx, declaration)
    target = table.sql if table else None
    if pipeline is None:
        saved = pipeline_updates.create(tx, declaration.name, declaration.kind, target)
    else:
        saved = pipeline_updates.add_generation(tx, pipeline, target)
    saved_versions.add(tx, saved, written, actor)
    audit.record(tx, actor, name, "save", generation=saved.working_generation)
    return Saved(name, saved.working_generation, "changed" if pipeline else "created")


def _is_same(stored: dict[str, Any], written: dict[str, Any]) -> bool:
    """Compare two declarations. The order of inputs counts, since it is the order of a group member's fields."""
    return (
        stored == written
        and len({tuple(version.get("transform", {}).get("inputs", ())) for version in (stored, written)}) == 1
    )


def show(db: Database, name: str, *, deployed: bool = False, generation: Generation | None = None) -> dict[str, Any]:
    """Return the working version, or another, in a form that can be edited and saved again."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        if deployed and pipeline.generation is None:
            raise RowmillError(f"{name} has never been deployed")
        if generation and generation > pipeline.working_generation:
            raise NotFound(f"{name} has no generation {generation}; `rowmill history {name}` shows the generations")
        declaration = pipelines.version(
            tx, pipeline, pipeline.generation if deployed else generation or pipeline.working_generation
        )
    if not isinstance(declaration, dict):
        raise RowmillError(f"{name}: {pipelines.unreadable_reason('declaration', 'it is not a mapping')}")
    # `generation` is what an edit is based on. It is always the working one, so that saving the deployed version can
    # replace a draft.
    return {"name": name, "generation": pipeline.working_generation} | declaration


def draft_of(db: Database, name: str, generation: int | None = None) -> Draft:
    return draft_from(show(db, name, generation=generation))


def draft_as_served(db: Database, name: str, generation: int) -> Draft:
    """Like `draft_of`, but with the version of a trained model that the generation served."""
    shown = show(db, name, generation=generation)
    # Imported here, so that a report does not load the code of any kind of pipeline.
    from registry.kinds.follow import served_models

    with db.transaction() as tx:
        return draft_from(shown | served_models.to_restore(tx, pipelines.named(tx, name), generation))


def history(db: Database, name: str, limit: PageSize = 100, before: Generation | None = None) -> list[SavedVersion]:
    """List the saved generations and what each changed, the newest first."""
    statement = """
        SELECT generation, saved_at, saved_by, deployed_at, declaration, lag(declaration) OVER (ORDER BY generation),
               served_model
        FROM rowmill.versions WHERE pipeline_id = %(id)s AND (generation >= %(before)s::integer) IS NOT TRUE
        ORDER BY generation DESC LIMIT %(limit)s
    """
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        rows = tx.tuples(statement, id=pipeline.id, limit=limit, before=before)
    return [
        SavedVersion(
            generation, at, by, deployed_at, generation == pipeline.generation, list(edits(old or new, new)), model
        )
        for generation, at, by, deployed_at, new, old, model in rows
    ]


def previous(db: Database, name: str) -> int:
    """Return the generation that was deployed before the current one."""
    statement = """
        SELECT max(generation) FROM rowmill.versions
        WHERE pipeline_id = %(id)s AND generation < %(generation)s::integer AND deployed_at IS NOT NULL
    """
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        if generation := tx.value(statement, id=pipeline.id, generation=pipeline.generation):
            return int(generation)
    raise RowmillError(f"{name} has run no earlier version; see `rowmill history {name}`, and name one with --to")
