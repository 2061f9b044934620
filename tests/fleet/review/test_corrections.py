"""A person's value stays in the target, whether `correct` or a plain UPDATE set it."""

import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

import pytest

from registry.errors import NotFound, RowmillError
from registry.operations import applying, control, correcting, explaining, removal
from registry.operations.verify import verify
from tests.fleet.capture.test_target_changes import _guest, targets  # noqa: F401
from tests.harness import until

GROUPED = {
    "columns": "id bigint PRIMARY KEY, body text, chat int DEFAULT 7, created_at timestamptz DEFAULT now()",
    "trigger": {"kind": "group", "group_by": "chat", "ready_when": {"idle": "0.05s"}},
    "transform": {"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}},
}


def correct(pipe, key, **values):
    return correcting.correct(pipe.db, "ann", pipe.name, key, values)


def clear(pipe, key, *columns):
    return correcting.clear(pipe.db, "ann", pipe.name, key, list(columns))


def listed(pipe, **options):
    return {each.key: each for each in correcting.page(pipe.db, pipe.name, **options)}


def test_corrections_survive_edits_and_backfills_and_clearing_them_costs_nothing(fleet):
    pipe = fleet.pipe(3).run()
    correct(pipe, 1, echo="one")
    pipe.sql("UPDATE {target} SET echo = 'tow' WHERE id = 2; UPDATE {target} SET echo = 'two' WHERE id = 2")
    pipe.sql("UPDATE {source} SET body = body || ' ' WHERE id > 1")
    assert pipe.wait().written == {1: "one", 2: "two", 3: "row 3 "}
    assert [(each.corrected_by[:4], each.needs_review) for each in listed(pipe).values()] == [
        ("ann", False),
        ("sql:", True),
    ]
    assert list(listed(pipe, needs_review=True)) == [2]

    pipe.edit(transform={"prompt": "{{body}}!"}).apply()
    pipe.backfill(stale=True)
    assert pipe.wait().written == {1: "one", 2: "two", 3: "row 3 !"}
    correct(pipe, 2, echo="two")
    assert listed(pipe, needs_review=True) == {}

    calls = pipe.calls
    assert (clear(pipe, 1).restored, clear(pipe, 2).restored) == ({"echo": "row 1!"}, {"echo": "row 2 !"})
    pipe.wait().assert_exact(echo="body || '!'")
    assert (pipe.calls, listed(pipe)) == (calls, {})
    with pytest.raises(NotFound, match="no such correction"):
        clear(pipe, 1)


@pytest.mark.system
def test_a_value_is_checked_like_a_models_and_other_outputs_stay_the_models(fleet):
    outputs = [
        {"column": "echo"},
        {"column": "mood", "values": ["good", "bad"]},
        {"column": "price", "type": "numeric", "nullable": True},
        {"column": "tags", "type": "text[]"},
        {"column": "details", "type": "jsonb"},
    ]
    pipe = fleet.pipe(1, transform={"outputs": outputs})
    pipe.behave({"answer": '{"echo": "a", "mood": "good", "price": 1, "tags": [], "details": "{}"}'})
    pipe.run()
    for values, message in [
        ({"mood": "fine"}, "mood should be one of good, bad"),
        ({"mod": "bad"}, "did you mean"),
        ({"mood": None}, "not nullable"),
        ({"price": "much"}, "should be a number"),
        ({"tags": "a, b"}, "should be JSON"),
    ]:
        with pytest.raises(RowmillError, match=message):
            correct(pipe, 1, **values)
    for key, message in (2, "no such row"), ("one", "its id is of type bigint"):
        with pytest.raises(RowmillError, match=message):
            correct(pipe, key, mood="bad")
    assert listed(pipe) == {}

    exact = "0.12345678901234567890123"
    correct(pipe, 1, mood="BAD", price=exact, tags='["x", "100%"]', details='{"a": [1]}')
    pipe.behave({"answer": '{"echo": "b", "mood": "good", "price": 2, "tags": [], "details": "{}"}'})
    pipe.sql("UPDATE {source} SET body = 'edited'")
    row = "SELECT echo, mood, price, tags, details FROM {target}"
    assert pipe.wait().sql(row) == [("b", "bad", Decimal(exact), ["x", "100%"], {"a": [1]})]
    correct(pipe, 1, price=None)
    clear(pipe, 1, "mood", "details")
    pipe.backfill(force=True)
    assert pipe.wait().sql(row) == [("b", "good", None, ["x", "100%"], {})]


@pytest.mark.system
def test_an_update_that_commits_while_a_worker_waits_for_its_row_is_not_overwritten(fleet):
    pipe = fleet.pipe(1).run()
    is_waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE %s"
    with fleet.connect() as person:
        person.execute(pipe.fill("UPDATE {target} SET echo = 'mine'"))
        pipe.sql("UPDATE {source} SET body = 'edited'")
        until(lambda: fleet.value(is_waiting, f"INSERT INTO %{pipe.target}%"))
    assert pipe.wait().written == {1: "mine"}
    assert listed(pipe)[1].model_value == "edited"


@pytest.mark.system
def test_a_correction_outlives_a_rollback_a_filter_and_a_reload_but_not_its_row(fleet):
    pipe = fleet.pipe(3, filter="note IS NULL").run()
    pipe.sql("UPDATE {target} SET echo = 'mine ' || id")
    mine = pipe.written
    pipe.edit(transform={"prompt": "{{body}}!"}).apply()
    applying.rollback(pipe.db, "test", pipe.name, 1)
    pipe.backfill(force=True)
    for statement in "UPDATE {source} SET note = 'hidden'", "UPDATE {source} SET note = NULL, body = 'new ' || id":
        pipe.wait().sql(statement)
    assert pipe.wait().written == mine
    pipe.sql("TRUNCATE {target}")
    assert pipe.wait().written == mine

    pipe.sql("TRUNCATE {source}")
    assert (pipe.wait().written, listed(pipe)) == ({}, {})
    pipe.sql("INSERT INTO {source} (id, body) VALUES (1, 'new 1'), (2, 'another row')")
    assert pipe.wait().written == {1: "mine 1", 2: "another row"}
    assert list(listed(pipe)) == [1]


@pytest.mark.system
def test_a_row_that_the_model_cannot_answer_can_be_given_its_value(fleet):
    pipe = fleet.pipe(2)
    pipe.behave({"contains": "row 1", "fault": "garbled"}, {"contains": "hard", "fault": "garbled"})
    pipe.run().sql("UPDATE {source} SET body = 'hard' WHERE id = 2")
    assert len(pipe.wait().letters) == 2
    calls = pipe.calls
    correct(pipe, 1, echo="one")
    correct(pipe, 2, echo="two")
    assert (pipe.wait().written, pipe.letters, pipe.calls) == ({1: "one", 2: "two"}, [], calls)
    explained = explaining.explain(pipe.db, pipe.name, 2)
    assert (explained.state, explained.answered_by, explained.model, explained.is_stale) == (
        "up_to_date",
        "person",
        None,
        False,
    )

    pipe.behave()
    assert [clear(pipe, key).restored for key in (1, 2)] == [None, None]
    pipe.wait().assert_exact()


@pytest.mark.system
def test_a_correction_flows_downstream_and_to_written_back_columns(fleet):
    columns = "id bigint PRIMARY KEY, body text, echo text"
    pipe = fleet.pipe(2, columns=columns, write_back=["echo"]).run()
    reader = fleet.pipe(columns=None, source=pipe.target, transform={"prompt": "<{{echo}}>"}).run()

    def reaches_all(values):
        assert dict(pipe.wait().sql("SELECT id, echo FROM {source}")) == values
        assert reader.wait().written == {key: f"<{value}>" for key, value in values.items()}

    correct(pipe, 1, echo="one")
    pipe.sql("UPDATE {target} SET echo = 'two' WHERE id = 2")
    reaches_all({1: "one", 2: "two"})
    clear(pipe, 2)
    reaches_all({1: "one", 2: "row 2"})
    assert (pipe.calls, listed(reader)) == (2, {})


@pytest.mark.system
def test_a_corrected_list_replaces_the_rows_of_its_child_table(fleet):
    pipe = fleet.pipe(1)
    child = f"{pipe.name}_topics"
    pipe.edit(transform={"outputs": [{"column": "echo"}, {"table": child, "outputs": [{"column": "topic"}]}]}).run()
    correct(pipe, 1, **{child: [{"topic": "billing"}, {"topic": "bugs"}]})
    pipe.sql("UPDATE {source} SET body = 'edited'")
    assert pipe.wait().sql(f"SELECT position, topic FROM {child} ORDER BY 1") == [(1, "billing"), (2, "bugs")]


@pytest.mark.system
def test_a_groups_result_can_be_corrected(fleet):
    pipe = fleet.pipe(2, **GROUPED).run()
    until(pipe.is_at_rest)
    correct(pipe, 7, echo="summary")
    pipe.insert(1)
    until(lambda: listed(pipe, needs_review=True))
    assert pipe.sql("SELECT chat, echo FROM {target}") == [(7, "summary")]
    assert "row 3" in clear(pipe, 7).restored["echo"]


@pytest.mark.system
def test_an_update_is_recorded_under_the_workers_grain_whatever_the_sessions_settings(fleet):
    pipe = fleet.pipe(columns="at timestamptz, amount numeric, body text, PRIMARY KEY (at, amount)")
    pipe.sql("INSERT INTO {source} VALUES ('2026-01-02 03:04Z', 1.50, 'a')")
    pipe.run()
    with fleet.connect() as person:
        person.execute("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German'; SET search_path = ''")
        person.execute(pipe.fill("UPDATE public.{target} SET echo = 'mine'"))
    pipe.sql("UPDATE {source} SET body = 'b'")
    assert pipe.wait().value("SELECT echo FROM {target}") == "mine"
    assert clear(pipe, '["2026-01-02T12:04+09", 1.5]').restored == {"echo": "b"}


@pytest.mark.system
def test_a_renamed_label_is_renamed_in_corrections_and_makes_none(fleet):
    pipe = fleet.pipe(2)
    pipe.sql(f"CREATE TYPE {pipe.name}_mood AS ENUM ('good', 'bad', 'ugly')")
    pipe.edit(transform={"outputs": [{"column": "echo", "type": f"{pipe.name}_mood"}]})
    pipe.behave({"answer": '{"echo": "good"}'})
    correct(pipe.run(), 1, echo="bad")
    pipe.behave({"answer": '{"echo": "fine"}'})
    rename = f"ALTER TYPE {pipe.name}_mood RENAME VALUE"
    pipe.sql(f"{rename} 'bad' TO 'poor'; {rename} 'good' TO 'fine'")
    until(lambda: pipe.written == {1: "poor", 2: "fine"})
    assert [(each.key, each.value, each.model_value) for each in listed(pipe).values()] == [(1, "poor", "fine")]


@pytest.mark.system
def test_updates_of_a_target_that_exists_already_are_kept_with_or_without_triggers(targets):  # noqa: F811
    pipe = targets.site.pipe(4)
    targets.make(pipe, "id bigint PRIMARY KEY, echo text", partitioned_by="id")
    pipe.run()
    targets.sql(pipe, "UPDATE {target} SET echo = 'mine ' || id WHERE id < 3")
    assert explaining.explain(pipe.db, pipe.name, 1).answered_by == "person"
    pipe.sql("UPDATE {source} SET body = 'edited' WHERE id IN (1, 3)")
    pipe.wait().backfill(force=True)
    assert pipe.wait().written == {1: "mine 1", 2: "mine 2", 3: "edited", 4: "row 4"}
    targets.sql(pipe, "UPDATE {target} SET echo = 'again' WHERE id = 2")
    pipe.backfill(force=True)
    assert pipe.wait().written[2] == "again"
    assert {key: each.model_value for key, each in listed(pipe).items()} == {1: "edited", 2: "row 2"}


@pytest.mark.system
def test_a_pipeline_that_is_deleted_and_applied_again_finds_its_corrections(fleet):
    pipe = fleet.pipe(2).run()
    correct(pipe, 1, echo="mine")
    removal.delete(pipe.db, "test", pipe.name)
    assert fleet.value("SELECT count(*) FROM rowmill.corrections") == 0
    pipe.run().sql("UPDATE {source} SET body = 'edited'")
    assert pipe.wait().written == {1: "mine", 2: "edited"}


@pytest.mark.system
def test_a_value_that_the_applications_trigger_changed_is_no_correction(fleet):
    pipe = fleet.pipe(1).run()
    removal.delete(pipe.db, "test", pipe.name)
    pipe.sql("""
        CREATE FUNCTION {target}_shout() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN NEW.echo = upper(NEW.echo); RETURN NEW; END $$;
        CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON {target} FOR EACH ROW EXECUTE FUNCTION {target}_shout();
        UPDATE {target} SET echo = echo
    """)
    pipe.run().sql("UPDATE {source} SET body = 'edited'")
    assert (pipe.wait().written, listed(pipe)) == ({1: "EDITED"}, {})


@pytest.mark.system
def test_a_disabled_pipeline_takes_corrections_and_verify_accepts_them(fleet):
    pipe = fleet.pipe(3).run()
    control.disable(pipe.db, "test", pipe.name)
    threads = [threading.Thread(target=correct, args=(pipe, 1), kwargs={"echo": f"by {n}"}) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [(each.value, each.model_value) for each in listed(pipe).values()] == [(pipe.written[1], "row 1")]
    assert verify(pipe.db, "test", pipe.name).different == 0


@pytest.mark.system
def test_the_example_script_clears_the_corrections_that_the_model_agrees_with(fleet):
    pipe = fleet.pipe(2).run()
    pipe.sql("UPDATE {target} SET echo = 'new 1'; UPDATE {source} SET body = 'new ' || id")
    script = Path(__file__).parents[3] / "examples/scripts/review_corrections.py"
    env = fleet.env | {"ROWMILL_URL": fleet.address, "ROWMILL_TOKEN": fleet.token("reviewer")}
    printed = subprocess.check_output([sys.executable, script, pipe.wait().name], env=env, text=True)
    assert ("the model says 'new 2'" in printed, list(listed(pipe))) == (True, [2])
