"""Models that reason, replies in unusual forms, and prompts that a server cuts."""

import pytest

from registry.errors import RowmillError
from registry.operations import control
from tests.harness import until

SMALL_CAP = {"params": {"max_tokens": 100}}


@pytest.mark.parametrize(
    ("provider", "is_error"),
    [
        ("sim", False),
        pytest.param("sim", True, marks=pytest.mark.system),
        pytest.param("claude", False, marks=pytest.mark.system),
    ],
)
def test_reasoning_that_uses_up_the_cap_pauses_after_a_few_calls_until_it_is_turned_off(fleet, provider, is_error):
    pipe = fleet.pipe(200, provider=provider, transform=SMALL_CAP)
    pipe.behave(reasoning_tokens=150, spent_cap_is_error=is_error)
    pipe.apply()
    with pytest.raises(RowmillError, match="reasoning used up the output cap; set reasoning: none"):
        pipe.wait()
    calls = pipe.calls
    assert calls <= 25
    # Probes go on, one row at a time.
    until(lambda: pipe.calls >= calls + 2)
    assert (pipe.status.breaker.cause, pipe.letters, pipe.written) == ("reasoning", [], {})
    pipe.edit(transform={"reasoning": "none"}).run().assert_exact()


@pytest.mark.system
def test_packs_pause_too(fleet):
    pipe = fleet.pipe(200, transform=SMALL_CAP, advanced={"rows_per_call": 5})
    pipe.behave(reasoning_tokens=5000)
    pipe.apply()
    with pytest.raises(RowmillError, match="reasoning used up the output cap"):
        pipe.wait()
    assert pipe.letters == []


@pytest.mark.system
def test_reasoning_that_uses_up_the_wide_default_cap_pauses_too(fleet):
    pipe = fleet.pipe(200, advanced={"max_concurrency": 2})
    pipe.behave(reasoning_tokens=5000)
    pipe.apply()
    with pytest.raises(RowmillError, match="reasoning used up the output cap"):
        pipe.wait()
    assert (pipe.status.breaker.cause, pipe.letters) == ("reasoning", [])


@pytest.mark.system
def test_once_the_narrow_cap_has_cut_an_answer_no_waiting_call_is_sent_with_it(fleet):
    pipe = fleet.pipe(60, advanced={"max_concurrency": 2})
    pipe.behave(reasoning_tokens=3500)
    pipe.run().assert_exact()
    assert pipe.calls <= 60 + 4


@pytest.mark.system
def test_a_batch_has_room_for_long_reasoning_and_is_not_bought_again_live(fleet):
    pipe = fleet.pipe(20)
    pipe.behave(reasoning_tokens=3500)
    pipe.apply(enable=False)
    control.enable(fleet.db, "test", pipe.name, batch=True)
    pipe.wait().assert_exact()
    assert (pipe.stats["batched"], pipe.calls) == (20, 0)


def test_a_single_row_that_needs_more_reasoning_is_a_dead_letter_and_is_paid_for_once(fleet):
    pipe = fleet.pipe(20, transform=SMALL_CAP)
    pipe.behave(reasoning_tokens=80)
    pipe.insert(1, "repeat('long ', 50)")
    (letter,) = pipe.run().letters
    assert (letter.key, len(pipe.written), pipe.status.breaker) == (21, 20, None)
    assert "reasoning used up the output cap" in letter.error
    # One more call may be a probe.
    assert pipe.calls <= 22


def test_an_answer_in_an_unusual_form_is_paid_for_once_and_an_ambiguous_one_is_repaired(fleet):
    pipe = fleet.pipe(4)
    pipe.behave(
        {"contains": "row 1", "fault": "reasoning_only"},
        {"contains": "row 2", "fault": "introduced"},
        {"contains": "row 3", "answer": '{"echo": "row 3\\ud83d"}'},
        {"contains": "row 4", "answer": '{"echo": "row 4", "echo": "wrong"}', "repair": False},
    )
    assert pipe.run().written == {1: "row 1", 2: "row 2", 3: "row 3\ufffd", 4: "row 4"}
    assert pipe.calls == 5


@pytest.mark.system
def test_a_reply_that_failed_anthropics_schema_is_never_stored(fleet):
    pipe = fleet.pipe(2, provider="claude")
    pipe.behave({"contains": "row 1", "fault": "schema_failure"}, {"fault": "schema_failure", "repair": False})
    assert (pipe.run().written, [letter.key for letter in pipe.letters], pipe.calls) == ({2: "row 2"}, [1], 4)


@pytest.mark.system
def test_a_rate_limit_inside_a_success_costs_nothing(priced):
    pipe = priced(3)
    pipe.behave({"fault": "rate_limit_in_200", "times": 2})
    pipe.run().assert_exact()
    assert pipe.status.spend_today.usd == pytest.approx(pipe.bill(), rel=1e-3)


@pytest.mark.parametrize("rows_per_call", [1, pytest.param(4, marks=pytest.mark.system)])
def test_an_answer_to_a_prompt_that_the_server_cut_is_never_stored(fleet, rows_per_call):
    pipe = fleet.pipe(advanced={"rows_per_call": rows_per_call}, transform={"outputs": [{"column": "mood"}]})
    pipe.behave(context_tokens=4096)
    # Each of these fits alone, and a pack of them does not.
    pipe.insert(4, "id || repeat(' The parcel arrived late.', 300)")
    pipe.insert(1, "repeat('The parcel arrived late. ', 3000)")
    (letter,) = pipe.run().letters
    assert (letter.key, pipe.value("SELECT count(*) FROM {target}")) == (5, 4)
    assert "the server cut the prompt: it counted 2,050 tokens" in letter.error
    assert pipe.calls >= 5


@pytest.mark.system
def test_an_answer_to_a_prompt_that_was_cut_in_a_batch_is_never_stored(fleet):
    pipe = fleet.pipe(3, transform={"outputs": [{"column": "mood"}]})
    pipe.behave(context_tokens=4096)
    pipe.insert(1, "repeat('The parcel arrived late. ', 3000)")
    pipe.apply(enable=False)
    control.enable(fleet.db, "test", pipe.name, batch=True)
    (letter,) = pipe.wait().letters
    assert (letter.key, pipe.value("SELECT count(*) FROM {target}"), pipe.stats["batched"]) == (4, 3, 4)
    assert "the server cut the prompt" in letter.error


@pytest.mark.system
def test_a_prompt_that_exceeds_context_tokens_is_not_sent(new_site):
    site = new_site(providers={"sim": {"context_tokens": 1000}})
    site.start()
    pipe = site.pipe(3)
    pipe.insert(1, "repeat('parcel ', 1001)")
    (letter,) = pipe.run().letters
    assert "longer than the model's context of 1,000 tokens" in letter.error
    assert (len(pipe.written), pipe.calls, pipe.status.spend_today.calls) == (3, 3, 3)
