"""Finds the tables of this database whose rows can reach a table that a job writes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.state import pipelines
from registry.tables import outputs

if TYPE_CHECKING:
    from registry.kinds.job.declaration import Job
    from registry.kinds.job.step import Step


def of_steps(tx: Transaction, job: "Job", steps: Sequence["Step"], callers: Sequence[str] = ()) -> list[TableName]:
    """The tables that these steps read, directly or through the steps and jobs whose rows they take."""
    by_name = {step.name: step for step in job.steps}
    needed, tables = list(steps), []
    # The list grows during the loop.
    for step in needed:
        names = {reference.partition(".")[0] for reference in step.input_references().values()}
        needed += [by_name[name] for name in sorted(names) if by_name[name] not in needed]
        # A step that writes a table passes the whole table on.
        tables += step.tables_read() + [outputs.qualified(tx, table) for table in step.writes()]
        child_name = step.starts() if step.output_names() else None
        if child_name and child_name not in callers and (child := _deployed_job(tx, type(job), child_name)):
            tables += of_steps(tx, child, child.steps, [*callers, job.name])
    return list(dict.fromkeys(tables))


def _deployed_job(tx: Transaction, kind: type["Job"], name: str) -> "Job | None":
    pipeline = pipelines.find(tx, name)
    if pipeline is None or pipeline.kind != "job" or pipeline.generation is None:
        return None
    return kind.parse(pipelines.version(tx, pipeline, pipeline.generation))
