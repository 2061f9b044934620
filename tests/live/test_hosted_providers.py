"""Real, paid calls to each hosted provider whose key is set. Only `make test-live` runs them."""

import json
import os

import pytest

from registry.settings.model import Settings
from rowmill.testing.settings import toml_text

pytestmark = pytest.mark.live

MODELS = {
    "openai": "gpt-6-luna",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-3.5-flash",
    "openrouter": "openai/gpt-oss-120b",
    "groq": "openai/gpt-oss-20b",
    "mistral": "mistral-small-latest",
    "deepseek": "deepseek-v4-flash",
    "bedrock": "openai.gpt-oss-20b-1:0",
}
PROVIDERS = {"bedrock": {"region": os.environ.get("AWS_REGION", "us-east-1")}}
TRANSFORM = {
    "reasoning": "none",
    "prompt": "Is this review positive or negative? {{body}}",
    "outputs": [{"column": "echo", "values": ["positive", "negative"]}],
}


@pytest.mark.parametrize("provider", MODELS)
def test_it_answers_rows_within_the_schema_and_reports_their_price(new_site, provider):
    variable = Settings.parse({"providers": PROVIDERS}).provider(provider).api_key_env
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    site = new_site()
    (site.folder / "rowmill.toml").write_text(toml_text({"providers": PROVIDERS}))
    site.start()
    pipe = site.pipe(provider=provider, model=MODELS[provider], transform=TRANSFORM, budget={"usd": 0.25})
    pipe.sql("INSERT INTO {source} (id, body) VALUES (1, 'I love it, five stars.'), (2, 'It broke at once. Awful.')")
    (site.folder / "reviews.json").write_text(json.dumps(pipe.declaration))
    site.cli("apply", "reviews.json", "--enable")
    site.cli("wait", pipe.name)
    assert pipe.written == {1: "positive", 2: "negative"}

    (check,) = [finding for finding in site.json("doctor", "--call") if "model" in finding]
    assert check["level"] == "ok" and check["usd"] > 0, check["message"]
