"""What calls cost, and how money is shown."""

from decimal import Decimal

import pytest

from registry.providers.faults import Fault
from registry.providers.pricing import NOTHING, Cost, Pricing, format_dollars, format_nanodollars, nanodollars, total
from registry.providers.replies import Reply
from registry.settings.providers import Provider
from registry.spend.bills import bill


def pricing(api="openai", by_batch=False, model="m", **price):
    prices = {"m": {"input": 2, "output": 10} | price}
    provider = Provider.parse({"base_url": "http://models.test", "api": api, "prices": prices})
    return Pricing(provider, model, by_batch=by_batch)


@pytest.mark.parametrize(
    ("options", "microdollars"),
    [
        ({}, 80 * 2 + 20 * 2.5 + 10 * 10),
        ({"by_batch": True}, (80 * 2 + 20 * 2.5 + 10 * 10) / 2),
        ({"cached_input": 1}, 40 * 2 + 40 * 1 + 20 * 2.5 + 10 * 10),
        ({"api": "anthropic"}, 80 * 2 + 20 * 2.5 + 10 * 10),
        ({"api": "anthropic", "cache_write": 4}, 80 * 2 + 20 * 4 + 10 * 10),
        ({"model": "unpriced"}, 0),
    ],
)
def test_each_kind_of_token_has_its_price(options, microdollars):
    assert pricing(**options).billed(100, 40, 20, 10, 3) == Cost(1, 0, 100, 40, 10, 3, microdollars * 1000)


def test_a_fraction_of_a_nanodollar_is_rounded_up():
    assert pricing(input=0.0001).billed(1, 0, 0, 0, 0).nanodollars == 1


def test_the_worst_cost_is_a_token_for_each_byte_at_the_highest_input_price():
    assert pricing().worst(100, 10) == Cost(1, 0, 100, 0, 10, 0, 350_000)
    assert pricing("anthropic").worst(100, 10) == Cost(1, 0, 600, 0, 10, 0, 1_600_000)


@pytest.mark.parametrize(
    ("result", "cost"),
    [
        (Reply("", "whole", (1, 0, 0, 1, 0)), Cost(1, 0, 1, 0, 1, 0, 12_000)),
        (Reply("", "whole", None), Cost(1, 0, 100, 0, 10, 0, 350_000)),
        (Fault("timeout", "", maybe_billed=True), Cost(1, 1, 100, 0, 10, 0, 350_000)),
        (Fault("throttled", ""), Cost(1, 1)),
        (Fault("transient", "", sent=False), NOTHING),
    ],
)
def test_a_call_of_unknown_usage_is_billed_at_its_worst(result, cost):
    assert bill(pricing(), pricing().worst(100, 10), result) == cost


def test_sums_and_conversions_are_exact():
    assert total([]) == NOTHING
    assert total([Cost(1, nanodollars=nanodollars(0.1))] * 3) == Cost(3, nanodollars=nanodollars(Decimal("0.3")))


def test_small_amounts_are_shown_with_more_places():
    shown = [format_dollars(usd) for usd in (0, 1234.5, 0.25, 0.000012)]
    assert shown == ["$0.00", "$1,234.50", "$0.2500", "$0.000012"]
    assert [format_nanodollars(amount) for amount in (0, 10 * 10**9, 1_500_000)] == ["$0", "$10", "$0.0015"]
