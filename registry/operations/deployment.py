"""Deploying one saved version, which `apply`, `enable` and `scan` share."""

from typing import Any

from registry.db.database import Database, Transaction
from registry.errors import Invalid
from registry.kinds import change_loops, registered, watches
from registry.kinds.kind import Deployed, DeployOptions
from registry.settings.model import Settings
from registry.state import audit, pipeline_updates, pipelines, saved_versions
from registry.state.pipelines import Pipeline


def deploy_version(
    db: Database, tx: Transaction, actor: str, pipeline: Pipeline, generation: int, options: DeployOptions
) -> Deployed:
    """Make a saved version the one that runs. The registry and the pipeline must be locked. Raises Invalid."""
    is_new = generation != pipeline.generation
    notify = recipients_of(db.settings, pipelines.version(tx, pipeline, generation)) if is_new else None
    deployed = registered.load(pipeline.kind).deploy(db, tx, pipeline, generation, options)
    if is_new:
        watches.follow_moved_target(tx, deployed.pipeline)
        change_loops.refuse(tx, pipeline.name)
        pipeline_updates.set_recipients(tx, pipeline.id, notify)
        saved_versions.mark_deployed(tx, deployed.pipeline)
        audit.record(tx, actor, pipeline.name, "deploy", generation=generation)
    return deployed


def recipients_of(settings: Settings, written: dict[str, Any]) -> list[str] | None:
    """Return the `notify` of a declaration of any kind. Raises Invalid if the settings lack one of its recipients."""
    notify: list[str] | None = written.get("notify")
    if problems := settings.unknown_recipients(notify or []):
        raise Invalid(problems)
    return notify
