"""Embeddings of 1,536 dimensions into pgvector, beside pgai's vectorizer and CocoIndex.

The model answers at once. Everybody's time runs from a signal, given once their processes are up, until another session
sees the last row. Nobody builds an index for searches. The peers' virtualenvs are installed at the first run.
"""

from contextlib import contextmanager
from functools import partial

from bench import tickets
from bench.contestants import NO_TELEMETRY, SHARED_PACKAGES, Ready, await_start_lock
from bench.meters import CpuMeter
from bench.peers.assignment import START_LOCK, Assignment
from bench.peers.embedding_task import DIMENSIONS
from bench.peers.installs import installed
from bench.stage import Stage, Stopwatch, require
from registry.operations import control

REPEATS = 3
ROWS, QUICK_ROWS = 30_000, 3000
# CocoIndex is so much slower that it gets a part of the rows.
COCOINDEX_SHARE = 8

_RATE = "rows/s"
_ENV = NO_TELEMETRY | {
    "DD_TRACE_ENABLED": "false",
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "0",
    "OPENAI_API_KEY": "none",
}


def pipe(site, rows, *, body=None, **transform):
    """A filled source, and a declaration over it that is not applied yet."""
    made = site.embeddings(columns=tickets.COLUMNS, budget="unlimited", transform={"index": False} | transform)
    made.behave(track_repeats=False, canned_vectors=True)
    with site.connect(autocommit=True) as connection:
        connection.execute(
            f"INSERT INTO {made.source} SELECT id, {body or tickets.body()} FROM generate_series(1, {rows}) id"
        )
        connection.execute(f"VACUUM ANALYZE {made.source}")
    return made


@contextmanager
def _rowmill(stage, rows):
    with stage.site() as site:
        made = pipe(site, rows, dimensions=DIMENSIONS)
        made.apply(enable=False)
        site.start()
        yield Ready(made, partial(control.enable, site.db, "bench", made.name), uses_redis=True)


@contextmanager
def _peer(stage, rows, *, name, module, packages, makes_its_target):
    python = installed(name, *packages, *SHARED_PACKAGES) / "python"
    with stage.site() as site, site.connect(autocommit=True) as starter:
        made = pipe(site, rows)
        made.sql("CREATE EXTENSION vector")
        if not makes_its_target:
            made.sql(f"CREATE TABLE {{target}} (id bigint PRIMARY KEY, passage text, embedding vector({DIMENSIONS}))")
        endpoint = f"{stage.sim.url}/v1/embeddings"
        assignment = Assignment(site.url, stage.redis.url, endpoint, made.model, made.source, made.target, 0)
        starter.execute("SELECT pg_advisory_lock(%s)", [START_LOCK])
        site.spawn(python, "-m", f"bench.peers.{module}", env=assignment.env | _ENV)
        await_start_lock(site)
        yield Ready(made, partial(starter.execute, "SELECT pg_advisory_unlock_all()"), uses_redis=False)


CONTESTANTS = {
    "pgai": partial(
        _peer,
        name="pgai",
        module="pgai_vectorizer",
        packages=["pgai[vectorizer-worker]==0.12.1"],
        makes_its_target=True,
    ),
    "cocoindex": partial(
        _peer, name="cocoindex", module="cocoindex_embeddings", packages=["cocoindex==1.0.26"], makes_its_target=False
    ),
    "rowmill": _rowmill,
}


def run(_, report, repeats, options):
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    with Stage.running(with_pgvector=True) as stage:
        for _ in range(repeats):
            for name in [name for name in CONTESTANTS if name in (options.only or CONTESTANTS)]:
                report.add(name, _measure(stage, name, rows // COCOINDEX_SHARE if name == "cocoindex" else rows))
    for peer, times in ("pgai", 5), ("cocoindex", 2):
        report.claim(f"{_RATE}: rowmill / {peer}", report.ratios("rowmill", peer, _RATE), at_least=times)


def _measure(stage, name, rows):
    with CONTESTANTS[name](stage, rows) as ready, ready.pipe.site.connect(autocommit=True) as observer:
        made = ready.pipe
        own = [process.pid for process in made.site.processes] + ([stage.redis.pid] if ready.uses_redis else [])
        stage.settle()
        meter = CpuMeter(
            own=own, postgres=[stage.postgres.pid], observer=[observer.info.backend_pid], simulator=[stage.sim.pid]
        )
        with Stopwatch() as watch:
            ready.start()
            tickets.await_rows(made, rows, observer, counted="texts")
        cpu = {group: 1000 * spent / rows for group, spent in meter.read().items()}
        whole = made.value(f"SELECT count(DISTINCT id) FROM {{target}} WHERE vector_dims(embedding) = {DIMENSIONS}")
        require(whole == made.texts == rows, f"{whole:,} of {rows:,} rows have a vector, from {made.texts:,} texts")
    postgres = cpu["postgres"] - cpu["observer"]
    return {
        _RATE: rows / watch.seconds,
        "CPU ms/row": cpu["own"] + postgres,
        "own": cpu["own"],
        "PostgreSQL": postgres,
        "(simulator)": cpu["simulator"],
    }
