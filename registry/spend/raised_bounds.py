"""What bills have shown that a pipeline's calls can cost, so that all workers reserve enough once one of them knows.

This module is the only writer of `rowmill.raised_bounds`. A worker reads it with the state of the queue. A new revision
of the pipeline starts again from the prices and bounds in the settings.
"""

from collections.abc import Iterable

from msgspec import Struct, structs

from registry.db.database import Transaction
from registry.state.pipelines import Pipeline

_ADD = """
WITH outdated AS (DELETE FROM rowmill.raised_bounds WHERE pipeline_id = %(id)s AND revision < %(revision)s)
INSERT INTO rowmill.raised_bounds (pipeline_id, revision, model, tier, input_tokens)
SELECT id, revision, %(model)s, %(tier)s, %(input_tokens)s FROM rowmill.pipelines
WHERE id = %(id)s AND revision = %(revision)s FOR KEY SHARE
ON CONFLICT DO NOTHING
"""


class RaisedBound(Struct, frozen=True, order=True):
    """One way in which a call to `provider/model` was billed above its reservation."""

    model: str
    # A dearer service tier that served it.
    tier: str = ""
    # The input tokens of a request with images or documents.
    input_tokens: int = 0


def add(tx: Transaction, pipeline: Pipeline, bounds: Iterable[RaisedBound]) -> None:
    # They are sorted so that workers cannot deadlock.
    for bound in sorted(bounds):
        tx.run(_ADD, id=pipeline.id, revision=pipeline.revision, **structs.asdict(bound))
