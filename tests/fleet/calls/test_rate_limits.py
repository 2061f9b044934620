"""Rates and concurrency hold across the fleet, and are shared fairly."""

import pytest
import redis

from tests.harness import until


def most_over(calls, per_second, cost=lambda call: 1):
    """By how much the worst stretch of calls exceeds the rate."""
    debt = worst = 0
    previous = None
    for call in sorted(calls, key=lambda call: call["at"]):
        debt = max(0, debt - (call["at"] - (previous or call["at"])) * per_second) + cost(call)
        worst, previous = max(worst, debt), call["at"]
    return worst


@pytest.mark.system
def test_a_providers_rate_holds_over_four_workers_and_two_pipelines_share_it(new_site):
    site = new_site(providers={"sim": {"rpm": 1200}})
    site.start(workers=4)
    pipes = [site.pipe(500), site.pipe(5000)]
    for pipe in pipes:
        pipe.behave(record=True)
        pipe.apply()
    until(lambda: all(pipe.calls for pipe in pipes))
    before = [pipe.calls for pipe in pipes]
    until(lambda: sum(pipe.calls for pipe in pipes) >= sum(before) + 80)

    first, second = (pipe.calls - earlier for pipe, earlier in zip(pipes, before, strict=True))
    assert 0.35 < first / (first + second) < 0.65
    assert most_over(pipes[0].recorded + pipes[1].recorded, 20) <= 20


def test_a_pipelines_own_limits_hold(fleet):
    by_rate = fleet.pipe(40, advanced={"rate_rpm": 1200})
    by_tokens = fleet.pipe(40, advanced={"rate_tpm": 120_000}, transform={"params": {"max_tokens": 50}})
    by_slots = fleet.pipe(60, advanced={"max_concurrency": 3})
    by_rate.behave(record=True)
    by_tokens.behave(record=True, input_tokens=100, use_all_tokens=True)
    by_slots.behave(latency_ms=50)
    for pipe in by_rate, by_tokens, by_slots:
        pipe.apply()

    assert most_over(by_rate.wait().recorded, 20) <= 20
    assert most_over(by_tokens.wait().recorded, 2000, lambda call: 100) <= 2000
    assert by_slots.wait().stats["peak_in_flight"] == 3


@pytest.mark.system
def test_a_single_slot_is_taken_in_turns(new_site):
    site = new_site(providers={"sim": {"max_concurrency": 1}})
    site.start(workers=2)
    long = site.pipe(5000)
    short = site.pipe(model=long.model, transform={"prompt": "short {{body}}"})
    long.behave(latency_ms=10)
    long.apply()
    until(lambda: long.calls > 5)
    short.insert(20)
    short.run()
    assert len(long.written) < 1000
    assert long.stats["peak_in_flight"] == 1


@pytest.mark.system
def test_calls_in_flight_are_still_counted_after_redis_forgets_them(own_servers, new_site):
    site = new_site(servers=own_servers, providers={"sim": {"max_concurrency": 6}}, lease_seconds=60)
    holder, _ = site.start()
    pipe = site.pipe(200)
    pipe.behave({"fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"] == 6)

    # Frozen, it cannot tell the rate limiter again what it holds.
    with site.frozen(holder), redis.Redis.from_url(own_servers.redis.url) as client:
        client.flushall()
        site.start(beats=0)
        until(lambda: client.keys("*limits:sim"))
        assert pipe.stats["peak_in_flight"] == 6
    pipe.behave(latency_ms=5)
    pipe.wait().assert_exact()
    assert pipe.stats["peak_in_flight"] == 6
