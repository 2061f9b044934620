"""No audit goes unjudged, and only random rows certify a student."""

import msgspec
import pytest

from registry.learning.distillation.shapes import Certificate, Certified
from registry.queue import distillations
from registry.transforms.distillation import auditing, reviews, students
from registry.transforms.distillation.studies import Study
from registry.transforms.registered import per_row_transform_of
from tests.harness import until
from tests.harness.reviews import review_lease, stored
from tests.harness.topics import MOST_DIFFERING, SECONDS, TOPICS, keywords, topic_pipe

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


def test_rows_that_drift_while_the_next_student_is_trained_are_redone(fleet):
    pipe, drifted = topic_pipe(fleet, 2000).run(), []
    pipeline = stored(pipe)

    def train_while_the_teacher_changes(_work):
        following = dict(zip(TOPICS, TOPICS[1:] + TOPICS[:1], strict=True))
        pipe.teach({word: following[topic] for word, topic in keywords().items()})
        drifted.extend(pipe.insert(600))
        assert pipe.wait().differing_share(drifted) > 0.5
        return msgspec.msgpack.encode(Certified({"student.json": b"{}"}, Certificate(0.1, 0.05, 500, 500, 0, 500)))

    with review_lease(pipe) as lease:
        pipe.sql("UPDATE rowmill.distillations SET tried_through = NULL WHERE pipeline_id = %s", pipeline.id)
        transform = per_row_transform_of(pipeline.plan)
        reviews.review(pipe.db, lease, pipeline.id, transform, train_while_the_teacher_changes)
        assert pipe.distillation.phase == "stood_down"
        assert pipe.wait().differing_share(drifted) <= MOST_DIFFERING


def test_later_audits_accept_no_row_whose_own_audit_awaits_its_answer(fleet):
    pipe = topic_pipe(fleet, 2000).run()
    pipeline = stored(pipe)
    with review_lease(pipe) as lease:
        for _ in range(3):
            pipe.insert(300)
            pipe.wait()
        # As if the first audit had gone into a batch.
        ((request, noted_at),) = pipe.sql(
            "SELECT request_hash, noted_at FROM rowmill.examples WHERE predicted IS NOT NULL ORDER BY id LIMIT 1"
        )
        pipe.sql("DELETE FROM rowmill.answers WHERE request_hash = %s", request)
        unaudited = "SELECT count(*) FROM rowmill.unaudited_rows WHERE noted_at >= %s"
        chunks = pipe.value(unaudited, noted_at)
        with pipe.db.transaction() as tx:
            state = distillations.current(tx, pipeline.id)
        auditing.judge(Study(pipe.db, lease, pipeline, state, requests=None, trainer=None))
        # Once in a long while, chance alone looks like drift.
        assert pipe.distillation.redone_rows or pipe.value(unaudited, noted_at) == chunks >= 2


def test_the_rows_that_a_student_left_to_the_model_certify_no_other_student(fleet):
    pipe = topic_pipe(fleet, 2000).run()
    pipeline = stored(pipe)
    # As after a change of the key. The target keeps its rows, and those of the model are the hard ones.
    with review_lease(pipe), pipe.db.transaction() as tx:
        students.purge(tx, pipeline.id)
        students.follow_plan(tx, pipeline.id, pipeline.plan, None)
    until(lambda: "a sample of 0 rows" in (pipe.distillation.reason or ""), SECONDS, lambda: pipe.distillation)

    pipe.stream_until_a_student_answers()
