"""Applying declarations and deploying drafts. All of them are deployed, or none is."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.errors import BadUsage, Invalid
from registry.kinds.drafts import Draft
from registry.kinds.kind import DeployOptions
from registry.kinds.ordering import feeders, in_dependency_order
from registry.operations import control, versions
from registry.operations.accuracy_gates import require_accuracy
from registry.operations.arguments import Generation, Usd
from registry.operations.deployment import deploy_version
from registry.operations.diffing import diff
from registry.operations.evaluating import Accuracy, EvaluationOptions
from registry.operations.running import RunValues
from registry.operations.versions import Change, all_or_none, save_draft
from registry.state import evaluations, pipelines
from registry.state.shown import Shown, replaced_draft_notes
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
    values: RunValues | None = None,
    min_accuracy: Accuracy | None = None,
    truth: dict[str, str] | None = None,
) -> list[Applied]:
    """Save and deploy declarations, all or none. Each is deployed after those that feed it.

    With `min_accuracy`, those that have true values are evaluated first, which calls their models.
    """

    def apply_one(tx: Transaction, draft: Draft) -> Applied:
        if draft.shown != Shown():
            draft.shown.require_current(pipelines.named(tx, draft.declaration.name))
        saved = save_draft(tx, actor, draft)
        before, kind = pipelines.named(tx, saved.name), draft.kind
        options = DeployOptions(adopt, allow_delete, create_tables=saved.name in needed_by_others)
        deployed = deploy_version(db, tx, actor, before, saved.generation, options)
        if problems := unconfirmed.get(saved.name):
            raise Invalid(problems)
        pipeline, is_new = deployed.pipeline, before.generation != saved.generation or deployed.altered_target
        advice = deployed.advice if is_new or (enable and not pipeline.enabled) else []
        notes = deployed.notes + advice + deployed.consequences
        if enable and pipeline.disabled_by:
            notes.append(f"left disabled, as {pipeline.disabled_by} set it; `rowmill enable {saved.name}` starts it")
        elif enable and not pipeline.enabled:
            pipeline, start_notes = control.switch_on(tx, db.settings, actor, pipeline, adopt=adopt)
            notes += start_notes
        elif pipeline.started_at and pipeline.target != before.target:
            pipeline = kind.claim_target(tx, pipeline, adopt=adopt)
        if is_new or pipeline.enabled != before.enabled:
            notes += kind.queue_first_run(tx, actor, pipeline, values or {})
        if (result := evaluated.get(saved.name)) and result.result_id:
            evaluations.set_generation(tx, result.result_id, saved.generation)
            notes.append(f"its accuracy is {result.accuracy or 0:.1%}")
        change: Change = "created" if before.generation is None else "changed" if is_new else "unchanged"
        return Applied(saved.name, saved.generation, change, pipeline.enabled, notes)

    fed_by = feeders(drafts)
    ordered = in_dependency_order(drafts)
    needed_by_others = {
        feeder for draft in drafts if draft.kind.deploys_against_inputs for feeder in fed_by[draft.declaration.name]
    }
    if max_usd is not None:
        refuse_above(max_usd, {entry.name: [entry.added, entry.stale] for entry in diff(db, drafts).pipelines})
    if truth and min_accuracy is None:
        raise BadUsage("--truth needs --min-accuracy")
    gate = EvaluationOptions(truth, min_accuracy=min_accuracy)
    evaluated = {} if min_accuracy is None else require_accuracy(db, actor, drafts, gate)
    # These SELECTs may take long, so they run before the registry is locked.
    unconfirmed = {
        draft.declaration.name: draft.kind.unconfirmed_removals(db, draft.declaration, values or {})
        for draft in drafts
        if not allow_delete
    }
    results = db.retry_on_lock(lambda tx: all_or_none(tx, ordered, lambda draft: apply_one(tx, draft)), bulk=True)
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
    values: RunValues | None = None,
    generation: Generation | None = None,
) -> Applied:
    """Deploy the working version. `values` are for the first run of a SQL pipeline.

    Give the `generation` that was reviewed. If another has been saved since, nothing is deployed.
    """
    draft = versions.draft_of(db, name)
    draft = replace(draft, shown=Shown(working=generation or draft.based_on))
    return apply(db, actor, [draft], adopt=adopt, allow_delete=allow_delete, max_usd=max_usd, values=values)[0]


def rollback(
    db: Database,
    actor: str,
    name: str,
    to: Generation | None = None,
    *,
    adopt: bool = False,
    allow_delete: bool = False,
    max_usd: Usd | None = None,
    values: RunValues | None = None,
    deployed_generation: Generation | None = None,
    working_generation: Generation | None = None,
) -> Applied:
    """Deploy an earlier version as a new generation. The default is the version that was deployed before.

    If that generation served another version of a trained model, the new generation is pinned to that version.
    Give the `deployed_generation` and `working_generation` that were seen. If either has changed, nothing is deployed.
    """
    draft = versions.draft_as_served(db, name, to or versions.previous(db, name))
    draft = replace(draft, shown=Shown(working_generation or draft.based_on, deployed_generation))
    with db.transaction() as tx:
        before = pipelines.named(tx, name)
    (applied,) = apply(db, actor, [draft], adopt=adopt, allow_delete=allow_delete, max_usd=max_usd, values=values)
    if applied.generation != before.working_generation:
        applied.notes.extend(replaced_draft_notes(before.generation, before.working_generation))
    return applied
