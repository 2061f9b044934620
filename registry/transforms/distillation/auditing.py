"""Acting on a student's audits: accepting its rows, raising its threshold, or standing it down."""

import logging

from registry.db.database import Transaction
from registry.learning.distillation import audits, bounds
from registry.learning.distillation.shapes import Audit, Fine, RaiseThreshold, StandDown
from registry.queue import distillations
from registry.state import counters
from registry.transforms.distillation import examples, students
from registry.transforms.distillation.studies import Study

log = logging.getLogger(__name__)


def judge(study: Study) -> None:
    """Judge the serving student by its latest audits. After drift, its rows since the last good audit are redone.

    Call this just before a student is replaced, too. Its successor is judged only by later audits.
    """
    state = study.state
    if state.student_id is None:
        return
    assert state.threshold is not None
    with study.db.transaction() as tx:
        # This comes first, so that an audit whose answer arrives meanwhile is seen by one of the two.
        awaited_since = examples.oldest_awaited_audit(tx, state.id, after=state.audits_after)
        stored = examples.audits(tx, state.id, after=state.audits_after, most=audits.WINDOW)
    dated = [
        (each.noted_at, Audit(each.confidence, tuple(each.predicted), answer))
        for each in stored
        if (answer := study.labels.read(each.answer))
    ]
    if not dated:
        return
    made = [audit for _, audit in dated]
    verdict = audits.judge(study.task, state.threshold, made)
    with study.storing() as tx:
        if verdict.good_audits:
            good_until = dated[verdict.good_audits - 1][0]
            if awaited_since and isinstance(verdict, Fine):
                # The audits of live rows overtake those that wait for a batch or a retry, which may yet show drift.
                good_until = min(good_until, awaited_since)
            examples.note_audited(tx, state.id, good_until)
        distillations.update(tx, state.id, audits=len(made))
        match verdict:
            case Fine():
                _note_agreement(tx, study, made, state.threshold)
            case RaiseThreshold(_, threshold):
                distillations.update(tx, state.id, revises=True, threshold=threshold)
                _note_agreement(tx, study, made, threshold)
                _redo(tx, study, "raised a student's threshold")
            case StandDown(_, reason):
                students.drop(tx, state, reason)
                distillations.update(tx, state.id, stood_down_at=tx.now())
                counters.add(tx, study.pipeline.id, {"stand_downs": 1})
                _redo(tx, study, "a student stood down")


def _note_agreement(tx: Transaction, study: Study, made: list[Audit], threshold: float) -> None:
    """The certificate's figures stand until the audits are as many as its sample."""
    if len(made) < min(study.state.sample_rows, audits.WINDOW // 2):
        return
    sure = [audit for audit in made if audit.confidence >= threshold]
    differing = sum(audit.predicted != audit.answer for audit in sure)
    distillations.update(
        tx,
        study.state.id,
        sample_rows=len(made),
        student_rows=len(sure),
        differing_rows=differing,
        bound=bounds.upper_share(differing, len(made)),
    )


def _redo(tx: Transaction, study: Study, event: str) -> None:
    """Have the unaudited rows redone, and let only the answers from now on certify the next student.

    Live rows are marked at once. `redoing` marks those of backfills, which must be locked before the distillation.
    """
    newest = examples.newest_id(tx, study.state.id)
    distillations.update(tx, study.state.id, drifted_after=newest, tried_through=newest, tried_rows=0)
    rows = examples.doubt_unaudited(tx, study.state.id)
    examples.redo_live(tx, study.state.id, study.pipeline.id)
    counters.add(tx, study.pipeline.id, {"rows_redone": rows})
    log.warning(event, extra={"pipeline": study.pipeline.name, "rows": rows})
