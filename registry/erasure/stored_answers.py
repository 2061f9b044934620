"""Erasing the stored answers of a deleted row. It comes after the targets, which say what other rows still use."""

from collections.abc import Callable, Sequence
from functools import partial

import psycopg

from registry.db.database import Transaction
from registry.db.errors import loggable
from registry.erasure import orphaned_answers
from registry.erasure.former_plans import Follower
from registry.erasure.reach import Reached
from registry.erasure.report import Erased
from registry.spend import origins

# A plan that no longer fits its tables raises these. A lock timeout or an outage is no such error.
MISFITS = (psycopg.ProgrammingError, psycopg.DataError)


def erase(tx: Transaction, followers: Sequence[Follower], reached: Sequence[Reached], report: Erased) -> None:
    """Delete the row's stored answers that no other row uses, then those to earlier inputs and those of no row."""
    users = [each for each in followers if orphaned_answers.stores_answers(each) and not each.is_former]
    paying = [each for each in reached if orphaned_answers.stores_answers(each.follower)]

    def attempt(follower: Follower, work: Callable[[], object], failure: str) -> None:
        try:
            with tx.savepoint():
                work()
        except MISFITS as error:
            report.remains(follower.pipeline.name, f"{failure}, as its tables cannot be read: {loggable(error)}")

    def delete_unused() -> int:
        for user in users:
            if orphaned_answers.are_due(tx, None):
                try:
                    with tx.savepoint():
                        orphaned_answers.spare_used(tx, user, may_read_views=True)
                except MISFITS:
                    report.notes.append(
                        f"{user.pipeline.name} cannot be read, so it may lose an answer that it shared."
                    )
        return orphaned_answers.delete_due(tx, None)

    for each in paying:
        if each.own_grain is not None:
            orphaned_answers.add_of_row(tx, each.follower, each.own_grain)
    own = orphaned_answers.count_due_now(tx)
    report.count(None, "stored answers", deleted := delete_unused())
    if own > deleted:
        report.remains(None, f"stored answers that other rows with the same inputs still use: {own - deleted:,}")

    for each in paying:
        if each.own_grain is not None:
            origins.forget(tx, each.pipeline.name, each.own_grain)
        if each.is_mixed_in:
            update = partial(orphaned_answers.update, tx, each.follower, mixes_rows=True, is_due_now=True)
            attempt(each.follower, update, "answers to earlier inputs")
    report.count(None, "stored answers to earlier inputs", delete_unused())

    for each in paying:
        attempt(each.follower, partial(orphaned_answers.add_unlinked, tx, each.follower), "answers that name no row")
    known = [each.pipeline.name for each in followers if orphaned_answers.stores_answers(each)]
    unreadable = tx.column("SELECT name FROM rowmill.pipelines WHERE provider IS NOT NULL")
    orphaned_answers.add_of_unknown_payers(tx, known + unreadable)
    report.count(None, "stored answers that name no row", delete_unused())
