"""Prices that are told before anything is paid."""

from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.errors import RowmillError
from registry.operations import backfills, control, estimating
from registry.operations.trying import try_rows
from registry.state import pipelines
from registry.transforms.estimates import sampling
from registry.transforms.estimates.ranges import Range, around
from registry.transforms.per_row.inputs import input_columns

MOOD = {"prompt": "How does this sound? {{body}}", "outputs": [{"column": "mood", "values": ["good", "bad"]}]}
TEXT = "repeat(md5(id::text) || ' ', 1 + id % 9)"


def holds(found, value):
    return found.low <= value <= found.high


@pytest.mark.system
@pytest.mark.parametrize(
    "members",
    [
        {"transform": MOOD},
        {"transform": MOOD, "advanced": {"rows_per_call": 8}},
        {"transform": MOOD, "provider": "claude"},
        {"filter": "id % 3 = 0"},
    ],
    ids=["single", "packed", "anthropic", "free text"],
)
def test_the_range_holds_the_bill_and_a_trial_narrows_it(priced, members):
    pipe = priced(**members)
    pipe.insert(600, TEXT)
    pipe.apply(enable=False)
    guessed = pipe.estimate()
    assert (pipe.calls, guessed.is_measured, guessed.is_sampled) == (0, False, False)
    try_rows(pipe.db, "test", pipe.name, 40)
    tried, measured = pipe.bill(), pipe.estimate()
    pipe.run()
    assert guessed.rows == len(pipe.sql("SELECT 1 FROM {target}"))
    assert guessed.calls == pytest.approx(pipe.calls, rel=0.1 * ("advanced" in members))
    assert holds(guessed.usd, pipe.bill())
    assert holds(measured.usd, pipe.bill() - tried)
    assert measured.usd.high / measured.usd.low < 2.5 < guessed.usd.high / guessed.usd.low
    assert guessed.batch_usd.expected == pytest.approx(guessed.usd.expected / 2, rel=1e-3)


def test_calls_leave_out_repeats_stored_answers_and_unchanged_rows(priced):
    pipe = priced()
    pipe.insert(100, "'text ' || id % 10")
    pipe.apply(enable=False)
    assert (pipe.estimate().rows, pipe.estimate().calls) == (100, 10)
    try_rows(pipe.db, "test", pipe.name, 4)
    assert pipe.estimate().calls == 6
    pipe.run()
    again = pipe.estimate()
    assert (again.of, again.rows, again.calls, again.usd) == ("backfill", 100, 0, Range())
    assert pipe.estimate(force=True).calls == 10


def test_a_window_a_limit_and_skipped_history_are_priced_as_they_run(priced):
    pipe = priced(30)
    pipe.sql("UPDATE {source} SET created_at = '2024-01-01'::timestamptz + (id - 1) * interval '1 day'")
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    assert estimating.estimate(pipe.wait().db, pipe.name, first_load=True).calls == 0
    for options in {"days": (date(2024, 1, 3), date(2024, 1, 9))}, {"limit": 5}, {}:
        before, expected = pipe.calls, pipe.estimate(**options).calls
        pipe.backfill(**options)
        assert pipe.wait().calls - before == expected > 0


@pytest.mark.parametrize(
    "body",
    [
        "md5(id::text)",
        "md5((id % 300)::text)",
        "md5((id / 20)::text)",
        "md5(floor(exp(hashint8(id) % 1000 / 90.0))::text)",
    ],
    ids=["unique", "scattered", "adjacent", "skewed"],
)
def test_a_sample_bounds_the_rows_and_the_distinct_requests(fleet, body):
    pipe = fleet.pipe(filter="id % 4 > 0")
    pipe.insert(60_000, body)
    pipe.sql("ANALYZE {source}")
    pipe.apply(enable=False)
    with pipe.db.transaction(bulk=True) as tx:
        plan = pipelines.named(tx, pipe.name).plan
        found = sampling.take(tx, plan, "true", sampling.Effort(8000, 10**9, 50, 50, False), inputs=input_columns(plan))
    assert found.is_sampled
    assert holds(found.grains, 45_000)
    assert holds(found.distinct, pipe.value("SELECT count(DISTINCT body) FROM {source} WHERE id % 4 > 0"))


def test_the_time_follows_the_tightest_limit_or_the_budget(priced):
    pipe = priced(600, advanced={"rate_rpm": 60})
    pipe.apply(enable=False)
    found = pipe.estimate()
    assert (found.seconds, found.limited_by) == (600, "rate_rpm")
    pipe.edit(budget={"calls": 250}).apply(enable=False)
    found = pipe.estimate()
    assert 86_400 < found.seconds < 2 * 86_400 + 600
    assert "daily budget" in found.limited_by
    pipe.edit(budget={"calls": 0}).apply(enable=False)
    assert pipe.estimate().seconds is None


def test_the_recurring_cost_counts_new_groups_and_staleness(priced):
    ready = {"idle": "1m", "max_staleness": "6h", "cost_ceiling": 3}
    pipe = priced(
        100,
        columns="id bigint PRIMARY KEY, body text, chat bigint, created_at timestamptz",
        trigger={"kind": "group", "group_by": "chat", "ready_when": ready},
        transform={"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}},
    )
    pipe.sql("UPDATE {source} SET chat = (id - 1) / 5, created_at = now() - (id - 1) / 5 * interval '23.9 hours'")
    pipe.apply(enable=False)
    found = pipe.estimate()
    assert (found.rows, found.calls, found.recurring.reevaluations_per_day) == (20, 20, 60)
    assert found.recurring.calls_per_day == pytest.approx(61.1, abs=0.1)
    assert found.recurring.usd_per_month.expected == pytest.approx(30.4 * found.recurring.usd_per_day.expected)


def test_sql_costs_nothing_and_a_missing_price_is_never_free(fleet):
    formula = {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "n", "expression": "length(body)"}]}
    free, unpriced = fleet.pipe(7, transform=formula), fleet.pipe(7)
    for pipe in free, unpriced:
        pipe.apply(enable=False)
    assert [(e.rows, e.calls, e.usd) for e in (p.estimate() for p in (free, unpriced))] == [
        (7, 0, Range()),
        (7, 7, None),
    ]
    with pytest.raises(RowmillError, match="price is not known"):
        control.enable(fleet.db, "test", unpriced.name, max_usd=100)
    assert control.enable(fleet.db, "test", free.name, max_usd=0).enabled


def test_max_usd_refuses_an_expensive_load_and_stops_one_that_turns_out_expensive(priced):
    pipe = priced(100, transform=MOOD | {"params": {"max_tokens": 20}, "prompt": "Rules. " * 100 + "{{body}}"})
    pipe.apply(enable=False)
    most = pipe.estimate().usd.high
    with pytest.raises(RowmillError, match="above --max-usd"):
        control.enable(pipe.db, "test", pipe.name, max_usd=most * 0.9)
    assert not pipe.status.enabled

    pipe.behave(input_tokens=900)
    control.enable(pipe.db, "test", pipe.name, max_usd=most)
    with pytest.raises(RowmillError, match=r"it has spent .* --max-usd N"):
        pipe.wait()
    assert 0.9 * most < pipe.bill() <= most
    backfills.resume(pipe.db, "test", pipe.name, max_usd=10)
    assert pipe.wait().calls == 100


@settings(max_examples=100, derandomize=True, database=None)
@given(*[st.tuples(st.floats(0, 1e9), st.floats(0, 10))] * 2)
def test_sums_and_products_keep_a_range_in_order(one, other):
    for found in around(*one) + around(*other), around(*one) * around(*other), around(*one).at_most(other[0]):
        assert found.low <= found.expected <= found.high
