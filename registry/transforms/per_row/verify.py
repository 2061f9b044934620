"""Verifying a target by the hashes of its rows' inputs, so that no call is made."""

from collections.abc import Iterator, Sequence
from typing import Any

from registry.db.database import Transaction
from registry.queue import differences
from registry.queue.outcomes import Mark
from registry.queue.rows import GrainRow
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms import verification
from registry.transforms.per_row.inputs import InputReader, is_unchanged
from registry.transforms.per_row.members import MemberRenderer
from registry.transforms.per_row.readers import grain_reader
from registry.transforms.verification import DifferenceKind


def differing_grains(tx: Transaction, settings: Settings, pipeline: Pipeline) -> Iterator[tuple[DifferenceKind, str]]:
    plan = pipeline.deployed
    # SQL cannot compute the hashes, so it reports every row that is in both tables as different.
    statement = differences.by_grain(plan, differences.eligible_grains(plan), "true")
    for page in verification.pages(tx, statement, pipeline.id):
        yield from ((kind, grain) for kind, grain in page if kind != "different")
        in_both = [grain for kind, grain in page if kind == "different"]
        yield from (("different", grain) for grain in with_other_inputs(tx, settings, pipeline, in_both))


def with_other_inputs(tx: Transaction, settings: Settings, pipeline: Pipeline, grains: Sequence[str]) -> Iterator[str]:
    """Yield the grains whose inputs have changed since they were answered."""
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
            elif not row.fits or not _is_answered(inputs, row, selected[len(GrainRow._fields) :]):
                yield mark.grain
        marks = waiting


def _is_answered(inputs: InputReader | MemberRenderer, row: GrainRow, selected: Any) -> bool:
    try:
        return is_unchanged(row.input_hash, inputs.read(selected)[1], trust_new_inputs=True)
    except ValueError:
        return False
