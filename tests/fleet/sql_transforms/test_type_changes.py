"""The application changes the types of its columns. The migration succeeds, and its pipelines follow unaided."""

import pytest

from registry.capture import catalog_digests
from registry.deployment import drift
from registry.errors import RowmillError
from registry.operations.verify import verify
from tests.fleet.sql_transforms.sales import COUNT, MAX, SUM
from tests.harness import Pipe, until

GROUPS = {"kind": "group", "group_by": "level", "ready_when": {"idle": "1s"}}
MEMBERS = {"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}}


def as_sql(**expressions):
    outputs = [{"column": column, "expression": text} for column, text in expressions.items()]
    return {"type": "sql", "model": None, "prompt": None, "outputs": outputs}


def reader_of(pipe, source, **members):
    return Pipe(pipe.site, f"{pipe.name}_reader", columns=None, source=source, **members)


def assert_verified(*pipes):
    for pipe in pipes:
        until(lambda pipe=pipe: pipe.status.status == "running", what=lambda pipe=pipe: pipe.status.reason)
        assert verify(pipe.wait().db, "test", pipe.name).examples == []


@pytest.fixture
def level(fleet):
    """The name of an enum."""
    name = f"{fleet.pipe(columns=None).name}_level"
    fleet.sql(f"CREATE TYPE {name} AS ENUM ('low', 'medium', 'high')")
    return name


def replace_enum(pipe, level, column="level"):
    """The usual recipe, in one transaction. `medium` becomes `high`."""
    pipe.sql(f"""
        ALTER TYPE {level} RENAME TO {level}_old;
        CREATE TYPE {level} AS ENUM ('low', 'high', 'critical');
        ALTER TABLE {{source}} ALTER {column} TYPE {level} USING replace({column}::text, 'medium', 'high')::{level};
        DROP TYPE {level}_old
    """)


@pytest.mark.parametrize("measures", [[COUNT, SUM], [COUNT, MAX]], ids=["by deltas", "by recomputing"])
def test_the_enum_of_a_rollups_key_is_replaced(sales, level, measures):
    rollup = sales(columns=f"id int PRIMARY KEY, level {level} NOT NULL, amount int", group_by=["level"])
    rollup.sql("CREATE INDEX ON {source} (level); INSERT INTO {source} VALUES (1, 'low', 1), (2, 'medium', 2)")
    rollup.edit(measures=measures).run()

    replace_enum(rollup, level)
    rollup.wait().sql("INSERT INTO {source} VALUES (3, 'critical', 3), (4, 'high', 4)")
    rollup.wait().assert_equals("level, n", "SELECT level::text, count(*) FROM {source} GROUP BY 1")


def test_a_measure_may_be_an_enum_and_may_name_an_enum_key(sales, level):
    rollup = sales(columns=f"id int PRIMARY KEY, level {level}", group_by=["level"])
    rollup.sql("INSERT INTO {source} VALUES (1, 'low'), (2, 'medium'), (3, NULL)")
    measures = {"worst": "max(level)", "seen": "array_agg(level)", "n": "CASE WHEN level > 'low' THEN count(*) END"}
    rollup.edit(measures=[{"name": name, "expression": text} for name, text in measures.items()]).run()

    replace_enum(rollup, level)
    rows = rollup.wait().sql("SELECT worst, seen, n FROM {target} ORDER BY 1")
    assert rows == [("high", ["high"], 1), ("low", ["low"], None), (None, [None], None)]


@pytest.mark.parametrize("measure", [SUM, MAX], ids=["totals", "copied rows"])
def test_kept_history_outlives_a_replaced_enum_and_wider_columns(sales, level, measure):
    columns = f"id int PRIMARY KEY, level {level}, shop varchar(3), amount numeric(4, 1)"
    rollup = sales(columns=columns, group_by=["level", "shop"], measures=[COUNT, measure], on_source_delete="keep")
    rollup.sql("INSERT INTO {source} VALUES (1, 'low', 'a', 1), (2, 'low', 'a', 2), (3, 'medium', 'a', 3)")
    rollup.run().sql("DELETE FROM {source} WHERE id = 1")
    rollup.wait()

    replace_enum(rollup, level)
    rollup.sql("ALTER TABLE {source} ALTER shop TYPE varchar(9), ALTER amount TYPE numeric(9, 3), ALTER id TYPE bigint")
    rollup.wait().sql("INSERT INTO {source} VALUES (4, 'low', 'a', 0.125), (5, 'low', 'long name', 12345)")
    rows = rollup.wait().sql("SELECT level, shop, n FROM {target} ORDER BY 1, 2")
    assert rows == [("high", "a", 1), ("low", "a", 3), ("low", "long name", 1)]


def test_an_enum_in_the_key_of_enrichments_is_replaced(fleet, level):
    pipe = fleet.pipe(columns=f"level {level}, id int, body text, PRIMARY KEY (level, id)")
    pipe.sql("INSERT INTO {source} VALUES ('low', 1, 'a'), ('medium', 2, 'b'), ('high', 3, 'c')")
    pipe.run()
    transform = as_sql(echo=f"{pipe.target}.echo", same="level")
    reader = reader_of(pipe, pipe.source, transform=transform, advanced={"rows_per_scan": 2}).run()

    replace_enum(pipe, level)
    pipe.sql("INSERT INTO {source} VALUES ('critical', 4, 'd')")
    assert_verified(pipe, reader)
    for each in pipe, reader:
        rows = each.sql("SELECT level, echo FROM {target} ORDER BY id")
        assert rows == [("low", "a"), ("high", "b"), ("high", "c"), ("critical", "d")]
    assert (pipe.calls, pipe.letters) == (4, [])


def test_a_group_keeps_its_answer_when_its_label_is_renamed(fleet, level):
    pipe = fleet.pipe(columns=f"id int PRIMARY KEY, level {level}, body text", trigger=GROUPS, transform=MEMBERS)
    pipe.sql("INSERT INTO {source} VALUES (1, 'low', 'a'), (2, 'high', 'b')")
    pipe.run()
    until(lambda: pipe.value("SELECT count(*) FROM {target}") == 2)
    # An edit leaves the rows stale, so a row that was written again would be paid for.
    pipe.edit(transform={"prompt": "edited {{members}}"}).run()

    pipe.sql(f"ALTER TYPE {level} RENAME VALUE 'low' TO 'minor'")
    until(pipe.wait().is_at_rest)
    assert pipe.sql("SELECT level FROM {target} ORDER BY 1") == [("high",), ("minor",)]
    assert pipe.calls == 2


def test_a_models_enum_output_keeps_its_labels_and_its_order(fleet):
    fleet.sql("CREATE TYPE medal AS ENUM ('bronze', 'silver', 'gold')")
    pipe = fleet.pipe(20, transform={"outputs": [{"column": "medal", "type": "medal"}]}).run()
    reader = reader_of(pipe, pipe.source, transform=as_sql(echo="medal > 'silver'")).run()
    is_best = dict(pipe.sql("SELECT id, medal = 'gold' FROM {target}"))
    assert reader.written == is_best

    labels = {("bronze",), ("silver",), ("platinum",)}
    pipe.sql("ALTER TYPE medal RENAME VALUE 'gold' TO 'platinum'")
    assert set(pipe.wait().sql("SELECT medal FROM {target}")) == labels
    assert_verified(reader)
    assert reader.written == is_best

    pipe.sql("DROP TYPE medal")
    pipe.wait().insert(10)
    assert set(pipe.wait().sql("SELECT medal FROM {target}")) == labels
    assert (pipe.calls, pipe.letters) == (30, [])


def test_domains_composite_types_and_collations_can_be_dropped(fleet):
    fleet.sql("""
        CREATE DOMAIN short_code AS varchar(5) NOT NULL; CREATE TYPE map_point AS (x int, y int);
        CREATE COLLATION code_order FROM "C"
    """)
    pipe = fleet.pipe(columns="id short_code COLLATE code_order PRIMARY KEY, place map_point, codes short_code[]")
    pipe.sql("INSERT INTO {source} VALUES ('a', '(1,2)', '{x}')")
    transform = as_sql(echo="place", codes="codes")
    transform["outputs"].append({"column": "declared", "expression": "id", "type": "short_code"})
    pipe.edit(transform=transform).run()

    pipe.sql("""
        ALTER TABLE {source} ALTER id TYPE varchar(9) COLLATE "default", ALTER place TYPE text, ALTER codes TYPE text[];
        DROP DOMAIN short_code; DROP TYPE map_point; DROP COLLATION code_order;
        INSERT INTO {source} VALUES ('b', 'here', '{longer than five}')
    """)
    assert_verified(pipe)
    assert pipe.written == {"a": "(1,2)", "b": "here"}


@pytest.mark.system
def test_wider_columns_are_followed_down_a_chain_and_nothing_is_lost(fleet, sales):
    pipe = fleet.pipe(4, columns="id int PRIMARY KEY, body varchar(10)")
    pipe.behave({"contains": "row 2", "fault": "refusal"})
    pipe.run()
    sizes = reader_of(pipe, pipe.target, transform=as_sql(echo="id + 1")).run()
    rollup = sales(columns=None, source=sizes.target, group_by=["echo"], measures=[COUNT]).run()
    (letter,), calls = pipe.letters, pipe.calls

    pipe.sql("ALTER TABLE {source} ALTER body TYPE text, ALTER id TYPE bigint")
    pipe.sql("INSERT INTO {source} VALUES (5000000000, 'longer than it could be')")
    until(lambda: rollup.sql("SELECT n FROM {target} WHERE echo = 5000000001"), what=lambda: rollup.status)
    assert_verified(pipe, sizes, rollup)
    assert (pipe.letters, pipe.calls) == ([letter], calls + 1)


@pytest.mark.system
@pytest.mark.parametrize(
    ("narrow", "wide", "value", "new_value"),
    [
        ("numeric(6, 2)", "numeric(9, 4)", "1.50", "1.2345"),
        ("integer", "numeric(12, 2)", "7", "7.25"),
        ("real", "double precision", "0.1", "1e+300"),
        ("date", "timestamp", "2024-01-31", "2024-01-31T10:00:00"),
        ("char(4)", "text", "ab  ", "longer"),
    ],
)
def test_a_wider_input_costs_no_call_though_its_text_changes(fleet, narrow, wide, value, new_value):
    pipe = fleet.pipe(1, columns=f"id int PRIMARY KEY, body text, amount {narrow} DEFAULT '{value}'")
    pipe.edit(transform={"prompt": "<{{amount}}>"}).run()

    pipe.sql(f"ALTER TABLE {{source}} ALTER amount TYPE {wide}")
    pipe.wait().sql(f"INSERT INTO {{source}} VALUES (2, '', '{new_value}')")
    assert pipe.wait().written == {1: f"<{value}>", 2: f"<{new_value}>"}
    assert pipe.calls == 2


def test_a_dead_letter_keeps_its_row_when_a_date_key_becomes_a_timestamp(fleet):
    pipe = fleet.pipe(columns="id date PRIMARY KEY, body text")
    pipe.behave({"contains": "bad", "fault": "refusal"})
    pipe.sql("INSERT INTO {source} VALUES ('2024-01-01', 'good'), ('2024-01-02', 'bad')")
    calls = pipe.run().calls

    pipe.sql("ALTER TABLE {source} ALTER id TYPE timestamp")
    assert_verified(pipe)
    assert [letter.key for letter in pipe.letters] == ["2024-01-02 00:00:00"]
    assert pipe.calls == calls


def test_rewriting_the_target_for_a_wider_key_leaves_no_second_reconciliation_to_start(site):
    # No fleet runs, so only this test follows the change.
    pipes = [
        site.pipe(2, columns="id int PRIMARY KEY, body text, level int", **members)
        for members in ({}, {"transform": as_sql(echo="body")}, {"trigger": GROUPS, "transform": MEMBERS})
    ]
    for pipe in pipes:
        pipe.apply()
        pipe.sql("ALTER TABLE {source} ALTER id TYPE bigint, ALTER level TYPE bigint")
        drift.follow(site.db, site.value("SELECT id FROM rowmill.pipelines WHERE name = %s", pipe.name))
        assert pipe.status.status != "held"
    with site.db.transaction() as tx:
        assert catalog_digests.out_of_date(tx) == []


def test_a_view_on_the_target_is_named_when_it_keeps_a_key_narrow(fleet):
    pipe = fleet.pipe(1, columns="id int PRIMARY KEY, body text").run()
    pipe.sql("CREATE VIEW {target}_view AS TABLE {target}; ALTER TABLE {source} ALTER id TYPE bigint")
    assert f"view {pipe.target}_view" in until(lambda: pipe.status.reason)

    pipe.sql("DROP VIEW {target}_view")
    assert_verified(pipe)


@pytest.mark.system
@pytest.mark.parametrize("measure", [SUM, MAX], ids=["totals", "copied rows"])
def test_a_replaced_function_never_mixes_with_history_that_the_old_one_counted(fleet, sales, measure):
    rollup = sales(4, measures=[COUNT, measure], on_source_delete="keep")
    function = "CREATE OR REPLACE FUNCTION {source}_bucket(n bigint) RETURNS bigint IMMUTABLE RETURN n / "
    rollup.sql(function + "10")
    rollup.edit(group_by=[{"expression": f"{rollup.source}_bucket(id) + 1", "as": "bucket"}]).run()
    rollup.sql("DELETE FROM {source} WHERE id = 1")
    rollup.wait().sql(function + "3")

    if measure is SUM:
        assert "a function that it calls has been replaced" in until(lambda: rollup.status.reason)
        with pytest.raises(RowmillError, match="--allow-delete"):
            rollup.apply()
        rollup.apply(allow_delete=True)
    counts = dict(rollup.wait().sql("SELECT bucket, n FROM {target}"))
    assert counts == {1: 1 if measure is SUM else 2, 2: 2}
