"""Rules that a SQL pipeline's tables must meet before they are published, and runs of some of its tables."""

import json

import pytest

from registry.errors import RowmillError
from registry.operations import running, status
from tests.harness import states, step
from tests.harness.pipes import ACTOR

pytestmark = pytest.mark.system

ORDERS = """
CREATE TABLE @orders (id int PRIMARY KEY, code text, day int, amount int, secret text);
INSERT INTO @orders VALUES (1, 'a', 1, 10, 'hidden'), (2, 'b', 1, 20, 'hidden'), (3, 'c', 2, 30, 'hidden')
"""
COPY = "CREATE OR REFRESH TABLE @copy KEY (id) AS SELECT * FROM @orders;"
TOTAL = "CREATE OR REFRESH TABLE @total AS SELECT sum(amount) FROM @copy;"


def offending(flow, run):
    return [(found.fault, found.columns, found.rows) for found in running.offending_rows(flow.db, run.id)]


def run_tables(flow, *tables, expect="succeeded", **options):
    started = running.start(flow.db, ACTOR, flow.name, tables=list(map(flow.fill, tables)), **options)
    return flow.ended(started.id, expect)


def test_a_broken_rule_leaves_every_table_as_it_was_and_names_rows(fleet):
    rules = {"not_null": ["code"], "unique": ["code"], "ranges": {"amount": {"min": 0}}, "min_rows": 3}
    flow = fleet.flow(ORDERS, sql=COPY + TOTAL, validate={"@copy": rules})
    flow.deploy()
    before = flow.rows("@copy")
    flow.sql("INSERT INTO @orders VALUES (4, 'a', 2, -98765, 'hidden'), (5, NULL, 2, 1, 'hidden')")
    for dry_run in True, False:
        run = flow.run("failed", dry_run=dry_run)
        assert run.message == flow.fill(
            "validate.@copy: code is null in 1 row; amount is below 0 in 1 row; code repeats in 1 row"
        )
        null, negative, repeated = offending(flow, run)
        assert null == ("code is null in 1 row", ["id", "code"], [["5", None]])
        assert negative == ("amount is below 0 in 1 row", ["id", "amount"], [["4", "-98765"]])
        assert sorted(repeated[2]) == [["1", "a"], ["4", "a"]]
    assert (flow.rows("@copy"), flow.rows("@total")) == (before, [(60,)])
    assert "-98765" not in f"{run}{status.status(fleet.db, flow.name)}{fleet.log.read_text()}"
    assert "4   -98765" in fleet.cli("runs", "show", str(run.id)).stdout
    assert json.loads(fleet.cli("runs", "rows", str(run.id), "--json").stdout)[1]["rows"] == [["4", "-98765"]]
    flow.sql("DELETE FROM @orders WHERE id > 3")
    assert offending(flow, flow.run()) == []


def test_a_warning_publishes_the_rows(fleet):
    rules = {"rules": ["amount < {{ vars.most }}::int"], "on_failure": "warn"}
    flow = fleet.flow(ORDERS, sql=COPY + TOTAL, vars={"most": "25"}, validate={"@copy": rules})
    run = flow.deploy("with_warnings")
    assert run.message == flow.fill("@copy: amount < {{ vars.most }}::int is false in 1 row")
    assert (list(states(run).values()), flow.rows("@total")) == (["with_warnings", "succeeded"], [(60,)])
    assert offending(flow, run)[0][2] == [["3", "30"]]


def test_a_jobs_validate_step_names_rows_in_the_same_way(fleet):
    check = {"name": "sound", "type": "validate", "input": "rows", "ranges": {"amount": {"max": 25}}}
    job = fleet.flow(ORDERS, steps=[{"name": "rows", "type": "read", "table": "@orders"}, check]).apply()
    assert offending(job, job.run("failed")) == [("amount is above 25 in 1 row", ["id", "amount"], [["3", "30"]])]


def test_a_rule_sees_the_new_rows_of_another_table_and_may_be_about_a_view(fleet):
    days = "CREATE OR REFRESH SOURCE VIEW days AS SELECT day FROM @orders WHERE amount > 0;"
    rules = {"@copy": {"rules": ["day IN (SELECT day FROM days)"]}, "days": {"min_rows": 1}}
    flow = fleet.flow(ORDERS, sql=COPY + days, validate=rules)
    flow.deploy()
    flow.sql("UPDATE @orders SET amount = 0 WHERE day = 2")
    assert offending(flow, flow.run("failed"))[0][1:] == (["id", "day"], [["3", "2"]])
    flow.sql("UPDATE @orders SET amount = 0")
    assert flow.run("failed").message == "validate.days: it has 0 rows, and min_rows is 1"


@pytest.mark.parametrize("place", ["", "depot."])
def test_kept_rows_count_here_and_on_a_connection(fleet, outside, place):
    sql = f"CREATE OR REFRESH TABLE {place}@kept KEY (id) KEEP ROWS AS SELECT id, code FROM @orders"
    flow = fleet.flow(ORDERS, sql=sql, validate={f"{place}@kept": {"unique": ["code"], "min_rows": 3}})

    def published():
        return (outside.sql if place else fleet.sql)(flow.fill("SELECT * FROM @kept ORDER BY id"))

    flow.deploy()
    flow.sql("DELETE FROM @orders; INSERT INTO @orders VALUES (4, 'a')")
    assert flow.run("failed").message.endswith(": code repeats in 1 row")
    assert published() == [(1, "a"), (2, "b"), (3, "c")]
    flow.sql("INSERT INTO @orders VALUES (1, 'z')")
    flow.run()
    assert published() == [(1, "z"), (2, "b"), (3, "c"), (4, "a")]
    assert flow.run("failed", full_refresh=True).message.endswith("it has 2 rows, and min_rows is 3")


@pytest.mark.parametrize(
    ("destination", "may_repeat"),
    [
        ({"mode": "append"}, False),
        ({"where": "day = {{ run.day }}"}, True),
        ({"mode": "replace_partitions", "partition_by": ["day"]}, True),
        ({"mode": "merge", "on": "target.id = source.id"}, True),
    ],
    ids=["append", "where", "partitions", "on"],
)
def test_a_destination_is_checked_as_its_mode_would_leave_it(fleet, destination, may_repeat):
    flow = fleet.flow(
        ORDERS,
        stages=[{"name": "of_day", "sql": "SELECT id, code, day FROM @orders WHERE day = {{ run.day }}"}],
        destination={"table": "@out"} | destination,
        validate={"@out": {"unique": ["code"]}},
    ).apply()
    flow.run(day="1")
    flow.run("succeeded" if may_repeat else "failed", day="1")
    flow.sql("UPDATE @orders SET code = 'a' WHERE id = 3")
    assert flow.run("failed", day="2").message.endswith("code repeats in 1 row")
    assert flow.rows("@out") == [(1, "a", 1), (2, "b", 1)]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"@cpy": {"min_rows": 1}}, "defines no table, view or stage .*did you mean"),
        ({"@copy": {"not_null": ["amont"]}}, "there is no column amont; did you mean 'amount'"),
        ({"@copy": {"rules": ["amont > 0"]}}, 'validate.*column "amont" does not exist'),
        ({"@copy": {"rules": ["id IN (SELECT id FROM rowmill.runs)"]}}, "Rowmill's own schema"),
        ({"@copy": {"rules": ["amount < (SELECT sum FROM @total)"]}}, "in a loop"),
        ({"@copy": {"min_rows": 1}, "public.@copy": {"min_rows": 2}}, "has rules under .* already"),
    ],
)
def test_a_mistake_in_the_rules_is_refused_when_applying(fleet, rules, message):
    with pytest.raises(RowmillError, match=message):
        fleet.flow(ORDERS, sql=COPY + TOTAL, validate=rules).apply()


def test_a_source_view_reads_another_but_no_table_of_the_pipeline(fleet):
    views = """
    CREATE OR REFRESH TABLE @total AS SELECT sum(amount) FROM large;
    CREATE OR REFRESH SOURCE VIEW large AS SELECT * FROM early WHERE amount > 10;
    CREATE OR REFRESH SOURCE VIEW early AS SELECT * FROM @orders WHERE day = 1;
    """
    flow = fleet.flow(ORDERS, sql=views)
    flow.deploy()
    assert flow.rows("@total") == [(20,)]
    with pytest.raises(RowmillError, match="a source view may not read"):
        flow.edit(sql=views.replace("@orders", "@copy") + COPY).apply()


@pytest.mark.parametrize("place", ["", "depot."])
def test_a_table_runs_alone_with_what_depends_on_it(fleet, place):
    flow = fleet.flow(
        ORDERS + "; CREATE TYPE @size AS ENUM ('small', 'large')",
        sql=f"""
        CREATE OR REFRESH SOURCE VIEW fresh AS SELECT * FROM @orders;
        CREATE OR REFRESH TABLE {place}@sized AS
            SELECT amount, (CASE WHEN amount > 15 THEN 'large' ELSE 'small' END)::@size AS size FROM fresh;
        CREATE OR REFRESH TABLE @both AS
            SELECT sum(amount) AS earlier, max(size) AS size, (SELECT sum(amount) FROM fresh) AS now FROM @sized;
        CREATE OR REFRESH TABLE @growth AS SELECT now - earlier AS growth FROM @both;
        CREATE OR REFRESH TABLE @other AS SELECT sum(amount) FROM fresh
        """,
    )
    whole = flow.deploy()
    flow.sql("UPDATE @orders SET amount = amount + 1")
    run = run_tables(flow, "@both")
    assert [flow.rows(name) for name in ("@both", "@growth", "@other")] == [[(60, "large", 63)], [(3,)], [(60,)]]
    assert (step(run, flow.fill("@sized")).state, run.tables) == ("skipped", [flow.fill("@both")])
    # The other tables are no newer for it.
    assert status.status(fleet.db, flow.name).last_run.id == whole.id

    job = flow.beside("job", steps=[{"name": "part", "type": "pipeline", "pipeline": "@main", "tables": ["@other"]}])
    job.apply().run()
    assert (flow.rows("@other"), flow.rows("@growth")) == ([(63,)], [(3,)])
    assert fleet.json("run", flow.name, "--table", "fresh", "--wait")["state"] == "succeeded"
    assert flow.rows("@growth") == [(0,)]


def test_running_a_table_alone_needs_its_name_and_the_tables_that_it_reads(fleet):
    flow = fleet.flow(ORDERS, sql=COPY + TOTAL)
    flow.deploy()
    for name in "@totl", "a.b.c":
        with pytest.raises(RowmillError, match="defines no table, view or stage"):
            run_tables(flow, name)
    flow.sql("DROP TABLE @copy")
    assert "has not been published yet" in run_tables(flow, "@total", expect="failed").message
    assert flow.rows("@total") == [(60,)]
