"""Comparing a target with a recomputation. It calls no model, and changes nothing unless asked to repair."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec import Struct

from registry.capture import changes, repeated_keys
from registry.db.database import Database, Transaction
from registry.db.errors import reporting_row_errors
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import Statements, as_json
from registry.errors import RowmillError
from registry.plans import grains
from registry.queue import backfills
from registry.queue.copies import Copies
from registry.state import audit, pipelines
from registry.state.pipelines import Pipeline
from registry.transforms import verification
from registry.transforms.registered import transform_of
from registry.transforms.verification import DifferenceKind

sql = Statements(__file__, uses=[changes.sql])

MAX_EXAMPLES = 20


class Difference(Struct, frozen=True):
    kind: DifferenceKind
    key: Any


class Verification(Struct, frozen=True):
    name: str
    differences: int
    missing: int
    extra: int
    different: int
    examples: list[Difference]
    repaired: bool


@restarts_after_giving_way
def verify(db: Database, actor: str, name: str, *, repair: bool = False) -> Verification:
    """Compare a target with a recomputation. Queued work, dead letters and skipped history are not differences."""
    counts: Counter[str] = Counter()
    examples: list[Difference] = []
    with db.transaction(bulk=True) as tx:
        tx.script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        tx.allow_pauses()
        pipeline = pipelines.named(tx, name)
        plan = pipeline.deployed
        pipeline.require_resumed()
        if pipeline.hold_reason or not pipeline.started_at:
            raise RowmillError(
                f"{name} is held: {pipeline.hold_reason}" if pipeline.hold_reason else f"{name} has never run"
            )
        transform = transform_of(plan)
        if tx.value(sql("is_loading"), id=pipeline.id) or not transform.is_loaded(tx, pipeline):
            raise RowmillError(f"{name} is still loading or comparing its rows; run `rowmill wait {name}` first")
        with reporting_row_errors(f"{name} cannot be recomputed"):
            repeated_keys.require_none(tx, plan)
            for kind, key in _with_copies(tx, pipeline, transform.differences(tx, db.settings, pipeline)):
                counts[kind] += 1
                if len(examples) < MAX_EXAMPLES:
                    examples.append(Difference(kind, key))
    if repair and counts:
        db.retry_on_lock(lambda tx: _repair(tx, actor, name, counts.total()))
    return Verification(
        name, counts.total(), counts["missing"], counts["extra"], counts["different"], examples, repair and bool(counts)
    )


def _with_copies(
    tx: Transaction, pipeline: Pipeline, of_target: Iterator[tuple[DifferenceKind, Any]]
) -> Iterator[tuple[DifferenceKind, Any]]:
    """Add the rows whose child rows or written-back columns differ from the target. A key is given only once."""
    if not (copies := Copies(pipeline)):
        yield from of_target
        return
    pages = verification.pages(tx, copies.differences_query(), pipeline.id)
    of_copies = chain((pair for page in pages for pair in page if pair[0] == "different"), copies.orphans(tx))
    seen = set()
    for kind, key in chain(of_target, ((kind, grains.key_of(pipeline.deployed, grain)) for kind, grain in of_copies)):
        if (text := as_json(key)) not in seen:
            seen.add(text)
            yield kind, key


def _repair(tx: Transaction, actor: str, name: str, count: int) -> None:
    """Start a reconciliation, which marks every grain but rewrites or pays for only those that differ."""
    backfills.reconcile(tx, pipelines.locked(tx, name))
    audit.record(tx, actor, name, "repair", differences=count)
