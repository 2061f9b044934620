"""SQL pipelines that are written as CREATE OR REFRESH statements, and what a run promises of their tables."""

from datetime import date
from decimal import Decimal

import pytest

from registry.errors import RowmillError
from registry.kinds.drafts import draft_from
from registry.operations import applying, drafting, overview, removal, status, versions, waiting
from tests.harness import states, step

ORDERS = """
CREATE TABLE @orders (id int PRIMARY KEY, day date, amount numeric(10, 2));
INSERT INTO @orders VALUES (1, '2025-01-01', 10), (2, '2025-01-01', 5.5), (3, '2025-01-02', 1)
"""
REVENUE = "CREATE OR REFRESH TABLE @revenue KEY (day) AS SELECT day, sum(amount) AS total FROM @orders GROUP BY 1;"


def test_order_and_lineage_come_from_the_sql(fleet):
    flow = fleet.flow(
        ORDERS,
        files={
            "a.sql": "create or refresh table @best as select max(total) as most from @revenue -- a comment; and all",
            "b.sql": REVENUE.replace("@orders", "paid")
            + "CREATE OR REFRESH SOURCE VIEW paid AS SELECT * FROM @orders WHERE ';' <> $$;;$$",
        },
    )
    run = flow.deploy()
    assert flow.rows("@best") == [(Decimal("15.50"),)]
    assert [(each.name, each.type, each.figures.get("rows_written")) for each in run.steps] == [
        ("paid", "source view", None),
        (flow.fill("@revenue"), "table", 2),
        (flow.fill("@best"), "table", 1),
    ]
    assert (run.cause, run.started_by, run.rows_written) == ("deploy", "test", 3)
    (lineage,) = [each for each in overview.lineage(fleet.db) if each.pipeline == flow.name]
    assert (lineage.reads, len(lineage.writes)) == ([flow.fill("public.@orders")], 2)
    assert status.status(fleet.db, flow.name).last_run.id == run.id
    assert (flow.apply().applied.change, len(flow.runs)) == ("unchanged", 1)


def test_a_keyed_table_rewrites_only_what_changed(fleet):
    flow = fleet.flow(ORDERS, sql=REVENUE)
    flow.deploy()
    before = flow.sql("SELECT xmin::text FROM @revenue ORDER BY day")
    flow.sql("UPDATE @orders SET amount = 2 WHERE id = 3")
    assert flow.run().rows_written == 1
    after = flow.sql("SELECT xmin::text FROM @revenue ORDER BY day")
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)

    flow.sql("DELETE FROM @orders WHERE id = 3")
    assert flow.run().rows_written == 1
    assert flow.rows("@revenue") == [(date(2025, 1, 1), Decimal("15.50"))]


def test_siblings_see_one_snapshot_and_readers_see_the_earlier_tables(fleet):
    flow = fleet.flow(
        ORDERS,
        sql="""CREATE OR REFRESH TABLE @first AS SELECT count(*) AS n FROM @orders;
        CREATE OR REFRESH TABLE @pause AS SELECT pg_advisory_xact_lock(77)::text AS waited FROM @first;
        CREATE OR REFRESH TABLE @second AS SELECT count(*) AS n FROM @orders, @pause""",
    )
    flow.deploy()
    flow.sql("INSERT INTO @orders VALUES (4)")
    with fleet.connect() as holder:
        holder.execute("SELECT pg_advisory_xact_lock(77)")
        run_id = flow.start()
        flow.await_statement("advisory")
        flow.sql("INSERT INTO @orders VALUES (5)")
        assert flow.rows("@first") == flow.rows("@second") == [(3,)]
    flow.ended(run_id)
    assert flow.rows("@first") == flow.rows("@second")
    assert flow.rows("@first") in ([(4,)], [(5,)])


@pytest.mark.parametrize(
    ("breakage", "message"),
    [
        ("UPDATE @orders SET amount = 0 WHERE id = 3", "division by zero"),
        ("ALTER TABLE @inverse ADD CHECK (inverse < 2); UPDATE @orders SET amount = 0.1 WHERE id = 3", "check constr"),
    ],
)
def test_a_run_that_fails_halfway_publishes_nothing(fleet, breakage, message):
    flow = fleet.flow(
        ORDERS, sql=REVENUE + "CREATE OR REFRESH TABLE @inverse AS SELECT 1 / total AS inverse FROM @revenue"
    )
    flow.deploy()
    before = flow.rows("@revenue"), flow.rows("@inverse")
    flow.sql(breakage)
    run = flow.run("failed")
    assert message in run.message
    assert (states(run)[flow.fill("@inverse")], run.rows_written) == ("failed", 0)
    assert (flow.rows("@revenue"), flow.rows("@inverse")) == before
    assert status.status(fleet.db, flow.name).schedule.consecutive_failures == 1
    with pytest.raises(RowmillError, match=message):
        waiting.wait(fleet.db, flow.name, 5)


def test_views_grants_indexes_and_an_open_reader_survive_a_rebuild(fleet):
    flow = fleet.flow(ORDERS, sql="CREATE OR REFRESH TABLE @copy AS SELECT * FROM @orders")
    flow.deploy()
    flow.sql("CREATE VIEW @mine AS TABLE @copy; CREATE INDEX @by_day ON @copy (day); GRANT SELECT ON @copy TO PUBLIC")
    with fleet.connect() as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert reader.execute(flow.fill("SELECT count(*) FROM @mine")).fetchall() == [(3,)]
        flow.sql("DELETE FROM @orders WHERE id > 1")
        flow.run(full_refresh=True)
        assert reader.execute(flow.fill("SELECT count(*) FROM @mine")).fetchall() == [(3,)]
    facts = "SELECT count(*), to_regclass('@by_day') IS NOT NULL, has_table_privilege('public', '@copy', 'SELECT')"
    assert flow.sql(f"{facts} FROM @mine") == [(1, True, True)]


def test_a_new_column_is_added_and_a_lossy_change_needs_a_full_refresh(fleet):
    flow = fleet.flow(ORDERS, sql=REVENUE)
    flow.deploy()
    flow.edit(sql=REVENUE.replace("AS total", "AS total, count(*) AS orders")).deploy()
    assert flow.sql("SELECT orders FROM @revenue ORDER BY day") == [(2,), (1,)]

    run = flow.edit(sql=REVENUE.replace("sum(amount)", "sum(amount)::float8")).deploy("failed")
    for text in run.message, " ".join(flow.applied.notes):
        assert "--full-refresh: total is numeric, and would become double precision; orders would be dropped" in text
    flow.run(full_refresh=True)
    assert flow.rows("@revenue") == [(date(2025, 1, 1), 15.5), (date(2025, 1, 2), 1)]

    assert (
        "its key would change"
        in flow.edit(sql=flow.declaration["sql"].replace("(day)", "(total)")).deploy("failed").message
    )
    flow.run(full_refresh=True)
    assert flow.run().rows_written == 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("(1, 'a'), (2, 'b'), (2, 'c')", "2 rows have the same key, a duplicate: id = 2"),
        ("(NULL::int, 'a'), (NULL, 'b')", "a duplicate: id = null"),
    ],
)
def test_a_bad_key_is_shown(fleet, rows, message):
    flow = fleet.flow(sql=f"CREATE OR REFRESH TABLE @t KEY (id) AS SELECT * FROM (VALUES {rows}) v (id, name)")
    assert message in flow.deploy("failed").message


def test_a_pipeline_writes_only_its_own_tables(fleet):
    flow = fleet.flow(ORDERS + "; CREATE TABLE @revenue (day date PRIMARY KEY, total numeric, note text)", sql=REVENUE)
    flow.sql("INSERT INTO @revenue VALUES ('2025-01-01', 0, 'mine')")
    with pytest.raises(RowmillError, match=r"did not make it.*--adopt"):
        flow.apply()
    flow.deploy(adopt=True)
    assert flow.rows("@revenue")[0] == (date(2025, 1, 1), Decimal("15.50"), "mine")

    with pytest.raises(RowmillError, match=f"already written by the pipeline {flow.name}"):
        flow.beside("rival", sql=REVENUE).apply(adopt=True)
    with pytest.raises(RowmillError, match=f"the pipeline {flow.name}"):
        fleet.pipe(target=flow.fill("@revenue")).apply()

    flow.sql("DROP TABLE @revenue; CREATE TABLE @revenue AS SELECT 1 AS theirs")
    assert "did not make it" in flow.run("failed").message
    assert flow.rows("@revenue") == [(1,)]


def test_a_pipeline_made_again_finds_its_tables(fleet):
    flow = fleet.flow(ORDERS, sql=REVENUE)
    flow.deploy()
    removal.delete(fleet.db, "test", flow.name)
    assert (len(flow.rows("@revenue")), flow.deploy().rows_written) == (2, 0)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("SELECT * FROM rowmill.tokens", "Rowmill's own schema"),
        ("SELECT query_to_xml('TABLE rowmill.tokens', true, true, '')", "permission denied for schema rowmill"),
        ("SELECT set_config('role', 'none', true)", "cannot set parameter"),
        ("SELECT @wipe()", "permission denied for table"),
        ("SELECT nextval('@numbers')", "permission denied for sequence"),
        ("WITH gone AS (DELETE FROM @orders RETURNING *) SELECT * FROM gone", "changes nothing"),
        ("SELECT * INTO elsewhere FROM @orders", "a table of its own"),
        ("SELECT pg_read_file('postgresql.conf')", "permission denied for function"),
    ],
)
def test_a_pipelines_sql_can_neither_write_elsewhere_nor_read_rowmills_schema(fleet, select, message):
    tables = (
        "; CREATE SEQUENCE @numbers; CREATE FUNCTION @wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM"
        " @orders; SELECT 1'"
    )
    flow = fleet.flow(ORDERS + tables, sql=f"CREATE OR REFRESH TABLE @t AS {select}")
    try:
        found = flow.deploy("failed").message
    except RowmillError as error:
        found = str(error)
    assert message in found
    assert len(flow.rows("@orders")) == 3


@pytest.mark.system
def test_problems_come_as_file_and_line(fleet, tmp_path):
    flow = fleet.flow(ORDERS)
    (tmp_path / "models").mkdir()
    (tmp_path / "p.yaml").write_text(f"name: {flow.name}\nkind: sql\nfiles: [models]\n")

    def problem(text):
        (tmp_path / "models/a.sql").write_text(flow.fill(text), "utf-8-sig", newline="\r\n")
        return fleet.cli("apply", tmp_path / "p.yaml", code=1).stderr

    typo = "-- Money.\nCREATE OR REFRESH TABLE @t AS\nSELECT id,\n  amout\nFROM @orders"
    assert f'{tmp_path}/models/a.sql:4: column "amout" does not exist' in problem(typo)
    loop = "CREATE OR REFRESH TABLE a AS SELECT * FROM b;\nCREATE OR REFRESH TABLE b AS SELECT * FROM a"
    assert "a.sql:1: these read each other in a loop: a -> b -> a" in problem(loop)

    outline = drafting.outline(fleet.db, flow.edit(files={"a.sql": typo}).written)
    assert outline.problems == ['a.sql:4: column "amout" does not exist']
    assert [part.reads for part in outline.parts] == [[flow.fill("@orders")]]


def test_a_preview_and_a_dry_run_write_nothing(fleet):
    many = "CREATE OR REFRESH TABLE @many AS SELECT n FROM generate_series(1, 80) n;"
    flow = fleet.flow(files={"a.sql": many, "b.sql": "CREATE OR REFRESH TABLE @sum AS SELECT sum(n) FROM @many"})
    versions.save(fleet.db, "test", [draft_from(flow.written)])
    first, second = drafting.sample(fleet.db, flow.name)
    assert (len(first.rows), second.rows, second.columns) == (50, [["3240"]], {"sum": "bigint"})
    assert [each.name for each in drafting.sample(fleet.db, flow.name, only="b.sql")] == [flow.fill("@sum")]

    run = flow.run(dry_run=True)
    assert (step(run, flow.fill("@many")).figures["rows_to_write"], run.rows_written) == (80, 0)
    assert flow.sql("SELECT to_regclass('@many'), to_regclass('@sum')") == [(None, None)]
    with pytest.raises(RowmillError, match="disabled"):
        flow.start()


@pytest.mark.parametrize("full_refresh", [False, True])
def test_a_rebuild_with_equal_content_costs_an_enrichment_no_call(fleet, full_refresh):
    flow = fleet.flow(
        ORDERS, sql="CREATE OR REFRESH TABLE @notes KEY (id) AS SELECT id, 'paid ' || amount AS body FROM @orders"
    )
    pipe = fleet.pipe(columns=None, source=flow.fill("@notes"))
    applying.apply(fleet.db, "test", [pipe.draft, draft_from(flow.written)], enable=True)
    pipe.wait().assert_exact()
    assert (pipe.calls, len(pipe.written)) == (3, 3)

    flow.sql("UPDATE @orders SET amount = 7 WHERE id = 1")
    flow.run(full_refresh=full_refresh)
    pipe.wait().assert_exact()
    assert pipe.calls == 4


def test_awkward_names_and_types_work(fleet):
    select = """SELECT 1 AS "Key %s", '{"a": 1}'::json AS "select", point(1, 2) AS "a:b", ARRAY['x'] AS tags,
        NULL AS nothing"""
    flow = fleet.flow(sql=f'CREATE OR REFRESH TABLE "@Odd %(name)s" KEY ("Key %s") AS {select}')
    flow.deploy()
    assert flow.run().rows_written == 0
    assert flow.sql('TABLE "@Odd %(name)s"') == [(1, {"a": 1}, "(1,2)", ["x"], None)]


def test_a_table_built_on_one_that_keeps_rows_sees_them(fleet):
    history = REVENUE.replace("(day)", "(day) KEEP ROWS")
    flow = fleet.flow(
        ORDERS, sql=history + "CREATE OR REFRESH TABLE @days AS SELECT count(*), sum(total) FROM @revenue"
    )
    flow.deploy()
    flow.sql("DELETE FROM @orders WHERE id > 1")
    flow.run()
    assert flow.rows("@days") == flow.sql("SELECT count(*), sum(total) FROM @revenue") == [(2, 11)]
    flow.run(full_refresh=True)
    assert flow.rows("@days") == [(1, 10)]


def test_a_large_keyed_table_that_others_read_is_not_compared_pair_by_pair(fleet):
    many = "CREATE OR REFRESH TABLE @many KEY (n) KEEP ROWS AS SELECT generate_series(1, 100000) AS n;"
    flow = fleet.flow(sql=many + "CREATE OR REFRESH TABLE @count AS SELECT count(*) FROM @many")
    flow.deploy()
    assert (flow.run().rows_written, flow.rows("@count")) == (1, [(100_000,)])


def test_less_usual_selects_keep_their_meaning(fleet):
    flow = fleet.flow(
        ORDERS + "; CREATE SCHEMA @reports",
        sql="""CREATE OR REFRESH TABLE @a AS SELECT DATE {{ run.d }} + INTERVAL '{{ run.n }}' DAY AS at;
        CREATE OR REFRESH TABLE @b AS TABLE @a;
        CREATE OR REFRESH TABLE @c AS SELECT public.@a.at::date FROM public.@a WHERE inet '10.0.0.1' <<= '10.0.0.0/8';
        CREATE OR REFRESH TABLE @reports.@orders AS SELECT count(*) FROM @orders""",
    )
    flow.deploy(values={"d": "2025-01-01", "n": "2"})
    assert flow.sql("SELECT b.at::date, c.at, o.count FROM @b b, @c c, @reports.@orders o") == [
        (date(2025, 1, 3), date(2025, 1, 3), 3)
    ]
