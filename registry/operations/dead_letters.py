"""Listing, requeueing and discarding dead letters: the rows that failed through a fault of their own."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Struct, structs

from registry.db.database import Database, Transaction
from registry.db.statements import Statements
from registry.errors import BadUsage, NotFound, Outdated
from registry.operations.arguments import MAX_ID, PAGE, Id, PageSize
from registry.plans.grains import key_of
from registry.queue import backfills, dead_letters
from registry.queue.outcomes import Stage
from registry.state import audit, pipelines
from registry.values import Limits

sql = Statements(__file__, uses=[dead_letters.sql])

# What a retry repeats. A failing chunk is always split until the faulty rows are found, so no dead letter has the scope
# "chunk".
RetryScope = Literal["chunk", "row", "write"]
DeadLetterPath = Literal["live", "backfill"]


class DeadLetterFilter(Struct, frozen=True):
    """A filter on dead letters. With no field set, it matches all of them."""

    all: bool = False
    ids: list[Id] | None = None
    stage: Stage | None = None
    scope: RetryScope | None = None
    path: DeadLetterPath | None = None
    run: Id | None = None
    # Text in the error or the key, in any letter case.
    search: str | None = None

    def __post_init__(self) -> None:
        if self.search == "":
            raise BadUsage("--search is empty, and would match every letter")
        if self.all and any(value is not None for value in structs.astuple(self)[1:]):
            raise BadUsage("--all means every letter, so it takes no filter")

    def require_choice(self) -> None:
        if self == DeadLetterFilter():
            raise BadUsage("say which letters: --all, --id, or a filter such as --stage or --search")


class ShownLetters(Struct, frozen=True):
    """What a dry run found. An action that is given this takes no row that has failed since."""

    # Rows that failed later are left alone.
    as_of: datetime | None = None
    # If more rows match, the action is refused. A failure can commit after the dry run, and bear an earlier time.
    at_most: Annotated[int, Limits(ge=0)] | None = None


_ANY = ShownLetters()


class Requeued(Struct, frozen=True):
    requeued: int
    dry_run: bool
    # Set by a dry run, for `ShownLetters`.
    as_of: datetime | None


class Discarded(Struct, frozen=True):
    discarded: int
    dry_run: bool
    # Set by a dry run, for `ShownLetters`.
    as_of: datetime | None


class DeadLetterEntry(Struct, frozen=True):
    id: int
    # The key's value. For a key of several columns, a mapping from each column to its value.
    key: Any
    stage: Stage
    scope: RetryScope
    path: DeadLetterPath
    run: int | None
    error: str
    generation: int
    attempts: int
    failed_at: datetime
    raw_answer: str | None


def _filter(pipeline_id: int, selection: DeadLetterFilter) -> dead_letters.Filter:
    return dead_letters.Filter(
        pipeline_id, selection.ids, selection.stage, selection.scope, selection.path, selection.run, selection.search
    )


def page(
    db: Database,
    name: str,
    selection: DeadLetterFilter,
    *,
    limit: PageSize = PAGE,
    before: Id | None = None,
    with_answer: bool = False,
) -> list[DeadLetterEntry]:
    """List the rows that failed, the newest first. `before` is the last id of the previous page."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        values = {"limit": limit, "before": before or MAX_ID, "with_answer": with_answer}
        rows = tx.tuples(sql("page"), **_filter(pipeline.id, selection)._asdict(), **values)
    return [
        DeadLetterEntry(
            letter_id,
            key_of(pipeline.deployed, grain),
            stage,
            "write" if stage == "write" else "row",
            "backfill" if backfill_id else "live",
            backfill_id,
            *rest,
        )
        for letter_id, grain, stage, backfill_id, *rest in rows
    ]


def show(db: Database, name: str, letter_id: Id) -> DeadLetterEntry:
    """Return one dead letter, with the model's raw answer."""
    if matches := page(db, name, DeadLetterFilter(ids=[letter_id]), limit=1, with_answer=True):
        return matches[0]
    raise NotFound(f"{name} has no dead letter {letter_id}; `rowmill dlq list {name}` shows the ids")


def requeue(
    db: Database,
    actor: str,
    name: str,
    selection: DeadLetterFilter,
    shown: ShownLetters = _ANY,
    *,
    dry_run: bool = False,
) -> Requeued:
    """Retry failed rows with their current values and the deployed declaration. With no filter, retry all. To take
    only what a dry run counted, pass its `as_of`, and its count as `at_most`.
    """
    count, as_of = _change(db, actor, name, "requeue", selection, shown, dry_run)
    return Requeued(count, dry_run, as_of)


def discard(
    db: Database,
    actor: str,
    name: str,
    selection: DeadLetterFilter,
    shown: ShownLetters = _ANY,
    *,
    dry_run: bool = False,
) -> Discarded:
    """Discard dead letters. Their rows are not retried until their inputs change or a backfill covers them. To take
    only what a dry run counted, pass its `as_of`, and its count as `at_most`.
    """
    selection.require_choice()
    count, as_of = _change(db, actor, name, "discard", selection, shown, dry_run)
    return Discarded(count, dry_run, as_of)


def _change(
    db: Database,
    actor: str,
    name: str,
    action: Literal["requeue", "discard"],
    selection: DeadLetterFilter,
    shown: ShownLetters,
    dry_run: bool,
) -> tuple[int, datetime | None]:
    """Return the number of dead letters, and for a dry run the time at which the last of them failed."""

    def work(tx: Transaction) -> tuple[int, datetime | None]:
        pipeline = pipelines.named(tx, name)
        chosen = _filter(pipeline.id, selection)._replace(as_of=shown.as_of)
        # A rollup has no queue. A rebuild tries its failed groups again.
        rebuilds = action == "requeue" and pipeline.plan is not None and not pipeline.plan.recipe.is_keyed_by_source
        as_of = None
        if dry_run:
            ((count, as_of),) = tx.tuples(sql("count"), **chosen._asdict())
        elif action == "requeue":
            count = dead_letters.requeue(tx, chosen, mark=not rebuilds)
        else:
            count = dead_letters.discard(tx, chosen)
        if selection.ids and not count:
            raise NotFound(f"{name} has no dead letter {', '.join(map(str, selection.ids))} that matches")
        if shown.at_most is not None and count > shown.at_most:
            raise Outdated(
                f"more rows of {name} have failed: {count:,} match, and not {shown.at_most:,}; nothing was changed."
                " Look at them, and try again"
            )
        if count and not dry_run:
            audit.record(tx, actor, name, action, dead_letters=count)
            if rebuilds:
                backfills.reconcile(tx, pipelines.locked(tx, name))
        return count, as_of

    return db.retry_on_lock(work, bulk=True)
