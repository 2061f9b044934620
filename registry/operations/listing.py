"""Listing pipelines, with a short summary of each."""

from datetime import datetime
from typing import Any, TypedDict

import msgspec
from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.names import TableName
from registry.errors import PipelineDeleted
from registry.kinds.registered import KINDS
from registry.operations import health
from registry.operations.arguments import PAGE, PageSize
from registry.operations.health import HealthState
from registry.operations.runtime_status import RuntimeStatus
from registry.settings.model import Settings
from registry.state import pipelines
from registry.state.pipelines import Pipeline


class Summary(Struct, frozen=True):
    name: str
    kind: str
    trigger: str
    transform: str | None
    enabled: bool
    status: RuntimeStatus
    # Its reason may quote a row, so only `status` gives that.
    health: HealthState
    generation: int | None
    working_generation: int
    source: str | None
    target: str | None
    key: list[str]
    # The values that a run takes, with their defaults.
    parameters: dict[str, str | None]
    description: str | None
    created_at: datetime
    updated_at: datetime


class _ListedFields(TypedDict, total=False):
    trigger: dict[str, Any]
    transform: dict[str, Any]
    source: str | None
    target: str | None
    description: str | None


def summaries(db: Database, *, after: str | None = None, limit: PageSize = PAGE) -> list[Summary]:
    """List the pipelines by name."""
    with db.transaction() as tx:
        return _summarize(tx, db.settings, pipelines.every(tx, after, limit))


def jobs(db: Database, *, after: str | None = None, limit: PageSize = PAGE) -> list[Summary]:
    """List the jobs by name."""
    with db.transaction() as tx:
        return _summarize(
            tx, db.settings, [pipeline for pipeline in pipelines.every(tx, after) if pipeline.kind == "job"][:limit]
        )


def summary(db: Database, name: str) -> Summary:
    """Return one pipeline's entry in the list of pipelines."""
    with db.transaction() as tx:
        if matches := _summarize(tx, db.settings, [pipelines.named(tx, name)]):
            return matches[0]
    raise PipelineDeleted(name)


def _summarize(tx: Transaction, settings: Settings, wanted: list[Pipeline]) -> list[Summary]:
    statement = """
        SELECT p.id, declaration FROM rowmill.pipelines p
        JOIN rowmill.versions v ON v.pipeline_id = p.id AND v.generation = coalesce(p.generation, working_generation)
        WHERE p.id = ANY(%(ids)s::integer[])
    """
    assessed = health.assess(tx, settings, wanted)
    stored = tx.tuples(statement, ids=[pipeline.id for pipeline in wanted])
    declarations = {pipeline_id: _listed_fields(declaration) for pipeline_id, declaration in stored}
    return [
        Summary(
            pipeline.name,
            pipeline.kind,
            declared.get("trigger", {}).get("kind", KINDS[pipeline.kind].default_trigger),
            declared.get("transform", {}).get("type", KINDS[pipeline.kind].default_transform),
            pipeline.enabled,
            assessed[pipeline.id].status,
            assessed[pipeline.id].health.state,
            pipeline.generation,
            pipeline.working_generation,
            declared.get("source") or (pipeline.source and str(TableName.parse(pipeline.source))),
            declared.get("target"),
            pipeline.plan.target_key if pipeline.plan else [],
            pipeline.workflow.parameters if pipeline.workflow else {},
            declared.get("description"),
            pipeline.created_at,
            pipeline.updated_at,
        )
        for pipeline in wanted
        if pipeline.id in assessed and (declared := declarations.get(pipeline.id)) is not None
    ]


def _listed_fields(declaration: object) -> _ListedFields:
    """Return the fields of a stored declaration that the list shows, or no fields if it is damaged."""
    try:
        return msgspec.convert(declaration, _ListedFields)
    except msgspec.ValidationError:
        return {}
