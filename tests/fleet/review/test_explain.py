"""`explain` tells how a row got its result or why it has none, and `redo` asks again."""

import os
import sys

import pytest

from registry.errors import NotFound, RowmillError
from registry.operations import browsing, control, correcting, explaining, removal
from tests.fleet.capture.test_target_changes import SQL
from tests.fleet.gateway.test_mcp import talk
from tests.fleet.review.test_corrections import GROUPED
from tests.harness import until
from tests.harness.embeddings import document, paragraph


def explain(pipe, key):
    return explaining.explain(pipe.db, pipe.name, key)


def test_a_row_shows_the_request_that_was_sent_and_what_the_provider_reported(priced):
    pipe = priced(1)
    pipe.behave(record=True, latency_ms=20)
    row = explain(pipe.run(), 1)
    assert (row.state, row.answered_by, row.generation, row.is_stale) == ("up_to_date", "model", 1, False)
    assert (row.inputs, row.outputs, row.answer) == ({"body": "row 1"}, {"echo": "row 1"}, {"echo": "row 1"})
    assert (row.request, row.is_request_exact) == (pipe.recorded[0]["body"], True)
    assert (row.model, row.asked, row.request_id[:4]) == (pipe.model, f"sim/{pipe.model}", "req_")
    assert (row.input_tokens, row.output_tokens) == (pipe.stats["input_tokens"], pipe.stats["output_tokens"])
    assert row.usd == pytest.approx(pipe.bill())
    assert row.latency_ms >= 20
    with pytest.raises(NotFound, match="no row with the key 2"):
        explain(pipe, 2)


@pytest.mark.system
@pytest.mark.parametrize("way", ["pack", "repair", "batch", "anthropic"])
def test_the_rows_costs_add_up_to_the_bill(priced, way):
    options = {"pack": {"advanced": {"rows_per_call": 4}}, "anthropic": {"provider": "claude"}}.get(way, {})
    pipe = priced(4, **options)
    pipe.behave(*[{"repair": False, "fault": "garbled"}] if way == "repair" else [])
    if way == "batch":
        pipe.apply(enable=False)
        control.enable(pipe.db, "test", pipe.name, from_now=True)
        pipe.wait().backfill(batch=True)
    else:
        pipe.apply()
    rows = [explain(pipe.wait(), key) for key in range(1, 5)]
    assert sum(row.usd for row in rows) == pytest.approx(pipe.bill(), abs=1e-8)
    assert all(row.request_id and row.is_request_exact for row in rows)
    assert {row.rows_in_call for row in rows} == {4 if way == "pack" else 1}


@pytest.mark.system
def test_a_row_of_an_earlier_version_shows_that_versions_request(fleet):
    pipe = fleet.pipe(1, transform={"outputs": [{"column": "echo", "jsonata": "$uppercase(echo)"}]})
    pipe.behave(record=True)
    pipe.run().edit(transform={"prompt": "{{body}}!", "model": "sim/another"}).apply()
    row = explain(pipe, 1)
    assert (row.state, row.stale_reason, row.generation, row.asked) == ("outdated", "outdated", 1, f"sim/{pipe.model}")
    assert (row.request, row.is_request_exact) == (pipe.recorded[0]["body"], True)
    assert (row.answer, row.outputs) == ({"echo": "row 1"}, {"echo": "ROW 1"})


@pytest.mark.system
def test_a_row_without_a_result_says_why(fleet):
    pipe = fleet.pipe(1, filter="note IS NULL", budget={"calls": 3})
    pipe.behave({"contains": "row 3", "fault": "garbled"})
    pipe.apply(enable=False)
    assert "disabled" in explain(pipe, 1).reason
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    pipe.wait().sql("INSERT INTO {source} VALUES (2, 'row 2', 'hidden'), (3, 'row 3', NULL)")
    pipe.wait().insert(1)
    pipe.wait().insert(1)
    until(lambda: explain(pipe, 5).state == "over_budget")
    rows = [explain(pipe, key) for key in range(1, 6)]
    assert [row.state for row in rows] == ["skipped", "filtered_out", "dead_letter", "up_to_date", "over_budget"]
    assert [row.inputs["body"] for row in rows] == [f"row {key}" for key in range(1, 6)]
    assert [row.answered_by for row in rows] == [None, None, None, "model", None]
    assert (rows[2].dead_letter.stage, rows[2].dead_letter.id) == ("validate", pipe.letters[0].id)

    sample = fleet.pipe(12, advanced={"sample_fraction": 0.5}).run()
    assert {key for key in range(1, 13) if explain(sample, key).state != "sampled_out"} == sample.written.keys()


@pytest.mark.system
def test_an_old_result_beside_new_text_is_marked_for_sql_the_api_and_explain(fleet):
    pipe = fleet.pipe(4).run()

    def stale():
        in_sql = dict(pipe.sql("SELECT (target_row).id, reason FROM rowmill.stale_rows(NULL::{target})"))
        rows = browsing.rows(pipe.db, pipe.name)
        assert {int(row.key["id"]): row.stale_reason for row in rows if row.is_stale} == in_sql
        assert {key: row.stale_reason for key in range(1, 5) if (row := explain(pipe, key)).is_stale} == in_sql
        return in_sql

    pipe.behave({"contains": "bad", "fault": "garbled"}, {"contains": "slow", "fault": "hold"})
    pipe.sql("UPDATE {source} SET body = 'bad' WHERE id = 1")
    pipe.wait().sql("UPDATE {source} SET body = 'slow' WHERE id = 2")
    assert stale() == {1: "failed", 2: "waiting"}
    failed = explain(pipe, 1)
    assert (failed.answer, failed.inputs, failed.is_request_exact) == ({"echo": "row 1"}, {"body": "bad"}, False)

    until(lambda: pipe.stats["in_flight"])
    pipe.release()
    control.disable(pipe.wait().db, "test", pipe.name)
    pipe.sql("UPDATE {source} SET body = 'edited' WHERE id = 3; DELETE FROM {source} WHERE id = 4")
    assert stale() == {1: "failed", 3: "waiting", 4: "waiting"}


@pytest.mark.system
def test_redo_asks_again_about_one_row_and_mends_a_dead_letter(fleet):
    pipe = fleet.pipe(3, filter="id < 3")
    pipe.behave({"contains": "row 2", "fault": "garbled"})
    calls = pipe.run().calls
    pipe.behave({"answer": '{"echo": "anew"}'})
    assert [explaining.redo(pipe.db, "test", pipe.name, key).outputs for key in (1, 2)] == [{"echo": "anew"}] * 2
    assert (pipe.calls, pipe.letters) == (calls + 2, [])
    with pytest.raises(RowmillError, match="filter"):
        explaining.redo(pipe.db, "test", pipe.name, 3)


@pytest.mark.system
def test_a_group_shows_its_members_and_can_be_redone(fleet):
    pipe = fleet.pipe(2, **GROUPED).run()
    until(pipe.is_at_rest)
    group = explaining.redo(pipe.db, "test", pipe.name, 7)
    assert (group.inputs, group.is_request_exact) == ({"members": [{"body": "row 1"}, {"body": "row 2"}]}, True)
    assert pipe.calls == 2


@pytest.mark.system
def test_rows_that_sql_computes_show_their_expressions(fleet):
    pipe = fleet.pipe(2, transform=SQL).run()
    row = explain(pipe, 1)
    assert (row.answered_by, row.inputs, row.outputs) == ("sql", {"body": "row 1"}, {"echo": "row 1"})
    assert ("body" in row.expressions["echo"], row.request, row.model) == (True, None, None)
    control.disable(pipe.db, "test", pipe.name)
    pipe.sql("UPDATE {source} SET body = 'edited' WHERE id = 1")
    assert [explain(pipe, key).stale_reason for key in (1, 2)] == ["waiting", None]
    assert pipe.sql("SELECT (target_row).id FROM rowmill.stale_rows(NULL::{target})") == [(1,)]
    with pytest.raises(RowmillError, match="computed in SQL"):
        explaining.redo(pipe.db, "test", pipe.name, 1)

    rollup = fleet.pipe(columns=None, source=pipe.source)
    sql = f"INSERT INTO {rollup.target} (note, size, n) SELECT note, length(body), count(*) FROM {pipe.source}"
    sql += " GROUP BY 1, 2"
    rollup.declaration = {"name": rollup.name, "kind": "aggregate", "target": rollup.target, "sql": sql}
    rollup.declaration["trigger"] = {"kind": "change"}
    row = explain(rollup.run(), "[null, 5]")
    assert (row.state, row.key, row.outputs["n"]) == ("up_to_date", {"note": None, "size": 5}, 1)
    assert explain(rollup, "[null, 99]").state == "filtered_out"
    for key, message in ("5", "JSON array"), ('[null, "five"]', "size is of type integer"):
        with pytest.raises(RowmillError, match=message):
            explain(rollup, key)


@pytest.mark.system
def test_a_reviewer_works_through_the_commands_and_an_assistant(fleet):
    pipe = fleet.pipe(2).run()
    env = {"ROWMILL_URL": fleet.address, "ROWMILL_TOKEN": fleet.token("reviewer")}
    assert "The request that gave this result" in fleet.cli("explain", pipe.name, 1, env=env).stdout
    fleet.cli("correct", pipe.name, 1, "echo=a=b", env=env)
    assert fleet.json("explain", pipe.name, 1, env=env)["answered_by"] == "person"
    assert "token:reviewer" in fleet.cli("corrections", pipe.name, env=env).stdout
    assert "COLUMN=VALUE" in fleet.cli("correct", pipe.name, 1, "echo", code=2).stderr
    assert fleet.json("redo", pipe.name, 1, env=env)["outputs"] == {"echo": "a=b"}
    assert 'echo is "row 1" again' in fleet.cli("correct", pipe.name, 1, "--clear", env=env).stdout

    async def conversation(_, use):
        await use("correct_row", name=pipe.name, key=2, values={"echo": "two"})
        assert (await use("explain_row", name=pipe.name, key=2))["outputs"] == {"echo": "two"}
        assert [each["key"] for each in await use("list_corrections", name=pipe.name)] == [2]
        assert (await use("clear_correction", name=pipe.name, key=2))["restored"] == {"echo": "row 2"}
        assert "needs the role admin" in await use("disable_pipeline", name=pipe.name)

    talk(fleet, env, conversation)


@pytest.mark.system
def test_uninstall_keeps_a_view_of_the_stale_rows(site):
    pipe = site.pipe()
    pipe.apply()
    pipe.sql("CREATE VIEW stale AS SELECT reason FROM rowmill.stale_rows(NULL::{target})")
    with pytest.raises(RowmillError, match="the view stale"):
        removal.uninstall(site.db, "test")


@pytest.mark.system
def test_an_embedded_row_shows_its_passages_and_cannot_be_corrected(fleet):
    pipe = fleet.embeddings(transform={"split": {"max_characters": 100}})
    pipe.put(1, document([1, 2]))
    pipe.put(2, " ")
    row, empty = explain(pipe.run(), 1), explain(pipe, 2)
    assert row.outputs == {"passage_count": 2, "passages": [paragraph(1), paragraph(2)]}
    assert (row.state, row.model, row.is_request_exact) == ("up_to_date", f"sim/{pipe.model}", True)
    assert row.request["input"] == row.outputs["passages"]
    assert (empty.state, empty.reason) == ("filtered_out", "its text is empty")
    with pytest.raises(RowmillError, match="no answers that a person could correct"):
        correcting.correct(pipe.db, "test", pipe.name, 1, {"passage": "mine"})


@pytest.mark.system
def test_a_functions_row_is_explained_and_keeps_a_correction_of_the_model_before_it(new_site, tmp_path, monkeypatch):
    (tmp_path / "shouting.py").write_text("def shout(body):\n    return {'echo': body.upper()}\n")
    monkeypatch.syspath_prepend(tmp_path)
    site = new_site(python_packages=["shouting"], env={"PYTHONPATH": os.pathsep.join(sys.path)})
    site.start()
    pipe = site.pipe(2).run()
    correcting.correct(pipe.db, "test", pipe.name, 1, {"echo": "mine"})
    function = {"type": "python", "function": "shouting:shout", "inputs": {"body": {"column": "body"}}}
    pipe.edit(transform=function | {"model": None, "prompt": None}).run().backfill()
    assert pipe.wait().written == {1: "mine", 2: "ROW 2"}
    row = explain(pipe, 2)
    assert (row.answered_by, row.request, row.is_request_exact) == ("function", {"body": "row 2"}, True)


@pytest.mark.system
def test_a_fallbacks_row_names_the_fallback(fleet):
    pipe = fleet.pipe(1)
    pipe.behave({"status": 503})
    pipe.edit(transform={"fallback": [f"claude/{pipe.model}_spare"]}).apply()
    until(lambda: pipe.written)
    row = explain(pipe, 1)
    assert (row.answered_by, row.asked, row.state) == ("fallback", f"claude/{pipe.model}_spare", "outdated")
    assert (row.is_request_exact, row.request["model"]) == (True, f"{pipe.model}_spare")
