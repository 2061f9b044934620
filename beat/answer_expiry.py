"""Deleting the stored answers that are old and that no row uses. Those of deleted rows go sooner, in `deleted_rows`.

Writing a row records nothing about its answer. Instead a daily pass reads each target once, and renews the answers
that are in use and past half of their retention. So an answer outlives its last row by at least about half of the
retention, which covers the time between a truncate and the reload.
"""

import logging
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

from registry.db.database import Database, Transaction
from registry.db.errors import is_outage, loggable
from registry.db.statements import Statements
from registry.erasure import orphaned_answers
from registry.spend import answers
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__)
log = logging.getLogger(__name__)

# A pass a day, at the default retention of 90 days.
_PASSES_PER_RETENTION = 90
# The most hashes that one read brings into memory, and the most answers that one transaction changes.
_READ_AT_ONCE, _CHANGED_AT_ONCE = 1_000_000, 10_000
_SECONDS_PER_CALL = 1.0
# How long an expired answer is spared while its pipeline's target may be about to be filled again.
_GRACE = timedelta(days=7)


class AnswerExpiry:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._retention = timedelta(days=db.settings.answer_retention_days)
        self._steps: Iterator[None] | None = None
        self._next_pass_at = 0.0

    def advance(self) -> bool:
        """Work on the current pass for about a second, or start one if it is due. Returns whether more is left."""
        began = time.monotonic()
        if self._steps is None and began < self._next_pass_at:
            return False
        # After an error the pass starts again, so that nothing is deleted after an incomplete check.
        steps, self._steps = self._steps or self._run_pass(), None
        for _ in steps:
            if time.monotonic() - began > _SECONDS_PER_CALL:
                self._steps = steps
                return True
        self._next_pass_at = began + self._retention.total_seconds() / _PASSES_PER_RETENTION
        return False

    def _run_pass(self) -> Iterator[None]:
        with self._db.transaction(bulk=True) as tx:
            now = tx.now()
            renew_before, expire_before = now - self._retention / 2, now - self._retention
            if not tx.value(sql("any_to_check"), before=renew_before):
                return
            pipeline_ids = tx.column(sql("model_pipelines"))
        refilling: list[str] = []
        has_read_all = True
        for pipeline_id in pipeline_ids:
            try:
                with self._db.transaction() as tx:
                    pipeline = pipelines.by_id(tx, pipeline_id)
                    if pipeline is None or pipeline.plan is None or not pipeline.plan.recipe.costs_money:
                        continue
                    if not pipeline.plan.per_row.stores_answers:
                        continue
                    in_use = _in_use(tx, pipeline)
                renew = partial(answers.renew, before=renew_before)
                yield from self._change(in_use, renew, id=pipeline_id, before=renew_before)
                with self._db.transaction(bulk=True) as tx:
                    if tx.value(sql("may_be_refilled", target=pipeline.deployed.target), id=pipeline_id):
                        refilling.append(pipeline.name)
            except Exception as error:
                if is_outage(error):
                    raise
                has_read_all = False
                log.warning(
                    "cannot tell which answers are in use", extra={"pipeline_id": pipeline_id, "error": loggable(error)}
                )
        # Any pipeline may use any answer, so a target that could not be read may be using any of them.
        spare_or_delete = partial(
            answers.spare_or_delete,
            before=expire_before,
            refilling=refilling,
            has_read_all=has_read_all,
            grace=min(_GRACE, self._retention),
        )
        yield from self._change(sql("expired"), spare_or_delete, before=expire_before)

    def _change(self, selection: str, change: Callable[[Transaction, bytes], int], **values: object) -> Iterator[None]:
        """Apply a change to the selected answers, in short transactions that hold no lock on any target."""
        while True:
            with self._db.transaction(bulk=True) as tx:
                read = sql.script("in_batches", selection=selection)
                batches = tx.column(read, most=_READ_AT_ONCE, batch=_CHANGED_AT_ONCE, **values)
            yield
            changed = 0
            for hashes in batches:
                with self._db.transaction() as tx:
                    changed += change(tx, hashes)
                yield
            if len(batches) * _CHANGED_AT_ONCE < _READ_AT_ONCE or not changed:
                return


def _in_use(tx: Transaction, pipeline: Pipeline) -> str:
    """Return a query for the answers that the pipeline's rows use."""
    hashes = orphaned_answers.result_hashes(tx, pipeline, "a.request_hash")
    return " UNION ".join(sql("in_use", target=pipeline.deployed.target, result_hash=each) for each in hashes)
