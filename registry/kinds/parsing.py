"""A declaration of any kind."""

from typing import Any

from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem, suggest
from registry.kinds.job.declaration import Job
from registry.kinds.sql.declaration import SqlPipeline

AnyDeclaration = Declaration | SqlPipeline | Job

MODELS: dict[str, type[AnyDeclaration]] = {
    "enrich": Declaration,
    "aggregate": Declaration,
    "sql": SqlPipeline,
    "job": Job,
}


def parse_declaration(written: Any) -> AnyDeclaration:
    kind = written.get("kind") if isinstance(written, dict) else None
    if kind is not None and str(kind).strip().lower() not in MODELS:
        raise Invalid([Problem(("kind",), f"should be one of {', '.join(MODELS)}{suggest(str(kind), MODELS)}")])
    return MODELS.get(str(kind).strip().lower(), Declaration).parse(written)
