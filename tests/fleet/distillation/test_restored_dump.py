"""A dump holds all that distillation needs."""

import pytest

from registry.operations import control
from tests.harness.copies import dump, move_to, restore
from tests.harness.pipes import ACTOR
from tests.harness.topics import topic_pipe

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


def test_the_student_serves_in_a_restored_dump_and_no_answer_is_bought_again(servers, new_site):
    site = new_site()
    processes = site.start()
    pipe = topic_pipe(site, 1500).run()
    site.stop(*processes)
    before, calls, by_student = pipe.distillation, pipe.calls, pipe.by_student
    url = servers.postgres.fresh_database(f"{site.url.rpartition('/')[2]}_copy")
    copy = move_to(new_site(database_url=restore(servers, url, dump(servers, site.url))), pipe)
    copy.start()
    assert pipe.status.status == "held"

    control.resume(copy.db, ACTOR, pipe.name)
    pipe.backfill()
    assert (pipe.wait().calls, pipe.by_student) == (calls, by_student)
    assert pipe.await_phase("serving").student == before.student
    ids = pipe.insert(100)
    pipe.wait().assert_within_tolerance()
    assert len(pipe.by_student.intersection(ids)) > 25
