"""Celery as it is commonly used: a task a row, which carries the row and commits its result before it ends.

Run as a module, it enqueues the tasks where no worker looks. Renaming that list is the start.
"""

import ssl
from queue import LifoQueue

import httpx
import psycopg
from celery import Celery, signals

from bench import question
from bench.peers.assignment import Assignment, collect_seldom

CONNECTIONS = 8

given = Assignment.received()
upsert = given.upsert("%s, %s, %s")
app = Celery("peer", broker=given.redis_url)
# The fastest settings, with which a crash loses the tasks that a worker holds.
app.conf.update(
    task_ignore_result=True, worker_enable_remote_control=False, broker_transport_options={"ack_emulation": False}
)
clients, connections = LifoQueue(), LifoQueue()


@signals.worker_init.connect
def connect(**_):
    # One client for all would search its whole pool at each request.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for _ in range(given.in_flight):
        clients.put(httpx.Client(headers=question.HEADERS, verify=context, trust_env=False, timeout=60))
    for _ in range(CONNECTIONS):
        connections.put(psycopg.connect(given.database_url, autocommit=True))
    collect_seldom()


@app.task(name="classify")
def classify(key, body):
    client = clients.get()
    try:
        reply = client.post(given.endpoint, content=question.request(given.model, body)).raise_for_status().content
    finally:
        clients.put(client)
    connection = connections.get()
    try:
        connection.execute(upsert, (key, *question.answer(reply)))
    finally:
        connections.put(connection)


if __name__ == "__main__":
    with psycopg.connect(given.database_url) as source, app.producer_or_acquire() as producer:
        for row in source.execute(f"SELECT id, body FROM {given.source}"):
            classify.apply_async(row, queue="held", producer=producer)
