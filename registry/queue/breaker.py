"""The circuit breaker. Its state is in PostgreSQL, so a pause holds across the fleet and survives restarts."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from registry.db.database import Transaction
from registry.queue.outcomes import Dead, Outcome, Wait, Write
from registry.settings.model import Settings
from registry.state import pipeline_updates, progress
from registry.state.pipelines import PauseCause, Pipeline

log = logging.getLogger(__name__)

WINDOW_ROWS = 200


def open_(
    tx: Transaction, settings: Settings, pipeline: Pipeline, cause: PauseCause, reason: str, not_for: float = 0
) -> None:
    """Pause the pipeline, or give up on the fallback that it asks.

    The `reason` of a failed statement may quote a row, so that reason is not logged.
    """
    if pipeline.asked_fallback:
        skip_fallback(tx, pipeline, reason)
    elif pipeline_updates.pause(tx, pipeline, cause, reason, probe_in=settings.probe_seconds, at_least=not_for):
        log.warning(
            "breaker opened",
            extra={"pipeline": pipeline.name, "cause": cause, "reason": None if cause == "statement" else reason},
        )


def skip_fallback(tx: Transaction, pipeline: Pipeline, reason: str) -> None:
    """Give up on the fallback that the pipeline asks. After the last fallback, rows wait as they do without any."""
    if pipeline_updates.skip_fallback(tx, pipeline, reason):
        log.warning("fallback failed", extra={"pipeline": pipeline.name, "reason": reason})


class Probe(NamedTuple):
    """One attempt to find out whether a paused pipeline works again."""

    cause: PauseCause
    number: int

    @property
    def takes_a_row(self) -> bool:
        """Whether to probe with a real row. Some requests reject dummy text, so a set-up fault alternates."""
        return self.needs_a_row or (self.cause == "setup" and self.number % 2 == 0)

    @property
    def needs_a_row(self) -> bool:
        """Whether a request without a row would prove nothing."""
        return self.cause in ("dead_letters", "reasoning")

    @property
    def takes_the_newest(self) -> bool:
        """Whether to take the newest row. Good rows may be waiting behind a long series of bad rows."""
        return self.number % 4 >= 2


def take_probe(tx: Transaction, settings: Settings, pipeline_id: int, *, of_statement: bool = False) -> Probe | None:
    """Take the probe that is due, if there is one, and schedule the next."""
    probe = pipeline_updates.take_probe(
        tx,
        pipeline_id,
        seconds=settings.probe_seconds,
        max_seconds=settings.max_probe_seconds,
        of_statement=of_statement,
    )
    return Probe(*probe) if probe else None


def close(tx: Transaction, pipeline: Pipeline) -> bool:
    """Resume the pipeline. Returns whether it was paused."""
    closed = pipeline_updates.resume(tx, pipeline.id)
    if closed:
        log.info("breaker closed", extra={"pipeline": pipeline.name})
    return closed


def has_failed(outcome: Outcome) -> bool:
    return isinstance(outcome, Dead) or (isinstance(outcome, Wait) and outcome.attempts > 0)


def _is_progress(outcome: Outcome) -> bool:
    """Whether the outcome changes anything. A row that goes back to the queue unchanged has made no progress."""
    return not isinstance(outcome, Wait) or outcome.attempts > 0 or outcome.batch_id is not None


def observe(tx: Transaction, settings: Settings, pipeline: Pipeline, ended: Sequence[Outcome], in_flight: int) -> bool:
    """Add outcomes to the window of recent rows, and open the breaker if too many failed. Returns whether it opened.

    A row counts only at its first attempt, because retries and requeues bring known bad rows back all together. Rows
    still in flight count as successes, because failures tend to return sooner than answers.
    """
    fresh = [outcome for outcome in ended if not outcome.claim.attempts and not outcome.claim.has_dead_letter]
    written = sum(type(outcome) is Write for outcome in fresh)
    failed = [outcome for outcome in fresh if has_failed(outcome)] if written < len(fresh) else []
    window = progress.note_rows(
        tx,
        pipeline.id,
        window=max(WINDOW_ROWS, 4 * in_flight),
        rows=written + len(failed),
        failures=len(failed),
        advanced=any(map(_is_progress, ended)),
        wrote=any(type(outcome) is Write for outcome in ended),
    )
    if not failed or not window:
        return False
    rows, failures = window
    if rows < settings.breaker_min_sample or failures < settings.breaker_share * (rows + in_flight):
        return False
    ((stage, _),) = Counter(o.stage if isinstance(o, Dead) else "call" for o in failed).most_common(1)
    reason = f"{failures / rows:.0%} of recent rows failed, lately at the stage {stage}"
    open_(tx, settings, pipeline, "dead_letters", f"{reason}; see `rowmill dlq list {pipeline.name}`")
    return True
