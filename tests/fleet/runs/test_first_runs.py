"""A first run writes its rows once, in the table that it then publishes."""

import pytest

from tests.harness import until

pytestmark = pytest.mark.system

ORDERS = "CREATE TABLE @orders AS SELECT n AS id, n % 3 AS shop FROM generate_series(1, 100) n"
COPY = "CREATE OR REFRESH TABLE @copy KEY (id) AS SELECT * FROM @orders;"
LEFTOVERS = """
SELECT relname FROM pg_class c WHERE relname LIKE 'rowmill\\_new\\_%'
    OR relname LIKE '@copy' AND EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee <> relowner)
"""


def test_the_rows_are_stored_in_the_table_that_the_select_filled(new_site):
    site = new_site()
    site.start()
    # While this SELECT runs, the only table that its session has created is the one that takes its rows.
    filled = "(SELECT min(oid) FROM pg_class WHERE relname LIKE 'rowmill\\_new\\_%')"
    flow = site.flow(
        ORDERS,
        sql=COPY.replace("*", f"*, {filled} AS filled") + "CREATE OR REFRESH TABLE @n AS SELECT count(*) FROM @copy",
    )
    run = flow.deploy()
    assert flow.sql("SELECT DISTINCT filled = tableoid FROM @copy") == [(True,)]
    assert (run.rows_written, flow.rows("@n"), flow.sql(LEFTOVERS)) == (101, [(100,)], [])
    assert flow.value("SELECT contype FROM pg_constraint WHERE conrelid = '@copy'::regclass AND contype = 'p'") == "p"


def test_a_select_with_parallel_workers_keeps_them(new_site):
    site = new_site()
    database = site.value("SELECT current_database()")
    for setting in "parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size":
        site.sql(f"ALTER DATABASE {database} SET {setting} = 0")
    site.start()
    flow = site.flow(
        ORDERS + "; ANALYZE @orders",
        sql="CREATE OR REFRESH TABLE @n AS SELECT count(*), (SELECT count(*) FROM pg_class"
        " WHERE relname LIKE 'rowmill\\_new\\_%') AS future_tables FROM @orders WHERE shop < 5",
    )
    flow.deploy()
    assert flow.rows("@n") == [(100, 0)]


def test_a_failed_first_run_leaves_nothing(fleet):
    flow = fleet.flow(ORDERS, sql=COPY.replace("(id)", "(shop)"))
    assert "rows have the same key, a duplicate: shop = " in flow.deploy("failed").message
    assert (flow.value("SELECT to_regclass('@copy')"), flow.sql(LEFTOVERS)) == (None, [])


def test_a_later_select_cannot_write_to_an_earlier_table(fleet):
    flow = fleet.flow(
        ORDERS
        + """; CREATE FUNCTION @writable() RETURNS bigint LANGUAGE sql AS $$
        SELECT count(*) FROM pg_class
        WHERE (relname LIKE 'rowmill\\_new\\_%' OR relkind = 'v' AND relnamespace = pg_my_temp_schema())
        AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER') $$""",
        sql=COPY
        + "CREATE OR REFRESH SOURCE VIEW rights AS SELECT @writable() AS writable;"
        + "CREATE OR REFRESH TABLE @seen AS SELECT max(writable) AS writable FROM @copy, rights",
    )
    assert [each.name for each in flow.deploy().steps][:2] == [flow.fill("@copy"), "rights"]
    assert flow.rows("@seen") == [(0,)]


def test_an_edit_can_be_applied_during_a_first_run(fleet):
    flow = fleet.flow(ORDERS, sql=COPY.replace(";", " WHERE pg_sleep(60) IS NOT NULL")).apply()
    until(lambda: flow.runs[0].state == "running")
    flow.await_statement("PgSleep")
    flow.edit(sql=COPY).apply()
    second, first = flow.runs
    fleet.cli("runs", "cancel", first.id)
    flow.ended(second.id)
    assert flow.value("SELECT count(*) FROM @copy") == 100


def test_a_later_select_sees_a_columns_collation_in_the_first_run_too(fleet):
    flow = fleet.flow(
        """CREATE TABLE @orders AS SELECT 1 AS id, 'a'::text COLLATE "POSIX" AS shop""",
        sql=COPY + "CREATE OR REFRESH TABLE @seen AS SELECT pg_collation_for(shop) AS name FROM @copy",
    )
    flow.deploy()
    assert flow.rows("@seen") == [('"POSIX"',)]
