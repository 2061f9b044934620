"""How long `rowmill estimate` takes on a large table, and whether its range holds the bill."""

from bench import tickets
from bench.stage import Stopwatch, require
from registry.operations import control

REPEATS = 3
ROWS, SECONDS = 1_000_000, 3
PRICES = {"priced": {"input": 2, "output": 10}}
# The text of a row, and a filter. Only the first is then loaded for real.
SHAPES = {
    "a third are repeats": (f"CASE WHEN id % 3 = 0 THEN 'Stock text ' || id % 30000 ELSE {tickets.body()} END", None),
    "all distinct": (tickets.body(), None),
    "one row in a thousand passes": (tickets.body(), "id % 1000 = 0"),
}


def run(stage, report, repeats, options):
    rows = ROWS // 10 if options.quick else ROWS
    for position, (shape, (body, condition)) in enumerate(SHAPES.items()):
        with stage.site(prices=PRICES, max_concurrency=512) as site:
            columns = tickets.COLUMNS + ", created_at timestamptz DEFAULT now() - random() * interval '90 days'"
            pipe = tickets.pipe(site, model="priced", columns=columns, filter=condition)
            with site.connect(autocommit=True) as connection:
                connection.execute(f"INSERT INTO {pipe.source} SELECT id, {body} FROM generate_series(1, {rows}) id")
                connection.execute("VACUUM ANALYZE")
            pipe.apply(enable=False)
            stage.settle()
            for _ in range(repeats):
                with Stopwatch() as watch:
                    found = site.json("estimate", pipe.name)
                report.add(shape, {"seconds": watch.seconds, "rows": found["rows"], "calls": found["calls"]})
            require(not pipe.calls, "the estimate called the model")
            report.expect(shape, "seconds", at_most=SECONDS)
            if not position:
                _load(site, pipe, report, found)


def _load(site, pipe, report, guessed):
    site.start()
    site.cli("try", pipe.name, "--rows", 100)
    tried, measured = pipe.bill(), site.json("estimate", pipe.name)
    control.enable(site.db, "bench", pipe.name)
    bill = pipe.wait(1800).bill()
    for label, found, real in ("unmeasured", guessed, bill), ("after try --rows 100", measured, bill - tried):
        usd = found["usd"]
        report.add(
            label, {f"{end} $": value for end, value in usd.items()} | {"bill $": real, "real calls": pipe.calls}
        )
        require(usd["low"] <= real <= usd["high"], f"{label}: {usd} does not hold the bill of {real}")
