"""`rowmill load` and `rowmill export` beside psql's \\copy, each as a whole command.

psql is given the table with its types. Both end with a primary key, which psql adds after the rows, as Rowmill does.
"""

import os
import subprocess

from bench.stage import Stopwatch, require
from tests.harness.sites import ROWMILL

REPEATS = 3
SIZES, QUICK_SIZES = (500_000, 5_000_000), (20_000, 200_000)

_COLUMNS = "id bigint, at timestamp, zip text, amount numeric, is_paid boolean, note text"
_ROWS = """
SELECT n AS id, timestamp '2024-01-01' + n * interval '1 second' AS at, lpad(mod(n * 7919, 99999)::text, 5, '0') AS zip,
       round(mod(n * 31, 100000) / 100.0, 2) AS amount, (mod(n, 3) = 0)::text AS is_paid,
       'order, ' || md5(n::text) AS note
FROM generate_series(1::bigint, {rows}) n
"""


def run(stage, report, repeats, options):
    for rows in QUICK_SIZES if options.quick else SIZES:
        with stage.site() as site:
            file, label = site.folder / "rows.csv", f"CSV, {rows:,}"
            stage.psql(site, f"\\copy ({' '.join(_ROWS.format(rows=rows).split())}) TO '{file}' (FORMAT csv, HEADER)")
            for _ in range(repeats):
                site.sql("DROP TABLE IF EXISTS theirs, ours")
                stage.checkpoint()
                copy = f"\\copy theirs FROM '{file}' (FORMAT csv, HEADER)"
                psql = stage.psql(
                    site, f"CREATE TABLE theirs ({_COLUMNS})", copy, "ALTER TABLE theirs ADD PRIMARY KEY (id)"
                )
                stage.checkpoint()
                seconds, peak = _command(site, "load", file, "--table", "ours")
                _require_the_same(site, "ours")
                report.add(label, {"psql, s": psql, "load, s": seconds, "load / psql": seconds / psql, "peak MB": peak})
            report.expect(label, "load / psql", at_most=2)
            _other_formats(stage, report, site, rows)
            file.unlink()


def _other_formats(stage, report, site, rows):
    load_seconds = {}
    for suffix in "csv", "jsonl", "parquet":
        file = site.folder / f"out.{suffix}"
        figures = dict(zip(["export, s", "its MB"], _command(site, "export", "ours", file), strict=True))
        stage.checkpoint()
        figures |= zip(["load, s", "peak MB"], _command(site, "load", file, "--table", "again"), strict=True)
        _require_the_same(site, "again")
        load_seconds[suffix] = figures["load, s"]
        report.add(_label(suffix, rows), figures | {"load / CSV": figures["load, s"] / load_seconds["csv"]})
        site.sql("DROP TABLE again")
        file.unlink()
    report.expect(_label("jsonl", rows), "load / CSV", at_most=1.5)
    report.expect(_label("parquet", rows), "its MB", at_most=300)


def _label(suffix, rows):
    return f"out and in again, {suffix}, {rows:,}"


def _command(site, *arguments):
    """Its seconds, and its peak memory."""
    with (
        Stopwatch() as watch,
        subprocess.Popen(
            [*ROWMILL, *arguments], env=site.env, cwd=site.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process,
    ):
        _, status, usage = os.wait4(process.pid, 0)
    require(status == 0, f"rowmill {arguments[0]} failed")
    return watch.seconds, usage.ru_maxrss * 1024 / 1e6


def _require_the_same(site, table):
    ours, theirs = (site.value(f"SELECT sum(hashtext(t::text)) FROM {name} t") for name in (table, "theirs"))
    require(ours == theirs, "the rows differ from psql's")
