"""The table `pool_rows`: the random rows from which a backfill's rounds choose, with the student's answers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.learning.distillation.shapes import Answer
from registry.queue import pending
from registry.queue.backfills import Backfill
from registry.queue.distillations import Distillation

sql = Statements(__file__, uses=[pending.sql])


class Drawn(NamedTuple):
    grains: list[str]
    # The number of grains that they were drawn from.
    total: int
    # The highest rank that was drawn, unless every grain was.
    limit: int | None


class StoredRow(NamedTuple):
    # Both are None once the row is erased.
    grain: str | None
    request_hash: str | None
    copies: int
    is_asked: bool = False


def draw(tx: Transaction, grains: str, *, seed: int, most: int) -> Drawn:
    """Draw at random from a query that selects each `grain` once. The transaction must be `bulk`."""
    rows = tx.tuples(sql("draw", grains=grains), seed=seed, most=most)
    _, total, limit = rows[-1] if rows else (None, 0, None)
    return Drawn([grain for grain, *_ in rows], total, limit if total > len(rows) else None)


def outside(tx: Transaction, state: Distillation, grains: Sequence[str]) -> set[str]:
    """Return those of a backfill's grains that were not drawn for its pool."""
    if state.pool_limit is None or not grains:
        return set()
    return set(tx.column(sql("outside"), grains=as_json(grains), seed=state.seed, limit=state.pool_limit))


def fill(tx: Transaction, distillation_id: int, rows: Sequence[StoredRow]) -> None:
    clear(tx, distillation_id)
    tx.run(sql("fill"), id=distillation_id, rows=as_json([row._asdict() for row in rows]))


def clear(tx: Transaction, distillation_id: int) -> None:
    tx.run(sql("clear"), id=distillation_id)


def exists(tx: Transaction, distillation_id: int) -> bool:
    return bool(tx.value(sql("exists"), id=distillation_id))


def rows(tx: Transaction, distillation_id: int) -> list[StoredRow]:
    """Return the pool in the order of its positions."""
    return [StoredRow(*row) for row in tx.tuples(sql("rows"), id=distillation_id)]


def ask(tx: Transaction, distillation_id: int, backfill: Backfill, positions: Sequence[int]) -> None:
    """Mark these rows as the backfill's, so that its budget, its batches and a pause all apply to them."""
    of_backfill = {"id": backfill.pipeline_id, "backfill_id": backfill.id, "force": backfill.force}
    tx.run(sql("ask"), distillation_id=distillation_id, positions=as_json(positions), **of_backfill)


def is_being_asked(tx: Transaction, backfill: Backfill) -> bool:
    return bool(tx.value(sql("is_being_asked"), id=backfill.pipeline_id, backfill_id=backfill.id))


def store_predictions(tx: Transaction, distillation_id: int, by_position: Mapping[int, Answer]) -> None:
    given = [{"position": position, "predicted": answer} for position, answer in by_position.items()]
    tx.run(sql("store_predictions"), id=distillation_id, rows=as_json(given))


def predictions(tx: Transaction, distillation_id: int, hashes: Sequence[str]) -> dict[str, list[str]]:
    """Return the certified answers to those of these requests that have one."""
    return dict(tx.tuples(sql("predictions"), id=distillation_id, hashes=as_json(hashes))) if hashes else {}


def erase(tx: Transaction, pipeline_id: int, grains: Sequence[str]) -> int:
    return tx.run(sql.script("erase", is_gone="grain = ANY(%(grains)s::text[])"), id=pipeline_id, grains=grains)


def erase_absent(tx: Transaction, pipeline_id: int, present: str) -> int:
    """Erase the grains that the query `present` lacks, and return their number."""
    return tx.run(sql.script("erase", is_gone=sql("is_absent", present=present)), id=pipeline_id)
