"""Verifying a target of passages by their hashes, so that no call is made."""

from collections.abc import Iterator

from registry.db.database import Transaction
from registry.queue import differences
from registry.state.pipelines import Pipeline
from registry.transforms import verification
from registry.transforms.embedding.triage import PassageTriage
from registry.transforms.verification import DifferenceKind


def differing_grains(
    tx: Transaction, pipeline: Pipeline, triage: PassageTriage
) -> Iterator[tuple[DifferenceKind, str]]:
    """SQL finds the extra rows. For the others the triage decides, since a row with an empty text is not missing."""
    plan = pipeline.deployed
    statement = differences.by_grain(plan, differences.eligible_grains(plan), "true")
    for page in verification.pages(tx, statement, pipeline.id):
        yield from ((kind, grain) for kind, grain in page if kind == "extra")
        kinds: dict[str, DifferenceKind] = {grain: kind for kind, grain in page if kind != "extra"}
        yield from ((kinds[grain], grain) for grain in triage.outdated(tx, list(kinds)))
