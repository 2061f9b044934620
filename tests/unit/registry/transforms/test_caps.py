"""The default output cap, and what is sent but not hashed."""

import json

import pytest

from registry.db.columns import Shape
from registry.plans.recipes import ChatRecipe, Output
from registry.providers.replies import Reply
from registry.settings.model import Settings
from registry.spend.budgets import Ceiling
from registry.transforms.chat.answers import closed_object
from registry.transforms.chat.caps import DefaultCap, answer_tokens, reasoning_tokens
from registry.transforms.chat.requests import Requests
from registry.transforms.per_row.calls import Repair, Unanswerable
from tests.unit.workers import builders
from workers.calls import packing
from workers.calls.work import PreparedPipeline

LABEL = closed_object({"label": {"type": "string", "enum": ["good", "bad"]}})


def test_the_default_cap_and_the_cache_options_are_sent_but_not_hashed():
    form = {"messages": [{"role": "user", "content": "{{text}}"}], "reasoning_effort": "none"}
    recipe = ChatRecipe("openai", "gpt-6-luna", form, [], [Output("is_good", "boolean", Shape("boolean"))], None)
    requests = Requests(recipe, Settings().provider("openai"))
    hashed, sent = json.loads(requests.single(["a"])), json.loads(requests.outgoing(requests.single(["a"])))
    assert (hashed["max_completion_tokens"], "prompt_cache_options" in hashed) == (4096, False)
    assert (sent["max_completion_tokens"], sent["prompt_cache_options"]) == (77, {"mode": "explicit"})


def test_nested_outputs_get_room_for_each_item_and_field():
    item = closed_object({"topic": {"enum": ["price", "delivery"]}, "severity": {"type": "integer"}})
    longest = [{"topic": "delivery", "severity": -(2**63)}] * 10
    assert len(json.dumps(longest)) < answer_tokens({"type": "array", "items": item}) < 1000
    assert answer_tokens({"anyOf": [item, {"type": "null"}]}) == answer_tokens(item)


@pytest.mark.parametrize(
    ("model", "form", "tokens"),
    [
        ("gpt-6-luna", {}, 2048),
        ("gpt-6-luna", {"reasoning_effort": "none"}, 0),
        ("gpt-6-luna", {"reasoning_effort": "high"}, 16_384),
        ("gpt-6-astra", {"reasoning_effort": "none"}, 2048),
        ("claude-haiku-4-5", {}, 0),
        ("claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 3000}}, 3000),
        ("unknown", {}, 2048),
    ],
)
def test_reasoning_gets_room_unless_it_is_known_to_be_off(model, form, tokens):
    assert reasoning_tokens(model, form) == tokens


def test_reasoning_that_uses_up_the_narrow_cap_is_given_the_wide_one_before_it_counts_as_a_fault():
    cap, spent = DefaultCap(LABEL, 2048), Reply("", "reasoning", None)
    assert cap.for_rows(1) < cap.for_rows(10) < 16_384
    reply = cap.noted(cap.narrow, spent)
    assert (reply.ending, cap.widens_for(reply), cap.for_rows(1)) == ("cut", True, 4096)
    assert cap.noted(cap.wide, spent).ending == "reasoning"
    assert not cap.widens_for(cap.noted(cap.wide, Reply("", "cut", None)))


@pytest.mark.parametrize("is_repair", [False, True])
def test_a_cut_at_the_narrow_cap_is_asked_again_although_the_server_counts_no_reasoning(is_repair):
    format_, request = builders.chunk().prepared.format, builders.request()
    for expected in Repair, Unanswerable:
        reply, _ = format_.checked(format_.worst(100, 1), Reply('{"label": "a', "cut", (20, 0, 0, 3, 0)))
        assert type(format_.read(request, reply, is_repair)) is expected
    assert format_.worst_raises == 1


def test_a_budget_that_cannot_hold_the_wide_cap_is_spent_and_blames_no_row():
    chunk, ceiling = builders.chunk(), Ceiling("pipeline", "p", "day", "tokens", 4000)
    chunk.prepared._size_ceilings = [ceiling]

    def too_small_for(text):
        call = packing.single(chunk, builders.request(text))
        return PreparedPipeline.never_fits(chunk.prepared, call, by_batch=False)

    assert (too_small_for("short"), too_small_for("long " * 1000)) == (None, ceiling)
    assert chunk.prepared.format.requests.default_cap.widens_for(Reply("", "cut", None, sent_cap=100))
    assert too_small_for("short") is None


def test_a_batch_gets_the_wide_cap_unless_its_answers_are_short():
    text = closed_object({"summary": {"type": "string"}})
    caps = DefaultCap(LABEL, 0), DefaultCap(LABEL, 2048), DefaultCap(text, 0)
    assert [cap.for_batch(1) for cap in caps] == [caps[0].narrow, 4096, 4096]


@pytest.mark.parametrize(("provider", "model"), [("openai", "gpt-6-luna"), ("anthropic", "claude-haiku-4-5")])
@pytest.mark.parametrize("system", ["Be brief.", "Be {{text}}."])
def test_each_kind_of_body_is_sent_with_its_own_messages_and_the_cap_that_was_reserved(provider, model, system):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "{{text}}"}]
    form = {"messages": messages, "reasoning_effort": "low", "n": 1}
    recipe = ChatRecipe(provider, model, form, [], [Output("is_good", "boolean", Shape("boolean"))], None)
    requests = Requests(recipe, Settings().provider(provider))
    single = requests.single([',"messages":[]} %b'])
    for body in single, requests.single(["b"]), requests.repair(single, "no", "bad"), requests.pack({"1": ["a"]}):
        for cap in 2000, 3000, 2000:
            hashed, sent = json.loads(body), json.loads(requests.outgoing(body, cap))
            assert [sent.get(name) for name in ("system", "messages")] == [hashed.get("system"), hashed["messages"]]
            assert (sent.get("max_tokens") or sent["max_completion_tokens"], "n" in sent) == (cap, False)
