"""Every committed write reaches the target, however and whenever it was made."""

import pytest

from registry.errors import RowmillError
from registry.operations import control, removal
from tests.harness import until


@pytest.fixture(params=["triggers", "cursor"])
def either_way(request, fleet):
    def make(*arguments, cursor="id", **members):
        capture = {"cursor": cursor, "compare_every": "0.5s"} if request.param == "cursor" else None
        return fleet.pipe(*arguments, capture=capture, **members)

    return make


def test_a_transaction_that_commits_late_is_not_missed(fleet, either_way):
    pipe = either_way().run()
    with fleet.connect() as slow:
        slow.execute(pipe.fill("INSERT INTO {source} VALUES (1, 'began first')"))
        pipe.sql("INSERT INTO {source} VALUES (2, 'committed first')")
        assert pipe.wait().written == {2: "committed first"}
    pipe.wait().assert_exact()
    assert pipe.calls == 2


@pytest.mark.parametrize("index", [False, True])
def test_rows_that_share_a_timestamp_or_have_none_span_pages(fleet, index):
    pipe = fleet.pipe(advanced={"rows_per_scan": 21}, columns="id text PRIMARY KEY, body text, created_at timestamptz")
    moment = "CASE WHEN n > 15 THEN timestamptz '2020-01-01' END"
    rows = f"INSERT INTO {{source}} SELECT %s || n, %s || n, {moment} FROM generate_series(1, 75) n"
    if index:
        pipe.sql("CREATE INDEX ON {source} (created_at)")
    pipe.sql(rows, "old ", "old ")
    pipe.run()
    pipe.sql(rows, "new ", "new ")
    pipe.wait().assert_exact()
    assert pipe.calls == 150


@pytest.mark.system
def test_rows_edited_during_the_first_load_end_with_their_newest_text(either_way):
    pipe = either_way(400, advanced={"rows_per_scan": 20})
    pipe.behave(latency_ms=5)
    pipe.apply()
    edits = 0
    while pipe.status.backfill and edits < 40:
        edits += 1
        pipe.sql(
            f"UPDATE {{source}} SET body = 'edit {edits} of ' || id, created_at = now() - random() * interval '9 days'"
            " WHERE random() < 0.05"
        )
    assert edits > 1
    pipe.wait().assert_exact()


def test_updating_a_column_that_no_input_reads_costs_nothing(either_way):
    pipe = either_way(100).run()
    before = pipe.sql("SELECT * FROM {target} ORDER BY id")
    pipe.sql("UPDATE {source} SET note = 'seen'")
    pipe.wait()
    assert pipe.calls == 100
    assert pipe.sql("SELECT * FROM {target} ORDER BY id") == before


def test_a_row_changed_or_deleted_while_its_call_is_in_flight(fleet):
    pipe = fleet.pipe(2)
    pipe.sql("CREATE TABLE {target} (id bigint PRIMARY KEY REFERENCES {source} ON DELETE CASCADE)")
    pipe.behave({"contains": "row", "fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"] == 2)
    pipe.sql("UPDATE {source} SET body = 'newer' WHERE id = 1")
    pipe.sql("DELETE FROM {source} WHERE id = 2")
    until(lambda: pipe.status.queue.unscanned_changes == 0)
    pipe.release()

    assert pipe.wait().written == {1: "newer"}
    assert pipe.letters == []


def test_a_row_that_leaves_the_filter_or_changes_its_key_leaves_the_target(either_way):
    pipe = either_way(5, filter="note IS NULL").run()
    pipe.sql("UPDATE {source} SET note = 'hidden' WHERE id = 1")
    pipe.sql("UPDATE {source} SET id = id + 100 WHERE id IN (2, 3)")
    pipe.wait().assert_exact("note IS NULL")
    assert pipe.calls == 5


def test_a_filter_narrowed_while_a_call_is_in_flight_leaves_no_orphan(fleet):
    pipe = fleet.pipe(2)
    pipe.behave({"contains": "row 2", "fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"] == 1 and pipe.written)
    pipe.edit(filter="id = 1").apply()
    until(lambda: pipe.value("SELECT bool_and(phase = 'marked') FROM rowmill.backfills WHERE finished_at IS NULL"))
    pipe.release()
    assert pipe.wait().written == {1: "row 1"}


def test_copy_merge_upsert_cascade_and_truncate_are_captured(fleet, either_way):
    pipe = either_way(columns=None)
    pipe.sql("CREATE TABLE {source}_owners (id int PRIMARY KEY); INSERT INTO {source}_owners VALUES (1), (2)")
    pipe.sql(
        "CREATE TABLE {source} (id int PRIMARY KEY, body text, owner int REFERENCES {source}_owners ON DELETE CASCADE)"
    )
    pipe.run()

    with fleet.connect() as app, app.cursor().copy(pipe.fill("COPY {source} FROM STDIN")) as copy:
        for n in range(1, 7):
            copy.write_row((n, f"copied {n}", n % 2 + 1))
    pipe.wait().assert_exact()
    for statement in (
        "MERGE INTO {source} s USING (VALUES (1), (2), (9)) v (id) ON s.id = v.id WHEN MATCHED AND s.id = 1 THEN DELETE"
        " WHEN MATCHED THEN UPDATE SET body = 'merged' WHEN NOT MATCHED THEN INSERT VALUES (v.id, 'merged in', 1)",
        "INSERT INTO {source} VALUES (3, 'upserted', 1), (10, 'new', 1)"
        " ON CONFLICT (id) DO UPDATE SET body = excluded.body",
        "DELETE FROM {source}_owners WHERE id = 2",
        "TRUNCATE {source}; INSERT INTO {source} VALUES (2, 'after the truncate', 1)",
    ):
        before = pipe.written
        pipe.sql(statement)
        pipe.wait().assert_exact()
        assert pipe.written != before


@pytest.mark.system
def test_partitions_made_later_attached_truncated_and_dropped(either_way):
    pipe = either_way(columns=None)
    pipe.sql("CREATE TABLE {source} (id int PRIMARY KEY, body text) PARTITION BY RANGE (id)")
    pipe.sql("CREATE TABLE {source}_a PARTITION OF {source} FOR VALUES FROM (0) TO (10)")
    pipe.insert(3)
    pipe.run()
    for statement in (
        "CREATE TABLE {source}_b PARTITION OF {source} FOR VALUES FROM (10) TO (20)"
        "; INSERT INTO {source}_b VALUES (11, 'direct')",
        "INSERT INTO {source}_b VALUES (12, 'direct, later')",
        "UPDATE {source} SET id = 13 WHERE id = 1",
        "CREATE TABLE {source}_c (LIKE {source}); INSERT INTO {source}_c VALUES (21, 'attached')"
        "; ALTER TABLE {source} ATTACH PARTITION {source}_c FOR VALUES FROM (20) TO (30)",
        "TRUNCATE {source}_a",
        "DROP TABLE {source}_b",
    ):
        before = pipe.written
        pipe.sql(statement)
        until(lambda: pipe.written != before)  # noqa: B023
        pipe.wait().assert_exact()


@pytest.mark.system
def test_writes_that_arrive_by_logical_replication_are_captured(either_way, new_site):
    pipe, publisher = either_way().run(), new_site()
    publisher.sql(pipe.fill("CREATE TABLE {source} (id bigint PRIMARY KEY, body text)"))
    publisher.sql(pipe.fill("INSERT INTO {source} VALUES (1, 'copied'), (2, 'doomed')"))
    publisher.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    publisher.sql(pipe.fill("CREATE PUBLICATION rows FOR TABLE {source}"))
    # Within one server, a subscription that makes its own slot waits for itself.
    publisher.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", pipe.name)
    pipe.sql(
        f"CREATE SUBSCRIPTION {pipe.name} CONNECTION '{publisher.url}' PUBLICATION rows WITH (create_slot = false)"
    )
    try:
        until(lambda: len(pipe.written) == 2)
        publisher.sql(pipe.fill("UPDATE {source} SET body = 'edited' WHERE id = 1; DELETE FROM {source} WHERE id = 2"))
        publisher.sql(pipe.fill("INSERT INTO {source} VALUES (3, 'streamed')"))
        until(lambda: pipe.written == {1: "edited", 3: "streamed"})
    finally:
        pipe.sql(f"DROP SUBSCRIPTION {pipe.name}")


def test_skipped_history_stays_skipped_when_capture_is_lost(fleet):
    pipe = fleet.pipe(20)
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    pipe.insert(1)
    pipe.sql("UPDATE {source} SET note = 'not an input'")
    pipe.sql("UPDATE {source} SET body = 'edited' WHERE id = 1")
    assert pipe.wait().written == {1: "edited", 21: "row 21"}

    pipe.sql(
        "ALTER TABLE {source} DISABLE TRIGGER ALL; INSERT INTO {source} VALUES (22, 'unseen');"
        "UPDATE {source} SET body = 'unseen edit' WHERE id = 2; DELETE FROM {source} WHERE id = 21"
    )
    assert pipe.wait().written == {1: "edited", 2: "unseen edit", 22: "unseen"}
    assert pipe.calls == 4


def test_a_pipeline_made_again_on_its_target_pays_only_for_what_changed(either_way):
    pipe = either_way(20).run()
    removal.delete(pipe.db, "test", pipe.name)
    assert len(pipe.written) == 20
    assert pipe.value("SELECT count(*) FROM pg_trigger WHERE tgrelid = '{source}'::regclass") == 0
    pipe.sql("DELETE FROM rowmill.answers WHERE pipeline = %s", pipe.name)
    pipe.sql("UPDATE {source} SET body = 'meanwhile' WHERE id = 1; DELETE FROM {source} WHERE id = 2")

    pipe.run().assert_exact()
    assert pipe.calls == 21


def test_a_target_with_other_peoples_rows_needs_adopting(either_way):
    pipe = either_way(2)
    pipe.sql("CREATE TABLE {target} (id bigint PRIMARY KEY, echo text, theirs text)")
    pipe.sql("INSERT INTO {target} VALUES (1, 'by hand', 'kept'), (99, 'no source', 'kept')")
    with pytest.raises(RowmillError, match="--adopt"):
        pipe.apply()
    assert pipe.value("SELECT count(*) FROM rowmill.pipelines WHERE name = %s", pipe.name) == 0

    pipe.apply(adopt=True)
    rows = pipe.wait().sql("SELECT id, echo, theirs FROM {target} ORDER BY id")
    assert rows == [(1, "row 1", "kept"), (2, "row 2", None), (99, "no source", "kept")]


def test_a_row_that_somebody_adds_to_the_target_later_is_not_overwritten(fleet):
    pipe = fleet.pipe(1).run()
    pipe.sql("INSERT INTO {target} (id, echo) VALUES (2, 'by hand')")
    pipe.insert(1)
    assert pipe.wait().written == {1: "row 1", 2: "by hand"}
    assert [letter.stage for letter in pipe.letters] == ["write"]


def test_awkward_names_and_a_key_of_several_columns(fleet, either_way):
    pipe = either_way(columns=None, cursor="at:")
    schema = f"Odd %s: {pipe.name}"
    source, target = f'"{schema}"."select {{x}}"', f'"{schema}"."Order ""by"" %(id)s"'
    pipe.sql(f'CREATE SCHEMA "{schema}"')
    pipe.sql(
        f'CREATE TABLE {source} ("User" text, "at:" timestamptz, "100%" numeric, "Group by" text, after int,'
        ' PRIMARY KEY ("User", "at:", "100%"))'
    )
    insert = f"""INSERT INTO {source} VALUES (E'a"\\\\,%s', '2024-03-01 12:00+02', {{}}, 'text {{}}', 1)"""
    insert = insert.replace("{x}", "{{x}}")
    pipe.sql(insert.format("1.50", 1))
    transform = {"prompt": "{{Group by}}", "outputs": [{"column": "echo"}, {"column": "Is 5% 'ok'", "type": "boolean"}]}
    pipe.edit(source=source, target=target, filter="\"Group by\" LIKE 'text%' AND after = 1", transform=transform).run()

    with fleet.connect() as app:
        app.execute("SET TimeZone = 'Asia/Kolkata'; SET DateStyle = 'German'")
        app.execute(insert.format("2", 2))
        app.execute(f"""UPDATE {source} SET "Group by" = 'text 3' WHERE "100%" = 1.5""")
    pipe.wait()
    assert pipe.sql(f'SELECT "100%"::float, echo FROM {target} ORDER BY 1') == [(1.5, "text 3"), (2, "text 2")]
    pipe.sql(f"DELETE FROM {source}")
    assert pipe.wait().sql(f"SELECT * FROM {target}") == []


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("uuid", "md5(n::text)::uuid"),
        ('text COLLATE "C"', "'É ' || n"),
        ("char(5)", "n"),
        ("date", "date '2020-01-01' + n"),
        ("timestamp", "timestamp '2020-01-01 00:00:00.5' + n * interval '1 hour'"),
        ("bytea", "int4send(n)"),
        ("inet", "inet '10.0.0.0' + n"),
    ],
)
def test_keys_of_other_types(fleet, type_, value):
    pipe = fleet.pipe(columns=f"id {type_} PRIMARY KEY, body text", advanced={"rows_per_scan": 4})
    rows = f"INSERT INTO {{source}} SELECT {value}, n FROM generate_series(%s::int, %s::int) n"
    pipe.sql(rows, 1, 10)
    pipe.run()
    pipe.sql(rows, 11, 15)
    pipe.sql("DELETE FROM {source} WHERE body IN ('2', '12')")
    pipe.wait().assert_exact()
