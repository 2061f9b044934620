"""No row waits for ever, or is paid for twice, whatever becomes of the workers that train."""

import psutil
import pytest

from tests.harness import until
from tests.harness.sites import ROWMILL
from tests.harness.topics import SECONDS, topic_pipe

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


def worker(site, queue):
    process = site.spawn(*ROWMILL, "worker", "--processes", "1", "--queues", queue)
    site.await_heartbeats(process)
    return process


def test_rounds_outlive_a_killed_worker_and_without_any_the_model_answers(new_site):
    site = new_site(lease_seconds=10)
    site.beat()
    worker(site, "default")
    trainers = [worker(site, "training"), worker(site, "training")]
    pipe = topic_pipe(site, 3000)
    pipe.apply()

    def in_a_later_round():
        statement = """SELECT holder FROM rowmill.leases, rowmill.distillations
            WHERE kind = 'distillation' AND holder IS NOT NULL AND load_state IS NOT NULL"""
        pids = {member.id: member.pid for member in site.members()}
        return next((pids[holder] for (holder,) in site.sql(statement)), None)

    psutil.Process(pid := until(in_a_later_round, SECONDS)).kill()
    pipe.wait().assert_within_tolerance()
    assert pipe.calls == 3000 - len(pipe.by_student) < 1500

    site.stop(*(trainer for trainer in trainers if trainer.pid != pid))
    site.sql("UPDATE rowmill.distillations SET due_at = now() - interval '1 min'")
    assert "no worker takes the queue training" in pipe.await_phase("unattended").reason
    calls = pipe.calls
    pipe.insert(100)
    assert pipe.wait().calls - calls == 100

    other = topic_pipe(site, 1000)
    other.apply()
    site.sql("UPDATE rowmill.distillations SET due_at = now() - interval '1 min'")
    assert (other.wait().written, other.calls) == (other.expected, 1000)


def test_a_backfill_goes_on_without_a_student_if_training_fails(new_site):
    site = new_site(max_training_seconds=0.001)
    site.start()
    pipe = topic_pipe(site, 1500).run()
    assert (pipe.written, pipe.calls, pipe.by_student) == (pipe.expected, 1500, set())
    assert "see the setting max_training_seconds" in pipe.distillation.reason


def test_the_model_answers_if_the_student_cannot_run(new_site):
    site = new_site(max_code_bytes=50_000_000)
    site.start()
    pipe = topic_pipe(site, 1500, transform={"distill": None}).run()
    pipe.edit(transform={"distill": {"tolerance": 0.1, "encoder": "none"}}).run().await_phase("serving")
    pipe.insert(50)
    assert (pipe.wait().written, pipe.calls) == (pipe.expected, 1550)
    assert "the student cannot run" in pipe.status.schedule.last_error
