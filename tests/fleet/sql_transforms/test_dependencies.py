"""A pipeline follows changes to the functions, operators, types, collations and views that it depends on."""

import pytest

from registry.operations.verify import verify
from tests.fleet.sql_transforms.sales import COUNT
from tests.harness import until


@pytest.fixture
def schema(fleet):
    """A schema for one test's objects."""
    name = f"{fleet.pipe(columns=None).name}_objects"
    fleet.sql(f"CREATE SCHEMA {name}")
    return name


def function(signature, body, returns="int"):
    return f"CREATE OR REPLACE FUNCTION {signature} RETURNS {returns} IMMUTABLE {body}"


CALLERS = {
    "directly": ("", "{s}.bucket(customer)"),
    "standard body": (function("{s}.caller(n int)", "RETURN {s}.bucket(n)"), "{s}.caller(customer)"),
    "string body": (
        function("{s}.caller(n int)", "LANGUAGE plpgsql AS 'BEGIN RETURN {s}.Bucket (n); END'"),
        "{s}.caller(customer)",
    ),
    "operator": (
        function("{s}.caller(n int, m int)", "RETURN {s}.bucket(n) + m")
        + "; CREATE OPERATOR {s}.+ (FUNCTION = {s}.caller, LEFTARG = int, RIGHTARG = int)",
        "customer OPERATOR({s}.+) 0",
    ),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_a_rollup_follows_a_replaced_function_in_its_key(fleet, sales, schema, caller):
    setup, expression = (text.format(s=schema) for text in CALLERS[caller])
    fleet.sql(function(f"{schema}.bucket(n int)", "RETURN mod(n, 2)") + ";" + setup)
    rollup = sales(20, group_by=[{"expression": expression, "as": "bucket"}], measures=[COUNT]).run()

    fleet.sql(function(f"{schema}.bucket(n int)", "RETURN mod(n, 3)"))
    rollup.wait().assert_equals("bucket, n", "SELECT mod(customer, 3), count(*) FROM {source} GROUP BY 1")


def test_a_measure_follows_a_function_that_is_dropped_and_made_again(fleet, sales, schema):
    fleet.sql(function(f"{schema}.weight(n int)", "RETURN n"))
    measure = {"name": "total", "expression": f"sum({schema}.weight(customer))"}
    rollup = sales(20, group_by=["kind"], measures=[measure]).run()

    fleet.sql(f"DROP FUNCTION {schema}.weight")
    assert "does not exist" in until(lambda: rollup.status.reason)
    fleet.sql(function(f"{schema}.weight(n int)", "RETURN 2 * n"))
    until(lambda: rollup.status.status == "running")
    rollup.wait().assert_equals("kind, total", "SELECT kind, sum(2 * customer) FROM {source} GROUP BY 1")


def test_a_function_that_stops_being_immutable_holds_the_pipeline(fleet, schema):
    fleet.sql(function(f"{schema}.doubled(n bigint)", "RETURN 2 * n"))
    outputs = [{"column": "echo", "expression": f"{schema}.doubled(id)"}]
    pipe = fleet.pipe(3, transform={"type": "sql", "model": None, "prompt": None, "outputs": outputs}).run()

    fleet.sql(f"ALTER FUNCTION {schema}.doubled STABLE")
    assert "may not call doubled()" in until(lambda: pipe.status.reason)
    fleet.sql(function(f"{schema}.doubled(n bigint)", "RETURN 3 * n"))
    until(lambda: pipe.status.status == "running")
    pipe.wait().assert_exact(echo="3 * id")


def test_a_model_pays_only_for_the_rows_that_a_replaced_filter_lets_in(fleet, schema):
    fleet.sql(function(f"{schema}.is_wanted(n bigint)", "RETURN n <= 4", "boolean"))
    pipe = fleet.pipe(10, filter=f"{schema}.is_wanted(id)").run()

    fleet.sql(function(f"{schema}.is_wanted(n bigint)", "RETURN n BETWEEN 2 AND 6", "boolean"))
    pipe.wait().assert_exact("id BETWEEN 2 AND 6")
    assert pipe.calls == 6


def test_a_group_becomes_ready_when_its_replaced_signal_holds(fleet, schema):
    fleet.sql(function(f"{schema}.is_last(body text)", "RETURN false", "boolean"))
    trigger = {"kind": "group", "group_by": "note", "ready_when": {"signal": f"{schema}.is_last(body)", "idle": "1h"}}
    pipe = fleet.pipe(trigger=trigger, transform={"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}})
    pipe.run().sql("INSERT INTO {source} VALUES (1, 'bye', 'a'), (2, 'hello', 'b')")
    pipe.wait()

    fleet.sql(function(f"{schema}.is_last(body text)", "RETURN body = 'bye'", "boolean"))
    assert until(lambda: pipe.sql("SELECT note FROM {target}")) == [("a",)]


def test_a_renamed_label_is_paid_for_only_where_it_is_an_input(fleet, schema):
    fleet.sql(f"CREATE TYPE {schema}.mood AS ENUM ('sad', 'glad')")
    pipe = fleet.pipe(columns=f"id int PRIMARY KEY, body text, mood {schema}.mood")
    pipe.sql("INSERT INTO {source} VALUES (1, 'a', 'sad'), (2, 'b', 'glad'), (3, 'c', 'glad')")
    pipe.edit(transform={"prompt": "{{body}}{{mood}}"}).run()

    fleet.sql(f"ALTER TYPE {schema}.mood RENAME VALUE 'sad' TO 'blue'")
    pipe.wait().assert_exact(echo="body || mood")
    assert pipe.calls == 4


def test_an_expression_follows_a_collation_that_is_made_again(fleet):
    fleet.sql('CREATE COLLATION changing_order FROM "C"')
    outputs = [{"column": "echo", "expression": "body COLLATE \"changing_order\" < 'S'"}]
    pipe = fleet.pipe(1, transform={"type": "sql", "model": None, "prompt": None, "outputs": outputs}).run()
    assert pipe.written == {1: False}

    fleet.sql("DROP COLLATION changing_order; CREATE COLLATION changing_order (provider = icu, locale = 'en')")
    assert pipe.wait().written == {1: True}


def test_a_replaced_view_below_a_cursor_is_noticed_without_being_asked(fleet):
    pipe = fleet.pipe(columns=None, capture={"cursor": "id"})
    inner = "CREATE OR REPLACE VIEW {source}_inner AS SELECT id, %s || id AS body FROM generate_series(1, 3) id"
    pipe.sql(inner % "CASE WHEN id = 1 THEN 'old' ELSE 'row' END" + "; CREATE VIEW {source} AS TABLE {source}_inner")
    pipe.run()

    pipe.sql(inner % "CASE WHEN id = 1 THEN 'new' ELSE 'row' END")
    until(lambda: pipe.written[1] == "new1")
    assert pipe.wait().calls == 4
    assert verify(pipe.db, "test", pipe.name).examples == []
