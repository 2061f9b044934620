"""A first load through a trivial Python function, plain and asynchronous, with one worker."""

import time

from bench import tickets
from bench.meters import CpuMeter, peak_megabytes
from bench.stage import Stopwatch, require
from registry.operations import control

REPEATS = 3
ROWS = 100_000
STALL_SECONDS = 600
TARGET_ROWS_A_SECOND = 10_000

_CODE = """
def plain(body):
    return {"length": len(body)}

async def asynchronous(body):
    return {"length": len(body)}
"""


def run(stage, report, repeats, options):
    rows = options.rows or ROWS // (10 if options.quick else 1)
    for function in "plain", "asynchronous":
        for _ in range(repeats):
            report.add(function, _measure(stage, function, rows))
        report.expect(function, "rows/s", at_least=TARGET_ROWS_A_SECOND)


def _measure(stage, function, rows):
    with stage.site({"python_packages": ["trivial"]}) as site, site.connect(autocommit=True) as observer:
        (site.folder / "trivial.py").write_text(_CODE)
        pipe = site.pipe(columns=tickets.COLUMNS)
        pipe.declaration["transform"] = {
            "type": "python",
            "function": f"trivial:{function}",
            "inputs": {"body": {"column": "body"}},
            "outputs": [{"column": "length", "type": "integer"}],
        }
        observer.execute(f"INSERT INTO {pipe.source} SELECT id, {tickets.body()} FROM generate_series(1, {rows}) id")
        observer.execute(f"VACUUM ANALYZE {pipe.source}")
        pipe.apply(enable=False)
        worker, _ = site.start()
        stage.settle()
        meter = CpuMeter(worker=[worker.pid], PostgreSQL=[stage.postgres.pid])
        with Stopwatch() as watch:
            control.enable(site.db, "bench", pipe.name)
            began = time.monotonic()
            while not observer.execute("SELECT count(*) FROM rowmill.backfills WHERE state = 'done'").fetchone()[0]:
                require(time.monotonic() - began < STALL_SECONDS, "the first load did not end")
                time.sleep(0.05)
        figures = {f"{name}, ms a row": 1000 * seconds / rows for name, seconds in meter.read().items()}
        right = pipe.value(f"SELECT count(*) FROM {{target}} WHERE length = {tickets.WIDTH}")
        require(right == rows, "rows are missing or wrong")
        return {"rows/s": rows / watch.seconds} | figures | {"peak MB": peak_megabytes(worker.pid)}
