"""CocoIndex: a memoized component a row, with its own PostgreSQL source and target."""

import asyncio
from dataclasses import dataclass

import aiohttp
import asyncpg
import cocoindex as coco
import uvloop
from cocoindex.connectorkits.target import ManagedBy
from cocoindex.connectors import postgres

from bench import question
from bench.peers.assignment import START_LOCK, Assignment, collect_seldom

DATABASE, HTTP = coco.ContextKey[asyncpg.Pool]("database"), coco.ContextKey[aiohttp.ClientSession]("http")

given = Assignment.received()


@dataclass
class Result:
    id: int
    sentiment: str
    length: int


@coco.lifespan
async def lifespan(builder):
    builder.settings.db_path = "cocoindex-state"
    connector = aiohttp.TCPConnector(limit=0)
    async with (
        asyncpg.create_pool(given.database_url) as pool,
        aiohttp.ClientSession(connector=connector, headers=question.HEADERS, raise_for_status=True) as http,
    ):
        builder.provide(DATABASE, pool)
        builder.provide(HTTP, http)
        yield


@coco.fn(memo=True)
async def classify(row, target):
    async with coco.use_context(HTTP).post(given.endpoint, data=question.request(given.model, row["body"])) as response:
        target.declare_row(row=Result(row["id"], *question.answer(await response.read())))


@coco.fn
async def tickets():
    pool, schema = coco.use_context(DATABASE), await postgres.TableSchema.from_class(Result, primary_key=["id"])
    target = await postgres.mount_table_target(DATABASE, given.target, schema, managed_by=ManagedBy.USER)
    collect_seldom()
    await pool.execute("SELECT pg_advisory_lock($1)", START_LOCK)
    rows = postgres.PgTableSource(pool, table_name=given.source).fetch_rows()
    await coco.mount_each(classify, rows.items(lambda row: row["id"]), target)


async def main():
    await coco.App(coco.AppConfig("bench", max_inflight_components=given.in_flight), tickets).update()
    # Its CPU time is read while it still runs.
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
