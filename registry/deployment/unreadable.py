"""Holding a pipeline whose stored plan, workflow or declaration cannot be decoded, so that the others go on."""

import logging

from registry.db.database import Transaction
from registry.errors import Invalid, PipelineDeleted
from registry.kinds import registered
from registry.state import pipeline_updates, pipelines
from registry.state.pipelines import Pipeline

log = logging.getLogger(__name__)

# A fingerprint changes with the stored plan or declaration. The pipeline's xmin would also change with every firing.
_FINGERPRINTS = """
SELECT p.id, concat(hashtextextended(coalesce(p.plan, p.workflow)::text, 0), ' ', p.generation, ' ', v.xmin)
FROM rowmill.pipelines p
LEFT JOIN rowmill.versions v ON v.pipeline_id = p.id AND v.generation = p.generation
WHERE p.started_at IS NOT NULL AND p.hold_reason IS NULL
"""


def reason(tx: Transaction, pipeline: Pipeline) -> str | None:
    """Why the pipeline's deployed plan or declaration cannot be decoded, or None if both can."""
    if pipeline.is_unreadable:
        return pipeline.hold_reason
    try:
        registered.parse_declaration(pipelines.version(tx, pipeline, pipeline.generation))
    except Invalid as invalid:
        return pipelines.unreadable_reason("declaration", str(invalid.problems[0]))
    return None


class UnreadableCheck:
    """Decodes the pipelines that have changed since its last run, and holds those that fail."""

    def __init__(self) -> None:
        registered.load_all()
        self._readable: dict[int, str] = {}

    def run(self, tx: Transaction) -> None:
        readable = {}
        for pipeline_id, fingerprint in tx.tuples(_FINGERPRINTS):
            if self._readable.get(pipeline_id) == fingerprint or _is_readable_or_hold(tx, pipeline_id):
                readable[pipeline_id] = fingerprint
        self._readable = readable


def _is_readable_or_hold(tx: Transaction, pipeline_id: int) -> bool:
    pipeline = pipelines.by_id(tx, pipeline_id)
    try:
        if pipeline is None or reason(tx, pipeline) is None:
            return True
    except PipelineDeleted:
        return True
    # The pipeline is read again under its lock, in case `apply` has just repaired it.
    if (pipeline := pipelines.try_lock(tx, pipeline_id)) and (why := reason(tx, pipeline)):
        pipeline_updates.hold(tx, pipeline_id, why)
        log.warning("pipeline held", extra={"pipeline": pipeline.name, "reason": why})
    return False
