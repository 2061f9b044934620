"""A first load of ten million rows, ten to a call, beside a fiftieth of it."""

from bench import untuned

# It takes many minutes.
REPEATS = 1
SIZES, QUICK_SIZES = (200_000, 10_000_000), (20_000, 100_000)

_PACKED = untuned.Case(fields={"advanced": {"rows_per_call": 10}})


def run(stage, report, repeats, options):
    small, large = sizes = QUICK_SIZES if options.quick else SIZES
    for _ in range(repeats):
        for rows in sizes:
            report.add(f"{rows:,} rows", untuned.measure(stage, _PACKED, rows))
    report.claim("rows/s: large / small", report.ratios(f"{large:,} rows", f"{small:,} rows", "rows/s"))
    report.claim("peak MB: large / small", report.ratios(f"{large:,} rows", f"{small:,} rows", "peak MB"))
