"""The ordinary way of a row."""

import pytest

from registry.operations import applying, control, waiting
from tests.harness import until


def test_existing_rows_are_loaded_and_changes_follow(fleet):
    pipe = fleet.pipe(300).run()
    pipe.assert_exact()
    assert pipe.calls == 300

    pipe.insert(5)
    pipe.sql("UPDATE {source} SET body = 'edited ' || id WHERE id <= 3")
    pipe.sql("DELETE FROM {source} WHERE id BETWEEN 10 AND 19")
    pipe.wait().assert_exact()
    assert pipe.calls == 308
    assert pipe.status.progress.state == "up_to_date"


def test_answers_are_typed_by_the_targets_columns(fleet):
    pipe = fleet.pipe(20)
    pipe.sql("CREATE TYPE {target}_mood AS ENUM ('calm', 'cross')")
    pipe.sql(
        "CREATE TABLE {target} (id bigint PRIMARY KEY, mood {target}_mood, score numeric(3, 2), tags text[], due date,"
        " brief varchar(12), extra jsonb)"
    )
    pipe.sql("COMMENT ON COLUMN {target}.mood IS 'How they feel'")
    columns = ["mood", "score", "tags", "due", "brief", "extra"]
    outputs = [{"column": name} for name in columns] + [{"column": "length", "type": "integer"}]
    pipe.behave(record=True)
    pipe.edit(transform={"outputs": outputs}).run()

    assert pipe.letters == []
    assert pipe.value(f"SELECT count(*) FROM {{target}} WHERE num_nulls({', '.join(columns)}) = 0 AND length > 4") == 20
    wanted = pipe.recorded[0]["body"]["response_format"]["json_schema"]
    assert wanted["strict"] is True
    assert wanted["schema"]["required"] == [*columns, "length"]
    assert wanted["schema"]["properties"]["mood"] == {
        "type": "string",
        "enum": ["calm", "cross"],
        "description": "How they feel",
    }


def test_the_source_may_be_left_to_the_targets_foreign_key(fleet):
    pipe = fleet.pipe(3, source=None)
    pipe.sql("CREATE TABLE {target} (ticket bigint PRIMARY KEY REFERENCES {source} ON DELETE CASCADE)")
    pipe.run()
    assert pipe.sql("SELECT ticket, echo FROM {target} ORDER BY 1") == [(1, "row 1"), (2, "row 2"), (3, "row 3")]


def test_a_request_template_with_jsonata_in_and_out(fleet):
    pipe = fleet.pipe(columns="id int PRIMARY KEY, payload jsonb, other text")
    pipe.sql("""INSERT INTO {source} VALUES (1, '{"lines": [{"text": "a"}, {"text": "b"}]}', 'x')""")
    pipe.behave(record=True)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "<{{lines}}>"}]
    transform = {
        "prompt": None,
        "request_template": {"messages": messages, "temperature": 0},
        "params": {"max_tokens": 50},
        "inputs": {"lines": {"jsonata": "$join(payload.lines.text, '+')"}},
        "outputs": [{"column": "echo", "jsonata": "$uppercase(echo)"}],
    }
    pipe.edit(transform=transform).run()

    assert pipe.written == {1: "<A+B>"}
    (call,) = pipe.recorded
    assert call["body"]["messages"] == [messages[0], {"role": "user", "content": "<a+b>"}]
    assert (call["body"]["temperature"], call["body"]["max_tokens"]) == (0, 50)


def test_a_sample_is_the_same_rows_every_time_and_a_larger_one_holds_it(fleet):
    pipe = fleet.pipe(1000, advanced={"sample_fraction": 0.2}).run()
    small = set(pipe.written)
    twin = fleet.pipe(1000, advanced={"sample_fraction": 0.2}).run()
    assert 150 < len(small) < 250
    assert set(twin.written) == small

    pipe.edit(advanced={"sample_fraction": 0.5}).run()
    assert small < set(pipe.written)
    assert pipe.calls == len(pipe.written)


@pytest.mark.parametrize("provider", ["sim", "azure", "claude", "plain"])
def test_each_kind_of_provider_answers_singly_and_in_packs(fleet, provider):
    for rows_per_call in 1, 4:
        pipe = fleet.pipe(8, provider=provider, advanced={"rows_per_call": rows_per_call}).run()
        pipe.assert_exact()
        assert pipe.calls == 8 // rows_per_call
        assert pipe.status.spend_today.tokens == pipe.stats["input_tokens"] + pipe.stats["output_tokens"]


@pytest.mark.system
def test_a_scan_processes_once_while_disabled(fleet):
    pipe = fleet.pipe(5)
    pipe.apply(enable=False)
    fleet.cli("scan", pipe.name)
    pipe.assert_exact()
    until(lambda: pipe.status.status == "not_running")

    pipe.insert(2)
    assert pipe.status.queue.unscanned_changes == 2
    assert "is disabled" in fleet.cli("wait", pipe.name, code=1).stderr
    fleet.cli("scan", pipe.name)
    pipe.assert_exact()
    assert not pipe.status.enabled


def test_disabling_keeps_changes_for_later(fleet):
    pipe = fleet.pipe(5).run()
    control.disable(pipe.db, "test", pipe.name)
    pipe.insert(5)
    pipe.sql("DELETE FROM {source} WHERE id = 1")
    fleet.pipe(1).run()
    assert pipe.calls == 5

    control.enable(pipe.db, "test", pipe.name)
    pipe.wait().assert_exact()


def test_wait_ends_under_continuous_writes(fleet):
    pipe = fleet.pipe(50)
    pipe.behave(latency_ms=100)
    pipe.apply()
    waiting.wait(pipe.db, pipe.name, 60, meanwhile=lambda: pipe.insert(3))
    assert set(range(1, 51)) <= set(pipe.written)


def test_a_target_can_be_the_source_of_another_pipeline(fleet):
    first = fleet.pipe(10)
    second = fleet.pipe(columns=None, source=first.target, transform={"prompt": "again {{echo}}"})
    applying.apply(fleet.db, "test", [second.draft, first.draft], enable=True)
    first.wait()
    assert second.wait().written == {n: f"again row {n}" for n in range(1, 11)}


def test_large_rows_pass_and_one_over_the_limit_is_a_dead_letter(fleet):
    pipe = fleet.pipe(transform={"outputs": [{"column": "digest"}]})
    pipe.insert(24, "id || repeat('x', 1000000)")
    pipe.insert(1, "repeat('x', 9000000)")
    pipe.run()
    assert pipe.value("SELECT count(*) FROM {target} JOIN {source} USING (id) WHERE digest = md5(body)") == 24
    assert [(letter.key, "max_row_bytes" in letter.error) for letter in pipe.letters] == [(25, True)]
