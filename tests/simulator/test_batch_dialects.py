"""Where the providers' batches differ."""

import json

import anthropic
import openai
import pytest

from tests.simulator.caller import user


def test_an_openai_batch_tells_its_story(sim, model, gpt):
    sim.configure(model, batch_hold=True, batch_finishes=2, rules=[{"contains": "b", "fault": "context_length"}])
    created = gpt.create("abc", metadata={"run": "1"})
    assert (created.status, created.expires_at - created.created_at) == ("validating", 86_400)
    assert gpt.batches.cancel(created.id).status == "cancelling"
    batch = gpt.batches.retrieve(created.id)
    assert (batch.status, batch.metadata, batch.completed_at) == ("cancelled", {"run": "1"}, None)
    assert batch.request_counts.to_dict() == {"total": 3, "completed": 1, "failed": 2}
    cancelled, failed = gpt.lines(batch.error_file_id)
    assert (cancelled["response"], cancelled["error"]["code"]) == (None, "batch_cancelled")
    response = failed["response"]
    assert (response["status_code"], response["body"]["error"]["code"]) == (400, "context_length_exceeded")


def test_a_file_is_kept_until_it_is_deleted(gpt):
    files, content = gpt.client.files, b"--\r\n\r\n\xff\r\n"
    id = files.create(file=("a.jsonl", content), purpose="batch").id
    assert (files.content(id).read(), files.retrieve(id).bytes) == (content, len(content))
    assert files.delete(id).deleted
    with pytest.raises(openai.NotFoundError):
        files.content(id)
    with pytest.raises(openai.BadRequestError, match="input_file_id"):
        gpt.batches.create(input_file_id=id, endpoint="/v1/chat/completions", completion_window="24h")


def test_a_file_may_be_larger_than_a_live_call(gpt):
    assert gpt.client.files.create(file=("a.jsonl", bytes(33 << 20)), purpose="batch").bytes == 33 << 20


@pytest.mark.parametrize(("name", "purpose"), [("a.txt", "batch"), ("a.jsonl", "vision")])
def test_a_file_that_is_not_for_a_batch_is_refused(gpt, name, purpose):
    with pytest.raises(openai.BadRequestError):
        gpt.client.files.create(file=(name, b"{}"), purpose=purpose)


@pytest.mark.parametrize("options", [{"completion_window": "1h"}, {"endpoint": "/v1"}, {"metadata": {"a": "x" * 513}}])
def test_openai_refuses_a_malformed_order(gpt, options):
    with pytest.raises(openai.BadRequestError):
        gpt.create("a", **options)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"custom_id": "a"}, "duplicate_custom_id"),
        ({"body": {"model": "another", "messages": [user("b")]}}, "mismatched_model"),
        ({"url": "/v1/embeddings"}, "mismatched_endpoint"),
        ({"custom_id": None}, "invalid_json_line"),
    ],
)
def test_a_bad_line_fails_the_whole_openai_batch(sim, model, gpt, change, code):
    created = gpt.send([gpt.request("a", "a"), gpt.request("b", "b") | change])
    batch = gpt.batches.retrieve(created.id)
    assert (created.errors, batch.status, batch.output_file_id) == (None, "failed", None)
    assert [(error.code, error.line) for error in batch.errors.data] == [(code, 2)]
    assert [sim.stats(model)[name] for name in ("batches", "batched", "batch_answered")] == [1, 0, 0]


@pytest.mark.parametrize(("size", "codes"), [(0, ["empty_file"]), (50_000, None), (50_001, ["too_many_requests"])])
def test_an_openai_batch_has_a_size_limit(gpt, size, codes):
    line = json.dumps(gpt.request("%d", "a", model="m", response_format=None)) + "\n"
    content = "".join(line % number for number in range(size)).encode()
    file = gpt.client.files.create(file=("a.jsonl", content), purpose="batch")
    created = gpt.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h")
    batch = gpt.batches.retrieve(created.id)
    assert (batch.errors and [error.code for error in batch.errors.data]) == codes
    assert batch.request_counts.completed == (0 if codes else size)


def test_openai_accepts_a_batch_past_the_queue_and_then_fails_it(sim, model, gpt):
    sim.configure(model, batch_queue=3, batch_hold=True)
    _, over, _ = (gpt.create(prompts).id for prompts in ("ab", "cd", "e"))
    assert gpt.batches.retrieve(over).errors.data[0].code == "token_limit_exceeded"
    sim.release(model)
    gpt.create("cd")
    assert [batch["status"] for batch in sim.batches(model)] == ["completed", "failed", "completed", "in_progress"]


def test_anthropic_refuses_a_batch_past_the_queue(sim, model, claude):
    sim.configure(model, batch_queue=3, batch_hold=True)
    first = claude.create("ab")
    with pytest.raises(anthropic.RateLimitError):
        claude.create("cd")
    claude.batches.cancel(first.id)
    claude.create("cd")
    assert sim.stats(model)["batches"] == 2


def test_anthropic_counts_every_request_as_processing_until_the_end(sim, model, claude):
    sim.configure(model, batch_hold=True, batch_finishes=2, rules=[{"contains": "b", "fault": "error_in_200"}])
    id = claude.create("abc").id
    with pytest.raises(anthropic.NotFoundError):
        claude.client.get(f"/v1/messages/batches/{id}/results", cast_to=object)
    batch = claude.batches.cancel(id)
    assert (batch.processing_status, batch.request_counts.processing, batch.results_url) == ("canceling", 3, None)
    batch = claude.batches.retrieve(id)
    assert batch.created_at <= batch.cancel_initiated_at <= batch.ended_at
    assert batch.request_counts.to_dict() == {
        "processing": 0,
        "succeeded": 1,
        "errored": 1,
        "canceled": 1,
        "expired": 0,
    }
    assert list(claude.batches.results(id))[1].result.error.error.type == "overloaded_error"


@pytest.mark.parametrize("ids", [[], [""], ["x" * 65], ["a:b"], ["a\n"], ["a", "a"]])
def test_anthropic_refuses_bad_custom_ids(sim, model, claude, ids):
    with pytest.raises(anthropic.BadRequestError):
        claude.send([claude.request(id, "a") for id in ids])
    assert sim.batches(model) == []


def test_anthropic_has_a_size_limit(claude):
    requests = [{"custom_id": str(number), "params": {}} for number in range(100_001)]
    with pytest.raises(anthropic.BadRequestError, match="100000"):
        claude.client.post("/v1/messages/batches", content=json.dumps({"requests": requests}).encode(), cast_to=object)


def test_an_anthropic_batch_may_mix_models(sim, model, claude):
    claude.send([claude.request("a", "a"), claude.request("b", "b", model=f"{model}/other")])
    assert sim.stats(model)["batch_answered"] == sim.stats(f"{model}/other")["batch_answered"] == 1


def test_anthropic_pages_backwards_too(claude):
    oldest, *newer = (claude.create("a").id for _ in range(3))
    assert [batch.id for batch in claude.batches.list(before_id=oldest, limit=1)] == newer
