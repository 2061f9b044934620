"""The CPU that enabled pipelines cost while nothing changes, as a percentage of one core.

Each pipeline has its own source. Half run on change, and half on the default schedule.
"""

import time

from bench import tickets
from bench.meters import CpuMeter
from bench.stage import Stopwatch
from registry.operations import applying

# One window is already a whole round of the default schedule.
REPEATS = 1
PIPELINES, QUICK_PIPELINES = 500, 50
SECONDS, QUICK_SECONDS = 60, 5
# One transaction for all would need more locks than PostgreSQL has by default.
APPLIED_AT_ONCE = 50
WIND_DOWN_SECONDS = 5


def run(stage, report, repeats, options):
    count, seconds = (QUICK_PIPELINES, QUICK_SECONDS) if options.quick else (PIPELINES, SECONDS)
    label = f"{count} pipelines"
    with stage.site() as site:
        pipes = _caught_up(site, count)
        worker, beat = site.processes
        stage.checkpoint()
        time.sleep(WIND_DOWN_SECONDS)
        for _ in range(repeats):
            meter = CpuMeter(
                beat=[beat.pid], worker=[worker.pid], PostgreSQL=[stage.postgres.pid], Redis=[stage.redis.pid]
            )
            with Stopwatch() as watch:
                time.sleep(seconds)
            shares = {name: 100 * spent / watch.seconds for name, spent in meter.read().items()}
            report.add(label, {"% of a core": sum(shares.values())} | shares)
        _verify(*pipes)
    report.expect(label, "% of a core", at_most=5)


def _caught_up(site, count):
    pipes = [tickets.pipe(site, 1, trigger=None if number % 2 else {"kind": "change"}) for number in range(count)]
    drafts = [pipe.draft for pipe in pipes]
    for first in range(0, count, APPLIED_AT_ONCE):
        applying.apply(site.db, "bench", drafts[first : first + APPLIED_AT_ONCE], enable=True)
    site.start()
    for pipe in pipes:
        pipe.wait()
    # Autovacuum would otherwise clear up after the set-up inside the window.
    with site.connect(autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
    return pipes


def _verify(on_change, *others):
    """A fleet that had stopped looking would be cheap too."""
    on_change.sql(f"INSERT INTO {{source}} SELECT id, {tickets.body()} FROM (VALUES (2)) new (id)")
    tickets.verify(on_change.wait(), 2)
    for pipe in others:
        tickets.verify(pipe, 1)
