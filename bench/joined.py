"""Rollups over two joins, after 1,000 changes, beside the same SQL by hand.

A refresh is timed alone, as a worker runs it. Each customer has 20 sales, so changes of customers move 20 times as many
rows as changes of sales do.
"""

from statistics import median

from bench.sql import CHANGES, make_sales, refresh_lease
from bench.stage import Stopwatch, require, stop_fleet
from registry.kinds.follow.refresh import step
from registry.operations.verify import verify
from tests.fleet.sql_transforms.sales import Sales

REPEATS = 3
ROWS, QUICK_ROWS = 2_000_000, 100_000
CITIES = 500

_TABLES = """
CREATE TABLE cities AS SELECT n AS id, 'country ' || mod(n, 40) AS country FROM generate_series(0, {cities} - 1) n;
CREATE TABLE customers AS SELECT n AS id, mod(n * 13, {cities}) AS city FROM generate_series(0, {customers} - 1) n;
ALTER TABLE cities ADD PRIMARY KEY (id);
ALTER TABLE customers ADD PRIMARY KEY (id);
CREATE INDEX ON customers (city);
CREATE INDEX ON sales (customer)
"""
_SELECT = (
    "SELECT s.at::date, t.country, count(*), sum(s.amount)"
    " FROM sales s JOIN customers c ON c.id = s.customer LEFT JOIN cities t ON t.id = c.city GROUP BY 1, 2"
)
# The condition of the second leaves out about half of the groups.
CASES = {"by day and country": _SELECT, "the same with HAVING": f"{_SELECT} HAVING avg(s.amount) > 50"}
_BY_HAND = "by hand, s"


def run(stage, report, repeats, options):
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    customers = rows // 20
    sales = "UPDATE sales SET amount = amount + 1"
    moves = f"UPDATE customers SET city = mod(city + 1, {CITIES})"
    changes = {
        "sales, ms": [_scattered(sales, CHANGES, rows)],
        "sales and 5% customers, ms": [
            _scattered(sales, CHANGES * 95 // 100, rows),
            _scattered(moves, CHANGES * 5 // 100, customers),
        ],
        "customers, ms": [_scattered(moves, CHANGES, customers)],
    }
    with stage.site() as site, site.connect(autocommit=True) as session:
        make_sales(session, rows)
        session.execute(_TABLES.format(cities=CITIES, customers=customers))
        session.execute("VACUUM ANALYZE")
        for name, select in CASES.items():
            row = f"{name}, {rows:,}"
            for figures in _measure(stage, site, session, select, changes, repeats):
                report.add(row, figures)
            for column in list(changes)[:2]:
                pairs = zip(report.samples(row, _BY_HAND), report.samples(row, column), strict=True)
                ratios = [1000 * by_hand / refresh for by_hand, refresh in pairs]
                report.claim(f"{row}: by hand / refresh after {column.removesuffix(', ms')}", ratios, at_least=30)


def _scattered(update, changes, among):
    chosen = f"SELECT floor(random() * {among})::int FROM generate_series(1, {changes})"
    return f"{update} WHERE id = ANY(ARRAY({chosen}))"


def _measure(stage, site, session, select, changes, repeats):
    """Yields the figures of each repeat. A refresh's time is the median of three."""
    pipe = Sales(site, columns=None).as_statement("day, country, n, total", select)
    site.start()
    pipe.apply()
    # The first load adds an index to the target. The second wait has the pipeline follow that.
    pipe.wait(600).wait(600)
    stop_fleet(site)
    require(pipe.uses_deltas, "the rollup is not refreshed by deltas")
    pipeline, lease = refresh_lease(site, pipe)

    def refresh_after(statements):
        session.execute("; ".join(statements))
        with Stopwatch() as watch:
            step(site.db, "bench", lease, pipeline)
        return 1000 * watch.seconds

    for _ in range(repeats):
        session.execute(
            "CREATE TABLE by_hand (day date, country text, n bigint, total numeric, PRIMARY KEY (day, country))"
        )
        stage.checkpoint()
        with Stopwatch() as by_hand:
            session.execute(f"INSERT INTO by_hand {select}")
        session.execute("DROP TABLE by_hand")
        refreshes = {name: median(refresh_after(statements) for _ in range(3)) for name, statements in changes.items()}
        yield {_BY_HAND: by_hand.seconds} | refreshes
    require(verify(site.db, "bench", pipe.name).differences == 0, "the target differs from a recomputation")
    site.cli("delete", pipe.name)
