"""Verifying a target by the hashes of its rows' inputs, so that no call is made."""

from collections.abc import Iterator, Sequence

from registry.db.database import Transaction
from registry.queue import differences
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms import verification
from registry.transforms.per_row.inputs import is_unchanged
from registry.transforms.per_row.readers import current_inputs_of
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
    for row in current_inputs_of(tx, settings, pipeline, grains):
        if not (row.hash and is_unchanged(row.written_hash, row.hash, trust_new_inputs=True)):
            yield row.grain
