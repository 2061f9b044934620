"""Rounds end whatever is erased meanwhile, and their answers go only to the rows that they have certified."""

import pytest

from registry.operations import control, erasing
from registry.transforms.distillation import pools, rounds
from registry.transforms.distillation.messages import NextRound
from tests.harness.pipes import ACTOR
from tests.harness.reviews import review, review_lease, take_rounds
from tests.harness.topics import topic_pipe

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


def test_erasures_repeat_no_round_and_void_only_a_student_that_learned_from_their_row(fleet):
    pipe, erased = topic_pipe(fleet, 2000), []

    def erase(id_):
        pipe.sql("DELETE FROM {source} WHERE id = %s", id_)
        erasing.erase(pipe.db, ACTOR, pipe.source, id_)
        erased.append(str(id_))
        del pipe.expected[id_]

    def erase_an_answered_row(work):
        assert isinstance(work, NextRound)
        assert len(erased) < 40
        erase(min(pipe.written or pipe.expected))

    pipe.apply(enable=False)
    with review_lease(pipe) as lease:
        control.enable(pipe.db, ACTOR, pipe.name)
        take_rounds(pipe, lease, erase_an_answered_row)
        pipe.wait().assert_within_tolerance()
        assert len(pipe.by_student) > 500
        assert (pipe.distillation.student, "a row that is deleted" in pipe.distillation.reason) == (None, True)
        for table in "examples", "pool_rows":
            assert pipe.value(f"SELECT count(*) FROM rowmill.{table} WHERE grain = ANY(%s)", erased) == 0

        learned = pipe.value("SELECT min(grain) FROM rowmill.examples WHERE NOT is_drawn")
        assert review(pipe, lease, lambda _: erase(int(learned))).student is None
        assert review(pipe, lease, lambda _: erase(min(pipe.by_student))).phase == "serving"
        assert pipe.value("SELECT sum(cardinality(erased_rows)) FROM rowmill.distillations") == 0


def test_a_row_outside_the_pool_is_audited_even_if_the_pool_has_its_request(fleet, monkeypatch):
    monkeypatch.setattr(rounds, "MAX_POOL_TEXTS", 1500)
    pipe = topic_pipe(fleet)
    pipe.add(pipe.texts(1500) * 2)
    pipe.apply(enable=False)
    with review_lease(pipe) as lease:
        control.enable(pipe.db, ACTOR, pipe.name)
        take_rounds(pipe, lease)
        assert pipe.wait().written.keys() == pipe.expected.keys()
        seed = int(pipe.value("SELECT question FROM rowmill.distillations")[:7], 16)
        with pipe.db.transaction(bulk=True) as tx:
            in_pool = pools.draw(tx, f"SELECT id::text AS grain FROM {pipe.source}", seed=seed, most=1500).grains
        unaudited = {int(grain) for (grain,) in pipe.sql("SELECT unnest(grains) FROM rowmill.unaudited_rows")}
        assert pipe.by_student - unaudited == pipe.by_student.intersection(map(int, in_pool)) != set()
