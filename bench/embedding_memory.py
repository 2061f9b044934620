"""The peak resident memory of one worker process that embeds many rows, or documents of 5 MB.

The many rows have vectors of 64 dimensions, and the documents' passages have 1,536.
"""

from bench import embeddings
from bench.memory import GROWTH, LIMIT_MB
from bench.meters import peak_megabytes
from bench.stage import Stopwatch, require

REPEATS = 1
ROWS, DOCUMENTS = 100_000, 4

# 12,500 paragraphs of 400 characters, no two alike.
_DOCUMENT = (
    "(SELECT string_agg(repeat(md5(id || ' ' || n) || ' ', 12) || 'x.', E'\\n\\n') FROM generate_series(1, 12500) n)"
)
_FOR_ROWS = {"dimensions": 64}
_FOR_DOCUMENTS = {"body": _DOCUMENT, "dimensions": 1536, "split": {"max_characters": 2000, "overlap": 200}}


def run(stage, report, repeats, options):
    rows, documents = (ROWS // 10, 1) if options.quick else (options.rows or ROWS, DOCUMENTS)
    for noun, few, many, fields in (
        ("rows", rows, 10 * rows, _FOR_ROWS),
        ("5 MB documents", documents, 4 * documents, _FOR_DOCUMENTS),
    ):
        for _ in range(repeats):
            for count in few, many:
                report.add(f"{count:,} {noun}", _measure(stage, count, fields))
        smaller, larger = f"{few:,} {noun}", f"{many:,} {noun}"
        report.claim(f"peak: {larger} / {smaller}", report.ratios(larger, smaller, "peak MB"), at_most=GROWTH)
        report.expect(larger, "peak MB", at_most=LIMIT_MB)


def _measure(stage, rows, fields):
    with stage.site() as site:
        pipe = embeddings.pipe(site, rows, **fields)
        worker, _ = site.start()
        stage.settle()
        at_start = peak_megabytes(worker.pid)
        with Stopwatch() as watch:
            pipe.apply()
            pipe.wait(3600)
        peak = peak_megabytes(worker.pid)
        ((written, passages),) = pipe.sql("SELECT count(*) FILTER (WHERE position = 1), count(*) FROM {target}")
        require((written, passages) == (rows, pipe.texts), f"{passages:,} passages took {pipe.texts:,} texts")
    return {"peak MB": peak, "MB at start": at_start, "passages/s": passages / watch.seconds}
