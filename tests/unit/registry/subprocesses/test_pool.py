"""The pool of subprocesses, with real processes."""

import asyncio
import subprocess
import sys

import pytest

from registry.subprocesses.child import Program, SubprocessFailed
from registry.subprocesses.pool import SubprocessPool, run_once
from tests.harness.waits import until

HANDLERS = "tests.unit.registry.subprocesses.handlers"


def program(name="plain", options=b""):
    return Program(f"{HANDLERS}:{name}", options, memory_bytes=500_000_000)


def results(program, *rounds, seconds=30, **options):
    """Make each round's calls at once. A failed call gives its error."""

    async def run():
        pool, found = SubprocessPool(program, **{"size": 1} | options), []
        try:
            for bodies in rounds:
                found += await asyncio.gather(*(pool.call(body, seconds) for body in bodies), return_exceptions=True)
        finally:
            await pool.close()
        return found

    return asyncio.run(run())


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_calls_share_a_few_processes_which_end_with_the_pool():
    large = bytes(range(256)) * 40_000
    *pids, echoed = results(program(), [b"pid"] * 20, [large], size=2)
    assert (len(set(pids)), echoed) == (2, large)
    assert not any(is_running(int(pid)) for pid in set(pids))


def test_an_exception_keeps_the_process_and_a_crash_replaces_it():
    first, raised, same, crashed, other = results(program(), [b"pid", b"raise", b"pid", b"crash", b"pid"])
    assert (raised.kind, crashed.kind) == ("exception", "crash")
    assert "KeyError: 'no such thing'" in raised.detail
    assert "signal" in str(crashed)
    assert "in _act" in crashed.detail
    assert first == same != other


@pytest.mark.system
@pytest.mark.parametrize(("body", "kind"), [(b"hang", "timeout"), (b"grow", "memory")])
def test_a_call_past_a_limit_fails_alone(body, kind):
    failed, after = results(program(), [body, b"next"], seconds=1)
    assert (failed.kind, after) == (kind, b"next")


def test_an_asynchronous_handler_takes_calls_at_once():
    assert results(program("awaiting", b"5"), [b"meet"] * 5, concurrency=5) == [b"meet"] * 5


@pytest.mark.system
def test_a_crash_does_not_fail_the_calls_that_shared_its_process():
    _, before, crashed, after = results(program("awaiting", b"1"), [b"warm"], [b"a", b"crash", b"b"], concurrency=5)
    assert (before, crashed.kind, after) == (b"a", "crash", b"b")


@pytest.mark.parametrize(
    ("failing", "message"),
    [(program(options=b"refuse"), "^the model is not there$"), (program("absent"), "it cannot start: AttributeError")],
)
def test_a_handler_that_cannot_be_built_says_why(failing, message):
    with pytest.raises(SubprocessFailed, match=message) as raised:
        run_once(failing, b"", 30)
    assert raised.value.kind == "start"


@pytest.mark.system
def test_a_killed_parent_leaves_no_process_behind():
    code = (
        "from registry.subprocesses import child, pool\n"
        f"program = child.Program('{HANDLERS}:plain', b'', 10**9, on_progress=lambda data: print(data.decode()))\n"
        "pool.run_once(program, b'hang', 600)"
    )
    with subprocess.Popen([sys.executable, "-u", "-c", code], stdout=subprocess.PIPE) as parent:
        pids = [int(pid) for pid in parent.stdout.readline().split()]
        assert [is_running(pid) for pid in pids] == [True, True]
        parent.kill()
    until(lambda: not any(map(is_running, pids)))
