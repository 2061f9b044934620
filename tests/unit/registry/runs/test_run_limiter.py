"""A run's limits of time, rows and bytes, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from registry.declarations.workflows import RunLimits
from registry.runs.run_limiter import Cancelled, OverLimit, RunLimiter, raised_limits

SETTINGS = SimpleNamespace(max_run_seconds=100, max_run_rows=1000, max_run_bytes=5000)


@pytest.fixture
def clock():
    return SimpleNamespace(now=7000.0)


@pytest.fixture
def new_limiter(clock):
    def create(limits=None, **options):
        return RunLimiter(SETTINGS, RunLimits.parse(limits or {}), clock=lambda: clock.now, **options)

    return create


@pytest.mark.parametrize(
    ("limits", "options", "seconds"),
    [
        ({}, {}, 100),
        ({"seconds": 30}, {}, 30),
        ({"seconds": 300}, {}, 100),
        ({"seconds": 30}, {"at_most": 10}, 10),
        ({"seconds": 30}, {"seconds_used": 25}, 5),
    ],
)
def test_the_lowest_limit_of_time_applies(new_limiter, clock, limits, options, seconds):
    limiter = new_limiter(limits, **options)
    assert limiter.seconds_left == seconds
    clock.now += seconds - 0.5
    limiter.check()
    clock.now += 0.5
    with pytest.raises(OverLimit, match="seconds"):
        limiter.check()
    assert limiter.seconds_left > 0, "a timeout of zero would mean no timeout"


@pytest.mark.parametrize(("excess", "message"), [({"rows": 1}, "10 rows"), ({"size": 1}, "5,000 bytes")])
def test_a_run_may_reach_a_limit_but_not_pass_it(new_limiter, excess, message):
    limiter = new_limiter({"rows": 10})
    limiter.spend(4, 1000)
    assert (limiter.rows_left, limiter.bytes_left) == (6, 4000)
    limiter.spend(6, 4000)
    with pytest.raises(OverLimit, match=message):
        limiter.spend(**excess)
    with pytest.raises(OverLimit, match=message):
        limiter.check()


def test_uncounted_rows_are_free_but_their_time_is_not(new_limiter, clock):
    limiter = new_limiter()
    with limiter.uncounted():
        limiter.spend(10**6, 10**9)
    limiter.spend(1)
    assert (limiter.rows, limiter.bytes) == (1, 0)
    clock.now += 100
    with limiter.uncounted(), pytest.raises(OverLimit, match="100 seconds"):
        limiter.spend(1)


def test_the_first_reason_to_stop_is_kept(new_limiter, clock):
    limiter = new_limiter()
    limiter.stop(Cancelled("cancelled by ada"))
    clock.now += 100
    with pytest.raises(Cancelled):
        limiter.spend(10**6)


def test_a_stop_interrupts_the_current_work_and_replaces_its_error(new_limiter):
    limiter, interrupted = new_limiter(), []

    def work():
        with limiter.interruptible(lambda: 1 / 0), limiter.interruptible(lambda: interrupted.append("statement")):
            limiter.stop(Cancelled("cancelled by ada"))
            raise OSError("the statement was cancelled")

    with pytest.raises(Cancelled):
        work()
    limiter.stop(Cancelled("again"))
    assert interrupted == ["statement"]


def test_an_error_passes_through_while_the_run_may_go_on(new_limiter):
    with pytest.raises(KeyError), new_limiter().interruptible(print):
        raise KeyError


def test_a_declaration_may_only_lower_the_settings():
    problems = raised_limits(SETTINGS, RunLimits.parse({"seconds": 100, "rows": 1001}))
    assert [problem.at for problem in problems] == [("limits", "rows")]
