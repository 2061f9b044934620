"""Keeping a test's result independent of the machine's load, the order of the tests and the time of day."""

import os
import time
from collections import defaultdict
from itertools import count
from zlib import crc32

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

_DAY_SECONDS = 86_400
# All but a few tests end within this time.
_SECONDS_BEFORE_MIDNIGHT = 120

_numbers = defaultdict(lambda: count(1000))


def new_name(letter):
    """Make a pipeline name from the current test's id, so that it is the same in every run.

    Some simulated answers depend on names. No name is given twice in one process.
    A test's names sort in the order in which they were made, and no name is a part of another.
    """
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
    stem = 10_000 + crc32(test.encode()) % 90_000
    return f"{letter}{stem}_{next(_numbers[stem])}"


def pytest_configure():
    settings.register_profile(
        "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
    )
    settings.load_profile("repeatable")
    # Hypothesis also draws the constants of our modules, and which of those are loaded depends on the earlier tests.
    assert callable(providers._get_local_constants)
    providers._get_local_constants = Constants


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol():
    """Budgets and spend begin again at midnight in UTC, so a test that would run across it waits for the new day."""
    if (left := -time.time() % _DAY_SECONDS) < _SECONDS_BEFORE_MIDNIGHT:
        time.sleep(left + 1)
    return (yield)
