"""Applying files and deploying drafts, all or none."""

from collections.abc import Sequence

from msgspec import Struct

from registry import pipelines
from registry.database import Database, Transaction
from registry.declarations.files import Draft
from registry.declarations.ordering import in_dependency_order
from registry.estimates.estimator import refuse_above
from registry.operations import control, versions
from registry.operations.arguments import Generation, Usd
from registry.operations.deployment import deploy_version
from registry.operations.diffing import diff
from registry.operations.versions import Change, all_or_none, save_draft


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
    max_usd: Usd | None = None,
) -> list[Applied]:
    """Save and deploy declarations, all or none, in the order in which they feed each other."""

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
    if max_usd is not None:
        refuse_above(max_usd, {each.name: [each.added, each.stale] for each in diff(db, drafts).pipelines})
    results = db.insist(lambda tx: all_or_none(tx, ordered, lambda draft: apply_one(tx, draft)), bulk=True)
    for result in results:
        result.notes.extend(control.start_capture(db, result.name))
    return results


def deploy(
    db: Database,
    actor: str,
    name: str,
    *,
    adopt: bool = False,
    allow_delete: bool = False,
    max_usd: Usd | None = None,
) -> Applied:
    """Deploy the working version. It is refused if somebody saves another meanwhile."""
    return apply(db, actor, [versions.draft_of(db, name)], adopt=adopt, allow_delete=allow_delete, max_usd=max_usd)[0]


def rollback(
    db: Database,
    actor: str,
    name: str,
    to: Generation | None = None,
    *,
    allow_delete: bool = False,
    max_usd: Usd | None = None,
) -> Applied:
    """Deploy an earlier version again, as a new generation. By default, the one that ran before this one."""
    draft = versions.draft_of(db, name, to or versions.previous(db, name))
    return apply(db, actor, [draft], allow_delete=allow_delete, max_usd=max_usd)[0]
