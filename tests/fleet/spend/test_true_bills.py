"""Budgets and estimates against the simulator's own bill at list prices, with images, cache writes and tiers."""

import re
from itertools import count

import pytest

from registry.errors import RowmillError
from registry.operations import control, trying
from tests.fleet.spend.test_budgets import spent
from tests.harness import Site, until

_numbers = count(1)
OPENING = "Judge the customer by the words of the ticket alone. " * 100 + "\n"
LABEL = [{"column": "label", "values": ["good", "bad"]}]
URLS = "'https://files.test/' || id || '.png'"
DECLARED = {"prompt": "What is this?", "inputs": {"photo": {"column": "body", "as": "image"}}}
IN_A_TEMPLATE = {
    "prompt": None,
    "request_template": {
        "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "{{body}}"}}]}]
    },
}


@pytest.fixture(scope="module")
def listed(servers, tmp_path_factory):
    """A fleet without a price in its settings."""
    providers = {"sim": {"prices_from": "openai"}, "claude": {"api": "anthropic", "prices_from": "anthropic"}}
    with Site(servers, tmp_path_factory.mktemp("listed"), providers=providers | {"gateway": {}}) as site:
        site.start(workers=2)
        yield site
        assert site.crashes() == []


@pytest.fixture
def new_pipe(listed):
    def make(rows=0, *, provider="sim", behaviour=None, transform=None, **fields):
        # A dated name has the same price, and gives each test its own counts in the simulator.
        number = next(_numbers)
        model = f"gpt-6-luna-2026-01-{number:02}" if provider != "claude" else f"claude-haiku-4-5-{number}"
        transform = {"outputs": LABEL, "reasoning": "none"} | (transform or {})
        pipe = listed.pipe(rows, provider=provider, model=model, transform=transform, **fields)
        pipe.behave(prices_from="anthropic" if provider == "claude" else "openai", **behaviour or {})
        return pipe

    return make


def assert_books_agree(pipe):
    true_bill = pipe.stats["usd"] + pipe.stats["batch_usd"]
    assert pipe.status.spend_today.usd == pytest.approx(true_bill, rel=1e-3)
    return true_bill


def test_a_budget_in_dollars_and_an_estimate_need_no_price_in_the_settings(new_pipe):
    pipe = new_pipe(30, budget={"usd": 5})
    pipe.apply(enable=False)
    estimate = pipe.estimate()
    shown = pipe.site.cli("estimate", pipe.name).stdout
    assert re.search(r"price from +genai-prices \S+, openai/gpt-6-luna, as of 20\d\d-", shown)
    assert estimate.input_tokens.low >= estimate.calls
    assert estimate.usd.low <= assert_books_agree(pipe.run()) <= estimate.usd.high


def test_a_listed_model_at_an_unknown_address_is_not_free_under_a_budget(new_pipe):
    with pytest.raises(RowmillError, match=r'or prices_from = "openai" under \[providers.gateway\]'):
        new_pipe(provider="gateway", budget={"usd": 5}).apply()


@pytest.mark.parametrize("transform", [DECLARED, pytest.param(IN_A_TEMPLATE, marks=pytest.mark.system)])
def test_images_do_not_pass_a_budget(new_pipe, transform):
    pipe = new_pipe(transform=transform, budget={"usd": 0.05}, behaviour={"image_tokens": 25_000, "latency_ms": 20})
    pipe.run().insert(200, URLS)
    spent(pipe)
    assert 0.03 < assert_books_agree(pipe) <= 0.05


@pytest.mark.system
def test_a_bill_above_an_images_bound_raises_the_bound(new_pipe):
    behaviour = {"image_tokens": 20_000, "latency_ms": 20}
    pipe = new_pipe(provider="claude", transform=DECLARED, budget={"usd": 1}, behaviour=behaviour)
    pipe.edit(advanced={"max_concurrency": 2}).run().insert(200, URLS)
    spent(pipe)
    assert 0.9 < assert_books_agree(pipe) <= 1


@pytest.mark.system
def test_the_estimate_of_images_holds_their_bill_and_max_usd_stops_them(new_pipe):
    pipe = new_pipe(transform=DECLARED, behaviour={"image_tokens": 25_000})
    pipe.insert(100, URLS)
    pipe.apply(enable=False)
    guessed = pipe.estimate().usd
    assert guessed.low < 100 * 0.0025 < guessed.high
    with pytest.raises(RowmillError, match="above --max-usd"):
        control.enable(pipe.db, "test", pipe.name, max_usd=0.12)
    trying.try_rows(pipe.db, "test", pipe.name, rows=20)
    measured = pipe.estimate()
    assert measured.usd.expected == pytest.approx(80 * 0.0025, rel=0.02)

    pipe.behave(prices_from="openai", image_tokens=48_000)
    tried = pipe.stats["usd"]
    control.enable(pipe.db, "test", pipe.name, max_usd=measured.usd.high)
    with pytest.raises(RowmillError, match="--max-usd N"):
        pipe.wait()
    assert pipe.stats["usd"] - tried <= measured.usd.high


@pytest.mark.parametrize("provider", ["sim", pytest.param("claude", marks=pytest.mark.system)])
def test_a_fixed_opening_is_written_to_the_cache_once_and_then_read(new_pipe, provider):
    pipe = new_pipe(
        200, provider=provider, transform={"prompt": OPENING + "{{body}}"}, behaviour={"prompt_cache": True}
    )
    pipe.apply(enable=False)
    estimate = pipe.estimate().usd
    stats = pipe.run().stats
    assert stats["cache_write_tokens"] == len(OPENING) // 4
    assert stats["cached_tokens"] > 0.9 * stats["input_tokens"]
    assert estimate.low < assert_books_agree(pipe) < 1.5 * estimate.expected


@pytest.mark.system
def test_a_long_prompt_without_a_fixed_opening_pays_for_no_cache_write(new_pipe):
    pipe = new_pipe(behaviour={"prompt_cache": True})
    pipe.insert(20, "id || repeat(' word', 2000)")
    assert (pipe.run().stats["cache_write_tokens"], pipe.calls) == (0, 20)


@pytest.mark.system
@pytest.mark.parametrize(
    ("params", "behaviour"),
    [
        ({"prompt_cache_options": {"mode": "implicit"}}, {"prompt_cache": True}),
        ({}, {"service_tier": "priority"}),
        ({"service_tier": "fast", "prompt_cache_options": {"mode": "implicit"}}, {"prompt_cache": True}),
        ({"service_tier": "flex"}, {}),
    ],
)
def test_cache_writes_and_tiers_do_not_pass_a_budget(new_pipe, params, behaviour):
    # Nearly a token for each byte, and the whole cap, leave the reservation no slack.
    behaviour = behaviour | {"input_tokens": 8000, "use_all_tokens": True, "latency_ms": 20}
    pipe = new_pipe(transform={"params": params | {"max_tokens": 1000}}, budget={"usd": 0.03}, behaviour=behaviour)
    pipe.run().insert(100, "rpad(id::text, 8000, ' word')")
    spent(pipe)
    assert 0.025 < assert_books_agree(pipe) <= 0.03


@pytest.mark.system
def test_a_dearer_tier_that_only_a_reply_names_does_not_pass_a_budget(priced):
    # The model has no price for that tier, so the first calls are reserved at half of their bill.
    pipe = priced(transform={"params": {"max_tokens": 1000}}, budget={"usd": 0.2}, advanced={"max_concurrency": 1})
    pipe.behave(service_tier="priority", use_all_tokens=True, latency_ms=20)
    pipe.run().insert(100)
    spent(pipe)
    assert 0.15 < 2 * pipe.bill() <= 0.2


@pytest.mark.system
@pytest.mark.parametrize(
    ("transform", "behaviour", "usd"),
    [({}, {"service_tier": "priority"}, 0.035), (DECLARED, {"image_tokens": 200_000}, 0.7)],
    ids=["tier", "image"],
)
def test_a_new_worker_reserves_what_an_earlier_one_was_billed(new_site, transform, behaviour, usd):
    # The budget has room for a second call's first guess, and not for its bill.
    site = new_site(providers={"sim": {"prices": {f"raised{usd}": {"input": 2, "output": 10}}}})
    transform = transform | {"outputs": LABEL, "params": {"max_tokens": 1000}}
    pipe = site.pipe(model=f"raised{usd}", transform=transform, budget={"usd": usd})
    pipe.behave(use_all_tokens=True, **behaviour)
    processes = site.start()
    pipe.run().insert(1, URLS)
    pipe.wait()
    site.stop(*processes)
    site.start()
    pipe.insert(1, URLS)
    until(lambda: pipe.status.status == "over_budget" or pipe.calls > 1)
    assert pipe.calls == 1


@pytest.mark.system
def test_long_requests_are_estimated_and_booked_at_their_own_rate(new_pipe):
    pipe = new_pipe()
    pipe.insert(10, "rpad(id::text, CASE WHEN id = 1 THEN 1200000 ELSE 100 END, ' word')")
    pipe.apply(enable=False)
    estimate = pipe.estimate().usd
    assert assert_books_agree(pipe.run()) == pytest.approx(300_000 * 0.2e-6, rel=0.01)
    assert estimate.expected == pytest.approx(pipe.stats["usd"], rel=0.05)
