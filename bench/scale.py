"""What a row, and a worker, cost PostgreSQL and Redis.

The model is slow and the provider's slots are few, so that two cores can carry 32 workers and every fleet does the same
work. Sessions are sampled twenty times a second, and counted again once the workers have been idle for a while.
"""

import time
from collections import Counter

import redis

from bench import tickets
from bench.meters import CpuMeter
from bench.stage import Stopwatch, require

REPEATS = 1
WORKERS, QUICK_WORKERS = (1, 8, 32), (1, 4)
ROWS, QUICK_ROWS = 30_000, 4000
SLOTS, LATENCY_MS = 1000, 1000
MOST_CPU_RATIO, MOST_IDLE_SESSIONS = 2, 2
# A process has closed its unused connections within this time.
IDLE_SECONDS = 120
# With a budget, every reservation takes its turn under one lock.
_BUDGET = {"calls": 10**9}

_SESSIONS = """
SELECT count(*), count(*) FILTER (WHERE wait_event_type = 'Lock') FROM pg_stat_activity
WHERE application_name = 'rowmill' AND datname = current_database()
"""
_BUSY_WORKERS = "SELECT count(DISTINCT holder) FROM rowmill.leases WHERE kind = 'chunk'"
_TOTALS = """
SELECT pg_current_wal_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
       pg_total_relation_size('rowmill.answers')
"""


def run(stage, report, repeats, options):
    fleets, rows = (QUICK_WORKERS, QUICK_ROWS) if options.quick else (WORKERS, ROWS)
    most, ratios = fleets[-1], []
    for _ in range(repeats):
        cpu = {}
        for workers in fleets:
            measured = _measure(stage, workers, rows, then_idle=workers == most and not options.quick)
            cpu[workers] = measured["a row"]["PostgreSQL, ms"]
            for label, figures in measured.items():
                report.add(f"{label}, {workers} workers", figures)
        ratios.append(cpu[most] / cpu[1])
    report.claim(f"PostgreSQL's CPU a row, {most} workers / 1", ratios, at_most=MOST_CPU_RATIO)
    if not options.quick:
        report.expect(f"idle, {most} workers", "sessions a worker", at_most=MOST_IDLE_SESSIONS)


def _idle_sessions(site, beat, observer, workers):
    """Beat is stopped, so that only the workers' sessions are counted. Each keeps at least one, for its heartbeat."""
    site.stop(beat)
    site.processes.remove(beat)
    site.db.close()
    began = time.monotonic()
    while (sessions := observer.execute(_SESSIONS).fetchone()[0]) > workers and time.monotonic() < began + IDLE_SECONDS:
        time.sleep(1)
    return {"sessions a worker": sessions / workers, "after seconds": time.monotonic() - began}


def _measure(stage, workers, rows, *, then_idle):
    with (
        stage.site(max_concurrency=SLOTS) as site,
        site.connect(autocommit=True) as observer,
        redis.Redis.from_url(stage.redis.url) as broker,
    ):

        def totals():
            return [*map(float, observer.execute(_TOTALS).fetchone()), broker.info()["total_commands_processed"]]

        pipe = tickets.pipe(site, rows, latency_ms=LATENCY_MS, budget=_BUDGET)
        *_, beat = site.start(workers=0)
        for started in range(0, workers, 4):
            site.start(min(4, workers - started), beats=0)
        stage.settle()
        groups = {"PostgreSQL": [stage.postgres.pid], "Redis": [stage.redis.pid], "beat": [beat.pid]}
        meter, before, seen = CpuMeter(observer=[observer.info.backend_pid], **groups), totals(), []
        with Stopwatch() as watch:
            pipe.apply()
            while pipe.stats["answered"] < rows:
                require(len(seen) < 10_000, "the first load did not end")
                seen.append(observer.execute(_SESSIONS).fetchone() + observer.execute(_BUSY_WORKERS).fetchone())
                time.sleep(0.05)
            tickets.await_rows(pipe, rows, observer)
        cpu = Counter(meter.read())
        cpu["PostgreSQL"] -= cpu.pop("observer")
        spent = [(after - first) / rows for first, after in zip(before, totals(), strict=True)]
        tickets.verify(pipe, rows)
        sessions, waiting, busy = zip(*seen, strict=True)
        measured = {
            "a row": {f"{name}, ms": 1000 * seconds / rows for name, seconds in cpu.items()}
            | dict(zip(("WAL bytes", "transactions", "bytes kept", "Redis commands"), spent, strict=True)),
            "the fleet": {
                "rows/s": rows / watch.seconds,
                "busy workers": sum(busy) / len(busy),
                "most sessions": max(sessions),
                "waiting for a lock": sum(waiting) / len(waiting),
                "at most": max(waiting),
                "Redis clients": broker.info()["connected_clients"] - 1,
            },
        }
        if then_idle:
            measured["idle"] = _idle_sessions(site, beat, observer, workers)
        return measured
