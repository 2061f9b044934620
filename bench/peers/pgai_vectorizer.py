"""pgai's vectorizer, with its queue filled, no splitting and no index. It always asks for vectors as JSON numbers."""

import asyncio
import logging
import threading

import pgai
import psycopg
import structlog
from pgai.vectorizer.worker import Worker

from bench.peers.assignment import Assignment, collect_seldom
from bench.peers.embedding_task import AWAIT_START, CALLS_AT_ONCE, DIMENSIONS, TEXTS_A_CALL

given = Assignment.received()

_BASE_URL = given.endpoint.removesuffix("/embeddings")
_CREATE = f"""
SELECT ai.create_vectorizer(
    '{given.source}'::regclass,
    loading => ai.loading_column('body'),
    embedding => ai.embedding_openai('{given.model}', {DIMENSIONS}, base_url => '{_BASE_URL}'),
    chunking => ai.chunking_none(),
    indexing => ai.indexing_none(),
    processing => ai.processing_default(batch_size => {TEXTS_A_CALL}, concurrency => {CALLS_AT_ONCE}),
    destination => ai.destination_table(target_table => '{given.target}', view_name => '{given.target}_view')
)
"""

if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    # It imports these when it makes its first call, which should not be timed.
    import openai.resources  # noqa: F401
    import tiktoken  # noqa: F401

    pgai.install(given.database_url)
    with psycopg.connect(given.database_url, autocommit=True) as connection:
        connection.execute(_CREATE)
        connection.execute("ANALYZE")
        collect_seldom()
        connection.execute(AWAIT_START)
    if error := asyncio.run(Worker(given.database_url, once=True).run()):
        raise error
    # Its CPU time is read while it still runs.
    threading.Event().wait()
