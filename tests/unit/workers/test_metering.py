"""What a call takes from the rate limits, by each provider's rule."""

import pytest
from msgspec import structs

from registry.providers.pricing import Cost
from registry.providers.rate_limits import LimitReader, StatedLimits, counting_of
from registry.settings.model import Settings
from registry.settings.providers import Provider
from tests.unit.workers.builders import call
from workers.calls.metering import CallMeter

BILL = Cost(calls=1, input_tokens=40, cached_tokens=30, output_tokens=10)


def provider(base_url="http://models.test", **fields):
    return Provider.parse({"base_url": base_url, **fields})


def meter(counting, limits=None):
    made = CallMeter()
    made.use(counting, limits or LimitReader(), tpm=0 if limits else 1000)
    return made


def read(headers, status=200, **fields):
    reader = LimitReader(provider(**fields))
    reader.read(status, headers.get)
    return reader


def test_each_provider_has_its_own_rule():
    rules = {name: counting_of(Settings().provider(name)) for name in ("openai", "anthropic", "ollama")}
    assert rules == {"openai": "cap", "anthropic": "uncached", "ollama": "billed"}
    assert counting_of(provider(api="azure")) == "cap"
    assert counting_of(provider("https://api.mistral.ai/v1")) == "billed"
    assert counting_of(provider("https://generativelanguage.googleapis.com/v1beta/openai")) == "input"


def test_a_file_whose_bill_is_unknown_takes_no_more_than_a_minute_of_a_limit():
    files, made = CallMeter(), structs.replace(call(), worst=Cost(calls=1, input_tokens=1_000_000, output_tokens=100))
    files.use("billed", LimitReader(), tpm=60_000, has_files=True)
    timed_out = structs.replace(made.worst, failed_calls=1)
    assert files.estimate(made).tokens == files.settle(made, timed_out).tokens == 60_000
    assert files.settle(made, Cost(calls=1, input_tokens=90_000)).tokens == 90_000


def test_tokens_are_estimated_at_their_worst_only_until_the_first_bill():
    billed, made = meter("billed"), call()
    billed.settle(made, structs.replace(made.worst, failed_calls=1))
    assert billed.estimate(made).tokens == made.worst.tokens
    billed.settle(made, BILL)
    assert billed.estimate(made).tokens == 51


@pytest.mark.parametrize(("counting", "tokens"), [("cap", 500), ("billed", 50), ("uncached", 20), ("input", 40)])
def test_a_finished_call_counts_by_the_rule_and_a_refused_one_counts_nothing(counting, tokens):
    made = structs.replace(call(), worst=Cost(1, 0, 160, 0, 500))
    assert meter(counting).settle(made, BILL).tokens == tokens
    assert meter(counting).settle(made, Cost(1, 1)).tokens == 0


def test_the_tightest_stated_limit_decides():
    headers = {f"anthropic-ratelimit-{name}-limit": "600" for name in ("requests", "input-tokens")}
    stated = meter("uncached", read(headers | {"anthropic-ratelimit-output-tokens-limit": "60"}))
    assert stated.is_needed
    assert stated.settle(call(), BILL).microseconds == pytest.approx(10e6, rel=0.03)


def test_a_limit_in_the_settings_wins_over_a_stated_one():
    headers = {"x-ratelimit-limit-requests": "500", "x-ratelimit-limit-tokens": "60000"}
    assert read(headers, 429).stated == StatedLimits(500, 60_000)
    assert read(headers, tpm=10).stated == StatedLimits(requests=500)
    assert read(headers, tpm=10, rpm=10).stated is None


@pytest.mark.parametrize("value", ["0", "-1", "", "1e9", "many", "²", "9" * 5000])
def test_a_header_that_states_no_limit_is_ignored(value):
    assert not meter("cap", read({"x-ratelimit-limit-tokens": value})).is_needed


def test_headers_that_may_count_another_period_are_not_read():
    assert read({"x-ratelimit-limit-tokens": "3000"}, base_url="https://api.together.xyz/v1").stated is None
