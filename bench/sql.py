"""Rollups and a SQL enrichment, beside the same SQL by hand and beside dbt.

Rowmill's time runs from `enable`, or from the commit of 1,000 scattered updates, until another session sees the result,
so it holds beat's tick and the way through Redis. `in its lease` is the refresh alone, as a worker runs it.
"""

import time
from dataclasses import dataclass

from bench.peers import dbt_project
from bench.stage import Stopwatch, require, stop_fleet
from registry.kinds.follow.refresh import step
from registry.operations import control
from registry.operations.verify import verify
from registry.state import leases, pipelines
from tests.fleet.sql_transforms.sales import Sales

REPEATS = 3
SIZES, QUICK_SIZES = (2_000_000, 20_000_000), (100_000, 300_000)
CHANGES = 1000
STALL_SECONDS = 600

_TABLE = (
    "id bigint PRIMARY KEY, at timestamptz NOT NULL, shop int NOT NULL, customer int NOT NULL, amount numeric(10, 2)"
)
_ROWS = """
INSERT INTO sales SELECT n, timestamptz '2024-01-01Z' + n * (interval '90 days' / {rows}), mod(n * 7919, 1000),
    mod(n * 104729, {rows} / 20), mod(n * 31, 10000) / 100.0
FROM generate_series(1::bigint, {rows}) n
"""
_TOTALS = [{"name": "n", "function": "count"}, {"name": "total", "function": "sum", "column": "amount"}]
_FORMULAS = [{"column": "is_large", "expression": "amount > 50"}, {"column": "tax", "expression": "amount * 0.19"}]


@dataclass(frozen=True)
class Case:
    fields: dict
    # The same by hand: the target's columns, and the query.
    columns: str
    query: str
    refreshes: bool = True
    at_every_size: bool = False


CASES = {
    "by day and shop": Case(
        {"group_by": [{"column": "at", "period": "day", "as": "day"}, "shop"], "measures": _TOTALS},
        "day date, shop int, n bigint, total numeric, PRIMARY KEY (day, shop)",
        "SELECT at::date AS day, shop, count(*) AS n, sum(amount) AS total FROM sales GROUP BY 1, 2",
        at_every_size=True,
    ),
    "by shop": Case(
        {"group_by": ["shop"], "measures": _TOTALS},
        "shop int PRIMARY KEY, n bigint, total numeric",
        "SELECT shop, count(*), sum(amount) FROM sales GROUP BY 1",
        at_every_size=True,
    ),
    "maximum by customer": Case(
        {"group_by": ["customer"], "measures": [*_TOTALS, {"name": "most", "function": "max", "column": "amount"}]},
        "customer int PRIMARY KEY, n bigint, total numeric, most numeric",
        "SELECT customer, count(*), sum(amount), max(amount) FROM sales GROUP BY 1",
    ),
    "enrichment": Case(
        {"kind": "enrich", "group_by": None, "measures": None, "transform": {"type": "sql", "outputs": _FORMULAS}},
        "id bigint PRIMARY KEY, is_large boolean, tax numeric",
        "SELECT id, amount > 50, amount * 0.19 FROM sales",
        refreshes=False,
    ),
}
_DBT = "{{ config(materialized='incremental', unique_key=['day', 'shop'], incremental_strategy='delete+insert') }}\n"
_SINCE = "{% if is_incremental() %} WHERE at >= (SELECT max(day) FROM {{ this }}) {% endif %} GROUP BY"
_BY_HAND, _LOAD, _REFRESH, _ALONE = "by hand, s", "first load, s", "refresh, ms", "in its lease, ms"


def run(stage, report, repeats, options):
    small, large = QUICK_SIZES if options.quick else SIZES
    for rows in (options.rows,) if options.rows else (small, large):
        with stage.site() as site, site.connect(autocommit=True) as session:
            make_sales(session, rows)
            session.execute("CREATE INDEX ON sales (customer)" if rows != large else "SELECT")
            session.execute("VACUUM ANALYZE sales")
            for name, case in CASES.items():
                for _ in range(repeats if case.at_every_size or rows != large else 0):
                    report.add(f"{name}, {rows:,}", _measure(stage, site, session, case, rows))
                _compare(report, f"{name}, {rows:,}")
            session.execute("CREATE INDEX ON sales (at)")
            dbt = dbt_project.made(site, {"daily": _DBT + CASES["by day and shop"].query.replace("GROUP BY", _SINCE)})
            for _ in range(repeats):
                report.add(f"dbt, by day and shop, {rows:,}", _dbt(dbt, session, rows))
    for name in CASES:
        ratios = report.ratios(f"{name}, {large:,}", f"{name}, {small:,}", _ALONE)
        report.claim(f"{name}: refresh at {large:,} / at {small:,}", ratios, at_most=1.5)


def make_sales(session, rows):
    session.execute(f"CREATE TABLE sales ({_TABLE})")
    session.execute(_ROWS.format(rows=rows))


def _compare(report, row):
    by_hand = report.samples(row, _BY_HAND)

    def beside(column):
        return zip(report.samples(row, column), by_hand, strict=False)

    report.claim(f"{row}: first load / by hand", [ours / its for ours, its in beside(_LOAD)], at_most=1.5)
    report.claim(f"{row}: by hand / refresh", [1000 * its / ours for ours, its in beside(_ALONE)], at_least=30)


def _measure(stage, site, session, case, rows):
    session.execute(f"CREATE TABLE by_hand ({case.columns})")
    stage.checkpoint()
    with Stopwatch() as by_hand:
        session.execute(f"INSERT INTO by_hand {case.query}")

    pipe = Sales(site, columns=None, source="sales", **case.fields)
    pipe.apply(enable=False)
    site.start()
    stage.settle()
    loaded = "SELECT FROM rowmill.backfills WHERE state = 'done'"
    with Stopwatch() as load:
        control.enable(site.db, "bench", pipe.name)
        _await(session, f"SELECT EXISTS ({loaded})")
    figures = {_BY_HAND: by_hand.seconds, _LOAD: load.seconds}
    if case.refreshes:
        _scatter(session, rows)
        with Stopwatch() as refresh:
            _await(session, "SELECT NOT EXISTS (SELECT FROM rowmill.changes)")
        stop_fleet(site)
        figures |= {_REFRESH: 1000 * refresh.seconds, _ALONE: _refresh_alone(site, session, pipe, rows)}
    stop_fleet(site)
    require(verify(site.db, "bench", pipe.name).differences == 0, "the target differs from a recomputation")
    site.cli("delete", pipe.name)
    session.execute(f"DROP TABLE by_hand, {pipe.target}")
    return figures


def _scatter(session, rows):
    chosen = f"SELECT 1 + floor(random() * {rows})::bigint FROM generate_series(1, {CHANGES})"
    session.execute(f"UPDATE sales SET amount = amount + 1 WHERE id = ANY(ARRAY({chosen}))")


def _await(session, condition):
    began = time.monotonic()
    while not session.execute(condition).fetchone()[0]:
        require(time.monotonic() - began < STALL_SECONDS, "the fleet made no progress")
        time.sleep(min(0.02, 0.002 + (time.monotonic() - began) / 100))


def refresh_lease(site, pipe):
    """The pipeline, and a lease under which the benchmark can refresh it as a worker would."""
    with site.db.transaction() as tx:
        pipeline = pipelines.named(tx, pipe.name)
        statement = (
            "INSERT INTO rowmill.leases (kind, pipeline_id, subject_id, expires_at)"
            " VALUES ('refresh', %(id)s, %(id)s, now())"
        )
        offer_id = tx.value(f"{statement} RETURNING id", id=pipeline.id)
        return pipeline, leases.take(tx, offer_id, "bench", STALL_SECONDS)


def _refresh_alone(site, session, pipe, rows):
    """The median of five."""
    pipeline, lease = refresh_lease(site, pipe)
    times = []
    for _ in range(5):
        _scatter(session, rows)
        with Stopwatch() as watch:
            step(site.db, "bench", lease, pipeline)
        times.append(1000 * watch.seconds)
    return sorted(times)[2]


def _dbt(dbt, session, rows):
    """Its incremental models find changes by a rising column, so it gets new rows of the last day, not updates."""
    with Stopwatch() as build:
        dbt("--full-refresh")
    last = "SELECT max(id) AS id, max(at) AS at FROM sales"
    session.execute(
        f"INSERT INTO sales SELECT id + n, at, mod(n, 1000), n, 1 FROM ({last}) s, generate_series(1, {CHANGES}) n"
    )
    with Stopwatch() as refresh:
        dbt()
    counted = session.execute("SELECT (SELECT sum(n) FROM daily) = (SELECT count(*) FROM sales)").fetchone()[0]
    require(counted, f"dbt's table does not hold all of the {rows:,} rows")
    return {"full build, s": build.seconds, "incremental, s": refresh.seconds}
