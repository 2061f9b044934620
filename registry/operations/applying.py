"""Applying files and deploying drafts, all or none."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct

from registry import pipelines
from registry.database import Database, Transaction
from registry.declarations.files import Draft
from registry.declarations.model import Declaration
from registry.declarations.names import TableName
from registry.errors import Problem, RowmillError
from registry.operations import control
from registry.operations.deployment import deploy_version
from registry.operations.versions import Change, all_or_none, save_draft
from registry.sql import as_json


class Applied(Struct, frozen=True):
    name: str
    generation: int
    change: Change
    enabled: bool
    notes: list[str]


def apply(
    db: Database,
    actor: str,
    drafts: Sequence[Draft],
    *,
    enable: bool = False,
    adopt: bool = False,
    allow_delete: bool = False,
) -> list[Applied]:
    def apply_one(tx: Transaction, draft: Draft) -> Applied:
        saved = save_draft(tx, actor, draft)
        before = pipelines.named(tx, saved.name)
        pipeline, compiled = deploy_version(tx, db.settings, actor, before, saved.generation, allow_delete=allow_delete)
        notes = []
        if enable and pipeline.disabled_by:
            notes.append(f"left disabled, as {pipeline.disabled_by} set it; `rowmill enable {saved.name}` starts it")
        elif enable and not pipeline.enabled:
            pipeline, notes = control.switch_on(tx, db.settings, actor, pipeline, compiled, adopt=adopt)
        elif pipeline.started_at and pipeline.target != before.target:
            pipeline = control.claim_target(tx, pipeline, adopt=adopt)
        if before.plan and compiled.plan.calls_a_model and before.plan.recipe != compiled.plan.recipe:
            notes.append(f"rows already written keep their values until `rowmill backfill start {saved.name} --stale`")
        is_new = before.generation != saved.generation or compiled.ddl is not None
        notes += [advice for advice in compiled.advice if is_new and advice not in notes]
        change: Change = "created" if before.generation is None else "changed" if is_new else "unchanged"
        return Applied(saved.name, saved.generation, change, pipeline.enabled, notes)

    ordered = in_dependency_order(drafts)
    results = db.insist(lambda tx: all_or_none(tx, ordered, lambda draft: apply_one(tx, draft)), bulk=True)
    for result in results:
        result.notes.extend(control.start_capture(db, result.name))
    return results


def deploy(db: Database, actor: str, name: str, *, adopt: bool = False, allow_delete: bool = False) -> Applied:
    """Deploy the working version. It is refused if somebody saves another meanwhile."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        declaration = Declaration.parse(pipelines.version(tx, pipeline, pipeline.working_generation))
    draft = Draft(declaration, based_on=pipeline.working_generation)
    (applied,) = apply(db, actor, [draft], adopt=adopt, allow_delete=allow_delete)
    return applied


def in_dependency_order(drafts: Sequence[Draft]) -> list[Draft]:
    """A pipeline comes after the one that writes its source."""
    by_name = {draft.declaration.name: draft for draft in drafts}
    targets = {name: TableName.parse(draft.declaration.target) for name, draft in by_name.items()}

    def writers(name: str, declaration: Declaration) -> list[str]:
        source = TableName.parse(declaration.source_name or declaration.target)
        # Without the catalog, an enrichment is known only by its name standing before a dot.
        text = as_json(declaration.as_written() | {"source": None, "target": None, "description": None}).lower()
        return [
            writer
            for writer, target in targets.items()
            if writer != name
            and (
                _is_same(target, source)
                or (
                    re.search(rf'(?<!\w){re.escape(target.name.lower())}(\\")?\.\w?', text)
                    and by_name[writer].declaration.source_name == declaration.source_name
                )
            )
        ]

    for name, target in targets.items():
        if (first := next(other for other in targets if targets[other] == target)) != name:
            raise RowmillError(
                "\n".join(
                    by_name[name].locate(
                        [Problem(("target",), f"{target} is already the target of the pipeline {first}")]
                    )
                )
            )
    graph = {name: writers(name, draft.declaration) for name, draft in by_name.items()}
    try:
        return [by_name[name] for name in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        raise RowmillError(f"these pipelines would feed each other in a loop: {', '.join(error.args[1][1:])}") from None


def _is_same(one: TableName, other: TableName) -> bool:
    return one.name == other.name and (one.schema == other.schema or None in (one.schema, other.schema))
