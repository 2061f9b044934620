"""No budget is passed, by the provider's own count."""

from datetime import UTC, datetime

import pytest

from registry.errors import RowmillError
from registry.operations import control, dead_letters, groups, removal, spend
from registry.operations.dead_letters import DeadLetterFilter
from tests.harness import until

# A call of 100 output tokens costs ten cents.
DEAR = {"input": 0, "output": 1000}


def spent(pipe):
    """The reason, once the pipeline is over budget and nothing is in flight."""
    return until(lambda: (s := pipe.status).status == "over_budget" and not s.queue.in_flight and s.reason)


@pytest.mark.system
def test_many_workers_stay_within_a_dollar(new_site):
    names = ["daily", "monthly", "modest", "shared_a", "shared_b"]
    models = {name: f"{name}_{id(names)}" for name in names}
    prices = dict.fromkeys(models.values(), DEAR)
    site = new_site(providers={"sim": {"prices": prices}, "capped": {"prices": prices, "budget": {"usd": 1}}})
    site.start(workers=3)

    def pipe(name, **members):
        made = site.pipe(model=models[name], transform={"params": {"max_tokens": 100}}, **members)
        made.behave(use_all_tokens=name != "modest", latency_ms=30)
        made.run().insert(400)
        return made

    daily, monthly = pipe("daily", budget={"usd": 1}), pipe("monthly", budget={"monthly_usd": 1})
    modest = pipe("modest", budget={"usd": 1})
    shared = [pipe(name, provider="capped", budget="unlimited") for name in ("shared_a", "shared_b")]

    assert "daily budget of pipeline" in spent(daily)
    assert "monthly budget" in spent(monthly)
    assert daily.stats["output_tokens"] == monthly.stats["output_tokens"] == 1000
    assert daily.status.spend_today.usd == 1
    assert all("budget of provider capped" in spent(each) for each in shared)
    assert sum(each.stats["output_tokens"] for each in shared) == 1000
    spent(modest)
    assert 900 < modest.stats["output_tokens"] <= 1000, "what a call does not use is given back"


@pytest.mark.system
def test_tokens_and_repair_calls_count_too(fleet):
    tokens = fleet.pipe(200, budget={"tokens": 3000}, transform={"params": {"max_tokens": 50}})
    repairs = fleet.pipe(budget={"calls": 7})
    tokens.behave(use_all_tokens=True)
    repairs.behave({"repair": False, "fault": "garbled"})
    tokens.apply()
    repairs.run().insert(20)
    spent(tokens), spent(repairs)
    assert 1500 < tokens.stats["input_tokens"] + tokens.stats["output_tokens"] <= 3000
    assert repairs.calls == 7


@pytest.mark.system
def test_a_spent_budget_holds_on_every_path_until_the_next_day(new_site):
    site = new_site()
    processes = site.start()
    trigger = {"kind": "group", "group_by": "id", "ready_when": {"idle": "0.01s"}}
    transform = {"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}}
    pipe = site.pipe(budget={"calls": 5}, trigger=trigger, transform=transform).run()
    pipe.behave({"contains": "row 1", "fault": "refusal"})
    pipe.insert(5)
    until(lambda: len(pipe.written) == 4 and pipe.letters)

    pipe.backfill(force=True)
    dead_letters.requeue(pipe.db, "test", pipe.name, DeadLetterFilter())
    groups.evaluate(pipe.db, "test", pipe.name, "2")
    spent(pipe)
    pipe.edit(transform={"prompt": "again {{members}}"}).apply()
    control.resume(pipe.db, "test", pipe.name)
    spent(pipe)
    site.stop(*processes)
    site.start()
    spent(pipe)
    removal.delete(pipe.db, "test", pipe.name)
    pipe.apply()
    spent(pipe)
    assert pipe.calls == 5

    pipe.behave()
    site.sql("UPDATE rowmill.spend SET day = day - 1")
    site.sql("UPDATE rowmill.pipelines SET over_budget_until = now(), backfill_over_budget_until = now()")
    assert len(pipe.wait().written) == 5


def test_a_first_load_keeps_to_its_share_and_goes_on_when_the_budget_is_raised(fleet):
    pipe = fleet.pipe(1000, budget={"calls": 100})
    pipe.apply()
    assert "backfills have used their share" in spent(pipe)
    # Newest first, but the chunks that are open together race for the last of the budget.
    assert len(pipe.written) == 80
    assert min(pipe.written) > 700
    assert pipe.status.backfill.state == "paused"
    with pytest.raises(RowmillError, match="over budget"):
        pipe.wait()

    pipe.insert(10)
    until(lambda: len(pipe.written) == 90)
    pipe.edit(budget="unlimited").run().assert_exact()
    assert pipe.calls == 1010


def test_a_paid_answer_overtakes_the_rows_that_wait_for_budget(fleet):
    pipe = fleet.pipe(1, budget={"calls": 2}).run()
    with fleet.connect() as app:
        app.execute(pipe.fill("SELECT FROM {target} FOR UPDATE"))
        pipe.sql("UPDATE {source} SET body = 'edited'")
        until(lambda: pipe.status.queue.awaiting_write == 1)
        pipe.insert(3000)
        spent(pipe)
    until(lambda: pipe.written == {1: "edited"})
    spent(pipe)
    assert pipe.calls == 2


@pytest.mark.system
def test_the_default_budget_applies_only_without_a_declared_one(new_site):
    site = new_site(default_daily_calls=10)
    site.start()
    default, declared = site.pipe(30), site.pipe(30, budget={"tokens": 10**9})
    default.apply()
    spent(default)
    assert (default.calls, declared.run().calls) == (8, 30)


@pytest.mark.system
def test_a_worker_that_knows_no_price_makes_no_call(new_site):
    site = new_site()
    site.start()
    pipe = site.pipe(3, budget={"usd": 5})
    with pytest.raises(RowmillError, match="needs the price"):
        pipe.apply()
    site.configure(providers={"sim": {"prices": {pipe.model: DEAR}}})
    pipe.db = site.db
    pipe.apply()
    assert "needs the price" in until(lambda: pipe.status.breaker).reason
    assert pipe.calls == 0


@pytest.mark.system
def test_spend_prices_cached_and_reasoning_tokens(new_site):
    price = {"input": 2, "cached_input": 0.5, "output": 10}
    site = new_site()
    pipes = [site.pipe(4, provider=provider) for provider in ("sim", "claude")]
    prices = {"prices": {pipe.model: price for pipe in pipes}}
    site.configure(providers={"sim": prices, "claude": {"api": "anthropic"} | prices})
    site.start()
    for pipe in pipes:
        pipe.db = site.db
        pipe.behave(input_tokens=100, cached_tokens=60, reasoning_tokens=30)
        pipe.run()
        (line,) = spend.report(site.db, name=pipe.name)
        output = pipe.stats["output_tokens"]
        assert (line.calls, line.input_tokens, line.cached_tokens, line.reasoning_tokens) == (4, 400, 240, 120)
        assert line.output_tokens == output > 120
        assert line.usd == pytest.approx((160 * 2 + 240 * 0.5 + output * 10) / 1e6)

    lines = site.json("spend", "--month", f"{datetime.now(UTC):%Y-%m}")
    assert {line["model"] for line in lines} == {f"sim/{pipes[0].model}", f"claude/{pipes[1].model}"}
    assert site.json("spend", "--month", "2001-01") == []
    assert "not a month" in site.cli("spend", "--month", "13", code=1).stderr


@pytest.mark.system
def test_a_budget_that_an_outage_has_spent_is_not_hidden_by_the_pause(fleet):
    pipe = fleet.pipe(budget={"calls": 8}).run()
    pipe.behave({"status": 503})
    pipe.insert(1)
    assert "8 of 8 calls" in spent(pipe)
    pipe.behave()
    pipe.edit(budget={"calls": 20}).apply()
    until(lambda: pipe.written)


def test_a_row_that_costs_more_than_the_whole_budget_is_a_dead_letter(fleet):
    pipe = fleet.pipe(budget={"tokens": 100_000}, advanced={"rows_per_call": 10}).run()
    pipe.insert(6, "CASE WHEN id = 1 THEN repeat('word ', 30000) ELSE id::text END")
    pipe.wait().assert_exact("id > 1")
    assert "could cost more than all of the daily budget" in pipe.letters[0].error


def test_usage_that_cannot_be_true_is_billed_at_the_worst(fleet):
    pipe = fleet.pipe(2, transform={"params": {"max_tokens": 4096}})
    pipe.behave(input_tokens=2**63 - 1)
    assert 2 * 4096 < pipe.run().status.spend_today.tokens < 10_000
