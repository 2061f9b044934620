"""Writing `rowmill.versions`, which holds every declaration as it was saved. `pipelines.version` reads one."""

from typing import Any

from registry.db.database import Transaction
from registry.db.statements import as_json
from registry.state.pipelines import Pipeline


def add(tx: Transaction, pipeline: Pipeline, declaration: dict[str, Any], actor: str) -> None:
    """Store a declaration as the pipeline's working generation."""
    tx.run(
        "INSERT INTO rowmill.versions (pipeline_id, generation, declaration, saved_by)"
        " VALUES (%(id)s, %(generation)s, %(declaration)s, %(actor)s)",
        id=pipeline.id,
        generation=pipeline.working_generation,
        declaration=as_json(declaration),
        actor=actor,
    )


def mark_deployed(tx: Transaction, pipeline: Pipeline) -> None:
    """Record the time at which the pipeline's current generation was deployed."""
    tx.run(
        "UPDATE rowmill.versions SET deployed_at = now() WHERE pipeline_id = %(id)s AND generation = %(generation)s",
        id=pipeline.id,
        generation=pipeline.generation,
    )


def copy(tx: Transaction, pipeline: Pipeline, generation: int, actor: str | None = None) -> None:
    """Store an earlier generation's declaration as the working generation. Without `actor`, its author stays."""
    tx.run(
        "INSERT INTO rowmill.versions (pipeline_id, generation, declaration, saved_by)"
        " SELECT pipeline_id, %(working)s, declaration, coalesce(%(actor)s, saved_by) FROM rowmill.versions"
        " WHERE pipeline_id = %(id)s AND generation = %(generation)s",
        id=pipeline.id,
        generation=generation,
        working=pipeline.working_generation,
        actor=actor,
    )


def note_served_model(tx: Transaction, pipeline: Pipeline, generation: int | None, model: str) -> None:
    tx.run(
        "UPDATE rowmill.versions SET served_model = %(model)s"
        " WHERE pipeline_id = %(id)s AND generation = %(generation)s",
        id=pipeline.id,
        generation=generation,
        model=model,
    )


def served_model(tx: Transaction, pipeline: Pipeline, generation: int | None) -> str | None:
    """The version of a trained model that a generation has served, if any."""
    statement = "SELECT served_model FROM rowmill.versions WHERE pipeline_id = %(id)s AND generation = %(generation)s"
    model: str | None = tx.value(statement, id=pipeline.id, generation=generation)
    return model
