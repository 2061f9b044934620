"""The least that the work can cost. It keeps no record, so a crash loses answers that were paid for."""

import asyncio

import aiohttp
import asyncpg
import uvloop

from bench import question
from bench.peers.assignment import START_LOCK, Assignment, collect_seldom

COPY_ROWS = 1000


async def main(given):
    connection = await asyncpg.connect(given.database_url)
    copying = asyncio.Lock()
    results = []

    async def copy():
        records, results[:] = results[:], []
        async with copying:
            await connection.copy_records_to_table(given.target, records=records)

    async def work(http, rows):
        for key, body in rows:
            async with http.post(given.endpoint, data=question.request(given.model, body)) as response:
                results.append((key, *question.answer(await response.read())))
            if len(results) >= COPY_ROWS:
                await copy()

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=question.HEADERS, raise_for_status=True) as http:
        collect_seldom()
        await connection.execute("SELECT pg_advisory_lock($1)", START_LOCK)
        rows = iter(await connection.fetch(f"SELECT id, body FROM {given.source}"))
        await asyncio.gather(*(work(http, rows) for _ in range(given.in_flight)))
        await copy()
        # Its CPU time is read while it still runs.
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(Assignment.received()))
