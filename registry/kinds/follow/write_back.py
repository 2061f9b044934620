"""Copying outputs to the source's own columns, a page of marked rows at a time.

The rows are first compared without any lock. Each batch is then locked, checked to be unchanged, and updated.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from registry.capture import changes
from registry.db.database import Database, Transaction
from registry.db.errors import CONFLICTS, server_message
from registry.db.names import TableName
from registry.db.statements import as_json
from registry.plans import grains
from registry.queue import dead_letters
from registry.queue.write_backs import DueRow, WriteBacks
from registry.state.pipelines import Pipeline
from registry.transforms.registered import transform_of
from registry.transforms.transform import RefreshFailed

_PAGE_ROWS = 2000
# An application's write to one of a batch's rows waits until the batch commits, so batches are small.
_BATCH_ROWS = 100
# Rows are never waited for, but the source's triggers and constraints may want other locks.
_LOCK_TIMEOUT_MS = 10
# A lost commit brings its marks back with it, so the rows need not stay locked until the commit is on disk.
_PREAMBLE = f"SET LOCAL lock_timeout = {_LOCK_TIMEOUT_MS}; SET LOCAL synchronous_commit = off"

Fenced = Callable[[], AbstractContextManager[Transaction]]


def copy_page(db: Database, pipeline: Pipeline, fenced: Fenced) -> bool:
    """Serve the oldest marks that are due, and return whether more may be. Raises RefreshFailed.

    `fenced` opens a transaction under the refresh's lease.
    """
    marks = WriteBacks(pipeline)
    with db.transaction() as tx:
        tx.script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        due = marks.due(tx, _PAGE_ROWS)
        with_result = [row.grain for row in due if row.fingerprint and row.has_result]
        outdated = transform_of(pipeline.deployed).outdated(tx, db.settings, pipeline, with_result)
    # A row whose inputs are newer than its result is marked again when its next result is written.
    wanted = [row for row in due if row.fingerprint and row.grain not in outdated]
    if len(wanted) < len(due):
        with fenced() as tx:
            marks.end(tx, [row for row in due if not row.fingerprint or row.grain in outdated])

    errors: dict[str, str] = {}
    for start in range(0, len(wanted), _BATCH_ROWS):
        batch = wanted[start : start + _BATCH_ROWS]
        try:
            with fenced() as tx:
                errors |= _copy_batch(tx, pipeline, marks, batch)
        except CONFLICTS:
            with db.transaction() as tx:
                marks.postpone(tx, batch)
    if errors and pipeline.deployed.recipe.is_computed_in_sql:
        grain, error = next(iter(errors.items()))
        raise RefreshFailed(f"the key {as_json(grains.key_of(pipeline.deployed, grain))} fails: {error}")
    return sum(len(row.ids) for row in due) == _PAGE_ROWS


def _copy_batch(tx: Transaction, pipeline: Pipeline, marks: WriteBacks, batch: Sequence[DueRow]) -> dict[str, str]:
    """Update the rows that are free and unchanged, and postpone the others. Returns the error of each refused row."""
    plan = pipeline.deployed
    source = TableName.parse(plan.source)
    tx.script(_PREAMBLE)
    locked, last_change = marks.lock(tx, batch)

    def copy(rows: Sequence[DueRow]) -> list[DueRow]:
        copied = marks.copy(tx, rows)
        if marks.altered(tx, copied):
            raise RefreshFailed(
                f"writing back changes more than it should: a trigger or a generated column of {source} alters"
                " the copied value, or a column that this pipeline reads, so the row would be written without end"
            )
        return copied

    parts, refused = tx.isolate_failures([row for row in batch if row.grain in locked], copy)
    done = [row for part in parts for row in part]
    # No input has changed, so there is nothing for this pipeline to look at again.
    logged_grain = grains.grain_of_image(plan, "after")
    changes.drop_own(tx, pipeline.id, last_change, logged_grain, [row.grain for row in done])

    errors = {row.grain: f"writing back to {source}: {server_message(error)}" for row, error in refused}
    # A SQL enrichment has no dead letters. It pauses, and keeps the mark.
    if errors and not plan.recipe.is_computed_in_sql:
        dead_letters.record_failed_writes(tx, pipeline, errors)
        done += [row for row, _ in refused]
    marks.end(tx, done)
    waiting = {row.grain for row in batch} - {row.grain for row in done} - errors.keys()
    marks.postpone(tx, [row for row in batch if row.grain in waiting])
    return errors
