"""The peak resident memory of one worker process, from its start until the last row is written."""

from dataclasses import dataclass, replace

from bench import tickets
from bench.meters import peak_megabytes
from bench.stage import Stopwatch, require

# The million rows take minutes.
REPEATS = 1
LIMIT_MB = 300
# What counts as flat.
GROWTH = 1.1


@dataclass(frozen=True)
class Load:
    rows: int
    width: int = tickets.WIDTH
    latency_ms: int = 0
    slots: int = 256
    fills_slots: bool = False


FEW = Load(100_000)
MANY = Load(1_000_000)
CROWDED = Load(30_000, latency_ms=2000, slots=2000, fills_slots=True)
# Slow answers, so that rows pile up in a worker that does not count their bytes.
WIDE = Load(1000, width=1_000_000, latency_ms=500, slots=2000)


def run(stage, report, repeats, options):
    loads = [replace(load, rows=load.rows // (10 if options.quick else 1)) for load in (FEW, MANY, CROWDED, WIDE)]
    few, many, crowded, wide = labels = (
        f"{loads[0].rows:,} rows",
        f"{loads[1].rows:,} rows",
        f"{CROWDED.slots:,} calls in flight",
        "1 MB rows",
    )
    for _ in range(repeats):
        for label, load in zip(labels, loads, strict=True):
            report.add(label, _measure(stage, load))
    report.claim(f"peak: {many} / {few}", report.ratios(many, few, "peak MB"), at_most=GROWTH)
    report.expect(crowded, "peak MB", at_most=LIMIT_MB)
    report.expect(wide, "peak MB", at_most=LIMIT_MB)


def _measure(stage, load):
    with stage.site(max_concurrency=load.slots) as site, site.connect(autocommit=True) as observer:
        pipe = tickets.pipe(site, load.rows, width=load.width, latency_ms=load.latency_ms)
        worker, _ = site.start()
        stage.settle()
        at_start = peak_megabytes(worker.pid)
        with Stopwatch() as watch:
            pipe.apply()
            tickets.await_rows(pipe, load.rows, observer)
        peak, in_flight = peak_megabytes(worker.pid), pipe.stats["peak_in_flight"]
        tickets.verify(pipe, load.rows)
        require(in_flight == load.slots or not load.fills_slots, f"only {in_flight:,} calls were ever in flight")
    return {"peak MB": peak, "MB at start": at_start, "most in flight": in_flight, "rows/s": load.rows / watch.seconds}
