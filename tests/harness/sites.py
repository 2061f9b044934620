"""An installation of Rowmill: one database, one settings file, and whatever processes are started on them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import httpx
import psycopg

from registry.db.database import Database
from registry.db.retries import through_outage
from registry.operations import migrating, tokens
from registry.settings.loading import load_settings
from registry.settings.model import Settings
from registry.state import processes as fleet
from rowmill.launch import embedded
from rowmill.launch.processes import kill_group, spawn
from rowmill.metrics import exposition
from rowmill.testing import simulator
from rowmill.testing.settings import SHORT_WAITS, toml_text
from tests.harness.embeddings import EmbeddingPipe
from tests.harness.flows import Flow
from tests.harness.pipes import Pipe
from tests.harness.repeatability import new_name
from tests.harness.waits import until

ROWMILL = [sys.executable, "-m", "rowmill"]
QUICK = SHORT_WAITS | {"log_level": "debug"}
NOT_DURABLE = {"fsync": "off", "full_page_writes": "off", "max_connections": "300", "wal_level": "logical"}
_OWN_LEASE_SECONDS = 15

_numbers = count(1000)


@dataclass
class Servers:
    postgres: embedded.Postgres
    redis: embedded.Redis
    sim: simulator.Simulator

    @classmethod
    @contextmanager
    def running(cls, folder, postgres_settings=NOT_DURABLE, *, with_pgvector=False):
        """The PostgreSQL of the wheel has pgvector, and the machine's own may not."""
        wheels_only = with_pgvector or load_settings(find_stack=False).embedded_wheels_only
        with (
            embedded.Postgres(folder / "postgres", postgres_settings, wheels_only) as postgres,
            embedded.Redis(folder / "redis", wheels_only) as redis,
            simulator.running() as sim,
        ):
            with Database(Settings(database_url=postgres.fresh_database("migrated"))) as db:
                migrating.migrate(db)
            yield cls(postgres, redis, sim)


class Site:
    """`providers` adds to the provider `sim`, or changes it. Each one's `base_url` is the simulator's by default."""

    def __init__(self, servers, folder, *, providers=None, database_url=None, env=None, **settings):
        self.servers, self.sim, self.folder = servers, servers.sim, Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.url = database_url or servers.postgres.fresh_database(f"site_{next(_numbers)}", "migrated")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ROWMILL_")}
        self.env |= {"ROWMILL_DATABASE_URL": self.url, "ROWMILL_REDIS_URL": servers.redis.url, **(env or {})}
        self.log = self.folder / "fleet.log"
        self.processes = []
        self._exits = ExitStack()
        self.configure(providers=providers, **settings)

    def configure(self, *, providers=None, **settings):
        """Write rowmill.toml anew. Processes that run already keep what they read."""

        def provider(fields):
            suffix = "/v1" if fields.get("api", "openai") == "openai" else ""
            return {"base_url": self.sim.url + suffix} | fields

        fields = (
            QUICK | settings | {"providers": {n: provider(m) for n, m in ({"sim": {}} | (providers or {})).items()}}
        )
        (self.folder / "rowmill.toml").write_text(toml_text(fields))
        self.settings = Settings.parse(fields | {"database_url": self.url, "redis_url": self.servers.redis.url})
        # A short lease would also end the test's own transactions, whenever the machine's load pauses one.
        lease_seconds = max(self.settings.lease_seconds, _OWN_LEASE_SECONDS)
        own_settings = self.settings.replacing(lease_seconds=lease_seconds)
        self.db = self._exits.enter_context(Database(own_settings))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            if process.poll() is None:
                kill_group(process)
        self._exits.close()

    def connect(self, **options):
        """A session of the application's. It commits when its `with` block ends."""
        return psycopg.connect(self.url, **options)

    def sql(self, statement, *values):
        with self.db.connection() as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def value(self, statement, *values):
        return self.sql(statement, *values)[0][0]

    def cli(self, *arguments, code=0, env=None):
        done = subprocess.run(
            [*ROWMILL, *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def spawn(self, *command, env=None):
        self.processes.append(spawn(command, self.env | (env or {}), self.log, cwd=self.folder))
        return self.processes[-1]

    def worker(self, env=None):
        return self.spawn(*ROWMILL, "worker", "--processes", "1", env=env)

    def beat(self, env=None):
        return self.spawn(*ROWMILL, "beat", env=env)

    def start(self, workers=1, beats=1, env=None):
        """Start processes, and return the workers and then the beats once all have sent a heartbeat."""
        started = [self.worker(env) for _ in range(workers)] + [self.beat(env) for _ in range(beats)]
        self.await_heartbeats(*started)
        return started

    def await_heartbeats(self, *processes):
        def are_alive():
            assert all(process.poll() is None for process in processes), self.log.read_text()
            alive = {member.pid for member in through_outage(self.members) if member.alive}
            return {process.pid for process in processes} <= alive

        until(are_alive, 60, self.log.read_text)

    def members(self):
        with self.db.transaction() as tx:
            return fleet.processes(tx)

    def stop(self, *processes):
        """Gracefully."""
        for process in processes:
            process.send_signal(signal.SIGTERM)
        assert [process.wait(60) for process in processes] == [0] * len(processes), self.log.read_text()

    @contextmanager
    def frozen(self, process):
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def serve(self):
        """Start `rowmill serve`, and return its address once it answers."""
        port, self.metrics_port = free_ports(2)
        process = self.spawn(*ROWMILL, "serve", "--port", str(port), "--metrics-port", str(self.metrics_port))
        self.address = f"http://127.0.0.1:{port}"

        def answers():
            assert process.poll() is None, self.log.read_text()
            # It listens well before it has built its routes.
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.address}/healthz", trust_env=False).is_success

        until(answers, 120, self.log.read_text)
        return self.address

    def token(self, role="admin"):
        return tokens.create(self.db, "test", f"{role}{next(_numbers)}", role).token

    def metrics(self):
        return exposition(self.db)

    def pipe(self, rows=0, *, kind_of_pipe=Pipe, **options):
        """A source with this many rows, and a declaration over it that is not applied yet."""
        pipe = kind_of_pipe(self, new_name("p"), **options)
        if rows:
            pipe.insert(rows)
        return pipe

    def embeddings(self, rows=0, **options):
        return self.pipe(rows, kind_of_pipe=EmbeddingPipe, **options)

    def flow(self, tables="", **fields):
        """A SQL pipeline or a job that is not applied yet. `tables` is SQL that makes what it reads."""
        flow = Flow(self, new_name("w"), **fields)
        if tables:
            flow.sql(tables)
        return flow

    def crashes(self):
        return crashes_in(self.log)


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def own_ports():
    """Options for `up` and `demo`. Two tests that start together would both find the usual ports free."""
    port, metrics_port = free_ports(2)
    return ["--port", str(port), "--metrics-port", str(metrics_port)]


def crashes_in(log):
    """Log lines that show a fault in Rowmill itself."""
    lines = log.read_text().splitlines() if log.exists() else []
    return [
        line
        for line in lines
        if re.search(r'"event": "(worker|request) failed"|"event": "run failed".*"exception|^Traceback', line)
    ]
