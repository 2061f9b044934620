"""Whose fault it is decides what happens: a dead letter, a wait, or a pause that lifts by itself."""

import pytest

from registry.errors import RowmillError
from registry.operations import control
from rowmill.launch.local import free_port
from tests.harness import until


def paused(pipe):
    return until(lambda: (found := pipe.status).status == "paused" and found)


def heals(pipe):
    pipe.behave()
    until(lambda: pipe.status.status == "running")
    until(pipe.is_at_rest)


@pytest.mark.system
def test_429_is_waited_out_and_makes_no_dead_letter(fleet):
    pipe = fleet.pipe(1)
    pipe.behave({"status": 429, "retry_after": 1, "times": 1}, record=True)
    pipe.apply()
    until(lambda: pipe.status.spend_today.failed_calls)
    pipe.insert(9)
    pipe.wait().assert_exact()

    refused, *later = pipe.recorded
    assert min(call["at"] for call in later) >= refused["at"] + 1
    assert later[-1]["at"] - later[0]["at"] > 1, "it starts again slowly"
    assert pipe.letters == []


@pytest.mark.system
def test_after_429_it_finds_its_way_back_up(fleet):
    pipe = fleet.pipe(1500)
    pipe.behave({"contains": "row 1400", "status": 429, "retry_after": 0.1, "times": 1})
    pipe.run().assert_exact()


@pytest.mark.parametrize(
    ("provider", "rule", "cause"),
    [
        ("sim", {"fault": "quota"}, "insufficient_quota"),
        ("claude", {"fault": "quota"}, "out of credit"),
        ("sim", {"status": 401}, "API key"),
        ("azure", {"fault": "unknown_model"}, "no such model"),
        ("sim", {"status": 400}, "rejects the request"),
    ],
)
def test_a_set_up_fault_pauses_after_few_calls_and_all_is_done_once_mended(fleet, provider, rule, cause):
    pipe = fleet.pipe(1000, provider=provider)
    pipe.behave(rule)
    pipe.apply()
    found = paused(pipe)
    assert cause in found.reason
    assert (found.breaker.cause, found.dead_letters) == ("setup", 0)
    assert found.breaker.lifts_at > found.breaker.opened_at
    assert pipe.calls < 40
    with pytest.raises(RowmillError, match=cause):
        pipe.wait()

    heals(pipe)
    pipe.assert_exact()


@pytest.mark.system
@pytest.mark.parametrize("rule", [{"status": 503}, {"fault": "disconnect"}, {"fault": "error_in_200"}])
def test_an_outage_costs_no_row_an_attempt_and_ends_unaided(fleet, rule):
    pipe = fleet.pipe(1).run()
    pipe.behave(rule)
    pipe.insert(300)
    assert paused(pipe).breaker.cause == "outage"
    until(lambda: pipe.value("SELECT probes FROM rowmill.pipelines WHERE name = %s", pipe.name) >= 3)
    attempts = (
        "SELECT max(attempts) FROM rowmill.pending JOIN rowmill.pipelines p ON p.id = pipeline_id WHERE name = %s"
    )
    assert pipe.value(attempts, pipe.name) == 0

    heals(pipe)
    pipe.assert_exact()


@pytest.mark.system
@pytest.mark.parametrize("rows", [1, 2, 50])
def test_a_row_that_always_gets_a_500_is_a_dead_letter_alone(fleet, rows):
    pipe = fleet.pipe(rows - 1)
    pipe.insert(1, "'poison'")
    pipe.behave({"contains": "poison", "status": 500})
    pipe.run().assert_exact("body <> 'poison'")
    assert [(letter.key, letter.stage, letter.attempts) for letter in pipe.letters] == [(rows, "call", 6)]
    assert pipe.status.status == "running"


@pytest.mark.system
def test_a_flaky_provider_makes_no_dead_letter(fleet):
    pipe = fleet.pipe(300)
    pipe.behave({"contains": "row", "share": 0.25, "status": 503})
    pipe.apply()
    until(pipe.is_at_rest, 60)
    pipe.assert_exact()


def test_three_percent_of_bad_rows_leave_the_breaker_closed(fleet):
    pipe = fleet.pipe()
    pipe.insert(2000, "CASE WHEN id % 33 = 0 THEN 'bad ' ELSE 'good ' END || id")
    pipe.behave({"contains": "bad", "fault": "garbled"})
    pipe.run().assert_exact("id % 33 <> 0")
    assert pipe.status.dead_letters == 60
    assert f'"breaker opened", "pipeline": "{pipe.name}"' not in fleet.log.read_text()


@pytest.mark.system
def test_a_high_share_of_dead_letters_opens_the_breaker_and_a_good_row_closes_it(fleet):
    pipe = fleet.pipe(3000)
    pipe.behave({"fault": "garbled"}, latency_ms=10)
    pipe.apply()
    found = paused(pipe)
    assert found.breaker.cause == "dead_letters"
    assert "validate" in found.reason

    heals(pipe)
    assert 20 <= len(pipe.letters) < 400
    assert len(pipe.letters) + len(pipe.written) == 3000


@pytest.mark.system
def test_a_pause_survives_a_restart_and_resume_lifts_it(new_site):
    site = new_site(probe_seconds=600, max_probe_seconds=600)
    processes = site.start()
    pipe = site.pipe(10)
    pipe.behave({"status": 401})
    pipe.apply()
    paused(pipe)
    site.stop(*processes)
    pipe.behave()
    site.start()
    assert pipe.status.status == "paused"

    assert control.resume(pipe.db, "test", pipe.name).changed
    pipe.wait().assert_exact()


@pytest.mark.system
def test_one_pipelines_hanging_calls_leave_the_provider_to_the_others(fleet):
    sound, hanging = fleet.pipe(1).run(), fleet.pipe(500)
    hanging.behave({"fault": "hold"})
    hanging.apply()
    until(lambda: hanging.stats["held"] >= 32)
    sound.insert(500)
    sound.wait().assert_exact()
    hanging.behave()
    hanging.wait().assert_exact()


@pytest.mark.system
def test_calls_that_time_out_and_keys_that_are_missing_or_echoed(new_site):
    providers = {"sim": {"timeout_seconds": 0.5, "api_key_env": "THE_KEY"}, "keyless": {"api_key_env": "NO_SUCH_KEY"}}
    site = new_site(providers=providers, env={"THE_KEY": "sk-very-secret"})
    site.start()
    slow, echoed, wrong, keyless = site.pipe(3), site.pipe(2), site.pipe(1), site.pipe(1, provider="keyless")
    echoed.insert(1, "'private words'")
    slow.behave({"contains": "row 2", "fault": "hang"}, api_key="sk-very-secret")
    echoed.behave({"contains": "private", "status": 500})
    wrong.behave(api_key="another")
    for pipe in slow, echoed, wrong, keyless:
        pipe.apply()

    assert [(letter.key, "no answer within" in letter.error) for letter in slow.wait().letters] == [(2, True)]
    assert "NO_SUCH_KEY is not set" in paused(keyless).reason
    assert keyless.calls == 0
    paused(wrong)
    (letter,) = echoed.wait().letters
    assert "private words" in letter.error
    assert "sk-very-secret" not in letter.error
    public = site.log.read_text() + site.cli("status", "--json").stdout + site.metrics()
    assert "sk-very-secret" not in public
    assert "private words" not in public


@pytest.mark.system
def test_a_call_that_may_have_arrived_is_billed_at_its_worst_and_one_that_cannot_have_is_free(new_site):
    site = new_site(providers={"gone": {"base_url": f"http://127.0.0.1:{free_port('127.0.0.1', 0)}/v1"}})
    site.start()
    broken, unreached = site.pipe(1, transform={"params": {"max_tokens": 5000}}), site.pipe(1, provider="gone")
    broken.behave({"times": 1, "fault": "disconnect"})
    unreached.apply()

    spend = broken.run().status.spend_today
    assert (spend.calls, spend.failed_calls) == (broken.calls, 1)
    assert spend.tokens > 5000
    assert "cannot connect" in paused(unreached).reason
    assert unreached.status.spend_today.calls == 0


def test_good_rows_do_not_wait_behind_a_burst_of_bad_ones(fleet):
    pipe = fleet.pipe().run()
    pipe.behave({"contains": "spam", "fault": "refusal"}, latency_ms=10)
    pipe.insert(5000, "'spam ' || id")
    paused(pipe)
    pipe.insert(1)
    until(lambda: pipe.written)
    assert pipe.status.dead_letters < 2500


def test_a_provider_that_rejects_the_probe_itself_still_gets_its_verdict(fleet):
    pipe = fleet.pipe(3)
    pipe.behave({"contains": "ping", "status": 400}, {"contains": "broken", "status": 400})
    pipe.run().insert(1, "'broken'")
    until(lambda: pipe.insert(1) or (pipe.sql("SELECT pg_sleep(0.5)") and pipe.letters))
    until(pipe.is_at_rest)
    pipe.assert_exact("id <> 4")


@pytest.mark.system
def test_a_row_that_always_gets_a_429_ends_as_a_dead_letter(new_site):
    site = new_site(max_attempts=1)
    site.start()
    pipe = site.pipe(3)
    pipe.behave({"contains": "row 2", "status": 429, "retry_after": 0.05})
    assert [letter.key for letter in pipe.run().letters] == [2]


def test_a_long_retry_after_is_a_pause_that_resume_lifts(fleet):
    pipe = fleet.pipe(1)
    pipe.behave({"times": 1, "status": 429, "retry_after": 3000})
    pipe.apply()
    breaker = paused(pipe).breaker
    assert (breaker.lifts_at - breaker.opened_at).total_seconds() == 3000
    control.resume(pipe.db, "test", pipe.name)
    pipe.wait().assert_exact()
