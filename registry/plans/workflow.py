"""What the registry keeps of a deployed SQL pipeline or job, so that beat needs no declaration."""

from typing import Literal, get_args

from msgspec import Struct

from registry.plans.plan import VERSION, Schedule, Version

WorkflowKind = Literal["sql", "job"]
KINDS: tuple[WorkflowKind, ...] = get_args(WorkflowKind)


class Watch(Struct, frozen=True):
    """A table whose changes start runs."""

    table: str
    # From each run value to the column that gives it.
    mapping: dict[str, str]


class Workflow(Struct, frozen=True):
    schedule: Schedule | None
    # The job that it follows, and the pipelines that its steps run.
    after: str | None
    starts: list[str]
    overlap: Literal["skip", "queue", "coalesce"]
    watches: list[Watch]
    # The values that a run takes, with their defaults.
    parameters: dict[str, str | None]
    reads: list[str]
    writes: list[str]
    version: Version = VERSION
