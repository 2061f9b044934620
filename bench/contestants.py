"""The ways to classify a table. Each one gets ready, and yields a `Ready` that starts it."""

import sys
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import redis

from bench import tickets
from bench.peers.assignment import START_LOCK, Assignment
from bench.peers.installs import installed
from bench.serving import Serve
from bench.stage import require, require_alive
from registry.operations import control
from tests.harness import Pipe, until

# Calls in flight with an instant model, and with a slow one. Celery's are for each of its workers.
IN_FLIGHT = {
    "bare": (64, 3000),
    "pgqueuer": (400, 2000),
    "celery": (32, 200),
    "daft": (1024, 2048),
    "cocoindex": (1024, 4096),
    "rowmill": (256, 3000),
}
CELERY_WORKERS = 2
READY_SECONDS = 300

SHARED_PACKAGES = "aiohttp", "asyncpg", "msgspec", "psycopg[binary]", "uvloop"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "COCOINDEX_DISABLE_USAGE_TRACKING": "1"}

# Every limit is kept and none is reached.
_BUDGET = {"calls": 10**9, "tokens": 10**12, "usd": 10**6, "monthly_usd": 10**7}
_PRICED_MODEL = "priced"
_LIMITS = {"rpm": 10**7, "tpm": 10**9, "budget": _BUDGET, "prices": {_PRICED_MODEL: {"input": 0.25, "output": 2.0}}}


@dataclass(frozen=True)
class Race:
    rows: int
    latency_ms: int
    max_concurrency: int | None = None

    def in_flight(self, name):
        return IN_FLIGHT[name][self.latency_ms > 0]


@dataclass(frozen=True)
class Ready:
    pipe: Pipe
    start: Callable[[], object]
    uses_redis: bool


@contextmanager
def rowmill(stage, race, *, workers=1, everything_on=False):
    limits, fields = (_LIMITS, {"model": _PRICED_MODEL, "budget": _BUDGET}) if everything_on else ({}, {})
    with stage.site(max_concurrency=race.max_concurrency or race.in_flight("rowmill"), **limits) as site:
        pipe = tickets.pipe(site, race.rows, latency_ms=race.latency_ms, **fields)
        pipe.apply(enable=False)
        site.start(workers)
        with Serve(site).scraped_each_second() if everything_on else nullcontext():
            yield Ready(pipe, partial(control.enable, site.db, "bench", pipe.name), uses_redis=True)


@contextmanager
def one_process(stage, race, *, name, module, packages=()):
    python = installed(name, *packages, *SHARED_PACKAGES) / "python" if packages else sys.executable
    with stage.site() as site, site.connect(autocommit=True) as starter:
        pipe, assignment = _assign(stage, site, race, name)
        starter.execute("SELECT pg_advisory_lock(%s)", [START_LOCK])
        site.spawn(python, "-m", f"bench.peers.{module}", env=assignment.env | NO_TELEMETRY)
        await_start_lock(site)
        yield Ready(pipe, partial(starter.execute, "SELECT pg_advisory_unlock_all()"), uses_redis=False)


@contextmanager
def celery(stage, race):
    module = "bench.peers.celery_tasks"
    with stage.site() as site, redis.Redis.from_url(stage.redis.url) as broker:
        pipe, assignment = _assign(stage, site, race, "celery")
        producer = site.spawn(sys.executable, "-m", module, env=assignment.env)
        require(producer.wait() == 0, "the tasks could not be enqueued")
        site.processes.remove(producer)
        options = f"-P gevent -c {assignment.in_flight} --without-mingle --without-gossip --without-heartbeat".split()
        for _ in range(CELERY_WORKERS):
            site.spawn(sys.executable, "-m", "celery", "-q", "-A", module, "worker", *options, env=assignment.env)
        _await_ready(site, lambda: broker.info("clients")["blocked_clients"] == CELERY_WORKERS)
        yield Ready(pipe, partial(broker.rename, "held", "celery"), uses_redis=True)


def _assign(stage, site, race, name):
    pipe = tickets.pipe(site, race.rows, latency_ms=race.latency_ms)
    pipe.sql("CREATE TABLE {target} (id bigint PRIMARY KEY, sentiment text, length integer)")
    endpoint = f"{stage.sim.url}/v1/chat/completions"
    return pipe, Assignment(
        site.url, stage.redis.url, endpoint, pipe.model, pipe.source, pipe.target, race.in_flight(name)
    )


def await_start_lock(site):
    _await_ready(site, lambda: site.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))


def _await_ready(site, is_ready):
    until(lambda: require_alive(site) or is_ready(), READY_SECONDS, lambda: "the peer did not get ready")


CONTESTANTS = {
    "bare": partial(one_process, name="bare", module="bare_loop"),
    "pgqueuer": partial(one_process, name="pgqueuer", module="pgqueuer_jobs"),
    "celery": celery,
    "daft": partial(one_process, name="daft", module="daft_udf", packages=["daft==0.7.26"]),
    "cocoindex": partial(one_process, name="cocoindex", module="cocoindex_app", packages=["cocoindex==1.0.26"]),
    "rowmill": rowmill,
    "rowmill-full": partial(rowmill, everything_on=True),
    "rowmill-2": partial(rowmill, workers=2),
}
