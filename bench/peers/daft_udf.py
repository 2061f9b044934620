"""Daft: an async batch UDF, whose results are copied to the target as they come. It keeps no record of its work."""

import asyncio
import threading

import aiohttp
import daft
import psycopg

from bench import question
from bench.peers.assignment import START_LOCK, Assignment, collect_seldom

BATCH = 512

given = Assignment.received()
sessions = {}


async def ask(http, body):
    async with http.post(given.endpoint, data=question.request(given.model, body)) as response:
        return dict(zip(("sentiment", "length"), question.answer(await response.read()), strict=True))


@daft.func.batch(
    return_dtype=daft.DataType.struct({"sentiment": daft.DataType.string(), "length": daft.DataType.int64()}),
    unnest=True,
    batch_size=BATCH,
    max_concurrency=given.in_flight // BATCH,
)
async def classify(bodies):
    if (loop := asyncio.get_running_loop()) not in sessions:
        connector = aiohttp.TCPConnector(limit=0)
        sessions[loop] = aiohttp.ClientSession(connector=connector, headers=question.HEADERS, raise_for_status=True)
    return await asyncio.gather(*(ask(sessions[loop], body) for body in bodies.to_pylist()))


def main():
    with psycopg.connect(given.database_url, autocommit=True) as connection:
        # Its engine starts with the first query.
        daft.from_pydict({"id": [1]}).where(daft.col("id") > 0).collect()
        collect_seldom()
        connection.execute("SELECT pg_advisory_lock(%s)", [START_LOCK])
        ids, bodies = zip(*connection.execute(f"SELECT id, body FROM {given.source}").fetchall(), strict=True)
        frame = daft.from_pydict({"id": list(ids), "body": list(bodies)})
        for batch in frame.select("id", classify(frame["body"])).to_arrow_iter():
            with connection.cursor().copy(f"COPY {given.target} FROM STDIN") as copy:
                for row in zip(*batch.to_pydict().values(), strict=True):
                    copy.write_row(row)
        # Its CPU time is read while it still runs.
        threading.Event().wait()


if __name__ == "__main__":
    main()
