"""What may certify a new student, and what becomes of the audits of the student that it replaces."""

from contextlib import contextmanager

import msgspec
import pytest

from registry.learning.distillation.shapes import Certificate, Certified
from registry.queue import releases
from registry.state import leases, pipelines
from registry.transforms.distillation import reviews, students
from registry.transforms.registered import per_row_transform_of
from tests.harness import until
from tests.harness.topics import MOST_DIFFERING, TOPICS, keywords, topic_pipe

pytestmark = pytest.mark.system


def stored(pipe):
    with pipe.db.transaction() as tx:
        return pipelines.named(tx, pipe.name)


@contextmanager
def review_lease(pipe):
    """Hold the lease under which the pipeline is reviewed, so that no worker reviews it."""
    pipeline_id = stored(pipe).id

    def take():
        with pipe.db.transaction() as tx:
            offers = leases.offer(tx, f"SELECT 'distillation', {pipeline_id}, {pipeline_id}")
            return leases.take(tx, offers[0].id, "test", 600) if offers else None

    lease = until(take, 120)
    try:
        yield lease
    finally:
        with pipe.db.transaction() as tx:
            releases.end(tx, [lease.id])


def test_rows_that_drift_while_the_next_student_is_trained_are_redone(fleet):
    pipe, drifted = topic_pipe(fleet, 3000).run(), []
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


def test_the_rows_that_a_student_left_to_the_model_certify_no_other_student(fleet):
    pipe = topic_pipe(fleet, 2000).run()
    pipeline = stored(pipe)
    # As after a change of the key. The target keeps its rows, and those of the model are the hard ones.
    with review_lease(pipe), pipe.db.transaction() as tx:
        students.purge(tx, pipeline.id)
        students.follow_plan(tx, pipeline.id, pipeline.plan, None)
    until(lambda: "a sample of 0 rows" in (pipe.distillation.reason or ""), 120, lambda: pipe.distillation)

    pipe.insert(1200)
    pipe.wait().await_phase("serving")
