"""Two workers, each in a network namespace of its own. One is cut off mid-chunk, and let back once its rows are done.

It needs root and iproute2. The rows are edited during the cut, so a late write would be a wrong one.
"""

import os
import subprocess
from contextlib import ExitStack, contextmanager

from bench.relay import relayed
from bench.stage import Stopwatch, require
from tests.harness import until
from tests.harness.sites import ROWMILL

REPEATS = 1
ROWS, SLOTS, LATENCY_MS = 6000, 200, 500

_HELD = """
SELECT count(*) FROM rowmill.claims c JOIN rowmill.leases l ON l.id = c.lease_id
JOIN rowmill.processes p ON p.id = l.holder WHERE p.pid = %s
"""


def _ip(words):
    done = subprocess.run(["ip", *words.split()], capture_output=True, text=True)
    require(done.returncode == 0, f"`ip {words}` failed, as it does without root: {done.stderr}")


@contextmanager
def _namespace(number):
    """Yields its name, which is also that of its link, and this machine's address as seen from it."""
    name, network = f"rm{os.getpid()}n{number}", f"198.18.{number}"
    _ip(f"netns add {name}")
    try:
        _ip(f"link add {name} type veth peer name inside netns {name}")
        _ip(f"addr add {network}.1/30 dev {name}")
        _ip(f"-n {name} addr add {network}.2/30 dev inside")
        for command in f"link set {name} up", f"-n {name} link set inside up":
            _ip(command)
        yield name, f"{network}.1"
    finally:
        _ip(f"netns delete {name}")


def _worker(stage, site, name, host):
    settings = site.folder / f"{name}.toml"
    settings.write_text(
        (site.folder / "rowmill.toml").read_text().replace(stage.sim.url, relayed(site, stage.sim.url, host))
    )
    env = {
        "CONFIG": str(settings),
        "DATABASE_URL": relayed(site, site.url, host),
        "REDIS_URL": relayed(site, stage.redis.url, host),
    }
    command = "ip", "netns", "exec", name, *ROWMILL, "worker", "--processes", "1"
    return site.spawn(*command, env={f"ROWMILL_{variable}": value for variable, value in env.items()})


def run(stage, report, repeats, options):
    for _ in range(repeats):
        with ExitStack() as exits:
            spaces = [exits.enter_context(_namespace(number)) for number in (1, 2)]
            report.add(
                "one of two cut off", _measure(stage, exits.enter_context(stage.site(max_concurrency=SLOTS)), spaces)
            )


def _measure(stage, site, spaces):
    cut, other = [_worker(stage, site, *space) for space in spaces]
    site.await_heartbeats(cut, other, site.beat())
    pipe, link = site.pipe(ROWS, budget="unlimited"), spaces[0][0]
    pipe.behave(latency_ms=LATENCY_MS)
    pipe.apply()
    until(lambda: len(pipe.written) > ROWS // 5 and site.value(_HELD, cut.pid) > 20, 60)

    _ip(f"link set {link} down")
    held = site.value(_HELD, cut.pid)
    with Stopwatch() as taken_over:
        until(lambda: not site.value(_HELD, cut.pid), 10 * site.settings.lease_seconds)
    pipe.wait(120).assert_exact()
    twice = pipe.stats["repeats"]
    pipe.behave()
    pipe.sql("UPDATE {source} SET body = body || ', edited'")
    pipe.wait(120).assert_exact()

    _ip(f"link set {link} up")
    with Stopwatch() as back:
        until(lambda: any(member.pid == cut.pid and member.alive for member in site.members()), 120)
    site.stop(other)
    site.processes.remove(other)
    pipe.insert(100)
    pipe.wait(120).assert_exact()
    require(held and not pipe.letters, "the cut met no chunk, or made dead letters")
    return {
        "rows that it held": held,
        "taken over after, s": taken_over.seconds,
        "bought twice": twice,
        "back after, s": back.seconds,
    }
