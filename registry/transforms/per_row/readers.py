"""The queue's readers, set up to fetch the inputs of a request."""

from registry.plans import spelling
from registry.plans.plan import Plan
from registry.queue.groups.members import GroupReader, MemberInput
from registry.queue.rows import RowReader
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.inputs import TEXT_TYPES, context_column, input_columns
from registry.transforms.per_row.members import SHORTEST_CUT


def grain_reader(settings: Settings, pipeline: Pipeline, *, has_target: bool = True) -> RowReader | GroupReader:
    """Return the reader for a pipeline's rows or groups. Without a target, every grain reads as never written."""
    plan = pipeline.deployed
    if plan.group:
        return GroupReader(pipeline, plan.group, settings.max_group_members, member_inputs(plan), has_target=has_target)
    return RowReader(pipeline, input_columns(plan), has_target=has_target)


def member_inputs(plan: Plan) -> list[MemberInput]:
    """Return what to fetch for each member of a group: the column inputs and then, for JSONata, the row as JSON."""
    bases = {column.name: column.base for column in plan.reads}
    columns = [
        MemberInput(spelling.as_text(plan, name), SHORTEST_CUT)
        if bases[name] in TEXT_TYPES
        else MemberInput(spelling.as_json(plan, name))
        for bound in plan.per_row.inputs
        if (name := bound.column)
    ]
    return columns + [MemberInput(context) for context in context_column(plan)]
