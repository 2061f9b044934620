"""Which version of a trained model each generation of a pipeline serves.

A pipeline that follows a model gets a new generation for each newly approved version. Stale rows, the history and a
rollback then work as they do for an edit of a prompt.
"""

from typing import Any

from registry.db.database import Transaction
from registry.errors import Invalid, NotFound, Problem
from registry.learning import artifacts
from registry.plans.plan import Plan
from registry.queue import backfills
from registry.state import audit, pipeline_updates, pipelines, saved_versions
from registry.state.pipelines import Pipeline

_ACTOR = "rowmill"


def record(tx: Transaction, pipeline: Pipeline, plan: Plan, generation: int | None) -> None:
    """Note the model that a generation serves, which keeps that version from being deleted. Raises Invalid."""
    if model := plan.recipe.served_model:
        try:
            artifacts.named(tx, model, keep=True)
        except NotFound as error:
            raise Invalid([Problem(("transform", "model"), str(error))]) from None
        saved_versions.note_served_model(tx, pipeline, generation, model)


def add_generation(tx: Transaction, pipeline: Pipeline) -> tuple[Pipeline, int]:
    """Save the deployed declaration as a new generation, and return its number. The pipeline must be locked.

    A draft is saved again after it, and so stays the working version.
    """
    assert pipeline.generation
    draft = pipeline.working_generation if pipeline.working_generation != pipeline.generation else None
    saved = pipeline_updates.add_generation(tx, pipeline, pipeline.target)
    saved_versions.copy(tx, saved, pipeline.generation, _ACTOR)
    generation = saved.working_generation
    if draft:
        saved = pipeline_updates.add_generation(tx, saved, pipeline.target)
        saved_versions.copy(tx, saved, draft)
    return saved, generation


def mark_deployed(tx: Transaction, pipeline: Pipeline, generation: int) -> Pipeline:
    """Deploy the generation that `add_generation` made, once its plan is in place."""
    model = pipeline.deployed.recipe.served_model
    backfills.pause_requested(tx, pipeline.id, f"the model changed to {model} while it ran")
    pipeline = pipeline_updates.deploy_generation(tx, pipeline, generation)
    saved_versions.mark_deployed(tx, pipeline)
    audit.record(tx, _ACTOR, pipeline.name, "deploy", generation=generation, model=model)
    return pipeline


def with_served_model(tx: Transaction, pipeline: Pipeline, generation: int | None) -> dict[str, Any]:
    """Return a generation's declaration, pinned to the version that it served, if any."""
    declaration = pipelines.version(tx, pipeline, generation)
    if served := saved_versions.served_model(tx, pipeline, generation):
        return declaration | {"transform": declaration["transform"] | {"model": served}}
    return declaration


def to_restore(tx: Transaction, pipeline: Pipeline, generation: int) -> dict[str, Any]:
    """Return the declaration that brings a generation back. It is pinned if its model now means another version."""
    declaration = pipelines.version(tx, pipeline, generation)
    if served := saved_versions.served_model(tx, pipeline, generation):
        meant = artifacts.find(tx, declaration["transform"]["model"], approved=True)
        if meant is None or meant.reference != served:
            return with_served_model(tx, pipeline, generation)
    return declaration


def notes(tx: Transaction, before: Pipeline, after: Pipeline) -> list[str]:
    """Say which version a newly deployed generation serves."""
    if not (served := after.deployed.recipe.served_model) or before.generation == after.generation:
        return []
    if pipelines.version(tx, after, after.generation)["transform"]["model"] == served:
        return [f"it is pinned to {served}; with model: {served.partition('@')[0]} it follows approved versions"]
    return [f"it serves {served}, and follows newly approved versions"]
