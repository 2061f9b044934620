"""A process that cannot work exits, every shutdown has a time limit, and a supervisor replaces what hangs."""

import os
import signal
import subprocess

import pytest

from tests.harness import until
from tests.harness.faults import FAULTY_ROWMILL, fault
from tests.harness.sites import ROWMILL, own_ports

pytestmark = pytest.mark.system

WORKER = ["worker", "--processes", "1"]
IMPATIENT = {"hang_seconds": 4, "lease_seconds": 2, "shutdown_seconds": 1}


def started(site, *command):
    process = site.spawn(*FAULTY_ROWMILL, *command)
    site.await_heartbeats(process)
    return process


def living(site):
    return {member.pid for member in site.members() if member.alive}


@pytest.mark.parametrize(
    ("command", "place", "kind"),
    [
        (WORKER, "event loop", "hang"),
        (WORKER, "event loop", "hold_the_interpreter"),
        (WORKER, "main thread", "hang"),
        (WORKER, "heartbeat", "hang"),
        (["beat"], "heartbeat", "hang"),
    ],
)
def test_a_process_that_hangs_exits(new_site, command, place, kind):
    site = new_site(**IMPATIENT)
    process = started(site, *command)
    with fault(site, place, kind):
        assert process.wait(40) == 1
    assert "faulty.py" in site.log.read_text(), "the log shows where it hung"


def test_a_worker_whose_main_thread_hangs_first_stores_what_it_has_paid_for(new_site):
    site = new_site(hang_seconds=4)
    worker, pipe = started(site, *WORKER), site.pipe(2)
    site.beat()
    pipe.behave({"contains": "row", "fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"] == 2)
    with fault(site, "main thread", "hang"):
        until(lambda: "process makes no progress" in site.log.read_text())
        pipe.release()
        assert worker.wait(40) == 1
    pipe.assert_exact()


@pytest.mark.parametrize("command", [WORKER, ["beat"]])
def test_a_shutdown_that_hangs_is_cut_short(new_site, command):
    site = new_site(shutdown_seconds=1)
    process = started(site, *command)
    with fault(site, "leaving", "hang"):
        process.terminate()
        assert process.wait(30) == 1


def test_a_slow_scan_does_not_keep_a_worker_from_stopping(site):
    worker, _ = site.start()
    pipe = site.pipe(1)
    pipe.sql(
        "CREATE FUNCTION slow(bigint) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT pg_sleep(50 * $1) IS NULL'"
    )
    pipe.edit(filter="slow(id)").apply()
    sleepers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    until(lambda: site.value(sleepers))
    worker.terminate()
    assert worker.wait(30) == 0
    until(lambda: not site.value(sleepers), seconds=15)


def test_a_server_whose_event_loop_hangs_exits(new_site):
    site = new_site(**IMPATIENT)
    with fault(site, "serving", "hang"):
        server = site.spawn(*FAULTY_ROWMILL, "serve", *own_ports())
        assert server.wait(40) == 1
    assert "process makes no progress" in site.log.read_text()


def test_up_replaces_a_child_that_is_frozen(new_site):
    site = new_site(**IMPATIENT)
    up = site.spawn(*ROWMILL, "up", "--processes", "1", *own_ports())
    until(lambda: "Rowmill is up" in site.log.read_text(), 60)
    (frozen,) = [member.pid for member in site.members() if member.role == "worker"]
    os.kill(frozen, signal.SIGSTOP)

    site.pipe(3).run().assert_exact()
    assert "worker 1 makes no progress" in site.log.read_text()
    site.stop(up)


@pytest.mark.parametrize("server", ["postgres", "redis"])
def test_up_restarts_nothing_for_a_server_that_is_away(own_servers, new_site, server):
    site = new_site(servers=own_servers, **IMPATIENT)
    up = site.spawn(*ROWMILL, "up", "--processes", "2", *own_ports())
    until(lambda: "Rowmill is up" in site.log.read_text(), 60)
    before = until(lambda: len(pids := living(site)) == 3 and pids)
    killed = next(member.pid for member in site.members() if member.role == "worker")

    getattr(own_servers, server).stop()
    os.kill(killed, signal.SIGKILL)
    until(lambda: "restarting it when PostgreSQL and Redis answer" in site.log.read_text())
    with pytest.raises(subprocess.TimeoutExpired):
        up.wait(3 * site.settings.hang_seconds)
    getattr(own_servers, server).start()

    until(lambda: len(living(site) - {killed}) == 3, 60)
    assert before - living(site) <= {killed}
    assert "no progress" not in site.log.read_text()
    site.stop(up)
