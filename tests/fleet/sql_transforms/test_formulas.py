"""SQL enrichments: for each row and for each group."""

from datetime import date

import pytest

from registry.errors import RowmillError
from registry.operations import backfills, control
from registry.operations.preview import preview
from registry.operations.verify import verify
from tests.harness import until


def formulas(site, rows=0, *, echo="body", outputs=(), **members):
    transform = {
        "type": "sql",
        "model": None,
        "prompt": None,
        "outputs": [{"column": "echo", "expression": echo}, *outputs],
    }
    return site.pipe(rows, transform=transform, **members)


def test_rows_follow_their_source_and_unchanged_ones_are_not_rewritten(fleet):
    outputs = [
        {"column": "is_long", "expression": "length(body) > 6"},
        {"column": "n", "type": "smallint", "expression": "id::text"},
    ]
    pipe = formulas(
        fleet, 120, echo="upper(body) || '%'", outputs=outputs, filter="note IS NULL", advanced={"rows_per_scan": 21}
    )
    pipe.run().assert_exact(echo="upper(body) || '%'")
    assert pipe.sql("SELECT is_long, pg_typeof(n)::text FROM {target} WHERE id = 100") == [(True, "smallint")]
    assert backfills.recent(pipe.db, pipe.name)[0].rows_done == 120

    pipe.sql("UPDATE {source} SET created_at = now(); UPDATE {source} SET body = 'new' WHERE id = 1")
    pipe.sql(
        "UPDATE {source} SET note = 'out' WHERE id = 2; UPDATE {source} SET id = 500 WHERE id = 3;"
        " DELETE FROM {source} WHERE id = 4"
    )
    pipe.wait().assert_exact("note IS NULL", echo="upper(body) || '%'")
    until(lambda: pipe.status.progress.rows_written == 122)

    pipe.edit(transform={"outputs": [{"column": "echo", "expression": "body"}]}, filter="id < 50").run()
    pipe.assert_exact("id < 50")
    pipe.sql("TRUNCATE {source}")
    assert pipe.wait().written == {}
    assert pipe.calls == 0


@pytest.mark.parametrize("mend", ["row", "declaration"])
@pytest.mark.parametrize("live", [False, True])
def test_a_batch_is_all_or_nothing_and_names_its_failing_key(fleet, mend, live):
    pipe = formulas(fleet, echo="(100 / body::int)::text")
    if live:
        pipe.run()
    pipe.insert(30, "CASE WHEN id = 17 THEN 'unspeakable' ELSE id::text END")
    with pytest.raises(RowmillError, match='the key 17 fails: invalid input syntax for type integer: "unspeakable"'):
        pipe.run()
    assert (pipe.status.status, pipe.written, pipe.letters) == ("paused", {}, [])
    assert "unspeakable" not in fleet.log.read_text()

    if mend == "row":
        pipe.sql("UPDATE {source} SET body = '1' WHERE id = 17")
        until(lambda: len(pipe.written) == 30)
    else:
        pipe.edit(transform={"outputs": [{"column": "echo", "expression": "body"}]}).run().assert_exact()
    until(lambda: pipe.status.status == "running")


def test_a_value_too_long_for_its_column_is_an_error_and_never_cut(fleet):
    pipe = formulas(fleet, 10)
    pipe.sql("CREATE TABLE {target} (id bigint PRIMARY KEY, echo varchar(5))")
    with pytest.raises(RowmillError, match="the key 10 fails: value too long"):
        pipe.run()


def test_a_statement_is_held_to_its_time_limit(new_site):
    site = new_site(sql_timeout_seconds=0.3)
    site.start()
    pipe = formulas(site, 50_000, echo="md5(repeat(body, 100000))")
    with pytest.raises(RowmillError, match=r"sql_timeout_seconds is 0\.3"):
        pipe.run()


@pytest.mark.system
def test_a_killed_workers_refresh_is_taken_over(new_site):
    site = new_site(lease_seconds=2)
    doomed, _ = site.start()
    pipe = formulas(site, 300, advanced={"rows_per_scan": 100})
    pipe.apply(enable=False)
    pipe.sql("CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END'")
    pipe.sql(
        "CREATE TRIGGER slowly AFTER INSERT ON {target} FOR EACH ROW WHEN (NEW.id = 150) EXECUTE FUNCTION slowly()"
    )
    pipe.apply()
    until(
        lambda: site.value(
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        )
    )
    doomed.kill()
    pipe.sql("DROP FUNCTION slowly CASCADE")
    assert len(pipe.written) == 100
    site.worker()
    pipe.wait().assert_exact()


def test_skipped_history_and_a_backfill_of_one_day(fleet):
    pipe = formulas(fleet, 6)
    pipe.sql("UPDATE {source} SET created_at = date '2024-01-01' + id::int")
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    pipe.sql("UPDATE {source} SET note = 'unread'; UPDATE {source} SET body = 'edited' WHERE id = 1")
    assert pipe.wait().written == {1: "edited"}
    assert verify(pipe.db, "test", pipe.name).differences == 0
    pipe.backfill((date(2024, 1, 4), date(2024, 1, 4)))
    assert pipe.wait().written == {1: "edited", 3: "row 3"}


@pytest.mark.parametrize(
    ("members", "expected"), [(None, "a,b,end"), ({"limit": 2}, "b,end"), ({"limit": 5, "prefer": "id = 1"}, "a")]
)
def test_a_groups_expressions_are_aggregates_over_its_members(fleet, members, expected):
    trigger = {"kind": "group", "group_by": "note", "ready_when": {"signal": "body = 'end'"}, "members": members}
    pipe = formulas(fleet, echo="string_agg(body, ',' ORDER BY id)", trigger=trigger)
    pipe.sql("INSERT INTO {source} VALUES (1, 'a', 'x'), (2, 'b', 'x'), (3, 'end', 'x'), (4, 'open', 'y')")
    assert pipe.run().sql("SELECT note, echo FROM {target}") == [("x", expected)]
    assert verify(pipe.db, "test", pipe.name).differences == 0
    assert len(preview(pipe.db, pipe.name).rows) == 2

    pipe.sql("INSERT INTO {source} VALUES (5, 'end', 'y'); DELETE FROM {source} WHERE note = 'x'")
    assert pipe.wait().sql("SELECT note, echo FROM {target}") == [("y", "open,end")]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("(SELECT 1)", "subquery"),
        ("1; DROP TABLE x", "one SQL expression"),
        ("nextval('x')", "may not call nextval"),
        ("pg_read_file(body)", "may not call pg_read_file"),
        ("set_config('a.b', body, false)", "may not call set_config"),
        ("now() - created_at", "clock"),
        ("rank() OVER ()", "window"),
        ("count(*)", "aggregate"),
        ("unnest(ARRAY[1, 2])", r"calls unnest\(\), a set-returning function, which gives several rows"),
        ("CASE WHEN id > 1 THEN regexp_matches(body, 'a') END", r"calls regexp_matches\(\), a set-returning"),
        ("bdy", "did you mean 'body'"),
        ("body + 1", "operator does not exist"),
    ],
)
def test_an_expression_may_read_only_its_row(fleet, expression, message):
    with pytest.raises(RowmillError, match=message):
        formulas(fleet, echo=expression).apply()


@pytest.mark.parametrize("kind", ["sql", "llm"])
def test_verify_finds_what_was_tampered_with_and_repairs_it(fleet, kind):
    pipe = (formulas(fleet, 10) if kind == "sql" else fleet.pipe(10)).run()
    assert fleet.json("verify", pipe.name)["differences"] == 0
    # An edit of a model's output would be a correction, which is no difference.
    spoil = "echo = 'wrong'" if kind == "sql" else "_input_hash = (SELECT _input_hash FROM {target} WHERE id = 5)"
    # If the target's triggers fired, the fleet could put the key back before `verify` looks.
    pipe.sql(f"""
        SET LOCAL session_replication_role = replica;
        UPDATE {{target}} SET {spoil} WHERE id = 1; UPDATE {{target}} SET id = 99 WHERE id = 2
    """)
    found = verify(pipe.db, "test", pipe.name, repair=True)
    assert {(each.kind, each.key) for each in found.examples} == {("different", 1), ("missing", 2), ("extra", 99)}
    pipe.wait().assert_exact()
    assert verify(pipe.db, "test", pipe.name).differences == 0


def test_preview_shows_the_newest_rows_and_the_statement(site):
    pipe = formulas(site, 8, echo="upper(body)")
    pipe.apply(enable=False)
    found = preview(pipe.db, pipe.name)
    assert found.rows == [{"id": n, "echo": f"ROW {n}"} for n in range(8, 3, -1)]
    assert len(pipe.sql(found.statement)) == 5
    assert pipe.written == {}
