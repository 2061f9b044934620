"""All pipelines at a glance."""

from datetime import datetime

from msgspec import Struct

from registry import fleet, pipelines
from registry.database import Database
from registry.declarations.names import TableName
from registry.operations.condition import RuntimeStatus, condition


class Summary(Struct, frozen=True):
    name: str
    kind: str
    trigger: str
    transform: str | None
    enabled: bool
    status: RuntimeStatus
    generation: int | None
    working_generation: int
    source: str | None
    target: str
    updated_at: datetime


def summaries(db: Database) -> list[Summary]:
    statement = """
        SELECT p.id, declaration FROM rowmill.pipelines p
        JOIN rowmill.versions v ON v.pipeline_id = p.id AND v.generation = coalesce(p.generation, working_generation)
    """
    with db.transaction() as tx:
        every, processes, now = pipelines.every(tx), fleet.processes(tx), tx.now()
        declarations = dict(tx.tuples(statement))
    return [
        Summary(
            pipeline.name,
            pipeline.kind,
            declared.get("trigger", {}).get("kind", "schedule"),
            declared.get("transform", {}).get("type", "llm") if pipeline.kind == "enrich" else None,
            pipeline.enabled,
            condition(pipeline, db.settings, processes, now)[0],
            pipeline.generation,
            pipeline.working_generation,
            declared.get("source") or (pipeline.source and str(TableName.parse(pipeline.source))),
            declared["target"],
            pipeline.updated_at,
        )
        for pipeline in every
        if (declared := declarations.get(pipeline.id))
    ]
