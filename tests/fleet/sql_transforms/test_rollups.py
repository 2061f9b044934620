"""A rollup equals a fresh GROUP BY, whatever happened to its source."""

import pytest

from registry.deployment import drift
from registry.errors import RowmillError
from registry.operations import control
from registry.operations.preview import preview
from registry.operations.verify import verify
from tests.fleet.sql_transforms.sales import COUNT, DAY, MAX, SUM
from tests.harness import until

BY_DAY = "SELECT at::date, shop, {} FROM {{source}} GROUP BY 1, 2"
TOTALS = ("day, shop, n, total", BY_DAY.format("count(*), sum(amount)"))
WITH_MAX = ("day, shop, n, total, most", BY_DAY.format("count(*), sum(amount), max(amount)"))
EITHER_WAY = pytest.mark.parametrize(
    ("measures", "expected"), [([COUNT, SUM], TOTALS), ([COUNT, SUM, MAX], WITH_MAX)], ids=["deltas", "recomputed"]
)


@EITHER_WAY
@pytest.mark.parametrize("index", [None, "at", "shop, at"])
def test_late_rows_moves_and_deletes(sales, measures, expected, index):
    rollup = sales(300, measures=measures)
    if index:
        rollup.sql(f"CREATE INDEX ON {{source}} ({index})")
    rollup.run().assert_equals(*expected)
    for statement in (
        "INSERT INTO {source} VALUES (1000, 'shop 1', 'sale', 5, 1, '2024-02-27'), (1001, NULL, NULL,"
        " NULL, NULL, NULL)",
        "UPDATE {source} SET shop = CASE WHEN shop IS NULL THEN 'shop 9' END, at = at + interval '1 day' WHERE id < 20",
        "DELETE FROM {source} WHERE id >= 1000 OR amount = (SELECT max(amount) FROM {source})",
        "UPDATE {source} SET amount = NULL WHERE shop = 'shop 2'",
        "TRUNCATE {source}; INSERT INTO {source} VALUES (1, 'shop 1', 'sale', 5, 1, now())",
    ):
        rollup.sql(statement)
        rollup.wait().assert_equals(*expected)


@EITHER_WAY
def test_one_late_row_rewrites_one_target_row(sales, measures, expected):
    rollup = sales(measures=measures)
    rollup.sql(
        "INSERT INTO {source} (id, shop, amount, at) SELECT n, mod(n, 100), 1, date '2024-01-01' + n /"
        " 100 FROM generate_series(0, 8999) n"
    )
    rollup.run()
    before = rollup.value("SELECT max(_written_at) FROM {target}")
    rollup.sql("INSERT INTO {source} VALUES (-1, '7', 'sale', 2, 1, '2024-01-20'); UPDATE {source} SET kind = 'unread'")
    rollup.wait().assert_equals(*expected)
    assert rollup.value("SELECT count(*) FROM {target} WHERE _written_at > %s", before) == 1


@pytest.mark.system
def test_conditional_and_distinct_measures(sales):
    refund = "kind = 'refund' AND customer = 1"
    measures = [
        {"name": "refunds", "function": "count", "where": refund},
        {"name": "refunded", "function": "sum", "column": "amount", "where": refund},
        {"name": "priced", "function": "count", "column": "amount", "where": refund},
        {"name": "amount", "function": "avg"},
    ]
    only = f"FILTER (WHERE {refund})"
    values = (
        f"nullif(count(*) {only}, 0), sum(amount) {only}, count(amount) {only} + 0 * nullif(count(*) {only},"
        " 0), avg(amount)"
    )
    rollup = sales(300, measures=measures).run()
    rollup.sql("UPDATE {source} SET amount = NULL WHERE id < 150; DELETE FROM {source} WHERE mod(id, 5) = 0")
    rollup.wait().assert_equals("day, shop, refunds, refunded, priced, amount", BY_DAY.format(values))
    assert rollup.value("SELECT count(*) FROM {target} WHERE refunds IS NULL") > 0

    others = [
        {"name": "customers", "function": "count", "column": "customer", "distinct": True},
        {"name": "kinds", "function": "array_agg", "column": "kind"},
        {"name": "spread", "function": "stddev_pop", "column": "amount"},
    ]
    rollup.edit(measures=others).run().insert(20)
    values = "count(DISTINCT customer), array_agg(kind ORDER BY kind), stddev_pop(amount)"
    rollup.wait().assert_equals("day, shop, customers, kinds, spread", BY_DAY.format(values))


@pytest.mark.parametrize("period", ["hour", "day", "week", "month"])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Asia/Kathmandu"])
def test_periods_in_time_zones_whatever_the_writers_own(fleet, sales, period, zone):
    rollup = sales(140, group_by=[{"column": "at", "period": period, "timezone": zone}], measures=[MAX])
    rollup.sql("CREATE INDEX ON {source} (at)")
    rollup.run()
    with fleet.connect() as app:
        app.execute("SET TimeZone = 'Pacific/Auckland'; SET DateStyle = 'SQL, DMY'")
        app.execute(rollup.fill("UPDATE {source} SET amount = amount + id, at = at + interval '47 minutes'"))
    bucket = (
        f"date_trunc('hour', at, '{zone}')"
        if period == "hour"
        else f"date_trunc('{period}', at AT TIME ZONE '{zone}')::date"
    )
    rollup.wait().assert_equals("at, most", f"SELECT {bucket}, max(amount) FROM {{source}} GROUP BY 1")


def test_a_nan_comes_and_goes(sales):
    rollup = sales(50).run()
    for amount in "'NaN'", 3:
        rollup.sql(f"UPDATE {{source}} SET amount = {amount} WHERE id = 1")
        rollup.wait().assert_equals(*TOTALS)
    rollup.sql("UPDATE {source} SET amount = 'NaN' WHERE id = 2; DELETE FROM {source} WHERE id = 2")
    rollup.wait().assert_equals(*TOTALS)


def test_a_row_that_changes_during_the_first_load_or_a_repair_is_counted_once(fleet, sales):
    rollup = sales(100)
    rollup.apply(enable=False)
    # This installs the triggers, which must lock the target too.
    fleet.sql("UPDATE rowmill.pipelines SET started_at = now() WHERE name = %s", rollup.name)
    drift.follow(rollup.db, fleet.value("SELECT id FROM rowmill.pipelines WHERE name = %s", rollup.name))

    def amid(start):
        with fleet.connect() as slow, fleet.connect() as blocker:
            # The refresh takes its snapshot, and then waits here to write.
            blocker.execute(rollup.fill("LOCK {target} IN SHARE MODE"))
            start()
            slow.execute(rollup.fill("UPDATE {source} SET amount = amount + 1 WHERE id < 10"))
            until(
                lambda: rollup.value(
                    "SELECT count(*) FROM pg_locks WHERE relation = '{target}'::regclass AND NOT granted"
                )
            )
            rollup.insert(5)
            blocker.commit()
            rollup.wait()
        rollup.wait().assert_equals(*TOTALS)

    amid(lambda: control.enable(rollup.db, "test", rollup.name))
    rollup.sql(
        "SET LOCAL session_replication_role = replica;"
        " UPDATE {target} SET n = n + 1 WHERE shop = 'shop 1'; DELETE FROM {target} WHERE shop = 'shop 2'"
    )
    rollup.sql("INSERT INTO {target} (day, shop, _generation) VALUES ('2000-01-01', 'none', 1)")
    found = fleet.json("verify", rollup.name, code=1)
    assert min(found["missing"], found["extra"], found["different"]) > 0
    amid(lambda: verify(rollup.db, "test", rollup.name, repair=True))


@pytest.mark.parametrize("measures", [[COUNT, SUM], [COUNT, SUM, MAX]], ids=["deltas", "recomputed"])
def test_history_stays_when_old_rows_are_purged(sales, measures):
    rollup = sales(200, measures=measures, on_source_delete="keep").run()
    columns, query = WITH_MAX if MAX in measures else TOTALS
    everything = query.replace("{source}", "{source}_ever")
    rollup.sql("CREATE TABLE {source}_ever AS TABLE {source}")
    rollup.sql("DELETE FROM {source} WHERE at < '2024-03-30 12:00Z'")
    rollup.wait().assert_equals(columns, everything)

    for table in "{source}", "{source}_ever":
        rollup.sql(f"INSERT INTO {table} VALUES (999, 'shop 1', 'sale', 0.5, 1, '2024-03-28 09:00Z')")
        rollup.sql(f"UPDATE {table} SET amount = 1 WHERE at >= '2024-03-30 12:00Z'")
    rollup.wait().assert_equals(columns, everything)
    rollup.sql("TRUNCATE {source}")
    rollup.wait().assert_equals(columns, everything)

    with pytest.raises(RowmillError, match="--allow-delete"):
        rollup.edit(filter="kind = 'sale'").apply()
    rollup.apply(allow_delete=True)
    assert rollup.wait().sql("SELECT n FROM {target}") == []


@pytest.mark.system
def test_a_changed_declaration_rebuilds_unseen_and_the_targets_belongings_survive(fleet, sales):
    rollup = sales(200, group_by=["kind"])
    rollup.sql("ALTER TABLE {source} ALTER kind SET NOT NULL")
    rollup.run()
    rollup.sql("CREATE VIEW {target}_view AS SELECT n FROM {target}; CREATE INDEX {target}_mine ON {target} (n)")
    rollup.sql("GRANT SELECT ON {target} TO PUBLIC")
    for keys, selected in (["kind", "shop"], "kind, shop"), (["shop"], "shop"), (["kind"], "kind"):
        rollup.edit(group_by=keys, measures=[COUNT, MAX]).apply()
        while not rollup.is_at_rest():
            assert rollup.value("SELECT sum(n) FROM {target}_view") == 200
        rollup.sql("UPDATE {source} SET amount = amount + 1")
        rollup.wait().assert_equals(
            f"{selected}, n, most", f"SELECT {selected}, count(*), max(amount) FROM {{source}} GROUP BY {selected}"
        )
    assert rollup.value(
        "SELECT to_regclass('{target}_mine') IS NOT NULL AND has_table_privilege('public', '{target}', 'SELECT')"
    )


def test_keys_come_from_an_existing_target_whose_types_are_kept(sales):
    rollup = sales(100, group_by=None, filter="shop IS NOT NULL")
    rollup.sql(
        "CREATE TABLE {target} (shop varchar(20), customer bigint, n int NOT NULL, total float8,"
        " PRIMARY KEY (shop, customer))"
    )
    rollup.run().insert(30)
    query = "SELECT shop, customer, count(*), sum(amount)::float8 FROM {source} WHERE shop IS NOT NULL GROUP BY 1, 2"
    rollup.wait().assert_equals("shop::text, customer, n, total", query)
    with pytest.raises(RowmillError, match="must be those of a primary key"):
        rollup.edit(group_by=["shop"]).apply()


@pytest.mark.parametrize("extra", ["sum(amount) / nullif(count(amount), 0)", "string_agg(kind, ',' ORDER BY id)"])
def test_sql_mode_with_expression_keys_and_measures(sales, extra):
    select = (
        "SELECT date_trunc('week', x.at) AS week, upper(coalesce(shop, '%')), count(*) FILTER (WHERE"
        f" kind = 'none'), {extra}"
        " FROM {source} x WHERE customer <> 3 GROUP BY week, 2"
    )
    rollup = sales(200, source=None, group_by=None, measures=None)
    rollup.edit(sql=rollup.fill(f"INSERT INTO {{target}} (week, shop, nones, extra) {select}")).run()
    rollup.sql("UPDATE {source} SET customer = 3 WHERE id < 30; DELETE FROM {source} WHERE id > 180")
    rollup.wait().assert_equals("week, shop, nones, extra", select)


def test_a_row_that_breaks_it_pauses_it_until_it_is_mended(sales):
    rollup = sales(20, group_by=[{"expression": "100 / (customer + 1)", "as": "band"}]).run()
    rollup.sql("UPDATE {source} SET customer = -1 WHERE id = 1")
    with pytest.raises(RowmillError, match="paused: division by zero"):
        rollup.wait()
    rollup.sql("UPDATE {source} SET customer = 50 WHERE id = 1")
    rollup.wait().assert_equals(
        "band, n, total", "SELECT 100 / (customer + 1), count(*), sum(amount) FROM {source} GROUP BY 1"
    )


def test_a_column_renamed_and_renamed_back_loses_nothing(sales):
    rollup = sales(20).run()
    rollup.sql(
        "ALTER TABLE {source} RENAME amount TO a; UPDATE {source} SET a = a + 1;"
        " ALTER TABLE {source} RENAME a TO amount"
    )
    rollup.wait().assert_equals(*TOTALS)


def test_a_json_column_can_never_fail_the_applications_write(sales):
    rollup = sales(
        columns="id int PRIMARY KEY, doc json",
        group_by=[{"expression": "length(doc::text)", "as": "size"}],
        measures=[COUNT],
    ).run()
    rollup.sql(r"""INSERT INTO {source} VALUES (1, '"\u0000"'), (2, 'null'), (3, NULL)""")
    rollup.wait().assert_equals("size, n", "SELECT length(doc::text), count(*) FROM {source} GROUP BY 1")


@pytest.mark.system
def test_a_schedule_a_keyless_source_preview_and_advice(fleet, sales):
    columns = "id bigint, shop text, kind text, amount numeric, customer int, at timestamptz"
    rollup = sales(
        400, columns=columns, measures=[COUNT, SUM, MAX], trigger={"kind": "schedule", "cron": "0 0 0 29 2 *"}
    )
    (advice,) = rollup.apply().notes
    assert advice.endswith('("shop", "at")')
    rollup.wait().insert(10)
    assert rollup.value("SELECT sum(n) FROM {target}") == 400
    assert verify(rollup.db, "test", rollup.name).differences == 0, "changes that are not due yet are no differences"
    fleet.cli("scan", rollup.name)
    rollup.assert_equals(*WITH_MAX)

    found = preview(rollup.db, rollup.name)
    assert (len(found.rows), found.groups) == (20, len(rollup.sql(found.statement)))
    assert [column.role for column in found.columns] == ["key"] * 2 + ["measure"] * 3
    assert f"20 of {found.groups} groups" in fleet.cli("preview", rollup.name).stdout


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("FROM {source} FULL JOIN other USING (id) GROUP BY 1", r"FULL JOIN is not supported \(line 2, column \d+"),
        ("FROM {source} NATURAL JOIN other GROUP BY 1", "NATURAL JOIN is not"),
        ("FROM {source}, LATERAL unnest(ARRAY[1]) GROUP BY 1", "LATERAL is not"),
        ("FROM {source}, unnest(ARRAY[1]) GROUP BY 1", "only the name of a table is supported"),
        ("FROM {source} GROUP BY 1\n  ORDER BY 2 LIMIT 1", r"LIMIT is not supported \(line 3, column 14"),
        ("FROM {source} WHERE id IN (SELECT 1) GROUP BY 1", "a subquery is not"),
        ("FROM {source} GROUP BY 1 HAVING count(*) > (SELECT 1)", "a subquery is not"),
        ("FROM {source} GROUP BY 1 HAVING count(*)", "argument of HAVING must be type boolean"),
        ("FROM {source} GROUP BY 1 HAVING amount > 1", "must appear in the GROUP BY"),
        ("FROM {source} GROUP BY 1 HAVING count(*) > random()", "may not call random"),
        ("FROM {source} GROUP BY ROLLUP (shop)", "ROLLUP is not"),
        ("FROM {source} GROUP BY 1 ON CONFLICT DO NOTHING", "ON CONFLICT is not"),
        ("FROM {source} GROUP BY 1; DROP TABLE {source}", "should be one INSERT"),
        ("FROM {source}", "must appear in the GROUP BY"),
        ("FROM {source} WHERE pg_sleep(1) IS NULL GROUP BY 1", "may not call pg_sleep"),
    ],
)
def test_unsupported_statements_are_refused_by_name_and_position(sales, tail, message):
    rollup = sales(group_by=None, measures=None)
    with pytest.raises(RowmillError, match=message):
        rollup.edit(sql=rollup.fill(f"INSERT INTO {{target}} (shop, n)\nSELECT shop, count(*) {tail}")).apply()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"measures": [{"name": "n", "function": "summ", "column": "amount"}]}, "did you mean 'sum'"),
        ({"measures": [{"name": "n", "function": "pg_sleep", "column": "amount"}]}, "not an aggregate"),
        ({"measures": [{"name": "n", "function": "sum", "column": "shop"}]}, r"sum\(text\) does not exist"),
        ({"measures": [{"name": "n", "function": "count", "distinct": True}]}, "distinct: needs a column"),
        ({"measures": [{"name": "n", "expression": "amount"}]}, "must appear in the GROUP BY"),
        ({"measures": [{"name": "shop", "function": "count"}]}, "written twice"),
        ({"group_by": [{"column": "shop", "period": "day"}]}, "needs a date or a timestamp"),
        ({"group_by": [DAY | {"timezone": "Berlin"}]}, "Berlin"),
        ({"group_by": [{"expression": "generate_series(1, customer)", "as": "n2"}]}, "set-returning"),
        ({"group_by": None}, r"group_by: is required.*group_by: \[\]"),
        ({"having": "totl > 1"}, "having: .* has no column 'totl'"),
        ({"trigger": {"kind": "change", "settle": "5s"}}, "settle: has no meaning for kind: aggregate"),
        ({"trigger": None}, "needs a cron"),
        ({"budget": {"calls": 1}}, "no meaning for kind: aggregate"),
    ],
)
def test_a_bad_form_is_refused_by_its_cause(sales, members, message):
    with pytest.raises(RowmillError, match=message):
        sales(**members).apply()


@pytest.mark.parametrize(
    "select",
    [
        "date_trunc('day', at)::date, count(*) FROM {source} GROUP BY date_trunc('day', at)",
        "coalesce(shop, 'none'), count(o.*) FROM {source} o GROUP BY (coalesce(shop, 'none'))",
        "'all'::text, percentile_cont(0.5) WITHIN GROUP (ORDER BY amount) FROM {source} GROUP BY 1",
        "date_bin('15 minutes', at, '2024-01-01'), (array_agg(kind ORDER BY id DESC))[1] FROM {source} GROUP BY 1",
    ],
)
def test_statements_as_people_write_them(sales, select):
    rollup = sales(30, group_by=None, measures=None)
    rollup.edit(sql=rollup.fill(f"INSERT INTO {{target}} (k, v) SELECT {select}")).run().insert(10)
    rollup.wait().assert_equals("k, v", f"SELECT {select}")


def test_a_column_never_begins_to_round(sales):
    rollup = sales(20, group_by=[{"column": "customer", "as": "k"}], measures=[COUNT]).run()
    # PostgreSQL refuses to widen the columns that a view uses.
    rollup.sql("CREATE VIEW {target}_view AS TABLE {target}")
    rollup.sql("ALTER TABLE {source} ALTER customer TYPE numeric; UPDATE {source} SET customer = id / 4.0")
    with pytest.raises(RowmillError, match=r"held.*'k' is integer, and its values are now numeric"):
        rollup.wait()
    with pytest.raises(RowmillError, match="'n' is bigint, and its values are now numeric"):
        rollup.edit(measures=[{"name": "n", "function": "avg", "column": "amount"}]).apply()

    rollup.sql("DROP VIEW {target}_view")
    rollup.wait().assert_equals("k, n", "SELECT customer, count(*) FROM {source} GROUP BY 1")
    rollup.run().assert_equals("k, n", "SELECT customer, avg(amount) FROM {source} GROUP BY 1")


def test_a_key_may_become_nullable(fleet, sales):
    rollup = sales(columns=None, group_by=["class"], measures=[COUNT, MAX | {"column": "id"}])
    rollup.sql(
        "CREATE TYPE character_{source} AS ENUM ('a');"
        " CREATE TABLE {source} (id int, class character_{source} NOT NULL)"
    )
    rollup.run().sql("ALTER TABLE {source} ALTER class DROP NOT NULL; INSERT INTO {source} VALUES (1, NULL), (2, 'a')")
    rollup.wait().assert_equals("class, n", "SELECT class::text, count(*) FROM {source} GROUP BY 1")
