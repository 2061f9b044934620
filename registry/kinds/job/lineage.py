"""Finds the tables of this database whose rows can reach a table that a job writes."""

from collections.abc import Sequence

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.kinds.job.outline import JobOutline, StepOutline
from registry.runs import dataset_versions
from registry.state import pipelines
from registry.tables import outputs


def of_steps(
    tx: Transaction, job: JobOutline, steps: Sequence[StepOutline], callers: Sequence[str] = ()
) -> list[TableName]:
    """The tables that these steps read, directly or through the steps and jobs whose rows they take."""
    by_name = {step.name: step for step in job.steps}
    needed, tables = list(steps), []
    # The list grows during the loop.
    for step in needed:
        needed += [by_name[name] for name in sorted(step.input_steps()) if by_name[name] not in needed]
        # A step that writes a table passes the whole table on.
        tables += step.tables_read() + [outputs.qualified(tx, table) for table in step.writes()]
        tables += [table for name in step.datasets_read() for table in dataset_versions.sources_of(tx, name)]
        child_name = step.starts() if step.output_names() else None
        if child_name and child_name not in callers and (child := _deployed_job(tx, job, child_name)):
            tables += of_steps(tx, child, child.steps, [*callers, job.name])
    return list(dict.fromkeys(tables))


def _deployed_job(tx: Transaction, parent: JobOutline, name: str) -> JobOutline | None:
    pipeline = pipelines.find(tx, name)
    if pipeline is None or pipeline.kind != "job" or pipeline.generation is None:
        return None
    return parent.parse(pipelines.version(tx, pipeline, pipeline.generation))
