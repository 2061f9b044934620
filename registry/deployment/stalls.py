"""Noticing that a pipeline has due work and makes no progress, whatever the cause.

Beat checks each kind of due work now and then, and notes a position that any progress would change. The work is
stalled when that position has stayed the same for `stall_seconds`. The check relies on no report of a failure, so it
also covers faults that nothing else detects.
"""

from typing import Literal

from msgspec import Struct

from registry.capture import changes
from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.queue import distillations, lookup_edits, pending
from registry.settings.model import Settings
from registry.state import pipelines

sql = Statements(__file__, uses=[distillations.sql, lookup_edits.sql, changes.sql, pending.sql, pipelines.sql])

CHECKS_PER_PERIOD = 12

Work = Literal["changes", "rows", "groups", "backfill", "batch", "poll", "run", "firing", "catalog"]

_SYMPTOMS: dict[Work, str] = {
    "changes": "its captured changes have not been processed",
    "rows": "none of its queued rows has been finished",
    "groups": "its ready groups have not been queued",
    "backfill": "its backfill has not advanced",
    "batch": "its batch has not been sent or polled",
    "poll": "its source has not been polled",
    "run": "its run has not advanced",
    "firing": "its schedule has been overdue",
    "catalog": "a change to its tables has not been followed",
}


class Stall(Struct, frozen=True):
    pipeline_id: int
    work: Work
    seconds: int
    # None if the pipeline has had no error since it last made progress.
    last_error: str | None

    @property
    def symptom(self) -> str:
        return _SYMPTOMS[self.work]

    @property
    def reason(self) -> str:
        cause = f"the last error was: {self.last_error}" if self.last_error else "no error was recorded"
        return f"{self.symptom} for {self.seconds:,} s; {cause}"


def check(tx: Transaction, settings: Settings) -> None:
    """Note the position of all due work, and forget work that is no longer due."""
    timeouts = [provider.timeout_seconds for provider in settings.providers.values()]
    tx.run(sql("check"), seconds=settings.stall_seconds, longest_attempt=max([settings.sql_timeout_seconds, *timeouts]))


def current(tx: Transaction) -> dict[int, Stall]:
    """Return the longest stall of each stalled pipeline, by the pipeline's id."""
    return {stall.pipeline_id: stall for stall in tx.all(Stall, sql("current"))}
