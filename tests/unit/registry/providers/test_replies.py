"""Reading replies in each dialect, and the bounds on their size and usage."""

import json

import pytest

from registry.providers.bounds import OVERSIZED, ReplyBounds
from registry.providers.dialects import dialect_of
from registry.providers.faults import no_headers
from registry.providers.pricing import Cost
from registry.providers.replies import Reply
from registry.settings.providers import Provider

WORST = Cost(calls=1, input_tokens=1000, output_tokens=100)
TEXT_FORM = {"messages": [{"role": "user", "content": "{{a}}"}]}


def read(api, body, status=200):
    dialect = dialect_of(Provider.parse({"base_url": "http://models.test", "api": api}))
    return dialect.read_response(status, body if type(body) is bytes else json.dumps(body).encode(), no_headers, None)


def completion(finish_reason="stop", usage=None, **message):
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def reasoned(tokens):
    return {"prompt_tokens": 5, "completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": tokens}}


@pytest.mark.parametrize("api", ["openai", "azure"])
def test_a_completion_gives_its_text_and_usage(api):
    usage = {
        "prompt_tokens": 50,
        "completion_tokens": 9,
        "prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 5},
        "completion_tokens_details": {"reasoning_tokens": 4},
    }
    assert read(api, completion(usage=usage, content="yes")) == Reply("yes", "whole", (50, 20, 5, 9, 4))


def test_reasoning_that_is_only_in_the_total_counts_as_output():
    usage = {"prompt_tokens": 50, "completion_tokens": 9, "total_tokens": 100}
    assert read("openai", completion(usage=usage, content="yes")).tokens == (50, 0, 0, 50, 0)


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": 5}])
def test_a_missing_usage_is_not_read_as_free(usage):
    assert read("openai", completion(usage=usage, content="yes")).tokens is None


def test_anthropic_counts_cached_tokens_apart_and_its_thinking_is_no_text():
    message = {
        "content": [{"type": "thinking", "text": "hm"}, {"type": "text", "text": "y"}, {"type": "text", "text": "es"}],
        "usage": {
            "input_tokens": 25,
            "output_tokens": 9,
            "cache_read_input_tokens": 20,
            "cache_creation_input_tokens": 5,
        },
    }
    assert read("anthropic", message) == Reply("yes", "whole", (50, 20, 5, 9, 0))


@pytest.mark.parametrize(
    ("api", "body", "ending"),
    [
        ("openai", completion("length", content="{"), "cut"),
        ("openai", completion("content_filter"), "refused"),
        ("openai", completion(refusal="No."), "refused"),
        ("anthropic", {"content": [{"type": "text", "text": "{"}], "stop_reason": "max_tokens"}, "cut"),
        ("anthropic", {"content": [{"type": "thinking"}], "stop_reason": "max_tokens"}, "reasoning"),
        ("anthropic", {"content": [], "stop_reason": "schema_enforcement_failed"}, "discarded"),
        ("openai", completion("length", content=""), "reasoning"),
        ("openai", completion("length", content="<think>Let me"), "reasoning"),
        ("openai", completion("length", content="{", reasoning_content="Let me think."), "reasoning"),
        ("openai", completion("length", content='{"a": "' + "long " * 20, reasoning="Easy."), "cut"),
        ("openai", completion("length", reasoned(90), content="{"), "reasoning"),
        ("openai", completion("length", reasoned(10), content="{"), "cut"),
        ("openai", b'{"choices":[{"message":{"content":"caf\xe9"}}]}', "discarded"),
        ("openai", b'{"id":"\xe9","choices":[{"message":{"content":"tea"}}]}', "whole"),
        ("anthropic", {"content": [], "stop_reason": "refusal"}, "refused"),
    ],
)
def test_a_reply_tells_why_it_ended(api, body, ending):
    assert read(api, body).ending == ending


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize(
    "body", [b"<html>", b"\xff", {"choices": []}, completion("error"), completion() | {"error": {"message": "down"}}]
)
def test_a_success_that_is_no_reply_is_a_transient_fault_that_may_be_billed(api, body):
    fault = read(api, body)
    assert (fault.kind, fault.maybe_billed) == ("transient", True)


def test_a_reply_with_a_failing_status_is_a_fault():
    assert read("openai", completion(content="yes"), status=500).kind == "transient"


def test_a_text_that_the_token_cap_cannot_hold_is_a_fault():
    bounds, longest = ReplyBounds(TEXT_FORM), Reply("x" * 12_800, "whole", None)
    assert bounds.checked(WORST, longest) is longest
    assert bounds.checked(WORST, Reply("x" * 12_801, "whole", None)) is OVERSIZED


@pytest.mark.parametrize(
    ("tokens", "is_kept"),
    [
        ((5000, 0, 0, 5000, 0), True),
        ((10**6, 0, 0, 1, 0), False),
        ((1, 10**6, 0, 1, 0), False),
        ((1, 0, 0, 10**6, 0), False),
        ((1, 0, 0, 1, 10**6), False),
        ((1, 0, 0, -1, 0), False),
    ],
)
def test_a_usage_that_cannot_be_true_is_dropped_and_the_answer_kept(tokens, is_kept):
    checked = ReplyBounds(TEXT_FORM).checked(WORST, Reply("yes", "whole", tokens))
    assert checked == Reply("yes", "whole", tokens if is_kept else None)


def test_an_image_may_be_billed_beyond_the_size_of_its_request():
    form = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "{{a}}"}}]}]}
    reply = Reply("yes", "whole", (10**6, 0, 0, 1, 0))
    assert ReplyBounds(form).checked(WORST, reply) is reply


def test_logprobs_make_room_for_a_larger_body():
    plain = ReplyBounds(TEXT_FORM).body_bytes(WORST)
    assert 12_800 < plain < ReplyBounds(TEXT_FORM | {"logprobs": True}).body_bytes(WORST)
