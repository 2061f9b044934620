"""What lookups cost: a model pipeline's rate with two of them, and one changed looked-up row among many.

Both pipelines of the first comparison send the same requests. One reads the whole text from its source, and the other
reads two of its words through two levels of lookups. In the second, 100 rows refer to each looked-up row, and the time
runs from the commit of an update until another session sees the new values in all 100 target rows.
"""

import time
from statistics import median

from bench import tickets
from bench.meters import CpuMeter
from bench.question import PROMPT
from bench.stage import Stopwatch, require
from registry.operations import control

REPEATS = 3
ROWS, QUICK_ROWS = 20_000, 3000
SMALL, LARGE, QUICK_LARGE = 10_000, 1_000_000, 100_000
REFERRING, EDITS = 100, 15

_RATE, _CPU, _TIME = "rows/s", "CPU ms/row", "ms to the results"
_LOOKUPS = {"product": {"table": "products"}, "plan": {"table": "plans", "on": {"id": "product.plan_id"}}}


def run(stage, report, repeats, options):
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    large = QUICK_LARGE if options.quick else LARGE
    for _ in range(repeats):
        report.add("plain", _first_load(stage, rows, has_lookups=False))
        report.add("two lookups", _first_load(stage, rows, has_lookups=True))
    report.claim("rows/s: two lookups / plain", report.ratios("two lookups", "plain", _RATE), at_least=0.8)
    for size in SMALL, large:
        _one_changed_row(stage, report, size, repeats)
    for kind in "model", "SQL":
        among_large, among_small = f"{kind}, one row among {large:,}", f"{kind}, one row among {SMALL:,}"
        report.expect(among_large, _TIME, at_most=200)
        report.claim(f"{kind}: among {large:,} / among {SMALL:,}", report.ratios(among_large, among_small, _TIME))


def _add_lookups(site, source, rows):
    """Each product has REFERRING rows, which are spread over the source."""
    products = max(1, rows // REFERRING)
    with site.connect(autocommit=True) as connection:
        connection.execute(f"""
            CREATE TABLE plans AS SELECT id, 'plan' AS tier FROM generate_series(0, 9) id;
            CREATE TABLE products AS SELECT id, 'lamp' AS name, mod(id, 10) AS plan_id
                FROM generate_series(0, {products - 1}) id;
            ALTER TABLE plans ADD PRIMARY KEY (id);
            ALTER TABLE products ADD PRIMARY KEY (id);
            ALTER TABLE {source} ADD product_id int GENERATED ALWAYS AS (mod(id, {products})) STORED;
            ALTER TABLE {source} ADD FOREIGN KEY (product_id) REFERENCES products;
            CREATE INDEX ON {source} (product_id);
            CREATE INDEX ON products (plan_id)
        """)
        connection.execute("VACUUM ANALYZE")


def _first_load(stage, rows, *, has_lookups):
    with stage.site() as site, site.connect(autocommit=True) as observer:
        pipe = tickets.pipe(site, rows)
        _add_lookups(site, pipe.source, rows)
        words = "{{product.name}} {{plan.tier}}" if has_lookups else "lamp plan"
        pipe.edit(lookups=_LOOKUPS if has_lookups else None, transform={"prompt": f"{PROMPT}{{{{body}}}} {words}"})
        pipe.apply(enable=False)
        site.start()
        stage.settle()
        meter = CpuMeter(own=[process.pid for process in site.processes], postgres=[stage.postgres.pid])
        with Stopwatch() as watch:
            control.enable(site.db, "bench", pipe.name)
            tickets.await_rows(pipe, rows, observer)
        cpu = sum(meter.read().values())
        length = len(PROMPT) + tickets.WIDTH + len(" lamp plan")
        right = pipe.value(f"SELECT count(*) FROM {{target}} WHERE length = {length}")
        require(right == pipe.calls == rows, f"{right:,} rows are right after {pipe.calls:,} calls for {rows:,} rows")
    return {_RATE: rows / watch.seconds, _CPU: 1000 * cpu / rows}


def _one_changed_row(stage, report, rows, repeats):
    with stage.site() as site:
        model = tickets.pipe(site, rows, width=30)
        _add_lookups(site, model.source, rows)
        model.edit(
            lookups=_LOOKUPS,
            # Only the rows of the products that are edited are eligible, so that the first load is short.
            filter=f"product_id < {EDITS}",
            transform={"prompt": "{{id}} {{plan.tier}} {{product.name}}", "outputs": [{"column": "echo"}]},
        )
        outputs = [{"column": "echo", "expression": "concat_ws(' ', id, plan.tier, product.name)"}]
        formulas = {"type": "sql", "model": None, "prompt": None, "outputs": outputs}
        sql = site.pipe(columns=None, source=model.source, lookups=_LOOKUPS, transform=formulas)
        site.start()
        for kind, pipe in ("model", model), ("SQL", sql):
            pipe.apply()
            pipe.wait(600)
            stage.settle()
            for turn in range(repeats):
                times = [_edit(pipe, product, f"{kind}-{turn}") for product in range(EDITS)]
                report.add(f"{kind}, one row among {rows:,}", {_TIME: 1000 * median(times)})
            control.disable(site.db, "bench", pipe.name)
        calls = (1 + repeats) * EDITS * REFERRING
        require(model.calls == calls, f"{model.calls:,} calls were made, not {calls:,}")


def _edit(pipe, product, name):
    keys = pipe.value("SELECT array_agg(id) FROM {source} WHERE product_id = %s", product)
    written = f"SELECT count(*) FROM {pipe.target} WHERE id = ANY(%s) AND echo LIKE '%% ' || %s"
    with pipe.site.connect(autocommit=True) as connection:
        connection.execute("UPDATE products SET name = %s WHERE id = %s", [name, product])
        began = time.perf_counter()
        while connection.execute(written, [keys, name]).fetchone()[0] < REFERRING:
            require(time.perf_counter() - began < tickets.STALL_SECONDS, "an edit never reached the target")
            time.sleep(0.005)
        return time.perf_counter() - began
