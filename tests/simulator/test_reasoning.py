"""The simulator reasons, and refuses requests, as the real model with the same name would."""

import anthropic
import openai
import pytest


@pytest.mark.parametrize(
    ("name", "members", "tokens"),
    [("gpt-6-luna", {}, 150), ("gpt-6-luna", {"reasoning_effort": "none"}, 0), ("gpt-5.4-mini", {}, 0)],
)
def test_a_current_model_reasons_unless_told_not_to(ask, name, members, tokens):
    reply = ask("openai", model=name, max_completion_tokens=1000, **members)
    assert reply.usage.completion_tokens_details.reasoning_tokens == tokens
    assert reply.choices[0].finish_reason == "stop"


def test_reasoning_that_uses_up_the_cap_leaves_no_answer_and_is_billed(sim, model, ask):
    (choice,) = ask("openai", model="gpt-6-luna").choices
    assert (choice.finish_reason, choice.message.content) == ("length", "")
    message = ask("anthropic", model="claude-haiku-5-5")
    assert (message.stop_reason, [block.type for block in message.content]) == ("max_tokens", ["thinking"])

    sim.configure(model, reasoning_tokens=150, spent_cap_is_error=True)
    with pytest.raises(openai.BadRequestError, match="Could not finish the message"):
        ask("openai")
    assert sim.stats(model)["output_tokens"] == 100


@pytest.mark.parametrize(
    ("api", "name", "members", "objection"),
    [
        ("openai", "gpt-6-luna", {"n": 1}, "'n'"),
        ("openai", "gpt-6-luna", {"max_tokens": 5}, "'max_tokens'"),
        ("openai", "gpt-6-luna", {"temperature": 0}, "'temperature'"),
        ("openai", "gpt-6.2-sol", {"reasoning_effort": "none"}, "'none'"),
        ("azure", "gpt-6-luna", {}, "api versions"),
        ("anthropic", "claude-opus-5-5", {"thinking": {"type": "disabled"}}, "not supported"),
        ("anthropic", "claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 1024}}, "budget_tokens"),
        ("anthropic", "claude-haiku-5-5", {"extra_body": {"reasoning_effort": "low"}}, "reasoning_effort"),
    ],
)
def test_what_a_model_does_not_take_is_refused(ask, api, name, members, objection):
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=objection):
        ask(api, model=name, **members)
