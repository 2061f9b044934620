"""When a pipeline flushes. The busy interval is made endless, so that only results can end it."""

import asyncio

import pytest

from registry.queue.outcomes import Wait
from tests.unit.workers.builders import CHUNK, claim
from workers.calls import flush_timing
from workers.calls.results import ResultBuffer
from workers.limits.memory import RequestMemory


@pytest.fixture
def results(monkeypatch):
    """One of its two rows has a result."""
    monkeypatch.setattr(flush_timing, "_MAX_BUSY_SECONDS", 3600)
    buffer = ResultBuffer(RequestMemory(), breaker_min_sample=3)
    buffer.open_chunk(CHUNK, claims=2)
    buffer.add_outcome(CHUNK, Wait(claim()))
    return buffer


def flushes_before_the_last_result(results, pipelines):
    """Each pipeline is a name, the rows of its flush, and whether it is backfilling."""
    pacer, flushed = flush_timing.FlushPacer(), []

    async def pace(name, rows, is_backfilling):
        async def flush():
            flushed.append(name)
            return rows

        await pacer.run(flush, results, is_backfilling=is_backfilling)

    async def run():
        _, waiting = await asyncio.wait([asyncio.create_task(pace(*each)) for each in pipelines], timeout=0.05)
        early = list(flushed)
        assert waiting
        results.add_outcome(CHUNK, Wait(claim()))
        await asyncio.wait_for(asyncio.gather(*waiting), 60)
        assert len(flushed) == len(pipelines)
        return early

    return asyncio.run(run())


def test_the_wait_after_a_large_flush_ends_with_the_last_result(results):
    assert flushes_before_the_last_result(results, [("alone", 10**7, True)]) == ["alone"]


def test_beside_other_pipelines_a_backfill_gathers_results_and_a_live_row_does_not(results):
    pipelines = [("first", 1, False), ("backfill", 1, True), ("live", 1, False)]
    assert flushes_before_the_last_result(results, pipelines) == ["first", "live"]
