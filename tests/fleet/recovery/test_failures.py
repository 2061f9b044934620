"""Processes and servers die, freeze and restart, and the fleet heals unaided."""

import sys

import pytest
import redis

from tests.harness import until


@pytest.mark.system
def test_a_killed_workers_rows_are_taken_over(new_site):
    site = new_site(lease_seconds=4)
    doomed, _ = site.start()
    pipe = site.pipe(100)
    pipe.behave({"contains": "row 5", "fault": "hold"})
    pipe.apply()
    until(lambda: len(pipe.written) == 89)
    doomed.kill()
    pipe.behave()
    site.worker()

    pipe.wait().assert_exact()
    assert pipe.calls == 111
    assert pipe.status.spend_today.calls == 111, "a reservation that a crash lost counts as spent"


@pytest.mark.system
def test_a_thawed_workers_late_write_is_refused(new_site):
    site = new_site(lease_seconds=2)
    sleeper, _ = site.start()
    pipe = site.pipe(1)
    pipe.behave({"contains": "row 1", "fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"])
    with site.frozen(sleeper):
        pipe.behave()
        pipe.sql("UPDATE {source} SET body = 'newer'")
        site.worker()
        assert pipe.wait().written == {1: "newer"}

    site.stop(sleeper)
    assert site.value("SELECT count(*) FROM rowmill.answers") == 2, "the late answer arrived, and is kept"
    assert pipe.written == {1: "newer"}


@pytest.mark.system
def test_a_healthy_call_may_outlast_the_lease(new_site):
    site = new_site(lease_seconds=4)
    site.start(workers=2)
    pipe = site.pipe(2)
    pipe.behave(latency_ms=7000)
    pipe.run().assert_exact()
    assert pipe.calls == 2


@pytest.mark.system
def test_a_row_that_kills_every_worker_becomes_a_dead_letter(new_site):
    site = new_site(lease_seconds=2)
    worker, _ = site.start()
    pipe = site.pipe(6)
    pipe.behave({"contains": "row 3", "fault": "hold"}, latency_ms=300)
    pipe.apply()
    kills = 0
    while until(lambda: pipe.stats["held"] or pipe.letters) == 1:
        worker.kill()
        worker.wait()
        until(lambda: not pipe.stats["held"])
        worker, kills = site.worker(), kills + 1

    pipe.wait().assert_exact("id <> 3")
    assert [(letter.key, "workers died" in letter.error) for letter in pipe.letters] == [(3, True)]
    assert kills == 5


@pytest.mark.system
def test_a_graceful_stop_finishes_the_calls_in_flight_and_pays_for_none_twice(new_site):
    site = new_site()
    worker, _ = site.start()
    pipe = site.pipe(300)
    pipe.behave(latency_ms=400)
    pipe.apply()
    until(lambda: pipe.stats["in_flight"] > 10)
    site.stop(worker)
    assert 0 < pipe.calls == len(pipe.written) < 300
    assert pipe.status.queue.in_flight == 0
    assert "no worker is running" in pipe.status.reason

    pipe.behave()
    site.worker()
    pipe.wait().assert_exact()
    assert pipe.calls == 300


@pytest.mark.system
def test_a_stop_that_runs_out_of_time_hands_its_rows_back(new_site):
    site = new_site(shutdown_seconds=0.3)
    worker, _ = site.start()
    pipe = site.pipe(3)
    pipe.behave({"fault": "hang"})
    pipe.apply()
    until(lambda: pipe.stats["in_flight"] == 3)
    site.stop(worker)
    assert site.sql("SELECT count(*), max(crashes + attempts) FROM rowmill.pending") == [(3, 0)]


@pytest.mark.system
def test_the_backlog_drains_through_three_restarts_of_redis_and_a_flush(own_servers, new_site):
    site = new_site(servers=own_servers, lease_seconds=5)
    site.start(workers=2)
    pipe = site.pipe(5000, budget="unlimited", advanced={"max_concurrency": 4})
    pipe.behave(latency_ms=20)
    pipe.apply()

    def makes_progress():
        calls = pipe.calls
        until(lambda: pipe.calls > calls + 50)

    for restart in range(3):
        makes_progress()
        own_servers.redis.crash()
        if restart == 0:
            until(lambda: all(member.trouble for member in site.members() if member.role == "worker"))
            assert "Redis" in site.cli("health", code=1).stderr
            calls = pipe.calls
            assert pipe.status.status == "not_running"
            assert pipe.calls == calls, "without Redis no call starts"
        own_servers.redis.start()
    makes_progress()
    with redis.Redis.from_url(own_servers.redis.url) as client:
        client.flushall()
    makes_progress()

    pipe.behave()
    pipe.insert(200, "'after ' || id")
    pipe.wait().assert_exact()
    assert pipe.stats["repeats"] == 0
    site.cli("health")


@pytest.mark.system
def test_answers_in_flight_survive_a_crash_of_postgresql(own_servers, new_site):
    site = new_site(servers=own_servers, lease_seconds=4)
    site.start(workers=2)
    pipe = site.pipe(200)
    pipe.behave({"fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"] > 10)
    own_servers.postgres.crash()
    site.db.close()
    pipe.behave()
    until(lambda: "cannot store results" in site.log.read_text())
    own_servers.postgres.start()

    pipe.wait().assert_exact()
    assert pipe.calls == 200


def test_a_snapshot_that_stays_open_does_not_stop_the_fleet(fleet):
    pipe = fleet.pipe(10).run()
    with fleet.connect() as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 1")
        pipe.insert(3000)
        pipe.wait().assert_exact()
    pipe.insert(10)
    pipe.wait().assert_exact()


@pytest.mark.system
def test_celerys_own_commands_run_the_fleet(site):
    celery = [sys.executable, "-m", "celery", "-A"]
    processes = site.spawn(*celery, "workers", "worker"), site.spawn(*celery, "beat", "beat")
    site.await_heartbeats(*processes)
    site.pipe(10).run().assert_exact()
    site.stop(*processes)
    assert [member for member in site.members() if member.alive] == []
    assert [path.name for path in site.folder.glob("celerybeat*")] == []
