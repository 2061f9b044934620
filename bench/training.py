"""A job that reads, splits, trains, evaluates and gates on 1M rows of 20 features, beside a scikit-learn script."""

import subprocess
import sys
from pathlib import Path

from bench import latency, tickets
from bench.stage import Stopwatch, require
from tests.harness import step, until

REPEATS = 3
ROWS = 1_000_000
FEATURES = 20
ALGORITHMS = ("gradient_boosting", "logistic_regression")
STALL_SECONDS = 1200
LIVE_SECONDS = 10

_LIVE = "live rows while a model trains"
_SCRIPT = Path(__file__).parent / "peers/sklearn_script.py"
_POINTS = """
CREATE TABLE @points AS SELECT *, (x0 + x1 * x2 + sin(6 * x3) / 2 + random() / 2 > 1)::int AS label
FROM (SELECT id, {features} FROM generate_series(1, {rows}) id) points;
ALTER TABLE @points ADD PRIMARY KEY (id)
"""


def run(stage, report, repeats, options):
    rows = options.rows or ROWS // (20 if options.quick else 1)
    features = ", ".join(f"random() AS x{n}" for n in range(FEATURES))
    with stage.site() as site:
        job = site.flow(_POINTS.format(features=features, rows=rows), steps=[])
        job.sql("VACUUM ANALYZE @points")
        site.start()
        for algorithm in ALGORITHMS:
            job.edit(steps=_steps(algorithm)).apply()
            for _ in range(repeats):
                _measure(stage, report, job, algorithm)
            ratios = report.ratios(f"{algorithm}, job", f"{algorithm}, script", "s")
            report.claim(f"{algorithm}: the job's time over the script's", ratios, at_most=1.5)
        if not options.quick:
            report.add(_LIVE, _latency_while_training(site, job))
            report.expect(_LIVE, "p99 ms", at_most=150)


def _latency_while_training(site, job):
    """A forest takes long to train, and keeps every core busy."""
    pipe = tickets.pipe(site, 1).run()
    job.edit(steps=_steps("random_forest")).apply()
    run_id = job.start()
    is_training = "SELECT count(*) FROM rowmill.steps WHERE run_id = %s AND name = 'train' AND finished_at IS NULL"
    until(lambda: job.value(is_training + " AND started_at < now() - interval '3 s'", run_id), STALL_SECONDS)
    delays = latency.commit_and_watch(pipe, 1, LIVE_SECONDS)
    require(job.value(is_training, run_id), "the training ended before the live rows did")
    return latency.percentiles(delays)


def _steps(algorithm):
    return [
        {"name": "read", "type": "read", "table": "@points"},
        {"name": "split", "type": "split", "input": "read"},
        {"name": "train", "type": "train", "input": "split", "label": "label", "algorithm": algorithm},
        {"name": "evaluate", "type": "evaluate", "input": "split", "model": "train"},
        {"name": "gate", "type": "quality_gate", "evaluation": "evaluate", "conditions": ["accuracy > 0.6"]},
    ]


def _measure(stage, report, job, algorithm):
    stage.settle()
    with Stopwatch() as watch:
        command = [sys.executable, _SCRIPT, job.site.url, job.fill("@points"), algorithm]
        script = subprocess.run(command, capture_output=True, text=True)
    require(script.returncode == 0, f"the script failed: {script.stderr}")
    report.add(f"{algorithm}, script", {"s": watch.seconds})
    run_id = job.start()
    until(lambda: job.value("SELECT finished_at FROM rowmill.runs WHERE id = %s", run_id), STALL_SECONDS)
    ended = job.ended(run_id)
    accuracy = step(ended, "evaluate").figures["accuracy"]
    require(
        abs(accuracy - float(script.stdout)) < 1e-4, f"the accuracy is {accuracy}, and the script's {script.stdout}"
    )
    seconds = (ended.finished_at - ended.queued_at).total_seconds()
    report.add(f"{algorithm}, job", {"s": seconds} | {f"{each.name}, s": each.seconds for each in ended.steps})
