"""Copying outputs to the source's own columns, a page of marked rows at a time.

The rows are first compared without any lock. Each batch is then locked, checked to be unchanged, and updated.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

import psycopg

from registry.db.database import Database, Transaction
from registry.db.errors import CONFLICTS, is_row_error, server_message
from registry.db.names import TableName
from registry.db.statements import as_json
from registry.plans import grains
from registry.queue import dead_letters
from registry.queue.write_backs import ALTERED, DueRow, WriteBacks
from registry.state.pipelines import Pipeline
from registry.transforms.registered import transform_of
from registry.transforms.transform import RefreshFailed

_PAGE_ROWS, _PAGE_BYTES = 2000, 16_000_000
# An application's write to one of a batch's rows waits until the batch commits, so batches are small.
_BATCH_ROWS, _BATCH_BYTES = 100, 200_000


class Copier:
    """Serves one pipeline's marks. `fenced` opens a transaction under the refresh's lease."""

    def __init__(
        self, db: Database, pipeline: Pipeline, fenced: Callable[[], AbstractContextManager[Transaction]]
    ) -> None:
        self._db, self._pipeline, self._fenced = db, pipeline, fenced
        self._plan = pipeline.deployed
        self._source = TableName.parse(self._plan.source)
        self._marks = WriteBacks(pipeline)

    def copy_page(self) -> bool:
        """Serve the oldest marks that are due, and return whether there were any. Raises RefreshFailed."""
        with self._db.transaction() as tx:
            tx.script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            due = self._marks.due(tx, _PAGE_ROWS, _PAGE_BYTES)
            with_result = [row.grain for row in due if row.fingerprint and row.has_result]
            outdated = transform_of(self._plan).outdated(tx, self._db.settings, self._pipeline, with_result)
            corrected = self._marks.lacking_corrections(tx, outdated) if self._plan.recipe.is_correctable else {}
        # A row whose inputs are newer than its result is marked again when its next result is written. That result will
        # have the same corrections, so those are copied now.
        dropped: list[DueRow] = []
        by_columns: dict[tuple[str, ...] | None, list[DueRow]] = defaultdict(list)
        for row in due:
            if row.grain in corrected:
                by_columns[tuple(corrected[row.grain])].append(row)
            elif row.fingerprint and row.grain not in outdated:
                by_columns[None].append(row)
            else:
                dropped.append(row)
        if dropped:
            with self._fenced() as tx:
                self._marks.end(tx, dropped)
        for columns, rows in by_columns.items():
            statements = WriteBacks(self._pipeline, columns)
            if refused := [refusal for batch in _batches(rows) for refusal in self._copy(statements, batch)]:
                self._give_up(refused)
        return bool(due)

    def _copy(self, statements: WriteBacks, batch: Sequence[DueRow]) -> list[tuple[DueRow, str]]:
        """Copy a batch. If the source refuses it, copy each half, and return the failing rows with their errors."""
        try:
            with self._fenced() as tx:
                statements.copy_and_commit(tx, batch)
        except CONFLICTS:
            with self._db.transaction() as tx:
                self._marks.postpone(tx, batch)
        except psycopg.Error as error:
            if error.sqlstate == ALTERED:
                raise RefreshFailed(
                    f"writing back would never end: a trigger or a generated column of {self._source} alters"
                    " the copied value, or a column that this pipeline reads; change that, or remove write_back"
                ) from None
            if not is_row_error(error):
                raise
            if len(batch) == 1:
                return [(batch[0], f"writing back to {self._source}: {server_message(error)}")]
            half = len(batch) // 2
            return self._copy(statements, batch[:half]) + self._copy(statements, batch[half:])
        return []

    def _give_up(self, refused: list[tuple[DueRow, str]]) -> None:
        """Make dead letters of the refused rows. A SQL enrichment has none, so it pauses and keeps their marks."""
        if self._plan.recipe.is_computed_in_sql:
            row, error = refused[0]
            raise RefreshFailed(f"the key {as_json(grains.key_of(self._plan, row.grain))} fails: {error}")
        with self._fenced() as tx:
            dead_letters.record_failed_writes(tx, self._pipeline, {row.grain: error for row, error in refused})
            self._marks.end(tx, [row for row, _ in refused])


def _batches(rows: Sequence[DueRow]) -> Iterator[list[DueRow]]:
    batch: list[DueRow] = []
    size = 0
    for row in rows:
        if batch and (len(batch) == _BATCH_ROWS or size + row.size > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row.size
    if batch:
        yield batch
