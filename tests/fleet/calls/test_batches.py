"""History through a provider's batch API."""

import pytest

from registry.errors import RowmillError
from registry.operations import backfills, control, removal
from tests.harness import until

BOTH = pytest.mark.parametrize("provider", ["sim", "claude"])


def load(pipe, **options):
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, batch=True, **options)
    return pipe


def is_settled(pipe):
    return not pipe.value("SELECT count(*) FROM rowmill.batches WHERE pipeline = %s AND NOT is_collected", pipe.name)


def await_out(pipe, count=1):
    """Wait until Rowmill has stored the provider's ids of `count` batches. The provider has them a moment earlier."""
    known = "SELECT count(remote_id) FROM rowmill.batches WHERE pipeline = %s"
    until(lambda: pipe.value(known, pipe.name) >= count)


@BOTH
def test_a_first_load_goes_by_batch_at_half_the_price_while_live_rows_stay_live(priced, provider):
    pipe = priced(300, provider=provider)
    pipe.behave(batch_hold=True)
    await_out(load(pipe))
    assert pipe.status.backfill.batches_out == 1
    pipe.insert(1)
    until(lambda: pipe.written == {301: "row 301"})
    assert pipe.status.lag_seconds < 5
    pipe.release()
    pipe.wait().assert_exact()
    assert (pipe.calls, pipe.stats["batched"], pipe.stats["batches"]) == (1, 300, 1)
    assert pipe.status.spend_today.usd == pytest.approx(pipe.bill(), rel=1e-3)
    assert pipe.status.spend_today.calls == 301


@BOTH
def test_an_expired_batch_keeps_what_finished_and_sends_the_rest(priced, provider):
    pipe = priced(100, provider=provider)
    pipe.behave(batch_finishes=70)
    load(pipe).wait().assert_exact()
    assert [(each["status"], each["requests"], each["answered"]) for each in pipe.batches] == [
        ("expired", 100, 70),
        ("completed", 30, 30),
    ]
    assert (pipe.calls, pipe.status.spend_today.calls) == (0, 100)


@BOTH
def test_a_row_edited_or_deleted_while_its_batch_is_out_ends_as_it_is_now(priced, provider):
    pipe = priced(20, provider=provider)
    pipe.behave(batch_hold=True)
    await_out(load(pipe))
    pipe.sql("UPDATE {source} SET body = 'newer' WHERE id = 3; DELETE FROM {source} WHERE id = 4")
    pipe.sql("UPDATE {source} SET note = 'unrelated' WHERE id = 5")
    until(lambda: pipe.written == {3: "newer"})
    pipe.release()
    pipe.wait().assert_exact()
    assert (pipe.calls, pipe.stats["batched"]) == (1, 20)


@BOTH
def test_a_cancelled_run_cancels_its_batch_and_keeps_what_was_paid_for(priced, provider):
    pipe = priced(50, provider=provider)
    pipe.behave(batch_hold=True, batch_finishes=20)
    await_out(load(pipe))
    backfills.cancel(pipe.db, "test", pipe.name)
    until(lambda: is_settled(pipe))
    assert (pipe.batches[0]["status"], pipe.status.spend_today.calls) == ("cancelled", 20)
    pipe.backfill()
    pipe.wait().assert_exact()
    assert pipe.calls == 30


def test_a_deleted_pipeline_has_its_batch_cancelled_and_its_spend_counted(priced):
    pipe = priced(10)
    pipe.behave(batch_hold=True, batch_finishes=4)
    await_out(load(pipe))
    removal.delete(pipe.db, "test", pipe.name)
    until(lambda: is_settled(pipe))
    assert pipe.value("SELECT sum(calls) FROM rowmill.spend WHERE pipeline = %s", pipe.name) == 4


@pytest.mark.system
@BOTH
def test_bad_answers_in_a_batch_are_repaired_or_become_dead_letters_as_live_ones_are(priced, provider):
    pipe = priced(30, provider=provider)
    pipe.behave(
        {"contains": "row 7", "fault": "garbled", "repair": False},
        {"contains": "row 8", "fault": "context_length"},
        {"contains": "row 9", "fault": "length"},
    )
    load(pipe).wait()
    assert sorted(letter.key for letter in pipe.letters) == [8, 9]
    assert pipe.written.keys() == set(range(1, 31)) - {8, 9}
    assert pipe.stats["batched"] == 30


@pytest.mark.system
def test_packs_repeats_and_groups_go_by_batch_too(priced):
    packed = priced(advanced={"rows_per_call": 10})
    packed.insert(200, "'text ' || id % 50")
    load(packed).wait().assert_exact()
    assert packed.calls == 0
    assert 5 <= packed.stats["batched"] <= 7

    grouped = priced(
        columns="id bigint PRIMARY KEY, body text, chat bigint GENERATED ALWAYS AS (id % 5) STORED",
        trigger={"kind": "group", "group_by": "chat", "ready_when": {"signal": "true"}},
        transform={"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}},
    )
    grouped.insert(20)
    load(grouped).wait()
    assert (grouped.value("SELECT count(*) FROM {target}"), grouped.calls, grouped.stats["batched"]) == (5, 0, 5)


def test_a_forced_backfill_by_batch_pays_for_each_row_once(priced):
    pipe = priced(40).run()
    pipe.backfill(force=True, batch=True)
    pipe.wait().assert_exact()
    assert (pipe.calls, pipe.stats["batched"]) == (40, 40)


@pytest.mark.system
def test_a_run_sends_less_at_once_when_the_providers_queue_is_full(priced):
    pipe = priced(100)
    pipe.behave(batch_queue=30)
    load(pipe).wait().assert_exact()
    assert (pipe.calls, pipe.stats["batch_answered"]) == (0, 100)


def test_a_provider_that_refuses_batches_is_named_and_live_rows_go_on(priced):
    pipe = priced(5)
    pipe.behave(batch_create=404)
    with pytest.raises(RowmillError, match=r"first load .* is paused: .* has no batch API"):
        load(pipe).wait()
    pipe.insert(1)
    until(lambda: 6 in pipe.written)
    pipe.behave()
    until(lambda: pipe.status.backfill is None)
    pipe.assert_exact()


def test_batch_is_refused_where_there_is_none(fleet):
    with pytest.raises(RowmillError, match="needs the API of OpenAI or Anthropic"):
        load(fleet.pipe(1, provider="azure"))
    done = fleet.pipe(1).run()
    with pytest.raises(RowmillError, match="--all --batch"):
        load(done)


@pytest.mark.system
def test_a_budget_of_five_dollars_submits_five_batches_of_one(new_site):
    prices = {"dear": {"input": 0, "output": 2000}}
    site = new_site(providers={"sim": {"prices": prices, "max_batch_requests": 10}})
    site.start(workers=2)
    # At the discount, 100 tokens cost $0.10, and ten such requests $1.
    pipe = site.pipe(
        200, model="dear", budget={"usd": 5, "backfill_share": 1}, transform={"params": {"max_tokens": 100}}
    )
    pipe.behave(batch_hold=True, use_all_tokens=True)
    await_out(load(pipe), 5)
    until(lambda: pipe.status.status == "over_budget")
    pipe.behave(use_all_tokens=True)
    with pytest.raises(RowmillError, match="over budget"):
        pipe.wait()
    until(lambda: len(pipe.written) == 50)
    assert [each["requests"] for each in pipe.batches] == [10] * 5
    assert (pipe.bill(0, 2000), pipe.status.spend_today.usd, pipe.calls) == (5, 5, 0)


def test_a_paid_answer_that_arrives_after_the_budget_blocks_is_written(priced):
    pipe = priced(1, budget={"calls": 1, "backfill_share": 1}).run()
    pipe.insert(1)
    until(lambda: pipe.status.status == "over_budget" and not pipe.status.queue.in_flight)
    pipe.sql(
        "DELETE FROM {target}; INSERT INTO rowmill.pending (pipeline_id, grain, answered)"
        f" SELECT id, (SELECT replace(grain, '2', '1') FROM rowmill.pending WHERE pipeline_id = p.id), true"
        f" FROM rowmill.pipelines p WHERE name = '{pipe.name}'"
    )
    until(lambda: pipe.written == {1: "row 1"})
    until(lambda: pipe.status.status == "over_budget")
    assert pipe.calls == 1


@pytest.mark.system
def test_killing_the_fleet_around_submission_pays_for_no_batch_twice(new_site):
    apis = {"sim": "openai", "claude": "anthropic"}
    site = new_site(lease_seconds=2, providers={name: {"api": api, "timeout_seconds": 4} for name, api in apis.items()})
    fleet = site.start()
    pipes = {
        (name, fault): site.pipe(25, provider=name) for name in apis for fault in ("hang", "disconnect", "lost", None)
    }
    for (_, fault), pipe in pipes.items():
        pipe.behave(batch_create=fault, batch_create_times=1, batch_hold=True)
        load(pipe)
    # Each batch is now at the provider unknown to Rowmill, or lost on its way, or known to be out.
    until(lambda: all(pipe.batches for (_, fault), pipe in pipes.items() if fault != "lost"))
    assert site.value("SELECT count(*) FROM rowmill.batches WHERE state = 'sending'") >= 1
    for process in fleet:
        process.kill()
    for pipe in pipes.values():
        pipe.behave()
    site.start()
    for pipe in pipes.values():
        pipe.wait().assert_exact()
        assert (pipe.stats["batches"], pipe.stats["batched"], pipe.calls, pipe.status.spend_today.calls) == (
            1,
            25,
            0,
            25,
        )


@BOTH
def test_a_long_fixed_opening_is_served_from_the_providers_cache(priced, provider):
    pipe = priced(200, provider=provider, advanced={"max_concurrency": 4})
    pipe.edit(transform={"prompt": "Follow this rule closely. " * 300 + "\n{{body}}", "outputs": [{"column": "mood"}]})
    pipe.behave(prompt_cache=True)
    pipe.run()
    assert pipe.stats["cached_tokens"] > 0.9 * pipe.stats["input_tokens"]
    assert pipe.status.spend_today.usd == pytest.approx(pipe.bill(), rel=1e-3)


def test_one_lonely_call_pays_for_no_cache_write(priced):
    pipe = priced(1, provider="claude", transform={"prompt": "Follow this rule closely. " * 300 + "\n{{body}}"})
    pipe.behave(prompt_cache=True)
    assert pipe.run().stats["cache_write_tokens"] == 0
