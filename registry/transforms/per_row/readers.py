"""The queue's readers, set up to fetch the inputs of a request."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from registry.db.database import Transaction
from registry.plans import spelling
from registry.plans.plan import Plan
from registry.queue.groups.members import GroupReader, MemberInput
from registry.queue.outcomes import Mark
from registry.queue.rows import GrainRow, RowReader
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.inputs import TEXT_TYPES, InputReader, context_column, input_columns
from registry.transforms.per_row.members import SHORTEST_CUT, MemberRenderer


class GrainInputs(NamedTuple):
    """A grain's inputs as the source has them now. `hash` is empty if they cannot be read, or the grain is gone."""

    grain: str
    # The input hash in the target.
    written_hash: str | None
    texts: Sequence[str] = ()
    hash: str = ""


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


def current_inputs_of(
    tx: Transaction, settings: Settings, pipeline: Pipeline, grains: Sequence[str]
) -> Iterator[GrainInputs]:
    """Read these grains as a worker would, with at most `max_row_bytes` in each statement."""
    plan, max_bytes = pipeline.deployed, settings.max_row_bytes
    reader = grain_reader(settings, pipeline)
    inputs = MemberRenderer(plan) if plan.group else InputReader(plan)
    marks = [Mark(grain, live=True) for grain in grains]
    while marks:
        with tx.by_index():
            found, waiting = reader.read(tx, marks, total_bytes=max_bytes, row_bytes=max_bytes), []
        for mark, selected in zip(marks, found, strict=True):
            row = GrainRow._make(selected[: len(GrainRow._fields)])
            if row.size is not None and row.size <= max_bytes and not row.fits:
                waiting.append(mark)
                continue
            current = GrainInputs(mark.grain, row.input_hash)
            if row.fits:
                with suppress(ValueError):
                    current = GrainInputs(mark.grain, row.input_hash, *inputs.read(selected[len(GrainRow._fields) :]))
            yield current
        marks = waiting
