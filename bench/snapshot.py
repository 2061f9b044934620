"""Throughput while another session holds a snapshot, which keeps PostgreSQL from clearing the queue's dead rows."""

import time

from bench import tickets
from bench.stage import require, stop_fleet

REPEATS = 1
ROWS, QUICK_ROWS = 2_500_000, 500_000
HELD_SECONDS, QUICK_HELD_SECONDS = 180, 20
MAX_CONCURRENCY = 256

_RATE = "rows/s"


def run(stage, report, repeats, options):
    rows, seconds = (QUICK_ROWS, QUICK_HELD_SECONDS) if options.quick else (ROWS, HELD_SECONDS)
    for _ in range(repeats):
        with stage.site(max_concurrency=MAX_CONCURRENCY) as site:
            pipe = tickets.pipe(site, rows)
            site.start()
            stage.settle()
            pipe.apply()
            report.add("before", _rate(pipe, 10))
            with site.connect() as reader:
                reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 1")
                for third in "first", "second", "last":
                    report.add(f"held, {third} third of {seconds} s", _rate(pipe, seconds / 3))
            report.add("the 10 s after", _rate(pipe, 10))
            report.add("then", _rate(pipe, 10))
            require(pipe.status.backfill, "the first load ended too soon")
            stop_fleet(site)
            tickets.verify_so_far(pipe)
    for row, least in (f"held, last third of {seconds} s", 0.7), ("then", None):
        report.claim(f"{row} / before", report.ratios(row, "before", _RATE), at_least=least)


def _rate(pipe, seconds):
    began, answered = time.monotonic(), pipe.stats["answered"]
    time.sleep(seconds)
    return {_RATE: (pipe.stats["answered"] - answered) / (time.monotonic() - began)}
