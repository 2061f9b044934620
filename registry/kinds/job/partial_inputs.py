"""Finds the steps that would replace a table's rows with only the rows that are new since the last run."""

from collections.abc import Sequence

from registry.kinds.job.outline import StepOutline


def faults(steps: Sequence[StepOutline]) -> dict[str, str]:
    """Map the name of each such step to its fault and the fix."""
    # Maps each step that gives only new rows to the step that left the other rows out.
    origins: dict[str, StepOutline] = {}
    faults_by_step = {}
    for step in steps:
        inputs = [origins.get(rows.partition(".")[0]) for rows in step.input_references().values()]
        origin = inputs[0] if inputs and all(inputs) else None
        if step.new_rows_key() is not None:
            origins[step.name] = step
        elif origin and step.gives_only_input_rows():
            origins[step.name] = origin
        elif origin and (fault := step.partial_input_fault(origin.new_rows_key() or ())):
            faults_by_step[step.name] = f"{origin.name} gives only the rows that are new since the last run, so {fault}"
    return faults_by_step
