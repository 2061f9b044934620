"""What capture logs does not depend on the writer's session settings."""

import pytest

from tests.fleet.sql_transforms.sales import COUNT
from tests.harness import until

ODD_SETTINGS = """
SET extra_float_digits = -5; SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata';
SET IntervalStyle = sql_standard; SET bytea_output = escape; SET search_path = information_schema, public
"""
# For each type, two values that those settings would spell wrongly or alike.
VALUES = {
    "float8": ("0.1::float8 + 0.2", "0.3"),
    "float4": ("1.0000001", "1"),
    "float8[]": ("ARRAY[0.1::float8 + 0.2]", "'{0.3}'"),
    "date": ("'2024-03-04'", "'2024-04-03'"),
    "date[]": ("'{2024-03-04}'", "'{2024-03-25}'"),
    "timestamptz": ("'2024-03-04 23:00Z'", "'1901-04-03 00:00Z'"),
    "tstzrange": ("'[2024-03-04 23:00Z,)'", "'[2024-03-25 00:00Z,)'"),
    "interval": ("make_interval(days => -1, hours => -2)", "make_interval(days => -1, hours => 2)"),
    "bytea": (r"'\x00ff5c'", r"'\x5c78'"),
    "regclass": ("'information_schema.tables'", "'pg_class'"),
}


@pytest.mark.system
def test_a_rollups_keys_are_the_same_whatever_the_writer_has_set(fleet, sales):
    keys = ["k[1]" if type_.endswith("[]") else "k" for type_ in VALUES]
    rollups = [
        sales(
            columns=f"id serial PRIMARY KEY, k {type_}", group_by=[{"expression": key, "as": "key"}], measures=[COUNT]
        )
        for type_, key in zip(VALUES, keys, strict=True)
    ]
    for rollup in rollups:
        rollup.apply()
    for rollup, (one, other) in zip(rollups, VALUES.values(), strict=True):
        rollup.wait()
        with fleet.connect() as writer:
            writer.execute(ODD_SETTINGS)
            writer.execute(rollup.fill(f"INSERT INTO {{source}} (k) VALUES ({one}), ({one}), ({other})"))
            writer.execute(rollup.fill("DELETE FROM {source} WHERE id = 1"))
    for rollup, key in zip(rollups, keys, strict=True):
        rollup.wait().assert_equals("key::text, n", f"SELECT {key}::text, count(*) FROM {{source}} GROUP BY {key}")


def test_the_values_that_start_a_run_are_spelled_one_way(fleet):
    flow = fleet.flow(
        "CREATE TABLE @readings (at timestamptz)",
        sources={"readings": {"table": "@readings", "trigger_on_update": True}},
        stages=[{"name": "one", "sql": "SELECT '{{ run.at }}'::text AS at"}],
        destination={"table": "@seen", "mode": "append"},
    ).apply()
    with fleet.connect() as writer:
        writer.execute(f"{ODD_SETTINGS}; INSERT INTO {flow.fill('@readings')} VALUES ('2024-03-04 23:00Z')")
    assert until(lambda: flow.runs)[0].values == {"at": "2024-03-04T23:00:00+00:00"}


@pytest.mark.parametrize(("amount", "settings"), [("numeric", None), ("float8", ["extra_float_digits=1"])])
def test_a_write_pays_only_for_the_settings_that_its_columns_need(sales, amount, settings):
    rollup = sales(columns=f"id int PRIMARY KEY, shop text, amount {amount}, at timestamptz, other interval").run()
    functions = "SELECT tgfoid FROM pg_trigger WHERE tgrelid = '{source}'::regclass"
    assert rollup.sql(f"SELECT DISTINCT proconfig FROM pg_proc WHERE oid IN ({functions})") == [(settings,)]
