"""The servers that all benchmarks share, and a fresh installation for each measurement."""

import os
import platform
import resource
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

from registry.errors import RowmillError
from registry.settings.model import Settings
from rowmill.launch.roles import cores
from tests.harness import Servers, Site
from tests.harness.sites import QUICK

ROOT = Path(__file__).parent.parent
POSTGRES_SETTINGS = {"max_connections": "300"}
# The harness shortens waits for the tests' sake. Benchmarks measure what an operator gets.
DEFAULTS = {name: getattr(Settings, name) for name in QUICK}
OPEN_FILES = 10_000
SETTLE_SECONDS = 1


class BenchmarkFailed(Exception):
    """The work was not done right, so its figures mean nothing."""


# The harness reports with assertions and timeouts.
FAILURES = (BenchmarkFailed, RowmillError, AssertionError, TimeoutError)


def require(condition, fault):
    if not condition:
        raise BenchmarkFailed(fault)


class Stopwatch:
    def __enter__(self):
        self._began = time.perf_counter()
        return self

    def __exit__(self, *_):
        self.seconds = time.perf_counter() - self._began


class Stage:
    def __init__(self, servers, folder):
        self._servers, self._folder = servers, folder
        self.postgres, self.redis, self.sim = servers.postgres, servers.redis, servers.sim

    @classmethod
    @contextmanager
    def running(cls, *, with_pgvector=False):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        # /tmp may be held in memory, where fsync costs nothing.
        with (
            tempfile.TemporaryDirectory(prefix="rowmill-bench-", dir=os.environ.get("TMPDIR", "/var/tmp")) as folder,
            Servers.running(Path(folder), postgres_settings=POSTGRES_SETTINGS, with_pgvector=with_pgvector) as servers,
        ):
            yield cls(servers, Path(folder))

    def machine(self):
        return {
            "cores": cores(),
            "architecture": platform.machine(),
            "Python": platform.python_version(),
            "PostgreSQL": self._administer("SHOW server_version")[0],
        }

    @contextmanager
    def site(self, settings=None, **provider):
        """An installation with default settings but for these, whose provider `sim` has these fields."""
        folder = tempfile.mkdtemp(dir=self._folder)
        url = self.postgres.fresh_database("bench", "migrated")
        with redis.Redis.from_url(self.redis.url) as client:
            client.flushall()
        env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
        settings = DEFAULTS | (settings or {})
        with Site(self._servers, folder, providers={"sim": provider}, database_url=url, env=env, **settings) as site:
            try:
                yield site
                require_alive(site)
                require(not site.crashes(), "a process logged a crash")
            except FAILURES as failure:
                lines = site.log.read_text().splitlines()[-30:] if site.log.exists() else []
                told = str(failure).partition("\n")[0] if lines and lines[-1] in str(failure) else str(failure)
                raise BenchmarkFailed("\n  ".join([told, *lines])) from failure

    def psql(self, site, *commands):
        """Returns the seconds that the whole program took."""
        command = [self.postgres.bin / "psql", "-qX1", "-v", "ON_ERROR_STOP=1", site.url]
        with Stopwatch() as watch:
            done = subprocess.run(
                [*command, *(f"--command={each}" for each in commands)], capture_output=True, text=True
            )
        require(done.returncode == 0, f"psql failed: {done.stderr}")
        return watch.seconds

    def checkpoint(self):
        """Keeps the set-up's dirty pages out of what is measured next."""
        self._administer("CHECKPOINT")

    def settle(self):
        """A process goes on starting for a moment after its first heartbeat."""
        self.checkpoint()
        time.sleep(SETTLE_SECONDS)

    def _administer(self, statement):
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone() if cursor.description else None


def stop_fleet(site):
    """Gracefully, so that every call that was made is also written."""
    site.stop(*site.processes)
    site.processes.clear()


def require_alive(site):
    for process in site.processes:
        require(process.poll() is None, f"`{' '.join(map(str, process.args[1:]))}` exited with {process.returncode}")
