"""Emptying a pipeline's part of the queue. No foreign key does that when a pipeline is deleted."""

from registry.capture import changes, cursors
from registry.db.database import Transaction
from registry.queue import claims, corrections, dead_letters, lookup_edits, pending, skipped, write_backs
from registry.queue.groups import readiness


def purge_work(tx: Transaction, pipeline_id: int) -> None:
    """Delete a pipeline's changes, marks, claims, dead letters, groups and write-backs."""
    changes.purge(tx, pipeline_id)
    lookup_edits.purge(tx, pipeline_id)
    pending.purge(tx, pipeline_id)
    claims.purge(tx, pipeline_id)
    dead_letters.purge(tx, pipeline_id)
    readiness.purge(tx, pipeline_id)
    write_backs.purge(tx, pipeline_id)


def purge_all(tx: Transaction, pipeline_id: int) -> None:
    """Delete those, and also the skipped history, the cursor and the corrections, for a deleted pipeline."""
    purge_work(tx, pipeline_id)
    skipped.purge(tx, pipeline_id)
    cursors.purge(tx, pipeline_id)
    corrections.purge(tx, pipeline_id)
