"""Whether a row that failed by its own fault is retried or becomes a dead letter."""

import pytest

from registry.queue.outcomes import Dead
from tests.unit.workers.builders import claim, fault
from workers.calls.retries import RetryPolicy


def calls_until_dead(policy, kind, now=100):
    attempts, calls = 0, 1
    while not isinstance(outcome := policy.outcome(claim(attempts=attempts), fault(kind), now), Dead):
        attempts += outcome.attempts
        calls += 1
    return calls


@pytest.mark.parametrize("max_attempts", [1, 2, 5, 8])
def test_a_transient_fault_gets_every_attempt(max_attempts):
    assert calls_until_dead(RetryPolicy(max_attempts, 1), "transient") == max_attempts


@pytest.mark.parametrize("kind", ["timeout", "rejected"])
@pytest.mark.parametrize(("max_attempts", "calls"), [(1, 1), (2, 2), (5, 2), (8, 2)])
def test_a_timeout_or_a_rejection_is_tried_only_once_more(kind, max_attempts, calls):
    assert calls_until_dead(RetryPolicy(max_attempts, 1), kind) == calls


def test_a_provider_that_was_flaky_in_the_last_minute_gets_twice_the_attempts():
    policy = RetryPolicy(5, 1)
    policy.note_successful_retry(now=100)
    assert calls_until_dead(policy, "transient", now=159) == 10
    assert calls_until_dead(policy, "timeout", now=159) == 2
    assert calls_until_dead(policy, "transient", now=161) == 5


@pytest.mark.parametrize(("attempts", "seconds"), [(0, 0.5), (1, 1), (3, 4), (6, 20), (2000, 20)])
def test_the_delay_doubles_up_to_a_limit_and_is_spread_out(attempts, seconds):
    policy = RetryPolicy(5000, 0.5)
    delays = {policy.outcome(claim(attempts=attempts), fault("transient"), now=1).seconds for _ in range(20)}
    assert len(delays) > 1
    assert all(0.5 * seconds <= delay <= 1.5 * seconds for delay in delays)
