"""Rows that failed by their own fault: reading them, trying them again, giving them up."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, structs

from registry import pipelines
from registry.database import Database, Transaction
from registry.errors import NotFound
from registry.ledger.outcomes import Stage
from registry.operations import audit
from registry.planning.grains import key_of
from registry.sql import Statements

sql = Statements(__file__)

# What a retry runs again. A failing chunk is always split down to its guilty rows, so no letter has the scope chunk.
Scope = Literal["chunk", "row", "write"]
Path = Literal["live", "backfill"]


class Selection(Struct, frozen=True):
    """With no member set, every letter."""

    ids: list[int] | None = None
    stage: Stage | None = None
    scope: Scope | None = None
    path: Path | None = None
    run: int | None = None
    search: str | None = None


class Letter(Struct, frozen=True):
    id: int
    # The key's value, or a mapping from its columns to theirs.
    key: Any
    stage: Stage
    scope: Scope
    path: Path
    run: int | None
    error: str
    generation: int
    attempts: int
    failed_at: datetime
    raw_answer: str | None


def _statement(name: str) -> str:
    return sql.script(name, chosen=sql.script("chosen"))


def page(
    db: Database,
    name: str,
    selection: Selection,
    *,
    limit: int | None,
    before: int | None = None,
    with_answer: bool = False,
) -> list[Letter]:
    """The newest first. `before` is the last id of the page before."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        values = {"limit": limit, "before": before or 2**63 - 1, "with_answer": with_answer}
        rows = tx.tuples(_statement("page"), pipeline_id=pipeline.id, **structs.asdict(selection), **values)
    return [
        Letter(
            letter_id,
            key_of(pipeline.deployed, grain),
            stage,
            "write" if stage == "write" else "row",
            "backfill" if run else "live",
            run,
            *rest,
        )
        for letter_id, grain, stage, run, *rest in rows
    ]


def show(db: Database, name: str, letter_id: int) -> Letter:
    for letter in page(db, name, Selection(ids=[letter_id]), limit=1, with_answer=True):
        return letter
    raise NotFound(f"{name} has no dead letter {letter_id}; `rowmill dlq list {name}` shows those there are")


def requeue(db: Database, actor: str, name: str, selection: Selection, *, dry_run: bool = False) -> int:
    """Each row is read again as it is now, under the declaration that is deployed now."""
    return _change(db, actor, name, "requeue", selection, dry_run)


def discard(db: Database, actor: str, name: str, selection: Selection, *, dry_run: bool = False) -> int:
    """A discarded row is tried again when its inputs change, or when a backfill covers it."""
    return _change(db, actor, name, "discard", selection, dry_run)


def _change(db: Database, actor: str, name: str, action: str, selection: Selection, dry_run: bool) -> int:
    def work(tx: Transaction) -> int:
        values = {"pipeline_id": pipelines.named(tx, name).id, **structs.asdict(selection)}
        count: int = tx.value(_statement("count"), **values) if dry_run else tx.run(_statement(action), **values)
        if selection.ids and not count:
            raise NotFound(f"{name} has no dead letter {', '.join(map(str, selection.ids))} that matches")
        if count and not dry_run:
            audit.record(tx, actor, name, action, dead_letters=count)
        return count

    return db.insist(work, bulk=True)
