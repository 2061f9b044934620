"""What a provider is sent in place of the hashed bytes: reasoning, the name of the cap, and schema keywords."""

import json

import pytest

from registry.db.columns import Shape
from registry.plans.recipes import ChatRecipe, Output
from registry.providers.dialects import dialect_of
from registry.settings.providers import Provider
from registry.transforms.chat.requests import Requests

FORM = {"messages": [{"role": "user", "content": "{{a}}"}], "max_tokens": 4000}
OUTPUTS = [Output("format", "date[]", Shape("date", array=True), "When", nullable=True, max_items=3)]


def hashed_and_sent(model, base_url="https://models.test", form=None, **settings):
    recipe = ChatRecipe("p", model, FORM | (form or {}), [], OUTPUTS, None)
    requests = Requests(recipe, Provider(base_url=base_url, **settings))
    return json.loads(requests.probe()), json.loads(requests.outgoing(requests.probe()))


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "sent_effort"),
    [
        ("claude-haiku-4-5", "none", {"type": "disabled"}, None),
        ("claude-haiku-4-5-20251001", "low", {"type": "enabled", "budget_tokens": 1024}, None),
        ("claude-sonnet-4-20250514", "high", {"type": "enabled", "budget_tokens": 3000}, None),
        ("claude-opus-4-8", "none", {"type": "disabled"}, None),
        ("claude-sonnet-4-6", "medium", {"type": "adaptive"}, "medium"),
        ("claude-sonnet-5", "none", {"type": "disabled"}, None),
        ("anthropic.claude-haiku-5-5", "none", {"type": "disabled"}, None),
        ("claude-sonnet-5-5", "none", {"type": "between_tools"}, None),
        ("claude-sonnet-5-6", "none", {"type": "adaptive"}, "low"),
        ("claude-fable-5", "none", {"type": "adaptive"}, "low"),
        ("claude-opus-5-5", "high", {"type": "adaptive"}, "high"),
    ],
)
def test_reasoning_is_spelled_as_each_claude_model_takes_it(model, effort, thinking, sent_effort):
    _, sent = hashed_and_sent(model, form={"reasoning_effort": effort}, api="anthropic")
    assert (sent["thinking"], sent["output_config"].get("effort")) == (thinking, sent_effort)
    assert "reasoning_effort" not in sent


@pytest.mark.parametrize(
    ("model", "effort"),
    [("gpt-6-luna", "none"), ("gpt-6-sol", "none"), ("qwen3", "none"), ("gpt-6.2-sol", "low"), ("gpt-oss:20b", "low")],
)
def test_no_reasoning_is_the_least_that_a_model_allows(model, effort):
    assert hashed_and_sent(model, form={"reasoning_effort": "none"})[1]["reasoning_effort"] == effort


def test_deepseek_has_its_own_switch():
    _, sent = hashed_and_sent("deepseek-flash", "https://api.deepseek.com", {"reasoning_effort": "none"})
    assert (sent["thinking"], "reasoning_effort" in sent) == ({"type": "disabled"}, False)


@pytest.mark.parametrize(
    ("model", "base_url", "settings", "field"),
    [
        ("labels", "https://mine.azure-api.net", {"api": "azure"}, "max_completion_tokens"),
        ("labels", "https://mine.openai.azure.us", {"api": "azure"}, "max_completion_tokens"),
        ("labels", "https://gateway.test/openai/v1", {"api": "azure"}, "max_completion_tokens"),
        ("gpt-6-luna", "https://gateway.test", {}, "max_completion_tokens"),
        ("gpt-6-luna", "https://gateway.test", {"token_cap_field": "max_tokens"}, "max_tokens"),
        ("labels", "https://dial.test", {"api": "azure"}, "max_tokens"),
        ("gpt-oss:20b", "http://localhost:11434/v1", {}, "max_tokens"),
    ],
)
def test_the_cap_is_renamed_without_changing_the_hash(model, base_url, settings, field):
    hashed, sent = hashed_and_sent(model, base_url, **settings)
    assert (hashed["max_tokens"], [name for name in sent if name.startswith("max_")]) == (4000, [field])


@pytest.mark.parametrize(
    ("base_url", "version", "path"),
    [
        ("https://mine.openai.azure.com", None, "/openai/v1/chat/completions"),
        ("https://mine.openai.azure.com/openai/v1/", None, "/openai/v1/chat/completions"),
        (
            "https://mine.openai.azure.com/openai/v1",
            "2024-10-21",
            "/openai/deployments/d/chat/completions?api-version=2024-10-21",
        ),
        ("https://mine.azure-api.net", None, "/openai/deployments/d/chat/completions?api-version=2025-04-01-preview"),
        ("https://mine.azure-api.net", "v1", "/openai/v1/chat/completions"),
    ],
)
def test_azure_is_called_at_its_v1_address_where_it_has_one(base_url, version, path):
    url = dialect_of(Provider(api="azure", base_url=base_url, api_version=version)).url("d")
    assert url == "/".join(base_url.split("/")[:3]) + path


@pytest.mark.parametrize("settings", [{"api": "azure"}, {"base_url": "https://mine.openai.azure.com/openai/v1"}])
def test_azure_gets_formats_and_bounds_in_words(settings):
    hashed, sent = (json.dumps(body["response_format"]) for body in hashed_and_sent("d", **settings))
    for keyword in '"format": "date"', "maxItems":
        assert (keyword in hashed, keyword in sent) == (True, False)
    assert "A date such as" in sent
    assert '"properties": {"format"' in sent


def test_anthropic_keeps_formats_and_gets_no_bounds():
    sent = json.dumps(hashed_and_sent("m", api="anthropic")[1])
    assert ('"format": "date"' in sent, "maxItems" in sent) == (True, False)
