import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from registry.errors import RowmillError
from rowmill.launch import processes
from rowmill.launch.processes import Supervisor, kill_group, spawn

IDLE = ["sleep", "600"]
FOREVER = 600
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's parent-death signal or PID namespaces")


def python(code):
    return [sys.executable, "-uc", code]


def on_sigterm(handler):
    return python(f"import signal, sys, time; signal.signal(signal.SIGTERM, {handler}); print('up'); time.sleep(600)")


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (outcome := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return outcome


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def owner(code, log, prefix=()):
    """A separate Python process that runs `code` with this module's API."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = spawn([*prefix, *python(f"from rowmill.launch.processes import *\n{code}")], env, log)
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_group(process)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "children.log"


def test_spawn_gives_a_session_an_environment_and_a_log(log):
    report = python("import os, sys; print(os.getsid(0) == os.getpid()); sys.exit(os.environ['WORD'])")
    for word in ("one", "two"):
        spawn(report, os.environ | {"WORD": word}, log).wait()
    assert log.read_text().split() == ["True", "one", "True", "two"]


def test_a_child_outlives_the_thread_that_spawned_it():
    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.get_native_id).result()
        child = pool.submit(spawn, ["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE).result()
        with pytest.raises(RowmillError, match="cannot start"):
            pool.submit(spawn, ["/no/such/program"]).result()
    assert eventually(lambda: thread not in [each.id for each in psutil.Process().threads()])
    assert child.communicate(b"alive")[0] == b"alive"


@linux_only
def test_children_die_with_a_killed_owner(log):
    with owner(f"with Supervisor({{'a': {IDLE}}}, grace_seconds=1) as s: print(s.pids['a']); s.watch()", log) as parent:
        child = int(eventually(log.read_text))
        parent.kill()
        assert eventually(lambda: gone(child))


def test_only_the_child_that_exited_is_restarted():
    with Supervisor({"a": IDLE, "b": IDLE}, grace_seconds=FOREVER) as supervisor:
        before = supervisor.pids
        os.kill(before["a"], signal.SIGKILL)
        assert supervisor.watch(lambda: supervisor.pids.get("a") not in (None, before["a"])) is False
        after = supervisor.pids
    assert after["b"] == before["b"]
    assert not any(map(psutil.pid_exists, after.values()))
    assert supervisor.pids == {}


def test_a_child_that_cannot_start_ends_the_watch(log, monkeypatch, caplog):
    monkeypatch.setattr(processes, "MAX_EARLY_FAILURES", 3)
    commands = {"good": IDLE, "broken": ["sh", "-c", "echo oops; exit 3"]}
    with Supervisor(commands, log=log, grace_seconds=FOREVER) as supervisor, pytest.raises(RowmillError) as failure:
        supervisor.watch()
    assert str(failure.value) == f"broken exited right after starting 3 times, last with status 3; see {log}"
    assert log.read_text().split() == ["oops"] * 3
    assert [message.split()[-2] for message in caplog.messages] == ["0.1", "0.2"]


@pytest.mark.parametrize(("ending", "early_seconds"), [("kill -9 $$", FOREVER), ("exit 1", 0)])
def test_kills_and_late_exits_never_end_the_watch(log, monkeypatch, ending, early_seconds):
    monkeypatch.setattr(processes, "MAX_EARLY_FAILURES", 1)
    monkeypatch.setattr(processes, "EARLY_EXIT_SECONDS", early_seconds)
    with Supervisor({"a": ["sh", "-c", f"echo up; {ending}"]}, log=log, grace_seconds=FOREVER) as supervisor:
        assert supervisor.watch(lambda: log.read_text().count("up") >= 3) is False


def test_a_missing_program_stops_those_already_started():
    supervisor = Supervisor({"good": IDLE, "bad": ["/no/such/program"]}, grace_seconds=FOREVER)
    before = set(psutil.Process().children())
    with pytest.raises(RowmillError, match="cannot start /no/such/program: No such file"), supervisor:
        pass
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_watch_and_children_get_to_finish(log, number):
    handler = signal.getsignal(number)
    with Supervisor({"a": on_sigterm("lambda *_: sys.exit('done')")}, log=log, grace_seconds=FOREVER) as supervisor:
        supervisor.watch(log.read_text)
        assert supervisor.watch(lambda: signal.raise_signal(number)) is True
    assert log.read_text().split() == ["up", "done"]
    assert signal.getsignal(number) == handler


def test_a_child_that_ignores_sigterm_is_killed_after_the_grace(log):
    with Supervisor({"a": on_sigterm("signal.SIG_IGN")}, log=log, grace_seconds=0.1) as supervisor:
        supervisor.watch(log.read_text)
        pid = supervisor.pids["a"]
    assert not psutil.pid_exists(pid)


def test_a_second_signal_cuts_the_grace_short(log):
    commands = {"a": on_sigterm("lambda *_: print('refused')")}
    with owner(f"with Supervisor({commands}, grace_seconds={FOREVER}) as s: s.watch()", log) as parent:
        for word in ("up", "refused"):
            assert eventually(lambda word=word: word in log.read_text())
            parent.send_signal(signal.SIGINT)
        assert parent.wait() == 0


def test_grandchildren_are_not_left_behind(log):
    with Supervisor({"a": ["sh", "-c", "sleep 600 & echo $!; wait"]}, log=log, grace_seconds=FOREVER) as supervisor:
        supervisor.watch(log.read_text)
    assert eventually(lambda: gone(int(log.read_text())))


def orphans_of(init):
    try:
        return [child for child in init.children() if child.name() == "sleep" and os.getsid(child.pid) != child.pid]
    except (psutil.NoSuchProcess, ProcessLookupError):
        return []


@linux_only
@pytest.mark.system
def test_as_pid_1_it_reaps_orphans_and_obeys_sigterm(log):
    code = f"""
other = spawn(["sh", "-c", "exit 7"])
with Supervisor({{"a": ["sh", "-c", "(sleep 600 &); exec sleep 600"]}}, grace_seconds={FOREVER}) as supervisor:
    print(supervisor.watch(), os.getpid(), other.wait())
"""
    with owner(code, log, ["unshare", "--map-root-user", "--pid", "--kill-child"]) as namespace:
        (init,) = eventually(psutil.Process(namespace.pid).children)
        assert eventually(lambda: orphans_of(init)), log.read_text()
        (orphan,) = orphans_of(init)
        orphan.kill()
        assert eventually(lambda: not psutil.pid_exists(orphan.pid))
        init.terminate()
        assert namespace.wait() == 0
    assert log.read_text().split() == ["True", "1", "7"]
