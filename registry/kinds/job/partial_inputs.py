"""Finds the steps that would replace a table's rows with only those that are new since the last run."""

from collections.abc import Sequence

from registry.kinds.job.step import Step, without_values
from registry.kinds.job.steps.branch import Branch
from registry.kinds.job.steps.merge import Merge
from registry.kinds.job.steps.new_rows import NewRows
from registry.kinds.job.steps.query import RunQuery
from registry.kinds.job.steps.refresh import Refresh
from registry.kinds.job.steps.tables import ReplacePartitions
from registry.kinds.job.steps.validate import Validate
from registry.kinds.job.steps.write import WriteOut
from registry.languages.sql import selects


def faults(steps: Sequence[Step]) -> dict[str, str]:
    """From the name of each such step to its fault and the fix."""
    # From each step that gives only new rows to the step that left the others out.
    origins: dict[str, Step] = {}
    found = {}
    for step in steps:
        inputs = [origins.get(rows.partition(".")[0]) for rows in step.input_references().values()]
        origin = inputs[0] if inputs and all(inputs) else None
        if isinstance(step, NewRows) or (isinstance(step, Refresh) and step.cursor):
            origins[step.name] = step
        elif origin and _gives_only_its_inputs(step):
            origins[step.name] = origin
        elif origin and (fault := _fault(step, origin)):
            found[step.name] = f"{origin.name} gives only the rows that are new since the last run, so {fault}"
    return found


def _gives_only_its_inputs(step: Step) -> bool:
    """A query that reads another table too may fetch whole partitions from there."""
    if isinstance(step, RunQuery):
        tables = selects.parsed(without_values(step.sql), (), None).tables
        return all(table.schema is None and table.name in step.inputs | step.data for table in tables)
    return isinstance(step, Validate | Branch | Merge)


def _fault(step: Step, origin: Step) -> str | None:
    if isinstance(step, WriteOut) and step.mode == "overwrite":
        return "overwrite would delete the earlier rows; set mode: merge with a key, or mode: append"
    if isinstance(step, ReplacePartitions):
        # If a new key means a new partition, then every row of that partition is new.
        gives_whole_partitions = isinstance(origin, NewRows) and origin.key and {*origin.key} <= {*step.partition_by}
        if not gives_whole_partitions:
            return "replacing a partition would delete its earlier rows; use type: upsert with a key"
    return None
