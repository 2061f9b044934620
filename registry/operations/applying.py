"""Applying declarations and deploying drafts. All of them are deployed, or none is."""

from collections.abc import Sequence

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.errors import Invalid
from registry.kinds.drafts import Draft
from registry.kinds.ordering import feeders, in_dependency_order
from registry.kinds.sql import removals
from registry.kinds.sql.declaration import SqlPipeline
from registry.operations import control, versions
from registry.operations.arguments import Generation, Usd
from registry.operations.deployment import deploy_version, deploy_workflow, queue_first_run
from registry.operations.diffing import diff
from registry.operations.running import Values
from registry.operations.versions import Change, all_or_none, save_draft
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.estimates.prices import refuse_above


class Applied(Struct, frozen=True):
    """The outcome of deploying one declaration."""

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
    values: Values | None = None,
) -> list[Applied]:
    """Save and deploy declarations, all or none. Each is deployed after those that feed it."""

    def apply_one(tx: Transaction, draft: Draft) -> Applied:
        saved = save_draft(tx, actor, draft)
        before = pipelines.named(tx, saved.name)
        is_new = before.generation != saved.generation
        if before.works_in_runs:
            make_tables = any(
                saved.name in fed_by[other.declaration.name] for other in drafts if other.declaration.kind != "job"
            )
            pipeline, notes = deploy_workflow(
                db, tx, actor, before, saved.generation, adopt=adopt, make_tables=make_tables
            )
            if removed := unconfirmed.get(saved.name):
                raise Invalid(removal.problem() for removal in removed)
        else:
            pipeline, compiled = deploy_version(
                tx, db.settings, actor, before, saved.generation, allow_delete=allow_delete
            )
            is_new |= compiled.ddl is not None
            advice = compiled.advice if is_new or (enable and not pipeline.enabled) else []
            notes = advice + _stale_note(before, pipeline)
        if enable and pipeline.disabled_by:
            notes.append(f"left disabled, as {pipeline.disabled_by} set it; `rowmill enable {saved.name}` starts it")
        elif enable and not pipeline.enabled:
            pipeline, more = control.switch_on(tx, db.settings, actor, pipeline, adopt=adopt)
            notes += more
        elif pipeline.started_at and pipeline.target != before.target:
            pipeline = control.claim_target(tx, pipeline, adopt=adopt)
        if is_new or pipeline.enabled != before.enabled:
            notes += queue_first_run(tx, actor, pipeline, values)
        change: Change = "created" if before.generation is None else "changed" if is_new else "unchanged"
        return Applied(saved.name, saved.generation, change, pipeline.enabled, notes)

    fed_by = feeders(drafts)
    ordered = in_dependency_order(drafts)
    if max_usd is not None:
        refuse_above(max_usd, {each.name: [each.added, each.stale] for each in diff(db, drafts).pipelines})
    # These SELECTs may take long, so they run before the registry is locked.
    unconfirmed = {
        draft.declaration.name: removals.find(db, draft.declaration, values or {})
        for draft in drafts
        if isinstance(draft.declaration, SqlPipeline) and not allow_delete
    }
    results = db.retry_on_lock(lambda tx: all_or_none(tx, ordered, lambda draft: apply_one(tx, draft)), bulk=True)
    for result in results:
        result.notes.extend(control.start_capture(db, result.name))
    return results


def _stale_note(before: Pipeline, after: Pipeline) -> list[str]:
    if before.plan and after.deployed.recipe.costs_money and before.plan.recipe != after.deployed.recipe:
        return [f"rows already written keep their values until `rowmill backfill start {after.name} --stale`"]
    return []


def deploy(
    db: Database,
    actor: str,
    name: str,
    *,
    adopt: bool = False,
    allow_delete: bool = False,
    max_usd: Usd | None = None,
    values: Values | None = None,
) -> Applied:
    """Deploy the working version. `values` are for the first run of a SQL pipeline."""
    draft = versions.draft_of(db, name)
    return apply(db, actor, [draft], adopt=adopt, allow_delete=allow_delete, max_usd=max_usd, values=values)[0]


def rollback(
    db: Database,
    actor: str,
    name: str,
    to: Generation | None = None,
    *,
    allow_delete: bool = False,
    max_usd: Usd | None = None,
) -> Applied:
    """Deploy an earlier version as a new generation. The default is the version that was deployed before."""
    draft = versions.draft_of(db, name, to or versions.previous(db, name))
    return apply(db, actor, [draft], allow_delete=allow_delete, max_usd=max_usd)[0]
