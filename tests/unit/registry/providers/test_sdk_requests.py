"""Every request that Rowmill sends has the type that the provider's own SDK declares."""

import json
from pathlib import Path

import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as AnthropicRequest
from anthropic.types.messages import BatchCreateParams as AnthropicBatch
from openai.types import BatchCreateParams as OpenAIBatch
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as OpenAIRequest
from openai.types.file_create_params import ExpiresAfter

from registry.db.columns import Shape
from registry.plans.recipes import ChatRecipe, Output
from registry.providers.dialects import dialect_of
from registry.settings.providers import Provider
from registry.transforms.chat.requests import Requests
from tests.harness.attachments import PNG, data_url, pdf
from tests.harness.sdk_types import mismatches

OPENAI = Provider(base_url="https://api.openai.com/v1")
AZURE = Provider(api="azure", base_url="https://mine.openai.azure.com")
ANTHROPIC = Provider(api="anthropic", base_url="https://api.anthropic.com")
OUTPUTS = [
    Output("mood", "text", Shape("text"), "The mood", ["good", "bad"]),
    Output("due", "date", Shape("date"), nullable=True),
    Output("scores", "integer[]", Shape("integer", array=True), minimum=1, maximum=5, max_items=3),
]
MESSAGES = [{"role": "system", "content": "Follow this rule. " * 300}, {"role": "user", "content": "Label {{a}}"}]
PARAMS = {"n": 1, "stream": False, "stop": "END", "max_tokens": 2000}


def sent_requests(provider, model, **params):
    """Return a single request, a probe, a repair and a pack as they are sent, with and without the cache marker."""
    form = {"messages": MESSAGES} | params
    requests = Requests(ChatRecipe("p", model, form, [], OUTPUTS, None), provider)
    single = requests.single(["this"])
    built = [single, requests.probe(), requests.repair(single, "{", "it is not JSON"), requests.pack({"1": ["x"]})]
    bodies = [requests.outgoing(body) for body in built]
    mark = dialect_of(provider).cache_marker(model, form)
    return [json.loads(body) for body in (*bodies, *(map(mark, bodies) if mark else ()))]


@pytest.mark.parametrize("reasoning", [{}, {"reasoning_effort": "none"}, {"reasoning_effort": "high"}], ids=str)
@pytest.mark.parametrize("params", [{}, PARAMS], ids=["plain", "params"])
@pytest.mark.parametrize(
    ("provider", "model", "type_"),
    [
        (OPENAI, "gpt-6-luna", OpenAIRequest),
        (OPENAI.replacing(json_mode=True), "gpt-6.2-sol", OpenAIRequest),
        (AZURE, "labels", OpenAIRequest),
        (ANTHROPIC, "claude-haiku-4-5", AnthropicRequest),
        (ANTHROPIC, "claude-sonnet-5-5", AnthropicRequest),
        (ANTHROPIC.replacing(json_mode=True), "claude-opus-5-6", AnthropicRequest),
    ],
)
def test_a_request_has_the_sdks_type(provider, model, type_, params, reasoning):
    for request in sent_requests(provider, model, **params, **reasoning):
        assert mismatches(request, type_) == []


@pytest.mark.parametrize(("provider", "type_"), [(OPENAI, OpenAIRequest), (ANTHROPIC, AnthropicRequest)])
def test_images_and_documents_have_the_sdks_type(provider, type_):
    parts = [
        {"type": "image_url", "image_url": {"url": "https://files.test/a.png"}},
        {"type": "image_url", "image_url": {"url": data_url("image/png", PNG)}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": data_url("application/pdf", pdf(1))}},
    ]
    request = sent_requests(provider, "m")[0] | {"messages": [{"role": "user", "content": parts}]}
    dialect_of(provider).translate_parts(request)
    assert mismatches(request, type_) == []


def test_the_requests_for_a_batch_have_the_sdks_types():
    api = dialect_of(OPENAI).batch_api()
    assert mismatches(api.create(Path("unread"), "token", "file-1").body, OpenAIBatch) == []
    fields = api.upload(Path("unread"), "token").body.fields
    expiry = {"anchor": fields["expires_after[anchor]"], "seconds": int(fields["expires_after[seconds]"])}
    assert mismatches(expiry, ExpiresAfter) == []
    assert expiry["seconds"] > 86_400

    body = json.dumps(sent_requests(ANTHROPIC, "claude-haiku-5-5")[0]).encode()
    content = b"".join(dialect_of(ANTHROPIC).batch_api().encode([("a", body), ("b", body)]))
    assert mismatches(json.loads(content), AnthropicBatch) == []


@pytest.mark.parametrize(
    "fault",
    [
        {"thinking": {"type": "disabled"}},
        {"reasoning_effort": "off"},
        {"max_completion_tokens": "5"},
        {"messages": [{"role": "user"}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "a", "cache_control": {}}]}]},
    ],
)
def test_the_check_finds_a_wrong_request(fault):
    assert mismatches(sent_requests(OPENAI, "gpt-6-luna")[0] | fault, OpenAIRequest)
