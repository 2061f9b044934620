"""Deploying one saved version, which `apply`, `enable` and `scan` share."""

from registry.db.database import Database, Transaction
from registry.kinds import registered
from registry.kinds.kind import Deployed, DeployOptions
from registry.state import audit, saved_versions
from registry.state.pipelines import Pipeline


def deploy_version(
    db: Database, tx: Transaction, actor: str, pipeline: Pipeline, generation: int, options: DeployOptions
) -> Deployed:
    """Make a saved version the one that runs. The registry and the pipeline must be locked. Raises Invalid."""
    deployed = registered.load(pipeline.kind).deploy(db, tx, pipeline, generation, options)
    if generation != pipeline.generation:
        saved_versions.mark_deployed(tx, deployed.pipeline)
        audit.record(tx, actor, pipeline.name, "deploy", generation=generation)
    return deployed
