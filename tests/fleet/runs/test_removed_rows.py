"""Which rows a run removes from its table, which declarations are refused for it, and how removals are reported."""

import pytest

from registry.errors import RowmillError
from registry.kinds.drafts import draft_from
from registry.operations import applying, diffing, status
from tests.harness import step, until

PURCHASES = """
CREATE TABLE @purchases (id int PRIMARY KEY, customer text, day text, amount int);
INSERT INTO @purchases VALUES (1, 'ann', 'mon', 10), (2, 'bob', 'mon', 20), (3, 'cy', 'tue', 30)
"""
TOTALS = "SELECT customer, sum(amount) AS total FROM @purchases GROUP BY 1"
REVENUE = f"CREATE OR REFRESH TABLE @revenue KEY (customer) AS {TOTALS};"
HISTORY = REVENUE.replace(") AS", ") KEEP ROWS AS", 1)
GRAND_TOTAL = "CREATE OR REFRESH TABLE @grand AS SELECT sum(total)::int FROM @revenue"
OF_A_DAY = "SELECT * FROM @purchases WHERE day = {{ run.day }}"
PRIMARY_KEYS = "SELECT count(*) FROM pg_constraint WHERE conrelid = '@revenue'::regclass AND contype = 'p'"


def staged(sql, **destination):
    return {"stages": [{"name": "rows", "sql": sql}], "destination": {"table": "@revenue"} | destination}


def test_a_keyed_table_equals_its_select_and_so_does_what_is_built_on_it(fleet):
    flow = fleet.flow(PURCHASES, sql=REVENUE + GRAND_TOTAL)
    flow.deploy()
    flow.sql("DELETE FROM @purchases WHERE id > 1")
    flow.run()
    assert (flow.rows("@revenue"), flow.rows("@grand")) == ([("ann", 10)], [(10,)])


def test_a_removed_row_leaves_an_enrichment_downstream(fleet):
    flow = fleet.flow(
        PURCHASES, sql="CREATE OR REFRESH TABLE @notes KEY (id) AS SELECT id, customer AS body FROM @purchases"
    )
    pipe = fleet.pipe(columns=None, source=flow.fill("@notes"))
    applying.apply(fleet.db, "test", [pipe.draft, draft_from(flow.written)], enable=True)
    pipe.wait()
    flow.sql("DELETE FROM @purchases WHERE id > 1")
    flow.run()
    assert pipe.wait().written == {1: "ann"}

    # An enrichment needs its source's primary key, so it waits while a key is NULL.
    flow.edit(sql=flow.declaration["sql"].replace("SELECT id", "SELECT nullif(id, 0) AS id")).deploy()
    flow.sql("INSERT INTO @purchases VALUES (0, 'nobody'), (4, 'di')")
    flow.run()
    until(lambda: "primary key" in (status.status(fleet.db, pipe.name).reason or ""))
    flow.sql("DELETE FROM @purchases WHERE id = 0")
    flow.run()
    until(lambda: pipe.written == {1: "ann", 4: "di"})


@pytest.mark.parametrize(
    ("keeping", "removing"),
    [
        ({"sql": HISTORY}, {"sql": REVENUE}),
        (staged(TOTALS, mode="merge", key="customer"), staged(TOTALS, key="customer")),
    ],
    ids=["statements", "stages"],
)
def test_ceasing_to_keep_rows_shows_them_and_needs_allow_delete(fleet, keeping, removing):
    flow = fleet.flow(PURCHASES, **keeping)
    flow.deploy()
    flow.sql("DELETE FROM @purchases WHERE id > 1")
    flow.run()
    flow.edit(**removing)
    assert diffing.diff(fleet.db, [draft_from(flow.written)]).pipelines[0].removed == 2
    with pytest.raises(RowmillError, match=r'removes 2 rows .*customer = "bob"; customer = "cy".*--allow-delete'):
        flow.apply()
    flow.run()
    assert len(flow.rows("@revenue")) == 3

    flow.deploy(allow_delete=True)
    assert flow.rows("@revenue") == [("ann", 10)]
    flow.sql("DELETE FROM @purchases")
    assert flow.edit(description="Later edits need no flag").apply().applied.change == "changed"


def test_adopting_a_table_does_not_remove_its_rows_unasked(fleet):
    flow = fleet.flow(f"{PURCHASES}; CREATE TABLE @revenue AS SELECT 'old' AS customer, 1 AS total", sql=REVENUE)
    with pytest.raises(RowmillError, match="--adopt"):
        flow.apply()
    with pytest.raises(RowmillError, match=r"removes 1 row .*KEEP ROWS.*--allow-delete"):
        flow.apply(adopt=True)
    flow.edit(sql=HISTORY).deploy(adopt=True)
    assert len(flow.rows("@revenue")) == 4


@pytest.mark.parametrize("sql", [REVENUE, HISTORY], ids=["key", "keep rows"])
@pytest.mark.parametrize("is_null_at_first", [True, False])
def test_null_in_a_key_is_a_value(fleet, sql, is_null_at_first):
    flow = fleet.flow(PURCHASES, sql=sql + GRAND_TOTAL)
    if not is_null_at_first:
        flow.deploy()
        assert flow.value(PRIMARY_KEYS) == 1
    flow.sql("INSERT INTO @purchases VALUES (4, NULL, 'tue', 1), (5, NULL, 'tue', 2)")
    flow.deploy() if is_null_at_first else flow.run()
    flow.sql("UPDATE @purchases SET amount = 5 WHERE id = 5")
    assert step(flow.run(), flow.fill("@revenue")).figures["rows_written"] == 1
    assert (flow.rows("@revenue"), flow.rows("@grand")) == (flow.sql(f"{TOTALS} ORDER BY 1"), [(66,)])

    flow.sql("DELETE FROM @purchases WHERE customer IS NULL")
    flow.run()
    assert flow.rows("@grand") == flow.sql("SELECT sum(total) FROM @revenue") == [(66 if sql == HISTORY else 60,)]
    flow.run(full_refresh=True)
    assert flow.value(PRIMARY_KEYS) == 1


def test_null_differs_from_an_empty_array_in_a_key_of_several_columns(fleet):
    rows = "(VALUES (1, NULL::int[], 'a'), (1, '{}', 'b'), (NULL, NULL, 'c')) v (n, tags, name)"
    flow = fleet.flow(sql=f"CREATE OR REFRESH TABLE @t KEY (n, tags) AS SELECT * FROM {rows}")
    flow.deploy()
    assert (flow.run().rows_written, len(flow.rows("@t"))) == (0, 3)


ON_UPDATE = {"sources": {"p": {"table": "@purchases", "trigger_on_update": True}}}
NEW_ROWS = [
    {"name": "read", "type": "read", "table": "@purchases"},
    {"name": "new", "type": "new_rows", "input": "read"},
    {"name": "shaped", "type": "query", "input": "new", "sql": "SELECT * FROM data"},
]
BY_DAY = {"name": "keep", "type": "replace_partitions", "input": "shaped", "table": "@kept", "partition_by": "day"}
OVERWRITE = {"name": "out", "type": "write", "input": "new", "connection": "depot", "table": "t", "mode": "overwrite"}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (staged(OF_A_DAY, partition_by="day"), r"destination\.mode: .*run\.day.*mode: replace_partitions"),
        (staged(OF_A_DAY, partition_by="day", mode="overwrite"), "mode: replace_partitions"),
        (staged(OF_A_DAY.replace("run.day", "fn.today()"), partition_by="day"), r"fn\.today.*replace_partitions"),
        (staged(OF_A_DAY, key="id"), "mode: merge"),
        (staged(OF_A_DAY) | ON_UPDATE, r"where: day = \{\{ run\.day \}\}"),
        ({"sql": f"CREATE OR REFRESH TABLE @t KEY (id) AS {OF_A_DAY}"}, r"run\.day.*KEEP ROWS"),
        (
            {"sql": f"CREATE OR REFRESH SOURCE VIEW v AS {OF_A_DAY}; CREATE OR REFRESH TABLE @t KEY (id) AS TABLE v"},
            r"run\.day.*KEEP ROWS",
        ),
        ({"sql": f"CREATE OR REFRESH TABLE @t AS {OF_A_DAY}", "trigger": "change"}, r"run\.day.*KEEP ROWS"),
        (
            {"sql": "CREATE OR REFRESH TABLE public.@t KEY (id) AS SELECT max(id) + 1 AS id FROM @t"},
            "reads its own rows.*KEEP ROWS",
        ),
        ({"sql": "CREATE OR REFRESH TABLE @t KEEP ROWS AS SELECT 1"}, "KEEP ROWS needs a KEY"),
        ({"steps": [*NEW_ROWS, BY_DAY]}, r"steps\[3\].*new gives only.*type: upsert"),
        ({"steps": [*NEW_ROWS, OVERWRITE]}, r"steps\[3\].*new gives only.*mode: merge"),
    ],
)
def test_a_write_that_would_delete_what_earlier_runs_gave_is_refused(fleet, members, message):
    with pytest.raises(RowmillError, match=message):
        fleet.flow(PURCHASES, **members).apply()


@pytest.mark.parametrize(
    ("members", "rows"),
    [
        (staged(OF_A_DAY, partition_by="day", mode="replace_partitions"), 3),
        (staged(OF_A_DAY, partition_by="day", where="true"), 1),
        ({"sql": f"CREATE OR REFRESH TABLE @revenue KEY (id) KEEP ROWS AS {OF_A_DAY}"}, 3),
        (
            {
                "sql": f"CREATE OR REFRESH TABLE @days KEY (id) KEEP ROWS AS {OF_A_DAY};"
                " CREATE OR REFRESH TABLE @revenue KEY (id) AS TABLE @days"
            },
            3,
        ),
    ],
)
def test_the_fixes_that_a_refusal_names_work(fleet, members, rows):
    flow = fleet.flow(PURCHASES, **members)
    flow.deploy(values={"day": "mon"})
    flow.run(day="tue")
    assert len(flow.rows("@revenue")) == rows


@pytest.mark.parametrize(
    ("destination", "stored", "removed", "written"),
    [
        ({}, 1, 3, 3),
        ({"key": "id"}, 0, 2, 2),
        ({"where": "day = 'mon'"}, 1, 2, 2),
        ({"mode": "replace_partitions", "partition_by": "day"}, 1, 2, 2),
        ({"mode": "replace_partitions", "partition_by": "day", "key": "id"}, 0, 1, 1),
        ({"mode": "merge", "key": "id"}, 0, 0, 0),
    ],
)
def test_a_dry_run_and_a_run_report_the_rows_that_they_remove(fleet, destination, stored, removed, written):
    flow = fleet.flow(
        PURCHASES, **staged(f"SELECT * FROM @purchases WHERE {destination.get('where', 'true')}", **destination)
    )
    flow.deploy()
    flow.sql("DELETE FROM @purchases WHERE id > 1")
    dry, real = step(flow.run(dry_run=True), "rows"), step(flow.run(), "rows")
    assert (dry.figures["rows_to_write"], real.figures["rows_written"]) == (written, written)
    assert (dry.figures["rows_to_remove"], real.figures["rows_removed"]) == (removed, removed)
    assert f"would insert, change or remove {written} row" in dry.log[-1]
    assert real.log[-1].endswith(f": {stored} inserted or changed, {removed} removed")


def test_a_jobs_step_reports_the_rows_that_it_removes(fleet):
    flow = fleet.flow(PURCHASES, steps=[NEW_ROWS[0], BY_DAY | {"input": "read"}]).apply()
    flow.run()
    flow.sql("DELETE FROM @purchases WHERE id > 1")
    keep = step(flow.run(), "keep")
    assert keep.figures["rows_removed"] == 2
    assert keep.log[-1].endswith("2 rows: 1 inserted or changed, 2 removed")
