"""Rows a second and CPU a row, at one call a row, beside other ways to do the same work.

Everybody's time runs from a signal, given once their processes are up and their queues filled, until another session
sees the last row. `own` is the CPU of all their processes, and of Redis if they use it. `rowmill-full` has rate limits,
prices, budgets and a scraped `rowmill serve`; `rowmill-2` has two worker processes.
"""

import json

from bench import question, tickets
from bench.contestants import CONTESTANTS, Race
from bench.meters import CpuMeter
from bench.stage import Stopwatch, require

REPEATS = 3
ROWS, QUICK_ROWS = 20_000, 3000
LATENCIES_MS = (0, 500)
CELERY_SHARE = 8

_RATE, _CPU = "rows/s", "CPU ms/row"


def run(stage, report, repeats, options):
    names = options.only or list(CONTESTANTS)
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    if not options.only:
        _require_the_same_request(stage)
    for latency_ms in LATENCIES_MS if options.latency is None else [options.latency]:
        for _ in range(repeats):
            for name in names:
                its_rows = max(1, rows // CELERY_SHARE) if name == "celery" else rows
                figures = _measure(stage, name, Race(its_rows, latency_ms, options.concurrency))
                report.add(f"{name}, {latency_ms} ms", figures)
        _compare(report, latency_ms)


def _measure(stage, name, race):
    with CONTESTANTS[name](stage, race) as ready, ready.pipe.site.connect(autocommit=True) as observer:
        own = [process.pid for process in ready.pipe.site.processes]
        if ready.uses_redis:
            own.append(stage.redis.pid)
        stage.settle()
        meter = CpuMeter(
            own=own, postgres=[stage.postgres.pid], observer=[observer.info.backend_pid], simulator=[stage.sim.pid]
        )
        with Stopwatch() as watch:
            ready.start()
            tickets.await_rows(ready.pipe, race.rows, observer)
        cpu = {group: 1000 * spent / race.rows for group, spent in meter.read().items()}
        tickets.verify(ready.pipe, race.rows)
    postgres = cpu["postgres"] - cpu["observer"]
    return {
        _RATE: race.rows / watch.seconds,
        _CPU: cpu["own"] + postgres,
        "own": cpu["own"],
        "PostgreSQL": postgres,
        "(simulator)": cpu["simulator"],
    }


def _compare(report, latency_ms):
    def compare(name, base, column, **bounds):
        ratios = report.ratios(f"{name}, {latency_ms} ms", f"{base}, {latency_ms} ms", column)
        # The targets are set for an instant model.
        report.claim(f"{column} at {latency_ms} ms: {name} / {base}", ratios, **({} if latency_ms else bounds))

    # The targets apply to the run with limits, budgets and metrics on.
    targets = [
        ("pgqueuer", _RATE, {"at_least": 2.3}),
        ("cocoindex", _RATE, {"at_least": 5.5}),
        ("daft", _RATE, {"at_least": 1}),
        ("celery", _RATE, {}),
        ("bare", _CPU, {"at_most": 1.8}),
    ]
    for base, column, bounds in targets:
        compare("rowmill", base, column)
        compare("rowmill-full", base, column, **bounds)
    compare("rowmill-2", "daft", _RATE)
    compare("rowmill", "bare", _RATE)
    compare("rowmill-full", "rowmill", _RATE)
    compare("rowmill-2", "rowmill", _RATE)


def _require_the_same_request(stage):
    with CONTESTANTS["rowmill"](stage, Race(rows=1, latency_ms=0)) as ready:
        pipe = ready.pipe
        tickets.behave(pipe, record=True)
        ready.start()
        sent = pipe.wait().recorded[0]["body"]
        expected = json.loads(question.request(pipe.model, pipe.value("SELECT body FROM {source}")))
        require(sent == expected, f"Rowmill sends {sent}, but the peers send {expected}")
