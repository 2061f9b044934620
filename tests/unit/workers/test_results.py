"""When a chunk's lease ends, and when unstored results hold calls back."""

import time

import pytest

from registry.queue.outcomes import Dead, Wait
from tests.unit.workers.builders import CHUNK, LEASE, claim, request
from workers.calls.decisions import Answer
from workers.calls.results import BreakerOpening, ResultBuffer
from workers.limits.memory import RequestMemory


@pytest.fixture
def results():
    return ResultBuffer(RequestMemory(), breaker_min_sample=3)


def take(results):
    return results.take_flush(in_flight=0, may_end_leases=True)


def answer():
    return Answer("hash", 0, [claim()], {"label": "a"}, is_new=True)


def test_a_lease_ends_with_its_last_row_and_its_last_probe(results):
    results.open_chunk(CHUNK, claims=2)
    results.open_probe(CHUNK)
    results.add_answer(CHUNK, answer())
    results.add_outcome(CHUNK, Wait(claim()))
    assert results.finish_flush(take(results)) == []
    results.end_probe(CHUNK)
    flush = take(results)
    assert (flush.ended, results.is_empty) == ([LEASE.id], False)
    assert (results.finish_flush(flush), results.is_empty) == ([CHUNK], True)


def test_only_a_request_that_this_chunk_announced_is_withdrawn(results):
    ours, anothers = request(), request()
    results.open_chunk(CHUNK, claims=2)
    results.withdraw(CHUNK, ours, Wait)
    results.postpone(CHUNK, anothers, seconds=1)
    assert take(results).withdrawn == [ours.hash]


def test_an_answer_that_has_waited_for_most_of_a_second_holds_calls_back(results):
    results.open_chunk(CHUNK, claims=2)
    before = time.monotonic()
    results.add_answer(CHUNK, answer())
    flush, later = take(results), time.monotonic() + 0.8
    assert (results.is_behind(before), results.is_behind(later)) == (False, True)
    results.finish_flush(flush)
    assert not results.is_behind(later)


def test_failures_hold_calls_back_until_the_breaker_has_seen_them(results):
    results.open_chunk(CHUNK, claims=9)
    for _ in range(3):
        assert not results.is_behind(now=0)
        results.add_outcome(CHUNK, Dead(claim(), "call", "bad"))
    flush = take(results)
    assert results.is_behind(now=0)
    results.finish_flush(flush)
    assert not results.is_behind(now=0)


def test_the_breaker_counts_as_opening_until_its_flush_is_stored(results):
    results.open_breaker(BreakerOpening(CHUNK.prepared, "outage", "down", 0))
    flush = take(results)
    assert results.is_opening_breaker
    results.finish_flush(flush)
    assert not results.is_opening_breaker
