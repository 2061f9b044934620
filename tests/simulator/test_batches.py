"""What batches do with either provider."""

import anthropic
import openai
import pytest

from tests.simulator.caller import until, user

ERRORS = (openai.APIStatusError, anthropic.APIStatusError)
NO_REPLY = (openai.APIConnectionError, anthropic.APIConnectionError)


def status_of(action, *arguments, **options):
    with pytest.raises(ERRORS) as caught:
        action(*arguments, **options)
    return caught.value.status_code


def test_results_come_out_of_order_and_are_billed_apart(sim, model, batcher):
    sim.configure(model, rpm=0, max_concurrency=0, latency_ms=3_600_000, input_tokens=10, cached_tokens=4)
    id = batcher.create("abc").id
    assert list(batcher.results(id).items()) == [("r2", "c"), ("r1", "b"), ("r0", "a")]
    assert sim.batches(model) == [{"id": id, "status": "completed", "requests": 3, "answered": 3}]
    batched = {"batches": 1, "batched": 3, "batch_answered": 3}
    tokens = {"batch_input_tokens": 30, "batch_cached_tokens": 12, "batch_output_tokens": 9}
    assert {name: count for name, count in sim.stats(model).items() if count and name != "now"} == batched | tokens


def test_the_models_rules_apply_to_each_request(sim, model, batcher):
    faults = ["quota", "hang", "disconnect", "hold"]
    sim.configure(model, rules=[{"contains": fault, "fault": fault} for fault in faults])
    requests = [batcher.request(name, name) for name in [*faults, "fine"]] + [batcher.request("bad", "a", max_tokens=0)]
    failed = dict.fromkeys(["quota", "hang", "disconnect", "bad"], "errored")
    assert batcher.results(batcher.send(requests).id) == failed | {"hold": "hold", "fine": "fine"}
    assert sim.batches(model)[0]["answered"] == sim.stats(model)["batch_answered"] == 2


def test_a_wrong_key_can_neither_create_nor_read(sim, model, batcher):
    id = batcher.create("a").id
    sim.configure(model, api_key="another")
    assert status_of(batcher.create, "a") == status_of(batcher.batches.retrieve, id) == 401
    assert sim.stats(model)["batches"] == 1


@pytest.mark.parametrize("how", ["release", "configure"])
def test_a_held_batch_waits_and_costs_nothing_yet(sim, model, batcher, how):
    sim.configure(model, batch_hold=True, record=True)
    id = batcher.create("a").id
    assert (batcher.has_ended(id), sim.stats(model)["batch_answered"]) == (False, 0)
    assert [(call["batch"], call["subject"], call["status"]) for call in sim.calls(model)] == [(id, "a", None)]
    getattr(sim, how)(model)
    assert batcher.results(id) == {"r0": "a"}
    assert [(call["body"]["messages"], call["status"]) for call in sim.calls(model)] == [([user("a")], 200)]


def test_a_batch_takes_its_time(sim, model, batcher):
    sim.configure(model, batch_seconds=3600)
    slow = batcher.create("a").id
    sim.configure(model, batch_seconds=0.01)
    quick = batcher.create("b").id
    until(lambda: batcher.has_ended(quick))
    assert not batcher.has_ended(slow)


def test_a_batch_expires_as_it_was_created_to(sim, model, batcher):
    sim.configure(model, batch_finishes=1, batch_hold=True)
    id = batcher.create("abc").id
    sim.configure(model)
    assert batcher.results(id) == {"r0": "a", "r1": "expired", "r2": "expired"}
    assert sim.batches(model) == [{"id": id, "status": "expired", "requests": 3, "answered": 1}]


@pytest.mark.parametrize(("finishes", "first"), [(None, "cancelled"), (1, "a")])
def test_a_cancelled_batch_keeps_what_it_finished(sim, model, batcher, finishes, first):
    sim.configure(model, batch_finishes=finishes, batch_hold=True)
    id = batcher.create("ab").id
    batcher.batches.cancel(id)
    batcher.batches.cancel(id)
    sim.release(model)
    assert batcher.results(id) == {"r0": first, "r1": "cancelled"}
    assert sim.batches(model) == [{"id": id, "status": "cancelled", "requests": 2, "answered": finishes or 0}]


def test_an_ended_or_unknown_batch_cannot_be_cancelled(batcher):
    assert status_of(batcher.batches.cancel, batcher.create("a").id) == {"openai": 409, "anthropic": 400}[batcher.api]
    assert status_of(batcher.batches.cancel, "unknown") == 404


def test_the_list_is_paged_newest_first(batcher):
    ids = [batcher.create("a").id for _ in range(4)][::-1]
    page = batcher.batches.list(limit=2)
    assert [batch.id for batch in page.data + page.get_next_page().data] == ids
    assert page.has_more
    assert not batcher.batches.list(limit=100).has_more
    assert status_of(batcher.batches.list, limit=0) == status_of(batcher.batches.list, limit=1001) == 400


@pytest.mark.parametrize(("fault", "created"), [("hang", 1), ("disconnect", 1), ("lost", 0), (503, 0)])
def test_a_failed_create_may_still_make_a_batch(sim, model, batcher, fault, created):
    sim.configure(model, batch_create=fault, batch_create_times=1)
    with pytest.raises(ERRORS if fault == 503 else NO_REPLY):
        batcher.create("a", timeout=0.1 if fault == "hang" else 30)
    until(lambda: sim.stats(model)["batch_answered"] == created)
    batcher.create("a")
    assert (len(sim.batches(model)), sim.stats(model)["repeats"]) == (created + 1, created)


def test_an_answer_bought_live_and_in_a_batch_is_a_repeat(sim, model, batcher, ask):
    ask(batcher.api, messages=[user("a")])
    batcher.create("ab")
    assert sim.stats(model)["repeats"] == 1
