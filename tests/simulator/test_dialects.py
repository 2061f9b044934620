"""The providers' own SDKs are the judges of the replies' shapes."""

import json

import anthropic
import openai
import pytest

from tests.simulator.caller import ECHO, STRING, block, closed, marked, user

ERRORS = (openai.APIStatusError, anthropic.APIStatusError)


def refusal_of(ask, *arguments, **members):
    with pytest.raises(ERRORS) as caught:
        ask(*arguments, **members)
    return caught.value


@pytest.mark.parametrize("api", ["openai", "azure"])
def test_a_chat_completion_counts_cached_tokens_within_its_input(sim, model, ask, api):
    sim.configure(model, api_key="right", cached_tokens=30, reasoning_tokens=7)
    reply = ask(api, closed(length={"type": "integer"}))
    assert (reply.model, reply.choices[0].finish_reason) == (model, "stop")
    assert reply.choices[0].message.content == '{"length":400}'
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (100, 11, 111)
    assert (usage.prompt_tokens_details.cached_tokens, usage.completion_tokens_details.reasoning_tokens) == (30, 7)


def test_an_anthropic_message_counts_cached_tokens_beside_its_input(sim, model, ask):
    sim.configure(model, api_key="right", cached_tokens=30, reasoning_tokens=7)
    reply = ask("anthropic", closed(length={"type": "integer"}))
    thinking, answer = reply.content
    assert (reply.stop_reason, thinking.type, answer.text) == ("end_turn", "thinking", '{"length":400}')
    usage = reply.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (70, 30, 11)
    assert usage.output_tokens_details.thinking_tokens == 7
    assert sim.stats(model)["input_tokens"] == 100


def test_anthropic_reads_the_schema_from_a_system_block_when_it_has_no_format(ask):
    system = [{"type": "text", "text": f"Follow this:\n{json.dumps(ECHO)}"}, {"type": "text", "text": "Be brief."}]
    reply = ask("anthropic", None, system=system, messages=[user([{"type": "text", "text": "hi"}])])
    assert reply.content[0].text == '{"echo":"hi"}'


@pytest.mark.parametrize("api", ["openai", "azure", "anthropic"])
def test_a_wrong_key_is_refused_and_echoed(sim, model, ask, api):
    sim.configure(model, api_key="another")
    error = refusal_of(ask, api)
    assert error.status_code == 401
    assert ": right" in error.message


@pytest.mark.parametrize(
    ("api", "rule", "status", "code"),
    [
        ("openai", {"fault": "quota"}, 429, "insufficient_quota"),
        ("openai", {"fault": "unknown_model"}, 404, "model_not_found"),
        ("openai", {"fault": "context_length"}, 400, "context_length_exceeded"),
        ("openai", {"status": 429}, 429, "rate_limit_exceeded"),
        ("azure", {"fault": "quota"}, 429, "insufficient_quota"),
        ("azure", {"fault": "unknown_model"}, 404, "DeploymentNotFound"),
        ("azure", {"fault": "context_length"}, 400, "context_length_exceeded"),
        ("azure", {"fault": "content_filter"}, 400, "content_filter"),
        ("azure", {"status": 429}, 429, "429"),
        ("anthropic", {"fault": "quota"}, 402, "billing_error"),
        ("anthropic", {"fault": "unknown_model"}, 404, "not_found_error"),
        ("anthropic", {"fault": "context_length"}, 400, "invalid_request_error"),
        ("anthropic", {"status": 529}, 529, "overloaded_error"),
    ],
)
def test_errors_carry_the_providers_codes_and_are_not_billed(sim, model, ask, api, rule, status, code):
    sim.configure(model, rules=[rule])
    error = refusal_of(ask, api)
    stated = anthropic.types.ErrorResponse.model_validate(error.body).error.type if api == "anthropic" else error.code
    assert (error.status_code, stated) == (status, code)
    stats = sim.stats(model)
    assert (stats["statuses"], stats["answered"], stats["input_tokens"]) == ({str(status): 1}, 0, 0)


def test_a_status_fault_echoes_the_prompt_and_the_key(sim, model, ask):
    sim.configure(model, rules=[{"fault": "status", "status": 503, "retry_after": 0.25}])
    error = refusal_of(ask, "openai", messages=[user("private")])
    assert "private" in error.message
    assert "right" in error.message
    assert error.response.headers["retry-after"] == "0.25"


@pytest.mark.parametrize(
    ("fault", "finish_reason", "stop_reason"),
    [("length", "length", "max_tokens"), ("refusal", "stop", "refusal"), ("content_filter",) * 2 + ("refusal",)],
)
def test_a_stopped_answer_says_why_and_is_billed(sim, model, ask, fault, finish_reason, stop_reason):
    sim.configure(model, rules=[{"fault": fault}])
    choice = ask("openai").choices[0]
    assert choice.finish_reason == finish_reason
    assert bool(choice.message.refusal) == (fault == "refusal")
    assert choice.message.content == (f'{{"echo":"{"x" * 400}"}}' if fault == "length" else None)
    assert ask("anthropic").stop_reason == stop_reason
    assert sim.stats(model)["answered"] == 2


@pytest.mark.parametrize(
    ("inner", "refused_by"),
    [
        (closed(a=STRING) | {"additionalProperties": True}, {"openai", "azure", "anthropic"}),
        (closed(a=STRING) | {"required": []}, {"openai", "azure"}),
        ({"oneOf": [STRING]}, {"openai", "azure", "anthropic"}),
        ({"type": "string", "maxLength": 5}, {"azure", "anthropic"}),
        ({"type": "string", "format": "date"}, {"azure"}),
    ],
)
def test_schemas_are_refused_as_each_provider_would(sim, model, ask, clients, inner, refused_by):
    schema = closed(outer={"anyOf": [{"type": "array", "items": inner}, {"type": "null"}]})
    for api in clients:
        if api in refused_by:
            assert "$.outer[]" in refusal_of(ask, api, schema).message
        else:
            ask(api, schema)
    assert sim.stats(model)["statuses"]["400"] == len(refused_by)


@pytest.mark.parametrize(
    ("members", "objection"),
    [
        ({"extra_headers": {"anthropic-version": anthropic.omit}}, "anthropic-version"),
        ({"max_tokens": anthropic.omit, "timeout": 30}, "max_tokens"),
        ({"messages": [{"role": "system", "content": "Be brief."}, user("hi")]}, "Unexpected role"),
        ({"messages": [user("")]}, "non-empty"),
        ({"messages": [user([block("hi"), block("")])]}, "non-empty"),
        ({"messages": [user([block(" \n"), block("hi")])]}, "non-whitespace"),
        ({"system": [block(" ")]}, "non-whitespace"),
        ({"messages": [user([marked("hi")] * 5)]}, "maximum of 4"),
    ],
)
def test_anthropic_refuses_a_request_that_is_not_in_its_form(sim, model, ask, members, objection):
    assert objection in refusal_of(ask, "anthropic", **members).message
    assert sim.stats(model)["statuses"] == {"400": 1}
