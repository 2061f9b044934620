"""Runs of SQL pipelines beside psql and dbt, rows from a connection, and what a job's step costs.

Each is timed as a whole command: `rowmill run --wait`, psql or `dbt run`. `in the fleet` leaves out Python's start.
Beside a first run, psql creates the tables. Beside a next run it refreshes them as readers need: by DELETE and INSERT,
or by a MERGE of the rows that differ.
"""

import re
from functools import partial

import psycopg

from bench.meters import peak_megabytes
from bench.peers import dbt_project
from bench.sql import CASES, make_sales
from bench.stage import Stopwatch, require

REPEATS = 3
ROWS, QUICK_ROWS = 2_000_000, 100_000
STREAMED, QUICK_STREAMED = (500_000, 5_000_000), (20_000, 200_000)
SMALL_ROWS, TABLES, STEPS = 10_000, 20, 100

_REPORTS = {
    "daily": ("day, shop", CASES["by day and shop"].query),
    "by_customer": (None, "SELECT customer, count(*) AS n, max(amount) AS most FROM sales GROUP BY 1"),
    "by_shop": (None, "SELECT shop, sum(total) AS total FROM daily GROUP BY 1"),
}
_PROJECTS = {
    "three reports": _REPORTS,
    "a row for each row": {"taxed": (None, "SELECT id, at, amount * 1.19 AS gross FROM sales")},
    "the same with a key": {"taxed": ("id", "SELECT id, at, amount * 1.19 AS gross FROM sales")},
}
_STEPS = {
    "check": {"type": "check", "of": "rows.rows", "comparison": "not_empty"},
    "query": {"type": "query", "input": "rows", "sql": "SELECT n, random() FROM data"},
    "upsert": {"type": "upsert", "input": "rows", "table": "kept", "key": "n"},
    "validate": {"type": "validate", "input": "rows", "unique": ["n"]},
}


def run(stage, report, repeats, options):
    _beside_psql(stage, report, repeats, QUICK_ROWS if options.quick else ROWS)
    _beside_dbt(stage, report, repeats)
    for rows in QUICK_STREAMED if options.quick else STREAMED:
        _from_a_connection(stage, report, rows)
    _steps(stage, report, repeats)


def _script(tables):
    return "".join(
        f"CREATE OR REFRESH TABLE {name} {f'KEY ({key})' if key else ''} AS {query};\n"
        for name, (key, query) in tables.items()
    )


def _command(flow):
    with Stopwatch() as watch:
        run = flow.site.json("run", flow.name, "--wait")
    return watch.seconds, run["seconds"]


def _digests(site, tables):
    return [site.value(f"SELECT sum(hashtext(t::text)) FROM {name} t") for name in tables]


def _by_hand(name, key, query, columns):
    """The statements that make a table, and those that refresh it."""
    make = f"CREATE TABLE {name} AS {query}"
    if not key:
        return make, f"DELETE FROM {name}; INSERT INTO {name} {query}"
    update = ", ".join(f"{column} = s.{column}" for column in columns)
    same_key = " AND ".join(f"t.{column} = s.{column}" for column in key.split(", "))
    return (
        f"{make}; ALTER TABLE {name} ADD PRIMARY KEY ({key})",
        f"MERGE INTO {name} t USING ({query}) s ON {same_key} WHEN MATCHED AND t IS DISTINCT FROM s"
        f" THEN UPDATE SET {update} WHEN NOT MATCHED THEN INSERT VALUES (s.*)",
    )


def _beside_psql(stage, report, repeats, rows):
    with stage.site() as site, site.connect(autocommit=True) as session:
        make_sales(session, rows)
        session.execute("VACUUM ANALYZE sales")
        site.start()
        for label, tables in _PROJECTS.items():
            flow = site.flow(sql=_script(tables))
            flow.deploy()
            columns = {
                name: [each.name for each in session.execute(f"TABLE {name} LIMIT 0").description] for name in tables
            }
            make, refresh = zip(*(_by_hand(name, *tables[name], columns[name]) for name in tables), strict=True)
            for _ in range(repeats):
                theirs = _twice(
                    stage, site, tables, partial(stage.psql, site, *make), partial(stage.psql, site, *refresh)
                )
                expected = _digests(site, tables)
                ours = _twice(stage, site, tables, *[partial(_command, flow)] * 2)
                require(_digests(site, tables) == expected, "the tables differ from psql's")
                for which, psql, (whole, in_fleet) in zip(("first", "next"), theirs, ours, strict=True):
                    figures = {"psql, s": psql, "Rowmill, s": whole, "in the fleet, s": in_fleet}
                    report.add(f"{label}, {which} run", figures | {"Rowmill / psql": whole / psql})
            for which in "first", "next":
                report.expect(f"{label}, {which} run", "Rowmill / psql", at_most=1.5)
            site.cli("delete", flow.name)
            session.execute(f"DROP TABLE {', '.join(tables)}")


def _twice(stage, site, tables, first, then):
    results = []
    for preparation, work in ("DROP TABLE", first), ("VACUUM ANALYZE", then):
        site.sql(f"{preparation} {', '.join(tables)}")
        stage.checkpoint()
        results.append(work())
    return results


def _beside_dbt(stage, report, repeats):
    """Four layers of five tables, each of which joins two of the layer before."""
    queries = {f"t{n}": f"SELECT shop, sum(amount) + {n} AS total FROM sales GROUP BY 1" for n in range(5)}
    for n in range(5, TABLES):
        queries[f"t{n}"] = (
            f"SELECT shop, a.total + b.total AS total FROM t{n - 5} a JOIN t{n // 5 * 5 - 1 - n % 2} b USING (shop)"
        )
    with stage.site() as site, site.connect(autocommit=True) as session:
        make_sales(session, SMALL_ROWS)
        models = {f"dbt_{name}": re.sub(r"\bt\d+", r"{{ ref('dbt_\g<0>') }}", query) for name, query in queries.items()}
        dbt = dbt_project.made(
            site, {name: "{{ config(materialized='table') }}" + text for name, text in models.items()}
        )
        site.start()
        flow = site.flow(sql=_script({name: (None, query) for name, query in queries.items()}))
        flow.deploy()
        for _ in range(repeats):
            session.execute("UPDATE sales SET amount = amount + 1")
            with Stopwatch() as theirs:
                dbt()
            ours, in_fleet = _command(flow)
            require(_digests(site, queries) == _digests(site, models), "the tables differ from dbt's")
            report.add(
                f"{TABLES} small tables",
                {
                    "dbt, s": theirs.seconds,
                    "Rowmill, s": ours,
                    "in the fleet, s": in_fleet,
                    "dbt / Rowmill": theirs.seconds / ours,
                },
            )
    report.expect(f"{TABLES} small tables", "dbt / Rowmill", at_least=4)


def _from_a_connection(stage, report, rows):
    url = stage.postgres.fresh_database("bench_remote")
    with psycopg.connect(url) as remote:
        make_sales(remote, rows)
    with stage.site({"connections": {"shop": {"url": url}}}) as site:
        worker, _ = site.start()
        stage.checkpoint()
        run = site.flow(sql="CREATE OR REFRESH TABLE copied AS SELECT * FROM shop.sales").deploy()
        require(run.rows_written == rows, f"{run.rows_written:,} of {rows:,} rows arrived")
        report.add(
            f"from a connection, {rows:,}", {"s": run.seconds, "the worker's peak MB": peak_megabytes(worker.pid)}
        )


def _steps(stage, report, repeats):
    first = {"name": "rows", "type": "query", "sql": "SELECT generate_series(1, 100) AS n"}
    with stage.site() as site:
        site.start()
        for label, step in _STEPS.items():
            job = site.flow(steps=[first, *(step | {"name": f"s{n}"} for n in range(STEPS))]).apply()
            for _ in range(repeats):
                report.add(f"a step of type {label}", {"ms": 1000 * _command(job)[1] / STEPS})
            report.expect(f"a step of type {label}", "ms", at_most=50)
