"""After `erase`, a full dump holds nothing of a deleted row, or the report says what stays. Other rows lose nothing."""

from uuid import uuid4

import pytest

from registry.errors import NotFound, RowmillError
from registry.kinds.drafts import draft_from
from registry.operations import applying, control, correcting, erasing, removal, trying, versions, waiting
from registry.operations.verify import verify
from tests.harness import until
from tests.harness.dumps import tables_holding
from tests.harness.pipes import ACTOR

system = pytest.mark.system
GROUPED = "id bigint PRIMARY KEY, chat int, body text"


@pytest.fixture
def secret():
    return f"secret{uuid4().hex}"


def erase(pipe, key=1, table=None, **options):
    return erasing.erase(pipe.db, ACTOR, table or pipe.source, key, **options)


def delete(pipe, key=1):
    pipe.sql("DELETE FROM {source} WHERE id = %s", key)


def with_secret(site, secret, **options):
    pipe = site.pipe(3, **options)
    pipe.sql("UPDATE {source} SET body = %s WHERE id = 1", secret)
    return pipe


def assert_erased(site, secret, report):
    assert tables_holding(site.url, secret) == [], report
    assert report.remaining == []


def test_every_answer_to_the_row_goes_and_the_other_rows_roll_back_for_free(fleet, secret):
    pipe = with_secret(fleet, secret).run()
    pipe.sql("UPDATE {source} SET body = body || ' edited' WHERE id = 1")
    pipe.wait().edit(transform={"prompt": "again {{body}}"}).run().backfill()
    pipe.wait()
    correcting.correct(pipe.db, ACTOR, pipe.name, 1, {"echo": f"corrected {secret}"})
    with pytest.raises(RowmillError, match="delete the row first"):
        erase(pipe)
    delete(pipe)
    pipe.wait()
    assert tables_holding(fleet.url, secret) == ["rowmill.answers", "rowmill.corrections"]

    report = fleet.json("erase", pipe.source, 1)
    assert {each["what"]: each["count"] for each in report["removed"]} == {"stored answers": 3, "corrections": 1}
    assert (tables_holding(fleet.url, secret), report["remaining"]) == ([], [])
    assert erase(pipe).removed == []

    calls = pipe.calls
    applying.rollback(pipe.db, ACTOR, pipe.name)
    pipe.backfill()
    pipe.wait().assert_exact()
    assert pipe.calls == calls


def test_a_mistaken_table_or_key_is_refused(fleet):
    pipe = fleet.pipe(1).run()
    with pytest.raises(NotFound, match="no table named"):
        erase(pipe, table="nowhere")
    with pytest.raises(RowmillError, match="not a value of the key"):
        erase(pipe, "one")


@system
@pytest.mark.parametrize("jsonata", [None, "$uppercase(echo)"])
def test_a_shared_answer_stays_until_its_last_row_is_erased(fleet, client, secret, jsonata):
    pipe = with_secret(fleet, secret, transform={"outputs": [{"column": "echo", "jsonata": jsonata}]}).run()
    pipe.sql("INSERT INTO {source} (id, body) VALUES (4, %s)", secret)
    pipe.wait()
    delete(pipe)
    (remaining,) = client.erase(pipe.source, 1).remaining
    assert "other rows" in remaining.what
    assert "rowmill.answers" in tables_holding(fleet.url, secret)
    delete(pipe, 4)
    assert_erased(fleet, secret, erase(pipe, 4))


@system
@pytest.mark.parametrize("stop", [control.disable, removal.delete])
def test_a_chain_is_erased_although_its_pipelines_do_not_run(fleet, secret, stop):
    first = with_secret(fleet, secret).run()
    second = fleet.pipe(columns=None, source=first.target, transform={"prompt": "second {{echo}}"}).run()
    sql = {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "echo", "expression": "upper(echo)"}]}
    third = fleet.pipe(columns=None, source=second.target, transform=sql).run()
    for pipe in third, second, first:
        stop(fleet.db, ACTOR, pipe.name)
    delete(first)
    report = erase(first)
    assert report.pipelines == [first.name, second.name, third.name]
    assert_erased(fleet, secret, report)
    assert sorted(third.written) == [2, 3]


@system
def test_a_key_that_is_itself_private_goes_with_its_dead_letter_and_its_cursor_copy(fleet, secret):
    columns = "id text PRIMARY KEY, body text, version bigserial"
    pipe = fleet.pipe(columns=columns)
    polled = fleet.pipe(columns=None, source=pipe.source, capture={"cursor": "version"})
    pipe.sql("INSERT INTO {source} VALUES (%s, 'fails'), ('other', 'works')", secret)
    pipe.behave({"contains": "fails", "fault": "refusal"})
    assert len(pipe.run().letters) == 1
    polled.run()
    for each in pipe, polled:
        control.disable(fleet.db, ACTOR, each.name)
    delete(pipe, secret)
    assert {"rowmill.changes", "rowmill.dead_letters", "rowmill.seen"} <= set(tables_holding(fleet.url, secret))
    assert_erased(fleet, secret, erase(pipe, secret))


@system
def test_the_answers_of_a_draft_that_was_only_tried_go(fleet, secret):

    pipe = with_secret(fleet, secret)
    versions.save(fleet.db, ACTOR, [pipe.draft])
    trying.try_rows(fleet.db, ACTOR, pipe.name)
    delete(pipe)
    assert tables_holding(fleet.url, secret) == ["rowmill.answers"]
    assert_erased(fleet, secret, erase(pipe))


@system
@pytest.mark.parametrize("state", ["waiting", "disabled", "evaluated"])
def test_a_group_forgets_its_deleted_member(fleet, secret, state):
    trigger = {"kind": "group", "group_by": "chat", "ready_when": {"signal": "body = 'end'"}}
    transform = {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}}
    pipe = fleet.pipe(columns=GROUPED, trigger=trigger, transform=transform)
    pipe.sql("INSERT INTO {source} VALUES (1, 1, %s), (2, 1, 'end'), (3, 2, 'end')", secret)
    pipe.run()
    until(lambda: pipe.value("SELECT count(*) FROM {target}") == 2)
    if state == "disabled":
        control.disable(fleet.db, ACTOR, pipe.name)
    delete(pipe)
    if state == "evaluated":
        pipe.sql("INSERT INTO {source} VALUES (4, 1, 'end')")
    if state != "disabled":
        pipe.wait()
    assert_erased(fleet, secret, erase(pipe))
    assert pipe.value("SELECT count(*) FROM {target} WHERE chat = 2") == 1
    if state == "disabled":
        control.enable(fleet.db, ACTOR, pipe.name)
    pipe.sql("INSERT INTO {source} VALUES (5, 1, 'end')")
    until(lambda: pipe.value("SELECT count(*) FROM {target}") == 2)


@system
@pytest.mark.parametrize("is_enabled", [True, False])
def test_rows_forget_the_deleted_row_that_they_looked_up(fleet, secret, is_enabled):
    people = fleet.pipe(columns="id bigint PRIMARY KEY, name text")
    people.sql("INSERT INTO {source} VALUES (1, %s), (2, 'other')", secret)
    pipe = fleet.pipe(
        columns=f"id bigint PRIMARY KEY, body text, person bigint REFERENCES {people.source} ON DELETE SET NULL",
        lookups={"who": {"table": people.source}},
        transform={"prompt": "{{body}} {{who.name}}"},
    )
    pipe.sql("INSERT INTO {source} VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', NULL)")
    pipe.run()
    if not is_enabled:
        control.disable(fleet.db, ACTOR, pipe.name)
    delete(people)
    assert_erased(fleet, secret, erase(people))
    if not is_enabled:
        control.enable(fleet.db, ACTOR, pipe.name)
    assert {key: echo.strip() for key, echo in pipe.wait().written.items()} == {1: "a", 2: "b other", 3: "c"}
    assert pipe.calls == 4


@system
def test_child_rows_and_passages_go(fleet, secret):
    pipe = with_secret(fleet, secret)
    items = f"{pipe.name}_items"
    pipe.edit(
        transform={"outputs": [{"column": "echo"}, {"table": items, "min_items": 1, "outputs": [{"column": "x"}]}]}
    )
    embedded = fleet.embeddings(columns=None, source=pipe.source).run()
    pipe.run()
    control.disable(fleet.db, ACTOR, pipe.name)
    delete(pipe)
    embedded.wait()
    kept = "SELECT count(*) FROM rowmill.vectors WHERE pipeline = %s"
    assert (pipe.value(kept, embedded.name), pipe.value(f"SELECT min(id) FROM {items}")) == (1, 1)
    assert_erased(fleet, secret, erase(pipe))
    assert (pipe.value(kept, embedded.name), pipe.value(f"SELECT min(id) FROM {items}")) == (0, 2)


@system
def test_a_call_in_flight_is_reported_and_its_answer_goes_with_the_next_erasure(fleet, secret):
    pipe = fleet.pipe().run()
    pipe.behave({"contains": secret, "fault": "hold"})
    pipe.sql("INSERT INTO {source} (id, body) VALUES (1, %s)", secret)
    until(lambda: pipe.calls)
    delete(pipe)
    assert "in flight" in erase(pipe, timeout=0).remaining[0].what
    pipe.release()
    assert_erased(fleet, secret, erase(pipe))


@system
@pytest.mark.parametrize("has_ended", [True, False])
def test_a_row_is_erased_from_a_batch(fleet, secret, has_ended):
    pipe = with_secret(fleet, secret)
    pipe.apply(enable=False)
    control.enable(fleet.db, ACTOR, pipe.name, from_now=True)
    pipe.behave(batch_hold=not has_ended)
    pipe.wait().backfill(batch=True)
    if has_ended:
        pipe.wait()
    else:
        until(
            lambda: pipe.value("SELECT count(*) FROM rowmill.batches WHERE pipeline = %s AND state = 'out'", pipe.name)
        )
    delete(pipe)
    report = erase(pipe)
    assert_erased(fleet, secret, report)
    assert "name no row" not in str(report)
    pipe.behave()
    pipe.release()
    pipe.wait().assert_exact()
    assert tables_holding(fleet.url, secret) == []


def rollup(pipe, **fields):

    name = f"{pipe.name}_rollup"
    declaration = {"name": name, "kind": "aggregate", "source": pipe.source, "target": name} | fields
    applying.apply(pipe.db, ACTOR, [draft_from({"trigger": {"kind": "change"}} | declaration)], enable=True)
    waiting.wait(pipe.db, name, 60)
    return name


@system
@pytest.mark.parametrize("on_delete", ["keep", None])
def test_a_disabled_rollup_and_its_history_forget_the_row(fleet, secret, on_delete):
    pipe = with_secret(fleet, secret)
    measures = [{"name": "last", "function": "max", "column": "body"}, {"name": "n", "function": "count"}]
    fields = {"on_source_delete": on_delete} if on_delete else {}
    name = rollup(pipe, group_by=[], measures=measures, **fields)
    control.disable(fleet.db, ACTOR, name)
    pipe.sql("DELETE FROM {source} WHERE id < 3")
    assert_erased(fleet, secret, erase(pipe))
    assert pipe.sql(f"SELECT last, n FROM {name}") == [("row 3", 2 if on_delete else 1)]
    assert not verify(fleet.db, ACTOR, name).differences


@system
def test_totals_that_keep_history_are_reported(fleet):
    pipe = fleet.pipe(3)
    rollup(pipe, group_by=[], measures=[{"name": "n", "function": "count"}], on_source_delete="keep")
    delete(pipe)
    (remaining,) = erase(pipe).remaining
    assert "totals" in remaining.what


@system
def test_a_runs_error_goes_at_once_and_its_table_with_the_next_run(fleet, secret):
    flow = fleet.flow(
        f"CREATE TABLE @t (id int PRIMARY KEY, body text); INSERT INTO @t VALUES (1, '{secret}'), (2, '2')",
        sql="CREATE OR REFRESH TABLE @u AS SELECT id, body FROM @t",
    )
    flow.deploy()
    flow.beside("failing", sql="CREATE OR REFRESH TABLE @v AS SELECT body::int AS n FROM @t").deploy("failed")
    flow.sql("DELETE FROM @t WHERE id = 1")
    assert "rowmill.runs" in tables_holding(fleet.url, secret)
    report = erasing.erase(fleet.db, ACTOR, flow.fill("@t"), 1)
    assert tables_holding(fleet.url, secret) == [flow.fill("public.@u")]
    assert any(flow.fill("@u") in each.what for each in report.remaining)
    flow.run()
    assert tables_holding(fleet.url, secret) == []

    removal.delete(fleet.db, ACTOR, flow.name)
    flow.sql("DELETE FROM @t")
    report = erasing.erase(fleet.db, ACTOR, flow.fill("@t"), 2)
    assert any(flow.fill("@u") in each.what for each in report.remaining), "a deleted pipeline's table is reported"
