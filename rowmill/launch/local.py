"""The whole fleet on this machine, for `up` and `demo`."""

import os
import shlex
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import psycopg

from registry import logs
from registry.broker import celery_config
from registry.db.database import Database
from registry.errors import Unreachable
from registry.operations import migrating, tokens
from registry.settings.loading import load_settings
from registry.settings.model import LOCAL_FOLDER, LOCAL_PROVIDERS, Settings
from registry.state import console, copies
from rowmill.cli.session import actor
from rowmill.launch import embedded
from rowmill.launch.roles import BEAT, ONE_WORKER, ROWMILL, cores, fleet_supervisor, reporting_pids


class Servers(NamedTuple):
    settings: Settings
    # None for the operator's own servers.
    stack: embedded.Stack | None


@contextmanager
def servers() -> Iterator[Servers]:
    """Yield the operator's servers if the settings name any, and otherwise start embedded servers."""
    settings = load_settings(find_stack=False)
    if settings.database_url or settings.redis_url:
        yield Servers(settings, None)
    else:
        with embedded_servers(settings) as started:
            yield started


@contextmanager
def embedded_servers(settings: Settings, scratch_database: str | None = None) -> Iterator[Servers]:
    # Until a supervisor takes signals over, SIGTERM must unwind this block as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with embedded.stack(LOCAL_FOLDER, settings.embedded_wheels_only, scratch_database) as stack:
        LOCAL_PROVIDERS.unlink(missing_ok=True)
        try:
            urls = {"database_url": stack.database_url, "redis_url": stack.redis_url}
            yield Servers(settings.replacing(**urls), stack)
        finally:
            LOCAL_PROVIDERS.unlink(missing_ok=True)


def own_command() -> str:
    """What to type to run this Rowmill. Under `make demo`, it is not on the PATH."""
    started = sys.argv[0]
    return shlex.quote(started) if started.endswith("rowmill") and shutil.which("rowmill") != started else "rowmill"


class LocalFleet:
    """Migrates the database and supervises workers, a beat and the web server, for the length of a `with` block."""

    def __init__(
        self,
        servers: Servers,
        processes: int | None = None,
        host: str = "127.0.0.1",
        port: int | None = None,
        metrics_port: int | None = None,
        log: Path | None = None,
    ) -> None:
        self._settings = settings = servers.settings
        self._stack = servers.stack
        self._host = host
        self._port, self._metrics_port = port or free_port(host, 8080), metrics_port or free_port(host, 9464)
        ports = ["--host", host, "--port", str(self._port), "--metrics-port", str(self._metrics_port)]
        commands = {f"worker {number + 1}": ONE_WORKER for number in range(processes or cores())}
        commands |= {"beat": BEAT, "serve": [*ROWMILL, "serve", *ports]}
        urls = {"ROWMILL_DATABASE_URL": settings.url("database"), "ROWMILL_REDIS_URL": settings.url("redis")}
        self._supervisor = fleet_supervisor(settings, commands, os.environ | urls, log)
        self.db = Database(settings)
        self._opened = ExitStack()

    def __enter__(self) -> Self:
        celery_config.ping(self._settings)
        migrating.migrate(self.db)
        logs.configure(self._settings, "supervisor")
        self._opened.enter_context(self._supervisor)
        self._opened.enter_context(self.db)
        with self.db.transaction() as tx:
            # A subscriber can store no token, since its id would collide with one of the publisher's.
            may_write = copies.separate_if_possible(tx) is None
        self._token = self._opened.enter_context(tokens.for_link(self.db, actor())) if may_write else None
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def start(self) -> bool:
        """Wait until every process is ready. Return False if a signal came first."""
        return not self.watch(self._is_ready)

    def watch(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Keep the processes and the embedded servers running until `until()` is true.

        Return True if a signal came first.
        """

        def check() -> bool:
            # Starting a server that runs does nothing, and one that has died comes back on the same port.
            for server in (self._stack.postgres, self._stack.redis) if self._stack else ():
                server.start()
            try:
                return until()
            except (psycopg.OperationalError, Unreachable):
                return False

        return self._supervisor.watch(check)

    def addresses(self) -> list[str]:
        site, metrics = (console.local_url(self._host, port) for port in (self._port, self._metrics_port))
        lines = [
            f"  console   {site}/sign-in{f'?token={self._token}' if self._token else ''}",
            f"  metrics   {metrics}/metrics",
        ]
        if self._stack:
            lines.append(f'  database  psql "$({own_command()} url)"')
        return lines

    def _is_ready(self) -> bool:
        reporting = reporting_pids(self.db)
        try:
            socket.create_connection((self._host, self._metrics_port), timeout=1).close()
        except OSError:
            return False
        return all(pid in reporting for name, pid in self._supervisor.pids.items() if name != "serve")


def free_port(host: str, preferred: int) -> int:
    try:
        listener = socket.create_server((host, preferred))
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0))
    with listener:
        port: int = listener.getsockname()[1]
        return port
