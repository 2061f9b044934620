import json
import statistics
from contextlib import closing
from http.client import RemoteDisconnected

import pytest

from rowmill.testing.simulator import running
from rowmill.testing.simulator.behaviour import Behaviour
from rowmill.testing.simulator.models import Model
from tests.simulator.caller import Caller, pack, repair, until

HELLO = '{"echo":"hello"}'


def test_the_first_matching_rule_wins_until_its_times_are_used(sim, model, caller):
    sim.configure(model, rules=[{"contains": "bad", "times": 2, "status": 500}, {"contains": "ba", "status": 503}])
    statuses = [caller.ask(prompt).status for prompt in ("good", "bad", "bar", "bad", "bad")]
    assert statuses == [200, 500, 503, 500, 503]


def test_rules_tell_repairs_from_first_requests(sim, model, caller):
    sim.configure(model, rules=[{"repair": False, "answer": ""}, {"repair": True, "contains": "a", "answer": "2"}])
    assert [caller.ask(prompt).text for prompt in ("a", repair("a"), repair("b"))] == ["", "2", '{"echo":"b"}']


def test_contains_looks_inside_the_items_of_a_pack(sim, model, caller):
    sim.configure(model, rules=[{"contains": "Answer each", "status": 503}, {"contains": '"b"', "status": 500}])
    assert [caller.ask(*pack(subjects)).status for subjects in (["a", "b"], ["a", '"b"'])] == [200, 500]


def test_a_share_is_fixed_by_the_seed():
    def failures(seed):
        with running(seed=seed) as sim, closing(Caller(sim.url, "m")) as caller:
            sim.configure("m", rules=[{"share": 0.25, "status": 500}])
            return [number for number in range(200) if caller.ask().status == 500]

    first = failures(1)
    assert 30 < len(first) < 70
    assert first == failures(1) != failures(2)


def test_the_default_serves_only_unconfigured_models_and_each_has_its_own_times():
    with running() as sim:

        def status(model):
            with closing(Caller(sim.url, model)) as caller:
                return caller.ask().status

        sim.configure("own")
        assert status("seen") == 200
        sim.configure("*", rules=[{"times": 1, "status": 500}])
        assert [status(model) for model in ("own", "seen", "new", "seen", "new")] == [200, 500, 500, 200, 200]
        assert sim.stats()["statuses"] == {"200": 4, "500": 2}


def test_latency_is_log_normal_with_the_given_mean():
    model = Model(Behaviour(latency_ms=200, sigma=1), "seed")
    latencies = [model.latency_ms() for _ in range(20_000)]
    assert statistics.fmean(latencies) == pytest.approx(200, rel=0.05)
    assert statistics.median(latencies) == pytest.approx(121.3, rel=0.05)


def test_a_rules_latency_replaces_the_models(sim, model, connect):
    sim.configure(model, latency_ms=3_600_000, rules=[{"contains": "quick", "latency_ms": 1}])
    connect().send("slow")
    until(lambda: sim.stats(model)["requests"])
    assert connect().ask("quick").answer == {"echo": "quick"}
    assert sim.stats(model)["in_flight"] == 1


def test_calls_beyond_the_rpm_are_told_how_long_to_wait(sim, model, caller):
    sim.configure(model, rpm=2)
    responses = [caller.ask() for _ in range(3)]
    assert [response.status for response in responses] == [200, 200, 429]
    assert 1 <= int(responses[-1].headers["retry-after"]) <= 60


def test_the_rpm_window_slides():
    model = Model(Behaviour(rpm=2), "seed")
    assert [model.admit(now) for now in (0, 30, 45.5, 60, 61, 90)] == [0, 0, 15, 0, 29, 0]


def test_held_calls_fill_the_concurrency_until_they_are_released(sim, model, connect):
    sim.configure(model, max_concurrency=2, rules=[{"fault": "hold"}])
    waiting = [connect().send(), connect().send()]
    until(lambda: sim.stats(model)["held"] == 2)
    refused = connect().ask()
    assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    sim.release(model)
    assert [caller.read().text for caller in waiting] == [HELLO, HELLO]
    stats = sim.stats(model)
    assert (stats["held"], stats["in_flight"], stats["peak_in_flight"]) == (0, 0, 2)


def test_configuring_releases_held_calls(sim, model, caller):
    sim.configure(model, rules=[{"fault": "hold"}])
    caller.send()
    until(lambda: sim.stats(model)["held"])
    sim.configure(model, rules=[{"status": 500}])
    assert caller.read().text == HELLO


@pytest.mark.parametrize("fault", ["hang", "hold"])
def test_a_waiting_call_ends_unbilled_when_its_client_leaves(sim, model, caller, fault):
    sim.configure(model, rules=[{"fault": fault}])
    caller.send()
    until(lambda: sim.stats(model)["in_flight"])
    caller.close()
    until(lambda: not sim.stats(model)["in_flight"])
    sim.release(model)
    stats = sim.stats(model)
    assert (stats["held"], stats["in_flight"], stats["answered"], stats["statuses"]) == (0, 0, 0, {})


def test_a_client_that_leaves_during_the_latency_is_billed(sim, model, caller):
    sim.configure(model, latency_ms=20)
    caller.send().close()
    until(lambda: sim.stats(model)["answered"])
    assert sim.stats(model)["output_tokens"] == 4


def test_disconnect_closes_without_a_reply(sim, model, caller):
    sim.configure(model, rules=[{"fault": "disconnect"}])
    with pytest.raises(RemoteDisconnected):
        caller.ask()
    assert sim.stats(model)["in_flight"] == 0


def test_text_faults_hide_or_lose_the_json(sim, model, caller):
    sim.configure(model, rules=[{"fault": fault, "times": 1} for fault in ("fenced", "think", "garbled")])
    assert caller.ask().text == f"```json\n{HELLO}\n```"
    assert caller.ask().text.partition("</think>")[2].strip() == HELLO
    with pytest.raises(json.JSONDecodeError):
        json.loads(caller.ask().text)


def test_an_error_inside_a_200_is_not_billed(sim, model, caller):
    sim.configure(model, rules=[{"fault": "error_in_200"}])
    response = caller.ask()
    assert (response.status, response.body["error"]["code"], sim.stats(model)["answered"]) == (200, 502, 0)


def test_muddle_disorders_packs_and_passes_over_single_calls(sim, model, caller):
    sim.configure(model, rules=[{"fault": "muddle", "times": 1}])
    assert caller.ask().text == HELLO
    results = caller.ask(*pack("abcd")).answer["results"]
    assert [result["id"] for result in results] == ["3", "2", "1", "1", "invented"]
    assert [result["echo"] for result in results[:4]] == ["d", "c", "b", "b"]


@pytest.mark.parametrize(
    ("behaviour", "objection"),
    [
        ({"latency": 5}, "unknown field `latency`"),
        ({"rules": [{"fault": "explode"}]}, "explode"),
        ({"rules": [{"fault": "status"}]}, "go together"),
        ({"rules": [{"retry_after": 1}]}, "needs a `status`"),
        ({"rules": [{"fault": "hang", "answer": "{}"}]}, "either"),
    ],
)
def test_a_mistaken_behaviour_is_refused(sim, model, behaviour, objection):
    with pytest.raises(ValueError, match=objection):
        sim.configure(model, **behaviour)
