"""What the simulator bills for images, cache writes and tiers, and how it counts tokens a minute."""

import anthropic
import openai
import pytest

from tests.harness.attachments import PNG, data_url, pdf
from tests.simulator.caller import block, user

OPENING = "x" * 8000
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def test_newer_openai_models_write_the_whole_prompt_unless_a_breakpoint_says_otherwise(sim, ask):
    sim.configure("gpt-6-cache", prompt_cache=True)

    def read_and_written(content, **members):
        usage = ask("openai", model="gpt-6-cache", messages=[user(content)], **members).usage.prompt_tokens_details
        return usage.cached_tokens, usage.cache_write_tokens

    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    assert [read_and_written(OPENING + tail) for tail in ("aaaa", "bbbb")] == [(0, 2001), (0, 2001)]
    assert read_and_written(OPENING + "cccc", **explicit) == (0, 0)
    marked = [[block(OPENING) | BREAKPOINT, block(tail)] for tail in ("dddd", "eeee")]
    assert [read_and_written(content, **explicit) for content in marked] == [(0, 2000), (2000, 0)]
    with pytest.raises(openai.BadRequestError, match="not supported on this model"):
        ask("openai", **explicit)


def test_the_projects_tier_serves_a_request_that_names_none_at_its_list_price(sim, ask):
    sim.configure("gpt-5.4-mini", service_tier="priority", prices_from="openai", use_all_tokens=True)
    assert ask("openai", model="gpt-5.4-mini").service_tier == "priority"
    assert ask("openai", model="gpt-5.4-mini", service_tier="flex").service_tier == "flex"
    assert sim.stats("gpt-5.4-mini")["usd"] == pytest.approx((2 + 0.5) * (100 * 0.75 + 100 * 4.5) / 1e6)


def test_images_and_pages_are_billed_and_each_provider_takes_only_its_own_parts(sim, model, ask):
    sim.configure(model, image_tokens=25_000, page_tokens=100)
    image = {"type": "image_url", "image_url": {"url": data_url("image/png", PNG)}}
    file = {"type": "file", "file": {"filename": "a.pdf", "file_data": data_url("application/pdf", pdf(3))}}
    assert ask("openai", messages=[user([image, file])]).usage.prompt_tokens == 25_300
    by_url = {"type": "image", "source": {"type": "url", "url": "https://files.test/a.png"}}
    assert ask("anthropic", messages=[user([by_url])]).usage.input_tokens == 25_000
    with pytest.raises(anthropic.BadRequestError):
        ask("anthropic", messages=[user([image])])
    with pytest.raises(openai.BadRequestError, match="Base64 data URL"):
        ask("openai", messages=[user([file | {"file": {"filename": "a.pdf", "file_data": "https://files.test/a"}}])])


def test_openai_counts_the_cap_toward_tokens_a_minute_and_anthropic_does_not(sim, model, ask):
    sim.configure(model, tpm=10_000)
    for api in ("anthropic", "anthropic", "anthropic", "openai", "openai"):
        ask(api, max_tokens=4096)
    with pytest.raises(openai.RateLimitError) as refused:
        ask("openai", max_tokens=4096)
    assert refused.value.response.headers["x-ratelimit-limit-tokens"] == "10000"
    assert sim.stats(model)["limited_tokens"] == 3 * 100 + 2 * 4096


def test_anthropic_limits_output_tokens_by_what_it_has_generated(sim, model, ask):
    sim.configure(model, output_tpm=150, use_all_tokens=True)
    ask("anthropic")
    ask("anthropic")
    with pytest.raises(anthropic.RateLimitError) as refused:
        ask("anthropic")
    assert refused.value.response.headers["anthropic-ratelimit-output-tokens-limit"] == "150"
