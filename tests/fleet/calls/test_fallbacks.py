"""While the declared model is unavailable, its fallbacks answer, each under its own limits and prices."""

import pytest

from registry.errors import RowmillError
from registry.operations import control
from tests.harness import until

OUTAGE = {"status": 503}


def with_fallbacks(pipe, *providers):
    """Declare a fallback of each provider, and return their names as the simulator knows them."""
    models = [f"{pipe.name}_fallback{n}" for n in range(len(providers))]
    pipe.edit(transform={"fallback": [f"{name}/{model}" for name, model in zip(providers, models, strict=True)]})
    return models


def answerers(pipe):
    return dict(pipe.sql("SELECT _answered_by, count(*) FROM {target} GROUP BY 1"))


def test_a_fallback_answers_during_an_outage_and_its_rows_can_be_redone(fleet):
    pipe = fleet.pipe(20)
    (fallback,) = with_fallbacks(pipe, "claude")
    pipe.run()
    pipe.behave(OUTAGE)
    pipe.insert(100)
    until(lambda: len(pipe.written) == 120)
    status = pipe.status
    assert (status.status, status.breaker.cause, status.breaker.fallback) == ("running", "outage", f"claude/{fallback}")
    assert f"its fallback claude/{fallback} answers" in status.reason
    pipe.wait().assert_exact()
    assert answerers(pipe) == {None: 20, f"claude/{fallback}": 100}

    pipe.behave()
    until(lambda: pipe.status.breaker is None)
    pipe.insert(5)
    pipe.wait()
    assert answerers(pipe) == {None: 25, f"claude/{fallback}": 100}
    assert pipe.estimate(stale=True).rows == 100
    pipe.backfill(stale=True)
    pipe.wait().assert_exact()
    assert answerers(pipe) == {None: 125}
    assert (fleet.sim.stats(fallback)["requests"], pipe.letters) == (100, [])


@pytest.mark.system
def test_what_the_declared_model_has_answered_is_not_bought_from_a_fallback(fleet):
    pipe = fleet.pipe(30, transform={"outputs": [{"column": "echo", "jsonata": "echo"}]})
    (fallback,) = with_fallbacks(pipe, "sim")
    pipe.run()
    pipe.behave(OUTAGE)
    pipe.insert(1)
    until(lambda: len(pipe.written) == 31)
    pipe.insert(10, "'row ' || id - 31")
    pipe.backfill()
    pipe.wait().assert_exact()
    assert answerers(pipe) == {None: 40, f"sim/{fallback}": 1}
    assert fleet.sim.stats(fallback)["requests"] == 1


@pytest.mark.system
def test_fallbacks_are_asked_in_order_and_rows_wait_unharmed_if_all_fail(fleet):
    pipe = fleet.pipe(50, advanced={"rows_per_call": 5})
    first, second = with_fallbacks(pipe, "claude", "azure")
    pipe.behave({"status": 401})
    fleet.sim.configure(first, rules=[OUTAGE])
    pipe.apply()
    until(lambda: len(pipe.written) == 50)
    assert answerers(pipe) == {f"azure/{second}": 50}

    fleet.sim.configure(second, rules=[{"fault": "quota"}])
    pipe.insert(50)
    reason = until(lambda: (status := pipe.status).status == "paused" and status.reason)
    assert "refuses the API key" in reason and f"azure/{second}: the account is out of credit" in reason

    fleet.sim.configure(first)
    until(lambda: len(pipe.written) == 100)
    pipe.assert_exact()
    assert (answerers(pipe), pipe.letters) == ({f"azure/{second}": 50, f"claude/{first}": 50}, [])


@pytest.mark.system
def test_rows_that_fail_by_their_own_fault_are_not_sent_to_a_fallback(fleet):
    pipe = fleet.pipe(200)
    (fallback,) = with_fallbacks(pipe, "claude")
    pipe.behave({"fault": "garbled"})
    pipe.apply()
    breaker = until(lambda: pipe.status.breaker)
    assert (breaker.cause, breaker.fallback, fleet.sim.stats(fallback)["requests"]) == ("dead_letters", None, 0)


@pytest.mark.system
def test_a_dearer_fallback_passes_no_budget_by_the_provider_s_own_count(new_site):
    dear = {"prices": {"dear": {"input": 200, "output": 1000}}}
    providers = {
        "sim": {"prices": {"cheap_and_down": {"input": 0.01, "output": 0.01}}},
        "capped": dear | {"budget": {"calls": 7, "backfill_share": 1}},
        "open": dear,
    }
    site = new_site(providers=providers)
    site.start(workers=2)
    transform = {"params": {"max_tokens": 20}, "fallback": ["capped/dear", "open/dear"]}
    pipe = site.pipe(300, model="cheap_and_down", budget={"usd": 1, "backfill_share": 1}, transform=transform)
    pipe.behave(OUTAGE)
    pipe.apply()
    until(lambda: pipe.status.status == "over_budget")
    stats = site.sim.stats("dear")
    assert 0.8 < (stats["input_tokens"] * 200 + stats["output_tokens"] * 1000) / 1e6 <= 1
    assert answerers(pipe)["capped/dear"] == 7


@pytest.mark.system
def test_a_backfill_by_batch_waits_for_the_declared_model(fleet):
    pipe = fleet.pipe(40)
    (fallback,) = with_fallbacks(pipe, "claude")
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    pipe.wait().behave(OUTAGE)
    pipe.insert(1)
    until(lambda: pipe.written)
    pipe.backfill(batch=True)
    pipe.insert(1)
    until(lambda: len(pipe.written) == 2)
    pipe.behave()
    pipe.wait().assert_exact()
    assert fleet.sim.stats(fallback)["requests"] == 2


@pytest.mark.system
def test_adding_or_removing_a_fallback_makes_no_row_stale_and_its_rows_stay_marked(fleet):
    pipe = fleet.pipe(10).run()
    with_fallbacks(pipe, "claude")
    pipe.run()
    assert (pipe.estimate(stale=True).rows, pipe.calls) == (0, 10)
    pipe.behave(OUTAGE)
    pipe.insert(3)
    until(lambda: len(pipe.written) == 13)
    pipe.edit(transform={"fallback": None})
    pipe.apply()
    assert pipe.status.status == "paused"
    pipe.behave()
    until(lambda: pipe.status.breaker is None)
    pipe.backfill(stale=True)
    pipe.wait()
    assert answerers(pipe) == {None: 13}


def test_a_fallback_needs_a_provider_and_under_a_dollar_limit_a_price(priced):
    pipe = priced(1, transform={"fallback": ["claud/x"]})
    with pytest.raises(RowmillError, match=r"fallback.*no provider is named 'claud'"):
        pipe.apply()
    pipe.edit(transform={"fallback": "claude/unpriced"}, budget={"usd": 1})
    with pytest.raises(RowmillError, match="the price of claude/unpriced"):
        pipe.apply()
    pipe.edit(budget=None)
    pipe.run()
    with pytest.raises(RowmillError, match="a fallback's dollars need the price of claude/unpriced"):
        pipe.backfill(max_usd=1)
