"""A database, a worker, a beat and a simulated provider, for one test."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb

from registry.db.database import Database
from registry.db.statements import escape_percent, quoted
from registry.errors import RowmillError
from registry.kinds.drafts import read_drafts
from registry.operations import applying, dead_letters, listing, running, waiting
from registry.settings.model import Settings
from registry.state.access import Principal
from rowmill.gateway.gateway import DirectGateway
from rowmill.launch.processes import describe_exit, kill_group, spawn
from rowmill.launch.roles import BEAT, ONE_WORKER, ROWMILL, reporting_pids
from rowmill.testing import simulator
from rowmill.testing.model import SimulatedModel
from rowmill.testing.servers import TemporaryServers
from rowmill.testing.settings import inherited_environment, simulated_settings, toml_text

_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.03

_PRIMARY_KEY = """
SELECT a.attname FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey)
WHERE i.indrelid = %s::regclass AND i.indisprimary ORDER BY array_position(i.indkey::smallint[], a.attnum)
"""


class SimulatedFleet:
    """Runs Rowmill on a new database for the length of a `with` block. Every model call goes to a simulator.

    `folder` receives the settings and the log. `config` is the project's rowmill.toml, and `settings` overrides it.
    The fleet's processes inherit almost no environment variables; `env` adds some.
    """

    database_url: str
    model: SimulatedModel

    def __init__(
        self,
        servers: TemporaryServers,
        folder: Path,
        *,
        config: Path | None = None,
        settings: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder.absolute()
        self.log = self.folder / "fleet.log"
        self._servers, self._config = servers, config
        self._overrides = {"export_folder": self.folder / "exports", **(settings or {})}
        self._env = inherited_environment() | dict(env or {})
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            self.database_url = exits.enter_context(self._servers.database())
            provider = exits.enter_context(simulator.running())
            self.model = SimulatedModel(provider)
            self._db = exits.enter_context(Database(self._write_settings(provider.url)))
            self._gateway = DirectGateway(self._db, Principal("test", "admin"))
            self._connection = exits.enter_context(
                psycopg.connect(self.database_url, autocommit=True, row_factory=dict_row)
            )
            for role, command in {"worker": ONE_WORKER, "beat": BEAT}.items():
                self._processes[role] = spawn(command, self._env, self.log, cwd=self.folder)
                exits.callback(kill_group, self._processes[role])
            pids = {process.pid for process in self._processes.values()}
            self._poll(lambda: pids <= reporting_pids(self._db), _TIMEOUT_SECONDS, "the fleet has not started")
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def sql(self, statement: str, *values: object) -> list[dict[str, Any]]:
        """Run SQL as the application would, commit it, and return its rows. Each `%s` takes one of `values`."""
        cursor = self._connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []

    def insert(self, table: str, *rows: Mapping[str, Any]) -> None:
        """Insert rows in one transaction. `table` is written as in SQL, and a dict value is stored as JSON."""
        with self._connection.transaction():
            for row in rows:
                target = escape_percent(f"{table} ({', '.join(map(quoted, row))})")
                values = [Jsonb(value) if isinstance(value, dict) else value for value in row.values()]
                self.sql(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(values))})", *values)

    def rows(self, table: str, *columns: str) -> list[dict[str, Any]]:
        """Return these columns of a table, or all its columns, in the order of its primary key if it has one."""
        key = ", ".join(quoted(column["attname"]) for column in self.sql(_PRIMARY_KEY, table))
        order = f" ORDER BY {key}" if key else ""
        return self.sql(f"SELECT {', '.join(map(quoted, columns)) or '*'} FROM {table}{order}")

    def apply(
        self, *paths: Path | str, variables: Path | str | Mapping[str, Any] | None = None, enable: bool = True
    ) -> None:
        """Apply declaration files or folders. `variables` gives each `${NAME}`, as a mapping or as a file's path.

        Their `notify` is left out, because a test has none of the project's endpoints.
        """
        drafts = read_drafts(list(map(Path, paths)), Path(variables) if isinstance(variables, str) else variables)
        drafts = [
            replace(draft, declaration=draft.kind.parse(draft.declaration.as_written() | {"notify": None}))
            for draft in drafts
        ]
        self._gateway.command(applying.apply, drafts, enable=enable)

    def wait(self, *names: str, timeout: float = _TIMEOUT_SECONDS) -> None:
        """Wait until every earlier change is written or a dead letter, in these pipelines or in all enabled ones.

        Raises RowmillError if a pipeline stops, or has not caught up after `timeout` seconds.
        """
        for name in names or [summary.name for summary in self._gateway.every(listing.summaries) if summary.enabled]:
            waiting.wait(self._db, name, timeout, meanwhile=self._require_processes)

    def run(
        self, name: str, values: Mapping[str, str] | None = None, *, timeout: float = _TIMEOUT_SECONDS
    ) -> running.RunDetails:
        """Run a SQL pipeline or a job, and return the run once it has ended, whether it succeeded or not."""
        run_id = self._gateway.command(running.start, name, values=dict(values or {})).id
        self._poll(lambda: self._gateway.query(running.show, run_id).finished_at, timeout, f"{name} has not ended")
        return self._gateway.query(running.show, run_id)

    def dead_letters(self, name: str) -> list[dead_letters.DeadLetterEntry]:
        """Return a pipeline's dead letters, newest first, with the model's raw answers."""
        return list(self._gateway.every(dead_letters.page, name, dead_letters.DeadLetterFilter(), with_answer=True))

    def command(self, *arguments: Path | str) -> str:
        """Run a `rowmill` command on this fleet, and return its output. Raises RowmillError if the command fails."""
        done = subprocess.run(
            [*ROWMILL, *arguments], env=self._env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode:
            raise RowmillError(f"rowmill exited with {describe_exit(done.returncode)}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def _write_settings(self, simulator_url: str) -> Settings:
        fields = simulated_settings(self._config, self._overrides, simulator_url)
        fields |= {"database_url": self.database_url, "redis_url": self._servers.redis_url}
        if fields.get("python_packages"):
            # The worker starts in `folder`, and would not find the packages that are in the project's folder.
            project = (self._config.parent if self._config else Path()).absolute()
            self._env["PYTHONPATH"] = os.pathsep.join(filter(None, [self._env.get("PYTHONPATH"), str(project)]))
        path = self.folder / "simulated.toml"
        (self.folder / "exports").mkdir(parents=True, exist_ok=True)
        path.write_text(toml_text(fields), "utf-8")
        self._env["ROWMILL_CONFIG"] = str(path)
        return Settings.parse(fields)

    def _poll(self, is_done: Callable[[], object], timeout: float, failure: str) -> None:
        deadline = time.monotonic() + timeout
        while not is_done():
            self._require_processes()
            if time.monotonic() > deadline:
                raise RowmillError(f"{failure} within {timeout:g} s; see {self.log}")
            time.sleep(_POLL_SECONDS)

    def _require_processes(self) -> None:
        for role, process in self._processes.items():
            if (code := process.poll()) is not None:
                tail = self.log.read_text("utf-8", errors="replace")[-2000:]
                raise RowmillError(f"the {role} exited with {describe_exit(code)}; {self.log} ends:\n{tail}")
