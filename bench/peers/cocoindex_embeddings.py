"""CocoIndex: a memoized component a row, whose calls its engine batches. They ask for Base64."""

import asyncio
from base64 import b64decode
from dataclasses import dataclass
from functools import cache

import aiohttp
import asyncpg
import cocoindex as coco
import msgspec
import numpy as np
import uvloop
from cocoindex.connectorkits.target import ManagedBy
from cocoindex.connectors import postgres
from cocoindex.resources.schema import VectorSchema
from numpy.typing import NDArray

from bench.peers.assignment import Assignment, collect_seldom
from bench.peers.embedding_task import AWAIT_START, CALLS_AT_ONCE, DIMENSIONS, TEXTS_A_CALL, request

DATABASE = coco.ContextKey[asyncpg.Pool]("database")

given = Assignment.received()


@dataclass
class Result:
    id: int
    passage: str
    embedding: NDArray[np.float32]


@coco.lifespan
async def lifespan(builder):
    builder.settings.db_path = "cocoindex-state"
    async with asyncpg.create_pool(given.database_url) as pool:
        builder.provide(DATABASE, pool)
        yield


@cache
def http():
    """A batch runs outside any component, and so cannot use CocoIndex's context."""
    return aiohttp.ClientSession(raise_for_status=True)


@coco.fn.as_async(batching=True, max_batch_size=TEXTS_A_CALL)
async def embed(texts):
    async with http().post(given.endpoint, json=request(given.model, texts)) as response:
        items = sorted(msgspec.json.decode(await response.read())["data"], key=lambda item: item["index"])
    return [np.frombuffer(b64decode(item["embedding"]), np.float32) for item in items]


@coco.fn(memo=True)
async def embed_row(row, target):
    target.declare_row(row=Result(row["id"], row["body"], await embed(row["body"])))


@coco.fn
async def tickets():
    pool, vectors = coco.use_context(DATABASE), VectorSchema(np.dtype(np.float32), DIMENSIONS)
    schema = await postgres.TableSchema.from_class(Result, primary_key=["id"], column_overrides={"embedding": vectors})
    target = await postgres.mount_table_target(DATABASE, given.target, schema, managed_by=ManagedBy.USER)
    collect_seldom()
    await pool.execute(AWAIT_START)
    rows = postgres.PgTableSource(pool, table_name=given.source).fetch_rows()
    await coco.mount_each(embed_row, rows.items(lambda row: row["id"]), target)


async def main():
    config = coco.AppConfig("bench", max_inflight_components=TEXTS_A_CALL * CALLS_AT_ONCE)
    await coco.App(config, tickets).update()
    # Its CPU time is read while it still runs.
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
