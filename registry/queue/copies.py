"""Keeping the copies of a target's rows in step with it: its child tables, and the columns that are written back.

Whatever writes or removes a target's rows calls this in the same transaction.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from registry.capture.target_triggers import as_own_write
from registry.db.database import Transaction
from registry.ownership import owners
from registry.plans import grains
from registry.queue import child_tables, differences, write_backs
from registry.queue.write_backs import WriteBacks
from registry.state.pipelines import Pipeline


class Copies:
    """The copies of one pipeline's target. If there is none, no method runs a statement."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._plan = pipeline, pipeline.deployed
        self._children = child_tables.of(pipeline)
        self._write_backs = WriteBacks(pipeline) if self._plan.write_back else None

    def __bool__(self) -> bool:
        return bool(self._children or self._write_backs)

    def follow_removal(self, tx: Transaction, keys: Sequence[str], removed: Sequence[str]) -> None:
        """Like `follow`, for grains that should have no row. `removed` lists those that had one until now."""
        self._follow_in_children(tx, keys)
        if self._write_backs:
            self._write_backs.mark_removed(tx, removed)

    def follow(self, tx: Transaction, keys: Sequence[str]) -> None:
        """Bring the copies of these grains in line with what the target now holds, which may be no row."""
        self._follow_in_children(tx, keys)
        if self._write_backs:
            self._write_backs.mark(tx, keys)

    def _follow_in_children(self, tx: Transaction, keys: Sequence[str]) -> None:
        for child in self._children:
            # A deferred constraint would fail the commit, where the failing row cannot be found.
            owners.lock_for_writing(tx, child.table, ["SET CONSTRAINTS ALL IMMEDIATE", as_own_write(self._pipeline.id)])
            child.follow(tx, keys)

    def remove_orphans(self, tx: Transaction, rows: int) -> bool:
        """Delete a page of the child rows whose parents somebody else has removed. Returns whether more may be left."""
        return any(child.remove_orphans(tx, rows) == rows for child in self._children)

    def orphans(self, tx: Transaction) -> Iterator[tuple[Literal["extra"], str]]:
        for child in self._children:
            yield from (("extra", grain) for grain in child.orphan_grains(tx))

    def differences_query(self) -> str:
        """Return a query like `differences.by_grain`, in which a row is different if a copy of it is."""
        plan = self._plan
        conditions = [child.differs for child in self._children]
        if self._write_backs:
            marked = f"SELECT grain FROM rowmill.write_backs WHERE pipeline_id = {self._pipeline.id}"
            source_row = f"SELECT FROM {plan.source} s WHERE {grains.same_row(plan)} AND {write_backs.differs(plan)}"
            conditions.append(f"EXISTS ({source_row}) AND t._grain NOT IN ({marked})")
        return differences.by_grain(plan, differences.eligible_grains(plan), f"({' OR '.join(conditions)})")
