"""An embedded PostgreSQL server."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psycopg

from registry.db.statements import quoted
from registry.errors import RowmillError
from rowmill.launch.embedded.accounts import Account, account_for, run_as
from rowmill.launch.embedded.binaries import Installation, find_postgres
from rowmill.launch.embedded.reach import reachable_data, reachable_programs
from rowmill.launch.embedded.server import HOST, Server, server_environment
from rowmill.launch.processes import ChildProcess, kill_group, spawn

# Not `rowmill`: "$user" on the search path would put the application's tables into Rowmill's schema.
SUPERUSER = "postgres"
LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"

_RESERVED = {"listen_addresses", "port", "unix_socket_directories", "hba_file", "data_directory", "config_file"}


class Postgres(Server):
    """A cluster in `folder`, created at the first start. `settings` hold for this object and are not stored."""

    name = "PostgreSQL"
    stop_signal = signal.SIGINT
    # An immediate shutdown. Each backend has its own session, so SIGKILL would leave the busy ones running.
    crash_signal = signal.SIGQUIT

    def __init__(self, folder: Path, settings: Mapping[str, str] = {}, wheels_only: bool = False) -> None:
        super().__init__(folder, wheels_only)
        self._data = self.folder / "data"
        self._settings = {name.lower().replace("-", "_"): value for name, value in settings.items()}
        if reserved := sorted(self._settings.keys() & _RESERVED):
            raise RowmillError(f"the embedded PostgreSQL sets {', '.join(reserved)} itself; leave that out")

    @property
    def bin(self) -> Path:
        """The folder of psql, pg_dump and pgbench, where the installation has them."""
        return self._installation.bin

    def fresh_database(self, name: str, template: str = "template1") -> str:
        """Create a database, replacing any of that name, and return its URL."""
        self.drop_database(name)
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {quoted(name)} TEMPLATE {quoted(template)}")
        return f"{self.url.rpartition('/')[0]}/{name}"

    def drop_database(self, name: str) -> None:
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE IF EXISTS {quoted(name)} WITH (FORCE)")

    @cached_property
    def _account(self) -> Account | None:
        return account_for(self._data)

    @cached_property
    def _installation(self) -> Installation:
        return find_postgres(self._data, self._wheels_only, self._account)

    def _password(self) -> str:
        if self._data.exists() and not (path := self.folder / "password").exists():
            raise RowmillError(f"{path} is missing; restore it, or move {self._data} away to start empty")
        return super()._password()

    def _prepare(self, password: str) -> None:
        programs = reachable_programs(self._installation, self._account, self.folder)
        self._programs = self._while_running.enter_context(programs)
        if not self._data.exists():
            self._create_cluster(password)
        if self._account:
            self._account.take_ownership(self._data)
        self._remove_stale_pid_file()

    def _create_cluster(self, password: str) -> None:
        """Run initdb in a temporary folder and then rename the folder, so an interruption leaves no partial cluster."""
        for abandoned in self.folder.glob("initdb-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        draft = Path(tempfile.mkdtemp(prefix="initdb-", dir=self.folder))
        with tempfile.TemporaryFile(dir=self.folder, buffering=0) as secret:
            secret.write(password.encode())
            secret.seek(0)
            if self._account:
                self._account.take_ownership(draft)
                os.fchown(secret.fileno(), self._account.uid, self._account.gid)
            arguments = [
                f"--username={SUPERUSER}",
                f"--pwfile=/dev/fd/{secret.fileno()}",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                f"--locale={LOCALE}",
                "--no-instructions",
                *(["--no-sync"] if self._settings.get("fsync") == "off" else []),
            ]
            self._mark_log()
            initdb = self._spawn("initdb", draft, arguments, secret.fileno())
        try:
            if initdb.wait():
                raise self._failure("initdb failed")
        finally:
            if initdb.poll() is None:
                kill_group(initdb)
        draft.rename(self._data)

    def _remove_stale_pid_file(self) -> None:
        """Remove the pid file, which PostgreSQL would trust even if the pid is now a zombie or another program."""
        pid = "".join(self._pid_file()[:1])
        # The lock rules out a server of Rowmill's, but not one started by hand, which works in the data folder.
        with suppress(OSError):
            if pid.isdigit() and Path("/proc", pid, "cwd").samefile(self._data):
                raise RowmillError(f"process {pid} already serves {self._data}; stop it first")
        if not pid or Path("/proc/self").exists():
            (self._data / "postmaster.pid").unlink(missing_ok=True)

    def _launch(self, port: int, password: str, lock: int) -> ChildProcess:
        settings = self._settings | {"listen_addresses": HOST, "port": str(port), "unix_socket_directories": ""}
        settings["rowmill.pgvector_step"] = str(self._installation.pgvector_step)
        arguments = [part for name, value in settings.items() for part in ("-c", f"{name}={value}")]
        return self._spawn("postgres", self._data, arguments, lock)

    def _spawn(self, program: str, data: Path, arguments: Sequence[str], inherited: int) -> ChildProcess:
        with reachable_data(data, self._account) as (path, descriptor):
            return spawn(
                [self._programs / program, "-D", path, *arguments],
                server_environment(),
                self.log,
                death_signal=self.crash_signal,
                pass_fds=(descriptor, inherited),
                **run_as(self._account),
            )

    def _is_ready(self) -> bool:
        lines = self._pid_file()
        return lines[:1] == [str(self.pid)] and lines[7:8] == ["ready"]

    def _pid_file(self) -> list[str]:
        try:
            return [line.strip() for line in (self._data / "postmaster.pid").read_text("latin-1").split("\n")]
        except FileNotFoundError:
            return []

    def _url_of(self, port: int, password: str) -> str:
        return f"postgresql://{SUPERUSER}:{password}@{HOST}:{port}/postgres"
