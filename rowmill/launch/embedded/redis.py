"""An embedded Redis or Valkey server, which keeps nothing across a restart."""

import signal
from functools import cached_property
from pathlib import Path

from rowmill.launch.embedded.binaries import find_redis
from rowmill.launch.embedded.folders import write_private
from rowmill.launch.embedded.server import HOST, Server, server_environment
from rowmill.launch.processes import ChildProcess, spawn

# The kernel bug that Redis would refuse to start on only corrupts background saves.
_CONFIGURATION = """\
bind {host}
port {port}
requirepass {password}
save ""
appendonly no
ignore-warnings ARM64-COW-BUG
"""


class Redis(Server):
    name = "Redis"
    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL

    @cached_property
    def _program(self) -> Path:
        return find_redis(self._wheels_only)

    def _prepare(self, password: str) -> None:
        # Redis loads what a client's SAVE left, even with saving off.
        (self.folder / "dump.rdb").unlink(missing_ok=True)

    def _launch(self, port: int, password: str, lock: int) -> ChildProcess:
        path = self.folder / "redis.conf"
        write_private(path, _CONFIGURATION.format(host=HOST, port=port, password=password))
        # By standard input, because Redis cannot open its configuration in a folder with a long path.
        with path.open("rb") as configuration:
            return spawn(
                [self._program, "-"],
                server_environment(),
                self.log,
                stdin=configuration,
                cwd=self.folder,
                pass_fds=(lock,),
            )

    def _is_ready(self) -> bool:
        return "Ready to accept connections" in self._logged()

    def _url_of(self, port: int, password: str) -> str:
        return f"redis://:{password}@{HOST}:{port}/0"
