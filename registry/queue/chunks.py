"""Filling a chunk with dirty grains, and reading their rows.

A chunk is filled by the worker that takes it, at the moment that it has room. So nothing waits in Redis that a
live row, a pause or a cancel would have to overtake.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from registry.capture.repeated_keys import RepeatedKey
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue.outcomes import Claim, Defer
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms.chat.inputs import input_columns

sql = Statements(__file__)

# A grain that was in flight when two workers died is a suspect. Suspects run in ever smaller company, so that
# the count keeps rising only for the guilty one.
SUSPECT_CRASHES, ALONE_CRASHES, GUILTY_CRASHES = 2, 3, 5
_SUSPECTS_TOGETHER = 16
_BACKFILL_FLOOR = 10


class QueueState(Struct, frozen=True):
    revision: int
    environment: str | None
    may_call: bool
    shares_provider: bool
    has_pending: bool
    has_backfill: bool
    has_suspects: bool
    has_answered: bool
    reconcile_id: int | None
    # The run whose requests go into batches.
    batch_run_id: int | None
    has_batches: bool


class GrainRow(NamedTuple):
    """What the source, the target and the dead letters hold for one grain. The inputs' columns follow it."""

    # None when the source has no eligible row.
    size: int | None
    fits: bool | None
    # None when the target has no row.
    is_foreign: bool | None
    input_hash: str | None
    result_hash: str | None
    letter_state: str | None
    letter_input_hash: str | None
    is_skipped: bool | None
    # For a group that may not be evaluated now.
    deferral: Defer | None


def queue_state(tx: Transaction, pipeline_id: int) -> QueueState:
    return tx.one(QueueState, sql("situation"), id=pipeline_id)


def claim(
    tx: Transaction,
    pipeline_id: int,
    lease: Lease,
    found: QueueState,
    rows: int,
    *,
    suspects: bool,
    newest: bool = False,
) -> list[Claim]:
    """Live grains go first, but one place in ten is kept for backfills.

    In each queue, grains whose answer is paid for go first: the others may be waiting for tomorrow's budget.
    """

    def take(queue: str, most: int, crashes: tuple[int, int] = (0, SUSPECT_CRASHES)) -> list[Claim]:
        taken: list[Claim] = []
        for among in ("e.answered", "true") if found.has_answered and not newest else ("true",):
            if len(taken) < most:
                claimed = tx.tuples(
                    sql("claim", pipeline_id=str(pipeline_id), among=among, direction="DESC" if newest else "ASC"),
                    id=pipeline_id,
                    lease_id=lease.id,
                    queue=queue,
                    rows=most - len(taken),
                    least=crashes[0],
                    most=crashes[1],
                )
                taken += [Claim(lease, *row) for row in claimed]
        return taken

    if suspects and found.has_suspects:
        together = take("suspect", min(rows, _SUSPECTS_TOGETHER), (SUSPECT_CRASHES, ALONE_CRASHES - 1))
        if suspected := together or take("suspect", 1, (ALONE_CRASHES, 2**15 - 1)):
            return suspected
    if not found.has_backfill:
        return take("live", rows)
    # The lease's id rounds the share up now and then, which matters when chunks hold a single row.
    live = take("live", rows - (rows + lease.id % _BACKFILL_FLOOR) // _BACKFILL_FLOOR)
    return live + take("backfill", rows - len(live))


def still_wanted(tx: Transaction, pipeline_id: int) -> tuple[bool, list[int]]:
    """Whether the pipeline may still start calls, and which of its runs may not."""
    return next(iter(tx.tuples(sql("still_wanted"), id=pipeline_id)), (False, []))


def still_claimed(tx: Transaction, pipeline_id: int, lease_ids: list[int]) -> set[tuple[int, str]]:
    return set(tx.tuples(sql("still_claimed"), id=pipeline_id, lease_ids=lease_ids))


def forget(tx: Transaction, pipeline_id: int, table: str, keys: Sequence[str]) -> None:
    if keys:
        tx.run(sql("forget", table=table), id=pipeline_id, grains=as_json(keys))


def note_if_drained(tx: Transaction, pipeline_id: int) -> None:
    tx.run(sql("note_if_drained"), id=pipeline_id)


def target_pieces(plan: Plan, *, has_target: bool) -> dict[str, str]:
    """For `target_and_dead_letter`. Without a target, every row reads as never written."""
    if has_target:
        return {"target": plan.target, "in_target": grains.has_grain(plan, "target", "c.grain")}
    columns = comma_separated(f"NULL::{type_} AS {name}" for name, type_ in plan.recipe.system_columns.items())
    return {"target": f"(SELECT {columns})", "in_target": "false"}


class RowReader:
    def __init__(self, pipeline: Pipeline, *, has_target: bool = True) -> None:
        plan = pipeline.deployed
        inputs = input_columns(plan)
        is_skipped = (
            f"EXISTS (SELECT FROM rowmill.skipped k WHERE k.pipeline_id = {pipeline.id} AND k.grain = c.grain"
            f" AND k.digest = {grains.row_digest(plan)} OFFSET 0)"
        )
        self._id = pipeline.id
        self._statement = sql(
            "read",
            source=plan.rows,
            in_source=grains.has_grain(plan, "source", "c.grain"),
            **target_pieces(plan, has_target=has_target),
            eligible=grains.eligible(plan),
            inputs=comma_separated(f"{column} AS input_{n}" for n, column in enumerate(inputs)),
            size=" + ".join(f"coalesce(octet_length({column}), 0)::bigint" for column in inputs),
            is_skipped=is_skipped if pipeline.skips_history else "false",
            inputs_that_fit=comma_separated(f"CASE WHEN fits THEN input_{n} END" for n in range(len(inputs))),
        )

    def read(self, tx: Transaction, claims: Sequence[Claim], *, total_bytes: int, row_bytes: int) -> list[Any]:
        """For each claim, its `Row` and then its inputs. Raises RepeatedKey."""
        keys = as_json([claim.grain for claim in claims])
        rows = tx.tuples(self._statement, id=self._id, grains=keys, bytes=total_bytes, row_bytes=row_bytes)
        if len(rows) > len(claims):
            raise RepeatedKey
        return rows
