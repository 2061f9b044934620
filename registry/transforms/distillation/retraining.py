"""Training a new student on the answers that have been paid for anyway. It serves only once it is certified."""

from registry.learning.distillation import audits
from registry.learning.distillation.shapes import MAX_POOL_TEXTS, MIN_POOL_TEXTS, Certificate, Certified, Uncertified
from registry.plans import grains
from registry.queue import distillations
from registry.queue.distillations import Distillation
from registry.transforms.distillation import auditing, examples, pools, students
from registry.transforms.distillation.examples import NewExample, StoredExample
from registry.transforms.distillation.messages import Retrain
from registry.transforms.distillation.routing import DRAWN_WITHOUT_STUDENT
from registry.transforms.distillation.studies import Study, Superseded

# A sample may be this many times the least that is needed. A larger one would reach too far back.
_SAMPLE_FACTOR = 3


def seed(study: Study) -> None:
    """Take rows that the model has answered already as the first examples.

    Once rounds or a student have chosen the model's rows, those are the hard ones, and none may certify a student.
    """
    pipeline, plan = study.pipeline, study.pipeline.deployed
    grain = grains.grain_of_row(plan, "target")
    candidates = (
        f"SELECT {grain} AS grain FROM {plan.target} t WHERE t._answered_by IS NULL AND NOT {pipeline.is_stale}"
    )
    with study.db.transaction(bulk=True) as tx:
        drawn = pools.draw(tx, candidates, seed=study.task.seed, most=MAX_POOL_TEXTS)
        were_chosen = study.state.round_at is not None or study.has_student_rows(tx)
    rows = [row for row in study.read(drawn.grains).values() if row.answer]
    most = _SAMPLE_FACTOR * audits.sample_rows_needed(study.task.tolerance)
    sample_rows = 0 if were_chosen else min(len(rows) * DRAWN_WITHOUT_STUDENT, most)
    with study.storing() as tx:
        seeded = [NewExample(row.grain, row.request_hash, n < sample_rows) for n, row in enumerate(rows)]
        study.add_examples(tx, seeded)
        distillations.update(tx, study.state.id, is_seeded=True)


def is_due(study: Study) -> bool:
    state, needed = study.state, audits.sample_rows_needed(study.task.tolerance)
    with study.db.transaction() as tx:
        new = examples.count_answered(tx, state.id, after=state.tried_through or 0, most=2 * MAX_POOL_TEXTS)
        if state.tried_through is None:
            return new >= MIN_POOL_TEXTS
        if not audits.is_retraining_due(state.tried_rows, new + study.count_new_corrections(tx)):
            return False
        return examples.count_answered(tx, state.id, after=state.drifted_after, only_drawn=True, most=needed) >= needed


def retrain(study: Study) -> None:
    """Train on the examples and corrections, and let the student serve if the newest random rows certify it."""
    state, needed = study.state, audits.sample_rows_needed(study.task.tolerance)
    with study.db.transaction(bulk=True) as tx:
        stored = examples.every(tx, state.id)
    read, corrected = study.read([each.grain for each in stored]), study.corrections()
    # A corrected request is learned from its correction, and so can be in no sample.
    replaced = {row.request_hash for row in corrected}
    answered = {(row.grain, row.request_hash) for row in read.values() if row.answer}
    usable = [
        each for each in stored if (each.grain, each.request_hash) in answered and each.request_hash not in replaced
    ]
    drawn = [each for each in usable if each.is_drawn and each.id > state.drifted_after]
    sample = drawn[-_SAMPLE_FACTOR * needed :]
    in_sample = {each.id for each in sample}
    training = [each for each in usable if each.id not in in_sample]
    # Corrections come last, among the recent examples, so that they are kept when older answers mislead.
    learned = [*(read[each.grain] for each in training), *corrected]
    recent = sum(each.id > state.drifted_after for each in training) + len(corrected) if state.drifted_after else 0

    work = Retrain(study.task, [row.example for row in learned], [read[each.grain].example for each in sample], recent)
    result = study.train(work, Certified | Uncertified)
    auditing.judge(study)
    if study.state.revision != state.revision:
        # The rows have drifted during the training, so the sample no longer stands for them.
        return
    known = len(learned)
    if isinstance(result, Uncertified) and len(sample) < needed:
        # What is lacking is a sample, so the next attempt need not wait for much more to learn from.
        known = 0
    elif isinstance(result, Uncertified) and state.drifted_after:
        known = recent
    seen = [row.grain for row in learned]
    with study.storing() as tx:
        if isinstance(result, Certified) and distillations.holds_erased_data(tx, state.id, seen):
            raise Superseded
        study.note_training(tx, stored[-1].id if stored else 0, known, [read[each.grain] for each in usable])
        if isinstance(result, Certified) and result.certificate and _is_no_worse(result.certificate, state, sample):
            students.publish(tx, study.db.settings, study.pipeline, state, result.student, result.certificate, seen)
        elif isinstance(result, Uncertified) and not (state.student_id or state.stood_down_at):
            distillations.update(tx, state.id, reason=result.reason)


def _is_no_worse(certificate: Certificate, state: Distillation, sample: list[StoredExample]) -> bool:
    """Whether the new student answers about as many rows as the serving one did in its audits."""
    audited = [each.confidence for each in sample if each.id > state.audits_after and each.confidence is not None]
    if state.student_id is None or state.threshold is None or not audited:
        return True
    share = sum(confidence >= state.threshold for confidence in audited) / len(audited)
    return certificate.student_rows / certificate.sample_rows >= share - state.tolerance
