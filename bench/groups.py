"""What groups cost: a readiness pass among many, one very large group, and the time from a signal to its result."""

import time
from statistics import median

from bench import tickets
from bench.meters import peak_megabytes
from bench.stage import Stopwatch, require
from registry.queue.groups import readiness
from registry.state import pipelines

REPEATS = 3
DUE, PASSES, SIGNALS = 100, 15, 40
FEW, MANY, QUICK_MANY = 10_000, 1_000_000, 100_000
SMALL_GROUP, LARGE_GROUP = 200, 100_000

_COLUMNS = "id bigserial PRIMARY KEY, chat bigint, body text, created_at timestamptz DEFAULT now()"
_TRIGGER = {"kind": "group", "group_by": "chat", "ready_when": {"idle": "1h", "signal": "body = 'end'"}}
_TRANSFORM = {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}, "outputs": [{"column": "digest"}]}
_PASS, _PEAK = "ms a pass", "peak MB"


def run(stage, report, repeats, options):
    many = QUICK_MANY if options.quick else MANY
    for _ in range(repeats):
        for groups in FEW, many:
            report.add(f"{groups:,} groups, {DUE} due", _readiness_pass(stage, groups))
        for members in SMALL_GROUP, LARGE_GROUP:
            report.add(f"a group of {members:,}", _one_group(stage, members))
        report.add("signal to result", _signals(stage))
    passes = report.ratios(f"{many:,} groups, {DUE} due", f"{FEW:,} groups, {DUE} due", _PASS)
    report.claim(f"a pass among {many:,} / among {FEW:,}", passes, at_most=1.5)
    peaks = report.ratios(f"a group of {LARGE_GROUP:,}", f"a group of {SMALL_GROUP:,}", _PEAK)
    report.claim(f"memory for {LARGE_GROUP:,} members / for {SMALL_GROUP:,}", peaks, at_most=1.1)
    report.expect("signal to result", "max ms", at_most=1000)


def _chats(site):
    pipe = site.pipe(columns=_COLUMNS, trigger=_TRIGGER, transform=_TRANSFORM, budget="unlimited")
    pipe.sql("CREATE INDEX ON {source} (chat)")
    pipe.apply()
    return pipe


def _readiness_pass(stage, groups):
    """All the others are open, and waiting for their idle time."""
    with stage.site() as site:
        pipe = _chats(site)
        with site.db.transaction() as tx:
            pipeline_id = pipelines.named(tx, pipe.name).id
        site.sql(
            "INSERT INTO rowmill.groups (pipeline_id, grain, dirty, idle_at)"
            " SELECT %s, n, true, now() + interval '1 hour' FROM generate_series(1, %s::integer) n",
            pipeline_id,
            groups,
        )
        site.sql("VACUUM ANALYZE rowmill.groups")
        stage.checkpoint()
        times = []
        for turn in range(PASSES):
            scattered = [str(n + turn) for n in range(1, groups, groups // DUE)]
            site.sql(
                "UPDATE rowmill.groups SET idle_at = now() WHERE pipeline_id = %s AND grain = ANY(%s)",
                pipeline_id,
                scattered,
            )
            with Stopwatch() as watch, site.db.transaction() as tx:
                released = readiness.release(tx, pipeline_id, 5000)
            require(released == DUE, f"{released} groups were released")
            times.append(1000 * watch.seconds)
    return {_PASS: median(times)}


def _one_group(stage, members):
    with stage.site() as site:
        pipe = _chats(site)
        worker, _ = site.start()
        pipe.sql(
            f"INSERT INTO {{source}} (chat, body) SELECT 1, {tickets.body()} FROM generate_series(1, {members}) id"
        )
        seconds = _signal(pipe.wait(), 1)
        require(pipe.calls == 1, f"{pipe.calls} calls were made for one group")
        return {_PEAK: peak_megabytes(worker.pid), "ms to its result": 1000 * seconds}


def _signals(stage):
    with stage.site() as site:
        pipe = _chats(site)
        site.start()
        pipe.sql(f"INSERT INTO {{source}} (chat, body) SELECT mod(id, {SIGNALS}), id FROM generate_series(1, 1000) id")
        pipe.wait()
        stage.settle()
        times = [1000 * _signal(pipe, chat) for chat in range(SIGNALS)]
    return {"p50 ms": median(times), "max ms": max(times)}


def _signal(pipe, chat):
    began = time.perf_counter()
    pipe.sql("INSERT INTO {source} (chat, body) VALUES (%s, 'end')", chat)
    while not pipe.sql("SELECT 1 FROM {target} WHERE chat = %s", chat):
        require(time.perf_counter() - began < tickets.STALL_SECONDS, "a signalled group was never evaluated")
        time.sleep(0.005)
    return time.perf_counter() - began
