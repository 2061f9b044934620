"""Finding changes with a cursor, where there can be no triggers."""

import pytest

from registry.errors import RowmillError
from registry.operations import control
from tests.fleet.sql_transforms.sales import COUNT, SUM
from tests.harness import until

CURSOR = {"cursor": "created_at"}
SQL = {
    "type": "sql",
    "model": None,
    "prompt": None,
    "outputs": [{"column": "echo", "expression": "coalesce(body, '')"}],
}
EDIT = "UPDATE {source} SET created_at = clock_timestamp(), "


@pytest.fixture(params=["model", "sql"])
def polled(request, fleet):
    """A pipeline over a view of its source."""

    def make(rows=0, **members):
        pipe = fleet.pipe(rows, **{"capture": CURSOR, "transform": SQL if request.param == "sql" else None} | members)
        pipe.sql("CREATE VIEW {source}_view AS SELECT * FROM {source}")
        return pipe.edit(source=f"{pipe.source}_view")

    return make


@pytest.mark.system
def test_polls_alone_find_new_and_edited_rows_and_a_comparison_the_rest(polled):
    pipe = polled(60, filter="note IS NULL", advanced={"rows_per_scan": 21})
    pipe.sql(
        "UPDATE {source} SET created_at = NULL WHERE id < 10; UPDATE {source}"
        " SET created_at = '2999-01-01' WHERE id = 10"
    )
    pipe.run().assert_exact()
    assert pipe.value("SELECT count(*) FROM pg_trigger WHERE tgrelid = '{source}'::regclass") == 0

    until(lambda: pipe.status.position.identity == ["60"])
    pipe.insert(2)
    pipe.sql(EDIT + "body = 'edited' WHERE id = 1")
    pipe.sql(EDIT + "note = 'filtered out' WHERE id = 2")
    until(lambda: (written := pipe.written).keys() >= {61, 62} and written[1] == "edited" and 2 not in written)

    pipe.sql("DELETE FROM {source} WHERE id = 3; UPDATE {source} SET body = 'backdated' WHERE id = 20")
    pipe.sql("UPDATE {source} SET id = 400 WHERE id = 4; INSERT INTO {source} VALUES (70, 'old', NULL, '2000-01-01')")
    pipe.wait().assert_exact("note IS NULL")
    calls = pipe.calls
    pipe.sql("UPDATE {source} SET created_at = now()")
    assert pipe.wait().calls == calls <= 65
    pipe.sql("TRUNCATE {source}")
    assert pipe.wait().written == {}


def test_the_position_stays_behind_an_open_transaction(fleet, polled):
    pipe = polled(1).run()
    with fleet.connect() as slow:
        # Its now() is fixed from here on, though it has written nothing yet.
        slow.execute("SELECT 1")
        for rows in range(2, 5):
            pipe.insert(1)
            until(lambda: len(pipe.written) == rows)  # noqa: B023
        slow.execute(pipe.fill("INSERT INTO {source} VALUES (99, 'began first')"))
    until(lambda: 99 in pipe.written)


def test_comparisons_come_by_themselves(polled):
    pipe = polled(3, capture=CURSOR | {"compare_every": "1s"}).run()
    pipe.sql("DELETE FROM {source} WHERE id = 1")
    until(lambda: 1 not in pipe.written)


@pytest.mark.system
def test_a_schedule_a_scan_and_skipped_history(fleet, polled):
    pipe = polled(5, trigger={"kind": "schedule", "cron": "0 0 0 29 2 *"})
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    assert pipe.wait().written == {}
    control.disable(pipe.db, "test", pipe.name)
    pipe.insert(1)
    fleet.cli("scan", pipe.name)
    assert pipe.written == {6: "row 6"}

    pipe.edit(trigger={"kind": "schedule", "cron": "* * * * * *"}).apply()
    control.enable(pipe.db, "test", pipe.name)
    pipe.wait().insert(1)
    until(lambda: 7 in pipe.written)


def test_a_row_changed_or_deleted_while_its_call_is_in_flight(fleet):
    pipe = fleet.pipe(2, capture=CURSOR)
    pipe.behave({"contains": "row", "fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"] == 2)
    pipe.sql(EDIT + "body = 'newer' WHERE id = 1; DELETE FROM {source} WHERE id = 2")
    pipe.release()
    assert (pipe.wait().written, pipe.letters) == ({1: "newer"}, [])


def test_a_renamed_column_holds_it_and_triggers_can_take_over(fleet):
    pipe = fleet.pipe(2, capture=CURSOR).run()
    pipe.sql("ALTER TABLE {source} RENAME created_at TO made_at")
    assert "created_at" in until(lambda: (found := pipe.status).status == "held" and found.reason)
    pipe.insert(1)
    pipe.edit(capture=None).run().assert_exact()
    assert pipe.calls == 3


def test_groups_and_rollups_by_cursor(fleet, sales):
    rollup = sales(60, capture={"cursor": "id"}, group_by=["shop"], measures=[COUNT, SUM]).run()
    trigger = {"kind": "group", "group_by": "shop", "ready_when": {"idle": "0.05s"}}
    transform = {"prompt": "{{members_included}}{{members}}", "inputs": {"id": {"column": "id"}}}
    groups = fleet.pipe(
        columns=None, source=rollup.source, capture={"cursor": "id"}, trigger=trigger, transform=transform
    ).run()
    rollup.insert(4)
    until(lambda: rollup.value("SELECT sum(n) FROM {target}") == 64)
    rollup.sql("UPDATE {source} SET shop = 'shop 2' WHERE shop = 'shop 1'; DELETE FROM {source} WHERE id = 3")

    rollup.wait().assert_equals("shop, n, total", "SELECT shop, count(*), sum(amount) FROM {source} GROUP BY 1")
    until(groups.wait().is_at_rest)
    assert dict(groups.sql("SELECT shop, left(echo, 2) FROM {target}")) == {"shop 2": "32", "shop 3": "15"}


def test_what_a_cursor_cannot_work_with_is_named(fleet):
    pipe = fleet.pipe(2)
    pipe.sql("CREATE VIEW {source}_view AS SELECT id AS ticket, body, note, created_at FROM {source}")
    pipe.edit(source=f"{pipe.source}_view")
    for capture, message in [
        (None, "is a view, which carries no triggers; read it with capture"),
        (CURSOR, "needs key"),
        ({"cursor": "body", "key": "ticket"}, "a cursor is a time or a number"),
    ]:
        with pytest.raises(RowmillError, match=message):
            pipe.edit(capture=capture).apply()
    pipe.sql("UPDATE {source} SET note = 'same'")
    with pytest.raises(RowmillError, match="two rows of the source have the same key"):
        pipe.edit(capture=CURSOR | {"key": "note"}).run()


def test_a_poll_finds_a_later_write_of_the_same_day(fleet):
    pipe = fleet.pipe(
        3, columns="id int PRIMARY KEY, body text, day date DEFAULT current_date", capture={"cursor": "day"}
    )
    pipe.run().wait().wait().sql("UPDATE {source} SET body = 'new' WHERE id = 1")
    until(lambda: pipe.written[1] == "new")


def test_a_poll_finds_a_row_that_left_and_came_back_with_the_same_values(polled):
    pipe = polled(3).run()
    # It left unseen by any poll, and a worker found it gone.
    pipe.sql("DELETE FROM {target} WHERE id = 2")
    pipe.sql(EDIT + "body = body WHERE id = 2")
    until(lambda: 2 in pipe.written, seconds=10)
