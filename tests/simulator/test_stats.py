import pytest

from rowmill.testing.simulator.stats import Load
from tests.simulator.caller import repair, until, user


@pytest.mark.parametrize(
    ("behaviour", "members", "billed"),
    [
        ({}, {}, (2, 4)),
        ({"input_tokens": 1000}, {}, (1000, 4)),
        ({}, {"max_tokens": 3}, (2, 3)),
        ({"reasoning_tokens": 500}, {"max_completion_tokens": 50}, (2, 50)),
        ({"use_all_tokens": True}, {"max_tokens": 50}, (2, 50)),
    ],
)
def test_the_bill_matches_the_stated_usage(sim, model, caller, behaviour, members, billed):
    sim.configure(model, **behaviour)
    usage, stats = caller.ask(**members).body["usage"], sim.stats(model)
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == billed
    assert (stats["input_tokens"], stats["output_tokens"]) == billed


def test_a_reply_without_usage_is_still_billed(sim, model, caller):
    sim.configure(model, no_usage=True)
    assert "usage" not in caller.ask().body
    assert sim.stats(model)["output_tokens"] == 4


def test_only_a_second_good_answer_is_a_repeat(sim, model, caller):
    sim.configure(model, rules=[{"times": 1, "status": 500}, {"times": 1, "fault": "garbled"}])
    repeats = []
    for prompt in "aaaba":
        caller.ask(prompt)
        repeats.append(sim.stats(model)["repeats"])
    assert repeats == [0, 0, 0, 0, 1]
    sim.configure(model, track_repeats=False)
    caller.ask("a")
    assert sim.stats(model)["repeats"] == 1


def test_arrivals_are_counted_by_the_second(sim, model, caller):
    start = sim.stats(model)["now"]
    for _ in range(3):
        caller.ask()
    stats = sim.stats(model)
    assert sum(stats["per_second"].values()) == stats["requests"] == 3
    assert all(int(start) <= second <= stats["now"] for second in stats["per_second"])


def test_busy_seconds_is_the_integral_of_the_calls_in_flight():
    load = Load()
    for by, now in [(1, 10), (1, 11), (-1, 13), (-1, 17)]:
        load.change(by, now)
    assert (load.busy_seconds(), load.peak) == (9, 2)


def test_busy_seconds_grows_before_a_call_ends(sim, model, caller):
    sim.configure(model, rules=[{"fault": "hold"}])
    caller.send()
    until(lambda: sim.stats(model)["held"])
    assert 0 < sim.stats(model)["busy_seconds"] < sim.stats(model)["busy_seconds"]


def test_calls_are_recorded_on_request(sim, model, caller):
    caller.ask("unrecorded")
    sim.configure(model, record=True, rules=[{"repair": True, "status": 500}])
    caller.ask("a")
    caller.ask(repair("a"))
    first, second = sim.calls(model)
    assert (first["path"], first["body"]["messages"]) == ("/v1/chat/completions", [user("a")])
    assert sim.url.endswith(first["headers"]["host"])
    assert [(call["subject"], call["status"]) for call in (first, second)] == [("a", 200), ("a", 500)]


def test_reset_forgets_one_models_history_and_keeps_its_behaviour(sim, model, caller, connect):
    sim.configure(model, record=True)
    caller.ask()
    connect(f"{model}/other").ask()
    sim.reset(model)
    caller.ask()
    stats = sim.stats(model)
    assert (stats["requests"], stats["repeats"], len(sim.calls(model))) == (1, 0, 1)
    assert sim.stats(f"{model}/other")["requests"] == 1
