"""The table `floors`, which says where each pipeline's live rows begin in the log and in `pending`.

While any session holds an old snapshot, PostgreSQL keeps the rows that were deleted since, and a statement that starts
at the head of an index must visit them all. Beat then sets floors, and the frequent statements start there instead.

A floor is only a hint. Each is computed afresh from the head of the index, so a row that has appeared below its floor
is found by the next `update`. Nothing relies on a floor to report that a pipeline has caught up.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Generic, TypeVar

from registry.capture import changes
from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__, uses=[changes.sql])

T = TypeVar("T")


class _Horizon(Generic[T]):
    """A position in a table's order, below which no transaction that is still open has written a row.

    A writer locks the table before it takes a position. So once the writers that held the lock just after a position
    was read have ended, every row below that position is visible. A long transaction that writes elsewhere, or only
    reads, does not hold this back.
    """

    def __init__(self, table: str, read_position: Callable[[Transaction], T]) -> None:
        self._table = table
        self._read_position = read_position
        self._candidate: T | None = None
        self._awaited: set[str] = set()
        self._position: T | None = None

    def advance(self, tx: Transaction) -> T | None:
        """Return the horizon, which is the position at some earlier call, or None if none is known yet."""
        position = self._read_position(tx)
        writers = set(tx.column(sql("writers"), table=self._table))
        if self._awaited.isdisjoint(writers):
            self._position, self._candidate, self._awaited = self._candidate, position, writers
        return self._position


class FloorSetter:
    """Moves the floors up behind the work. It needs two calls of `update` before it sets any."""

    def __init__(self) -> None:
        self._log = _Horizon[int]("rowmill.changes", lambda tx: tx.value(sql("next_change_id")))
        self._pending = _Horizon[datetime]("rowmill.pending", Transaction.now)

    def update(self, tx: Transaction) -> None:
        """Set the floors of the pipelines that are at work, and lower any floor that has a row below it."""
        change_id, not_before = self._log.advance(tx), self._pending.advance(tx)
        if change_id or not_before:
            tx.run(sql("update"), change_id=change_id, not_before=not_before)


def clear(tx: Transaction) -> None:
    tx.run(sql("clear"))


def of_log(tx: Transaction, pipeline_id: int) -> int | None:
    """Return the id from which to read a pipeline's log, or None if it has no floor."""
    change_id: int | None = tx.value(sql("of_log"), id=pipeline_id)
    return change_id


def skipping_pieces() -> dict[str, str]:
    """Return pieces that make a statement start at the floors. They take longer to plan than the usual ones."""
    return {name: sql.script(f"{name}_above_floors") for name in ("log_heads", "waiting_pipelines", "offered_marks")}
