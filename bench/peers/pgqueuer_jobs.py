"""PgQueuer: a job a row, which carries the row and commits its result before it ends."""

import aiohttp
import asyncpg
import msgspec
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from bench import question
from bench.peers.assignment import START_LOCK, Assignment, collect_seldom

BATCH = 200
CONNECTIONS = 16


async def main(given):
    connection = await asyncpg.connect(given.database_url)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    await _enqueue(connection, queries, given.source)

    manager = QueueManager(queries)
    upsert = given.upsert("$1, $2, $3")
    connector = aiohttp.TCPConnector(limit=0)
    async with (
        asyncpg.create_pool(given.database_url, min_size=CONNECTIONS, max_size=CONNECTIONS, reset=_keep) as pool,
        aiohttp.ClientSession(connector=connector, headers=question.HEADERS, raise_for_status=True) as http,
    ):

        @manager.entrypoint("classify")
        async def classify(job):
            key, body = msgspec.json.decode(job.payload)
            async with http.post(given.endpoint, data=question.request(given.model, body)) as response:
                reply = await response.read()
            await pool.execute(upsert, key, *question.answer(reply))

        collect_seldom()
        await connection.execute("SELECT pg_advisory_lock($1)", START_LOCK)
        await manager.run(batch_size=BATCH, max_concurrent_tasks=given.in_flight)


async def _enqueue(connection, queries, source):
    payloads = [msgspec.json.encode(tuple(row)) for row in await connection.fetch(f"SELECT id, body FROM {source}")]
    await queries.enqueue(["classify"] * len(payloads), payloads, [0] * len(payloads))
    await connection.execute("VACUUM ANALYZE pgqueuer")


async def _keep(connection):
    """The pool's own reset would cost a second statement for each row."""


if __name__ == "__main__":
    uvloop.run(main(Assignment.received()))
