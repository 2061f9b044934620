"""The stored form of a deployed SQL pipeline or job, from which beat can start runs without its declaration."""

from typing import Literal, get_args

from msgspec import Struct

from registry.languages.cron import Schedule
from registry.plans.plan import VERSION, Version

WorkflowKind = Literal["sql", "job"]
KINDS: tuple[WorkflowKind, ...] = get_args(WorkflowKind)


class Watch(Struct, frozen=True):
    """A table whose changes start runs."""

    table: str
    # Maps each of a run's parameters to the column that supplies its value.
    mapping: dict[str, str]
    # Whether the log gets one entry for each transaction that writes the table, in place of one for each row.
    logs_once: bool = False


class Workflow(Struct, frozen=True):
    """What starts a pipeline's runs, and which tables those runs read and write."""

    schedule: Schedule | None
    # The job after which this workflow runs, and the pipelines that its steps start.
    after: str | None
    starts: list[str]
    overlap: Literal["skip", "queue", "coalesce"]
    watches: list[Watch]
    # The values that a run takes, with their defaults.
    parameters: dict[str, str | None]
    reads: list[str]
    writes: list[str]
    # The enrichment or aggregate that must have caught up before a change of its target starts a run.
    awaits: str | None = None
    # How long the watched tables must have been quiet.
    settle_seconds: float | None = None
    # The other tables in which its statements insert or update rows, each with the columns, or None for whole rows.
    alters: dict[str, list[str] | None] = {}
    version: Version = VERSION
