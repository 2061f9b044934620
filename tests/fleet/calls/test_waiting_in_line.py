"""Waiting for a turn is no stall, however long the line is."""

import asyncio
from types import SimpleNamespace

from registry.state.leases import Offer
from tests.harness import until
from workers.calls.pool import ExecutorPool


def test_only_a_chunk_that_waits_in_line_counts_as_progress(new_site):
    site = new_site(stall_seconds=1)
    in_line, scanning, _ = (site.pipe().apply().name for _ in range(3))
    ids = dict(site.sql("SELECT name, id FROM rowmill.pipelines"))
    offers = [Offer(1, "chunk", ids[in_line]), Offer(2, "scan", ids[scanning])]
    site.sql("UPDATE rowmill.progress SET advanced_at = NULL")

    def advanced():
        return site.sql("SELECT pipeline_id FROM rowmill.progress WHERE advanced_at IS NOT NULL")

    async def wait_in_line():
        pool = ExecutorPool(SimpleNamespace(db=site.db, settings=site.settings, blocking=asyncio.to_thread))
        attending = asyncio.create_task(pool.attend_to_lines(lambda: offers))
        try:
            return await asyncio.to_thread(until, advanced)
        finally:
            attending.cancel()

    assert asyncio.run(wait_in_line()) == [(ids[in_line],)]
