"""One review of a distilled pipeline, which a worker of the training queue does under a lease."""

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database
from registry.db.errors import is_lock_timeout, is_outage
from registry.queue import distillations
from registry.state import failures, leases, pipelines, progress
from registry.state.leases import Lease
from registry.transforms.distillation import auditing, examples, pools, redoing, retraining, rounds, students
from registry.transforms.distillation.routing import REVIEW_SECONDS
from registry.transforms.distillation.studies import Study, Superseded, Trainer
from registry.transforms.per_row.transform import PerRowTransform

# After this many failures in a row, a backfill goes on without a student.
_MAX_ATTEMPTS = 3
# The longest pause while something is awaited, and after failures.
_LONGEST_SECONDS = 600
# Between two looks at whether a backfill has ended that has a pool, or that rows to be redone wait for.
_BACKFILL_SECONDS = 5


def review(db: Database, lease: Lease, pipeline_id: int, transform: PerRowTransform, trainer: Trainer) -> None:
    """Do what is due for the pipeline, whose deployed plan `transform` wraps, and schedule its next review."""
    with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        # The lease's next holder may be under way, and beginning forgets the erasures that it must know of.
        if not leases.fence(tx, [lease]):
            return
        state, pipeline = distillations.begin_review(tx, pipeline_id), pipelines.by_id(tx, pipeline_id)
    if not (state and pipeline):
        return
    seconds: float | None = 0
    attempts = state.attempts - 1
    try:
        if pipeline.plan != transform.plan or state.question != students.question_of(transform.plan):
            raise Superseded
        seconds = _work(Study(db, lease, pipeline, state, transform.request_builder(db.settings), trainer))
        attempts = 0
    except Superseded:
        pass
    except Exception as error:
        if is_outage(error) or is_lock_timeout(error):
            seconds = REVIEW_SECONDS
        else:
            attempts = state.attempts
            seconds = min(_LONGEST_SECONDS, REVIEW_SECONDS * 2 ** min(attempts - 1, 10))
            _note_failure(db, state, error)
    with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        # Otherwise the review stays due, and the lease's next holder may have begun one.
        if leases.fence(tx, [lease]):
            distillations.end_review(tx, state.id, seconds, attempts, (attempts and seconds) or REVIEW_SECONDS)


def _note_failure(db: Database, state: distillations.Distillation, error: Exception) -> None:
    failures.write_to_log(state.pipeline_id, "distillation", error)
    reason = f"training failed: {failures.describe(error)}"
    with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        distillations.update(tx, state.id, reason=reason)
        progress.note_error(tx, state.pipeline_id, reason, 0)


def _work(study: Study) -> float | None:
    """Return the seconds until the next review, or None if only new rows call for one."""
    auditing.judge(study)
    redoing.mark_rows_of_backfills(study)
    with study.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        backfill, has_pool = rounds.backfill_of(tx, study), pools.exists(tx, study.state.id)
        examples.prune(tx, study.state.id)
        awaited = examples.awaited_seconds(tx, study.state.id)
    if study.state.attempts > _MAX_ATTEMPTS:
        _give_up(study)
    elif study.state.in_rounds:
        return rounds.advance(study, backfill)
    elif _may_retrain(study, is_loading=has_pool and backfill is not None and backfill.state == "running"):
        if not study.state.is_seeded:
            retraining.seed(study)
        if retraining.is_due(study):
            retraining.retrain(study)
    is_redo_waiting = redoing.mark_rows_of_backfills(study)
    if is_redo_waiting or (has_pool and backfill and not backfill.finished_at):
        return _BACKFILL_SECONDS
    if has_pool:
        with study.storing() as tx:
            pools.clear(tx, study.state.id)
    return None if awaited is None else min(max(REVIEW_SECONDS, awaited / 2), _LONGEST_SECONDS)


def _may_retrain(study: Study, *, is_loading: bool) -> bool:
    """A backfill's rows come in the table's order. What its rounds found on random rows stands, unless it is void."""
    return not is_loading or study.state.tried_through is None or study.state.stood_down_at is not None


def _give_up(study: Study) -> None:
    """Do without the training that keeps failing, until enough new answers call for another."""
    state = study.state
    with study.storing() as tx:
        study.note_training(tx, examples.newest_id(tx, state.id), state.tried_rows, [])
        if not (state.reason or "").startswith("training failed"):
            distillations.update(tx, state.id, reason=f"training failed: {_MAX_ATTEMPTS} workers died during it")
        if state.in_rounds:
            rounds.end(tx, study)
