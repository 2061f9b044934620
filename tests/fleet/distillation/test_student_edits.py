"""A student across edits of its pipeline, corrections and erasures."""

from datetime import timedelta

import pytest

from registry.erasure import former_plans, students
from registry.learning import artifacts
from registry.learning.distillation.students import Student
from registry.operations import correcting, diffing, erasing, explaining, removal
from tests.harness import until
from tests.harness.pipes import ACTOR
from tests.harness.topics import SECONDS, TOLERANCE, keywords, topic_pipe

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

DISTILL = {"tolerance": TOLERANCE, "encoder": "none"}


def stored_students(pipe):
    return [
        name
        for (name,) in pipe.sql("SELECT name || '@' || version FROM rowmill.artifacts WHERE pipeline = %s", pipe.name)
    ]


def student_files(pipe):
    with pipe.db.transaction() as tx:
        return artifacts.files(tx, artifacts.named(tx, pipe.distillation.student))


def test_an_edit_retires_the_student_and_removing_distill_makes_its_rows_stale(fleet):
    pipe = topic_pipe(fleet, 2000).run()
    student, by_student = pipe.distillation.student, pipe.by_student

    pipe.edit(transform={"prompt": "Topic of: {{body}}"}).run()
    calls = pipe.calls
    pipe.insert(20)
    assert (pipe.wait().calls - calls, pipe.distillation.student, pipe.by_student) == (20, None, by_student)

    pipe.edit(transform={"prompt": "{{body}}"}).run()
    pipe.backfill(stale=True)
    assert (pipe.wait().distillation.student, pipe.calls - calls < 40, by_student < pipe.by_student) == (
        student,
        True,
        True,
    )
    assert pipe.estimate(stale=True).rows == 0

    by_student = pipe.by_student
    pipe.edit(transform={"distill": DISTILL | {"tolerance": 0.1}}).run()
    assert pipe.estimate(stale=True).rows == 0
    # As in a backfill's rounds. No erasure would find these once their pool is gone.
    pipe.sql("UPDATE rowmill.distillations SET vectors = 'of rows' WHERE retired_at IS NULL")
    pipe.edit(transform={"distill": DISTILL | {"tolerance": 0.01}}).run()
    assert pipe.value("SELECT count(vectors) FROM rowmill.distillations") == 0
    # A new student may be certified for the lower tolerance at any moment.
    looser = "SELECT count(*) FROM rowmill.artifacts WHERE pipeline = %s AND (record ->> 'tolerance')::float8 > 0.01"
    assert (pipe.estimate(stale=True).rows, pipe.value(looser, pipe.name)) == (len(by_student), 0)

    (change,) = diffing.diff(pipe.db, [pipe.edit(transform={"distill": None}).draft]).pipelines
    assert change.stale.rows == len(by_student)
    pipe.run()
    told = explaining.explain(pipe.db, pipe.name, min(by_student))
    assert (told.answered_by, told.stale_reason, pipe.distillation) == ("student", "outdated", None)
    calls = pipe.calls
    pipe.backfill(stale=True)
    assert (pipe.wait().calls - calls, pipe.by_student, pipe.written) == (len(by_student), set(), pipe.expected)

    removal.delete(pipe.db, ACTOR, pipe.name)
    assert (stored_students(pipe), pipe.value("SELECT count(*) FROM rowmill.examples")) == ([], 0)


def test_adding_distill_buys_nothing_and_learns_from_the_answers_and_corrections(fleet):
    pipe = topic_pipe(fleet, 1500, transform={"distill": None}).run()
    correcting.correct(pipe.db, ACTOR, pipe.name, 1, {"topic": "theft"})
    pipe.sql("UPDATE {source} SET body = 'xylophone quagmire ' || id WHERE id BETWEEN 2 AND 6")
    pipe.wait().sql("UPDATE {target} SET topic = 'theft' WHERE id BETWEEN 2 AND 6")
    calls = pipe.calls
    pipe.edit(transform={"distill": DISTILL}).run().await_phase("serving")
    assert (pipe.calls, pipe.estimate(stale=True).rows, pipe.by_student) == (calls, 0, set())

    assert Student(student_files(pipe)).predict(["xylophone quagmire"])[0][0] == ("theft",)
    ids = pipe.insert(200, keywords())
    assert len(pipe.wait().by_student.intersection(ids)) > 100


def test_a_student_that_learned_from_an_erased_row_is_replaced(fleet):
    pipe = topic_pipe(fleet, 2500).run()
    first = pipe.distillation.student

    def erase(id_):
        pipe.sql("DELETE FROM {source} WHERE id = %s", id_)
        return {removed.what for removed in erasing.erase(pipe.db, ACTOR, pipe.source, id_).removed}

    assert "students" not in erase(min(pipe.by_student))
    assert pipe.distillation.student == first

    learned, another = pipe.sql("SELECT grain FROM rowmill.examples WHERE NOT is_drawn ORDER BY id LIMIT 2")
    assert {"students", "examples for its student"} <= erase(int(learned[0]))
    second = pipe.await_phase("serving").student
    assert (stored_students(pipe), second != first) == ([second], True)
    for table in "examples", "pool_rows":
        assert pipe.value(f"SELECT count(*) FROM rowmill.{table} WHERE grain = %s", *learned) == 0

    # A row that is merely deleted leaves too, once the retention is over.
    pipe.sql("DELETE FROM {source} WHERE id = %s", int(another[0]))
    with pipe.db.transaction(bulk=True) as tx:
        (follower,) = [each for each in former_plans.followers(tx) if each.pipeline.name == pipe.name]
        students.expire(tx, follower, timedelta(0))
    until(lambda: pipe.distillation.student not in (None, second), SECONDS, lambda: pipe.distillation)
    assert pipe.value("SELECT count(*) FROM rowmill.examples WHERE grain = %s", *another) == 0
