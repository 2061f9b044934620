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
