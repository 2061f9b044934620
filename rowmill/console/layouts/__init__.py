"""How a declaration's form is arranged. Types, choices and defaults come from the model's own schema."""

from functools import cache

from msgspec import structs

from registry.kinds import registered
from rowmill.console.layouts import pipelines, workflows
from rowmill.console.layouts.fields import Section
from rowmill.console.layouts.schemas import Schema


@cache
def of(kind: str) -> list[Section]:
    schema = Schema(registered.load(kind).declaration_type)
    sections = {
        "enrich": pipelines.ENRICH,
        "aggregate": pipelines.AGGREGATE,
        "sql": workflows.SQL,
        "job": workflows.JOB,
    }
    filled = [structs.replace(each, fields=list(map(schema.filled, each.fields))) for each in sections[kind]]
    return [*filled, workflows.steps()] if kind == "job" else filled
