"""Built-in prices, service tiers and long-context rates."""

import subprocess
import sys
from datetime import UTC, date, datetime
from random import Random

import genai_prices
import pytest

from registry.errors import RowmillError
from registry.providers import price_list
from registry.providers.pricing import NANO, Pricing
from registry.settings.model import Settings
from registry.settings.providers import Provider

OPENAI, ANTHROPIC = (Settings().provider(name) for name in ("openai", "anthropic"))


def at(base_url, **fields):
    return Provider.parse({"base_url": base_url, **fields})


@pytest.mark.parametrize(
    ("address", "seller"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://api.anthropic.com", "anthropic"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "google"),
        ("https://openrouter.ai/api/v1", "openrouter"),
        ("https://api.groq.com/openai/v1", "groq"),
        ("https://api.mistral.ai/v1", "mistral"),
        ("https://api.deepseek.com", "deepseek"),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1", "aws"),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "aws"),
        ("https://api.openai.com.example.net/v1", None),
        ("https://api.openai.com@example.net/v1", None),
        ("https://example.net/https://api.openai.com", None),
        ("https://my-resource.openai.azure.com", None),
        ("http://127.0.0.1:11434/v1", None),
    ],
)
def test_the_address_decides_whose_prices_apply(address, seller):
    assert price_list.seller_of(at(address)) == seller


def test_a_known_name_at_another_address_has_no_price_until_the_operator_says_whose_it_is():
    def source(**fields):
        settings = Settings.parse({"providers": {"openai": {"base_url": "https://gateway.test/v1", **fields}}})
        return Pricing(settings.provider("openai"), "gpt-6-luna").source

    assert source() is None
    assert source(prices_from="openai").name == f"genai-prices {genai_prices.__version__}, openai/gpt-6-luna"
    assert source(prices_from="openai").as_of >= date(2026, 10, 1)
    with pytest.raises(RowmillError, match="did you mean 'openai'"):
        source(prices_from="opnai")


def test_a_price_in_the_settings_wins():
    pricing = Pricing(at(OPENAI.base_url, prices={"gpt-6-luna": {"input": 7, "output": 9}}), "gpt-6-luna")
    assert (pricing.source.name, pricing.billed(1, 0, 0, 1, 0).nanodollars) == ("the settings", 16_000)


@pytest.mark.parametrize("model", ["gpt-99", "whisper-1"])
def test_a_model_that_is_not_listed_by_its_tokens_has_no_price(model):
    assert Pricing(OPENAI, model).source is None


def test_an_embedding_model_has_a_price():
    assert Pricing(OPENAI, "text-embedding-3-small").billed(10**6, 0, 0, 0, 0).nanodollars == 0.02 * NANO


@pytest.mark.parametrize(
    ("provider", "model", "context"),
    [
        (OPENAI, "gpt-6-luna", {}),
        (OPENAI, "gpt-6-luna", {"service_tier": "flex"}),
        (OPENAI, "gpt-6-luna", {"service_tier": "priority"}),
        (OPENAI, "gpt-6-luna", {"processing": "batch"}),
        (OPENAI, "gpt-5.4-mini", {"service_tier": "default"}),
        (ANTHROPIC, "claude-haiku-5-5", {}),
        (ANTHROPIC, "claude-haiku-5-5", {"processing": "batch"}),
        (ANTHROPIC, "claude-opus-5-6", {"speed": "fast"}),
        (at("https://api.deepseek.com"), "deepseek-v4-pro", {}),
    ],
)
def test_a_bill_equals_the_lists_own_and_never_exceeds_the_worst_cost(provider, model, context):
    random, by_batch = Random(4), "processing" in context
    tier = context.get("service_tier") or context.get("speed")
    # A project's default tier applies although the request names none.
    pricing = Pricing(provider, model, {} if tier == "priority" else context, by_batch=by_batch)
    for size in (100_000, 100_001, 272_000, 272_001, *(random.randrange(1, 400_000) for _ in range(20))):
        cached, output = random.randrange(size), random.randrange(5000)
        written = random.randint(0, size - cached)
        usage = genai_prices.Usage(
            input_tokens=size, cache_read_tokens=cached, cache_write_tokens=written, output_tokens=output
        )
        listed = genai_prices.calc_price(
            usage,
            model,
            provider_id=price_list.seller_of(provider),
            price_context=context,
            genai_request_timestamp=datetime.now(UTC),
        )
        worst = pricing.worst(size, output).nanodollars
        billed = pricing.billed(size, cached, written, output, 0, tier).nanodollars
        assert billed == pytest.approx(float(listed.total_price) * NANO, abs=1.1)
        assert max(billed, pricing.billed(size, 0, size, output, 0, tier).nanodollars) <= worst


def configured(form=None, **more):
    return Pricing(at("http://models.test", prices={"m": {"input": 4, "output": 10, **more}}), "m", form)


def test_the_settings_can_price_tiers_and_long_requests():
    long = {"above": 100, "input": 8, "output": 15}
    pricing = configured(long_context=long, tiers={"flex": {"input": 2, "output": 5}})
    bills = [pricing.billed(size, 0, 0, 10, 0, tier) for size, tier in ((100, None), (101, None), (100, "flex"))]
    assert [bill.nanodollars / 1000 for bill in bills] == [500, 101 * 8 + 150, 250]


def test_a_faster_tier_without_a_price_costs_double_and_is_reserved_once_a_reply_names_it():
    pricing = configured()
    before = pricing.worst(100, 10).nanodollars
    assert pricing.billed(100, 0, 0, 10, 0, "priority").nanodollars == 1_000_000
    assert pricing.worst(100, 10).nanodollars == 2 * before
    assert configured({"service_tier": "priority"}).worst(100, 10).nanodollars == 2 * before


def test_a_cache_entry_for_an_hour_costs_twice_the_input():
    block = {"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    pricing = configured({"messages": [{"role": "system", "content": [block]}]})
    assert pricing.billed(100, 0, 100, 0, 0).nanodollars == pricing.worst(100, 0).nanodollars == 800_000


def test_the_list_is_not_loaded_by_the_command_line_or_for_a_local_server():
    code = (
        "import sys, rowmill.cli, registry.operations.status, registry.operations.estimating\n"
        "from registry.providers.pricing import Pricing\n"
        "from registry.settings.model import Settings\n"
        "Pricing(Settings().provider('ollama'), 'llama3')\n"
        "sys.exit('genai_prices' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
