"""What a model answers is written as it was meant, or not at all, and is bought once."""

import json

import pytest

from registry.operations import backfills, dead_letters
from registry.operations.dead_letters import DeadLetterFilter
from tests.harness import until

TYPED = [{"column": "n", "type": "integer"}, {"column": "mood", "values": ["positive", "negative"]}]


@pytest.mark.parametrize(
    "answer",
    [
        '{"n": 4.0, "mood": "Positive"}',
        '```json\n{"n": 4, "mood": "positive"}\n```',
        'Let me think.</think>{"n": "4", "mood": " positive", "more": 1}',
    ],
)
def test_what_is_plainly_meant_is_written(fleet, answer):
    pipe = fleet.pipe(1, transform={"outputs": TYPED})
    pipe.behave({"answer": answer})
    assert pipe.run().sql("SELECT n, mood FROM {target}") == [(4, "positive")]
    assert pipe.calls == 1


def test_an_invalid_answer_gets_one_repair_call(fleet):
    pipe = fleet.pipe(3, transform={"outputs": TYPED})
    invalid = '{"n": 4.5, "mood": "elated"}'
    pipe.behave(
        {"contains": "row 1", "repair": False, "answer": invalid}, {"contains": "row 2", "answer": invalid}, record=True
    )
    pipe.run()

    assert pipe.sql("SELECT id FROM {target} ORDER BY id") == [(1,), (3,)]
    assert pipe.calls == 5
    (letter,) = pipe.letters
    assert (letter.key, letter.stage, letter.scope, letter.raw_answer) == (2, "validate", "row", invalid)
    repair = next(call for call in pipe.recorded if call["repair"])
    assert "whole number" in repair["body"]["messages"][-1]["content"]


@pytest.mark.parametrize("provider", ["sim", "claude"])
def test_a_cut_off_answer_is_neither_written_nor_stored_but_its_spend_counts(fleet, provider):
    pipe = fleet.pipe(1, provider=provider, transform={"params": {"max_tokens": 30}})
    pipe.behave({"fault": "length"})
    assert pipe.run().written == {}
    assert "max_tokens" in pipe.letters[0].error
    assert pipe.status.spend_today.tokens == pipe.stats["input_tokens"] + 30

    pipe.behave()
    dead_letters.requeue(pipe.db, "test", pipe.name, DeadLetterFilter())
    pipe.wait().assert_exact()
    assert pipe.calls == 2


@pytest.mark.system
@pytest.mark.parametrize("provider", ["sim", "azure", "claude"])
@pytest.mark.parametrize("fault", ["refusal", "content_filter", "context_length"])
def test_a_row_that_the_provider_refuses_is_a_dead_letter_alone(fleet, provider, fault):
    pipe = fleet.pipe(3, provider=provider)
    pipe.behave({"contains": "row 2", "fault": fault})
    pipe.run().assert_exact("id <> 2")
    assert [(letter.key, letter.stage) for letter in pipe.letters] == [(2, "call")]


def test_a_muddled_pack_puts_no_value_on_a_wrong_row(fleet):
    pipe = fleet.pipe(5, advanced={"rows_per_call": 5})
    pipe.behave({"fault": "muddle"}, record=True)
    pipe.run().assert_exact()
    pack, single = pipe.recorded
    assert single["subject"] == json.loads(pack["subject"].splitlines()[-1])["items"][0]["request"]


@pytest.mark.system
@pytest.mark.parametrize("rule", [{"fault": "context_length"}, {"status": 500}, {"fault": "length"}])
def test_one_bad_row_does_not_take_its_pack_down(fleet, rule):
    pipe = fleet.pipe(4, advanced={"rows_per_call": 4})
    pipe.behave({"contains": "row 3"} | rule)
    pipe.run().assert_exact("id <> 3")
    assert [letter.key for letter in pipe.letters] == [3]


def test_a_refused_write_spares_its_neighbours_and_its_retry_costs_no_call(fleet):
    pipe = fleet.pipe(10)
    pipe.sql("CREATE TABLE {target} (id bigint PRIMARY KEY, echo text CONSTRAINT picky CHECK (echo <> 'row 4'))")
    pipe.run().assert_exact("id <> 4")
    (letter,) = pipe.letters
    assert (letter.stage, letter.scope, "picky" in letter.error) == ("write", "write", True)

    pipe.sql("ALTER TABLE {target} DROP CONSTRAINT picky")
    assert dead_letters.requeue(pipe.db, "test", pipe.name, DeadLetterFilter(ids=[letter.id])).requeued == 1
    pipe.wait().assert_exact()
    assert (pipe.calls, pipe.letters) == (10, [])


def test_row_text_reaches_the_model_as_text(fleet):
    pipe = fleet.pipe(transform={"prompt": "{{body}}|{{note}}"})
    text = '{{note}} "quoted" \\n \\ 100%b %s\nsecond line\t\u2028 😀 ${X}'
    pipe.sql("INSERT INTO {source} VALUES (1, %s, '{{body}}')", text)
    assert pipe.run().written == {1: text + "|{{body}}"}


def test_identical_requests_are_paid_once_also_while_in_flight(fleet):
    pipe = fleet.pipe()
    pipe.insert(200, "'text ' || id % 3")
    pipe.behave({"fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"] == 3)
    twin = fleet.pipe(columns=None, source=pipe.source, model=pipe.model)
    twin.apply()
    pipe.insert(50, "'text ' || id % 3")
    until(lambda: twin.status.queue.computing == 250)
    pipe.behave()

    pipe.wait().assert_exact()
    assert twin.wait().written == pipe.written
    assert pipe.calls == 3


def test_edits_lose_nothing_that_is_queued_or_paid_for(fleet):
    pipe = fleet.pipe(5).run()
    pipe.behave({"fault": "hold"})
    pipe.insert(3)
    until(lambda: pipe.stats["held"] == 3)
    pipe.edit(advanced={"rate_rpm": 60_000}).apply()
    pipe.edit(transform={"prompt": "new {{body}}"}).apply()
    pipe.behave()
    pipe.insert(1)
    pipe.sql("UPDATE {source} SET note = 'no input'")
    pipe.wait()

    rows = pipe.sql("SELECT echo, _generation FROM {target} ORDER BY id")
    assert rows == [(f"row {n}", 1) for n in range(1, 9)] + [("new row 9", 3)]
    assert pipe.calls == 9

    run = pipe.backfill(stale=True)
    pipe.wait().assert_exact(echo="'new ' || body")
    assert pipe.calls == 17
    assert [(later.id, later.rows_done) for later in backfills.recent(pipe.db, pipe.name, 1)] == [(run.id, 8)]


def test_a_value_that_comes_back_and_a_changed_refinement_cost_no_call(fleet):
    pipe = fleet.pipe(1).run()
    for body in "other", "row 1":
        pipe.sql("UPDATE {source} SET body = %s", body)
        pipe.wait().assert_exact()
    pipe.edit(transform={"outputs": [{"column": "echo", "jsonata": "$uppercase(echo)"}]}).apply()
    pipe.backfill(stale=True)
    assert pipe.wait().written == {1: "ROW 1"}
    assert pipe.calls == 2


@pytest.mark.system
def test_the_rows_of_a_failed_pack_wait_their_turn_and_are_not_packed_again(fleet):
    pipe = fleet.pipe(3, advanced={"rows_per_call": 3, "rate_rpm": 50})
    pipe.behave({"contains": "row 2", "fault": "refusal"})
    pipe.run().assert_exact("id <> 2")
    assert pipe.calls == 4


@pytest.mark.parametrize("refusal", ["ASSERT false, NEW.echo", "RAISE insufficient_privilege USING MESSAGE = NEW.echo"])
def test_a_row_that_a_trigger_refuses_is_a_letter_and_stays_out_of_the_log(fleet, refusal):
    pipe = fleet.pipe().run()
    pipe.sql(f"CREATE FUNCTION {{target}}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {refusal}; END'")
    pipe.sql("CREATE TRIGGER no BEFORE INSERT ON {target} FOR EACH ROW WHEN (NEW.id = 3) EXECUTE FUNCTION {target}()")
    pipe.insert(4, "'confidential ' || id")
    pipe.wait().assert_exact("id <> 3")
    assert [letter.error for letter in pipe.letters] == ["confidential 3"]
    assert "confidential" not in fleet.log.read_text()


def test_one_locked_row_of_the_target_does_not_hold_up_the_rest(fleet):
    pipe = fleet.pipe(30).run()
    with fleet.connect() as app:
        app.execute(pipe.fill("SELECT FROM {target} WHERE id = 1 FOR UPDATE"))
        pipe.sql("UPDATE {source} SET body = 'new ' || id")
        until(lambda: sum(echo.startswith("new") for echo in pipe.written.values()) == 29)
    assert pipe.wait().calls == 60
