"""Live rows are audited, and after drift the target returns to within its tolerance with no operator."""

import pytest

from tests.harness import until
from tests.harness.topics import MOST_DIFFERING, SECONDS, TOLERANCE, TOPICS, keywords, topic_pipe

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


def await_tolerance(pipe, ids):
    until(lambda: pipe.wait().differing_share(ids) <= MOST_DIFFERING, SECONDS, lambda: pipe.distillation)


def test_a_changed_teacher_is_noticed_and_a_new_student_learns_its_answers(fleet):
    pipe = topic_pipe(fleet, 2000).run()
    first, loaded = pipe.distillation.student, pipe.by_student
    calls = pipe.calls
    pipe.insert(600)
    pipe.wait().assert_within_tolerance()
    assert 0 < pipe.calls - calls < 300
    assert pipe.value("SELECT count(predicted) FROM rowmill.examples") > 0

    following = dict(zip(TOPICS, TOPICS[1:] + TOPICS[:1], strict=True))
    pipe.teach({word: following[topic] for word, topic in keywords().items()})
    await_tolerance(pipe, pipe.insert(1000))
    found = pipe.distillation
    assert (found.stand_downs > 0, found.redone_rows > 0, loaded <= pipe.by_student) == (True, True, True)

    page = pipe.stream_until_a_student_answers()
    assert pipe.differing_share(page) <= 3 * TOLERANCE
    assert (pipe.distillation.student != first, pipe.stats["repeats"]) == (True, 0)


def test_new_topics_that_look_like_old_ones_end_up_within_the_tolerance(fleet):
    pipe, newer = topic_pipe(fleet, 2000).run(), keywords("later")
    pipe.teach(newer | keywords())
    # Each has an old keyword that the student is sure of, and a new one that overrules it.
    ids = pipe.add([f"{old} {new}" for old, new in zip(pipe.texts(1200, keywords()), [*newer] * 50, strict=True)])
    await_tolerance(pipe, ids)
    pipe.assert_within_tolerance()


def test_a_pipeline_of_live_rows_gets_a_student_that_goes_on_during_an_outage(fleet):
    pipe = topic_pipe(fleet)
    fallback = f"{pipe.name}_fallback"
    pipe.edit(transform={"fallback": [f"claude/{fallback}"]}).run()
    assert "too few rows" in pipe.await_phase("uncertified").reason
    pipe.stream_until_a_student_answers()
    pipe.assert_within_tolerance()

    pipe.behave({"status": 503})
    pipe.add(["nothing that the student knows", *pipe.texts(100)])
    until(lambda: len(pipe.written) == len(pipe.expected), SECONDS)
    ids = pipe.insert(200)
    until(lambda: len(pipe.written) == len(pipe.expected), SECONDS)
    by_fallback = pipe.value("SELECT count(*) FROM {target} WHERE _answered_by LIKE 'claude/%'")
    # Timing decides which rows this student has learned from. Any student answers about a quarter at least.
    assert len(pipe.by_student.intersection(ids)) > 20
    assert pipe.estimate(stale=True).rows == by_fallback > 0
