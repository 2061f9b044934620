"""The life of an embedded server: its port, its password, starting and stopping."""

import os
import secrets
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar, Self

from registry.db.retries import retry
from registry.errors import RowmillError
from rowmill.launch.embedded.folders import locked, reporting_os_errors, write_private
from rowmill.launch.processes import ChildProcess, describe_exit, kill_group

HOST = "127.0.0.1"
# Below the ephemeral range, from which any outgoing connection could take the port while the server is down.
PORTS = range(20_000, 32_000)
START_SECONDS = 300.0
STOP_SECONDS = 30.0
PREDECESSOR_SECONDS = 10.0


class Server(ABC):
    name: ClassVar[str]
    stop_signal: ClassVar[signal.Signals]
    crash_signal: ClassVar[signal.Signals]

    def __init__(self, folder: Path, wheels_only: bool = False) -> None:
        self.folder = folder.absolute()
        self.log = self.folder / "server.log"
        self._wheels_only = wheels_only
        self._process: ChildProcess | None = None
        self._url: str | None = None
        self._port = 0
        self._log_start = 0
        self._while_running = ExitStack()

    @property
    def url(self) -> str:
        if self._url is None:
            raise RowmillError(f"{self.name} has no URL before its first start")
        return self._url

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RowmillError(f"{self.name} is not running")
        return self._process.pid

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once the server accepts connections."""
        if self._process and self._process.poll() is None:
            return
        self.crash()
        refusal = f"another {self.name} still runs in {self.folder}; stop it, or choose another folder"
        with reporting_os_errors(self.folder):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The server and its children inherit the lock, so holding it proves that the last of them is gone.
            with locked(self.folder / "lock", refusal, PREDECESSOR_SECONDS) as lock:
                try:
                    self._start(lock)
                except BaseException:
                    self.crash()
                    raise

    def stop(self) -> None:
        self._end(self.stop_signal, self.crash_signal)

    def crash(self) -> None:
        """End the server without letting it save anything."""
        self._end(self.crash_signal)

    @abstractmethod
    def _prepare(self, password: str) -> None:
        """Make the folder fit to start from."""

    @abstractmethod
    def _launch(self, port: int, password: str, lock: int) -> ChildProcess: ...

    @abstractmethod
    def _is_ready(self) -> bool:
        """Check readiness without connecting, since another program may hold the port until the server binds it."""

    @abstractmethod
    def _url_of(self, port: int, password: str) -> str: ...

    def _start(self, lock: int) -> None:
        self.log.touch(mode=0o600)
        password = self._password()
        self._prepare(password)

        def launch() -> None:
            self._port = self._choose_port()
            self._mark_log()
            self._process = self._launch(self._port, password, lock)
            if not self._await_ready(self._process):
                raise self._failure(f"{self.name} exited with {describe_exit(self._process.returncode)} as it started")

        # Another program can take the port between the moment it is chosen and the moment the server binds it.
        retry(launch, on=self._lost_its_port, pause=0, attempts=3)
        write_private(self.folder / "port", str(self._port))
        self._url = self._url_of(self._port, password)

    def _lost_its_port(self, error: BaseException) -> bool:
        has_exited = self._process is not None and self._process.poll() is not None
        return isinstance(error, RowmillError) and has_exited and "already in use" in self._logged()

    def _await_ready(self, process: ChildProcess) -> bool:
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None:
            if self._is_ready():
                return True
            if time.monotonic() > deadline:
                raise self._failure(f"{self.name} was not ready after {START_SECONDS:.0f} s")
            time.sleep(0.01)
        return False

    def _end(self, *signals: signal.Signals) -> None:
        with self._while_running:
            process, self._process = self._process, None
            if process is None:
                return
            try:
                for number in signals:
                    process.send_signal(number)
                    process.send_signal(signal.SIGCONT)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(STOP_SECONDS)
            finally:
                if process.poll() is None:
                    kill_group(process)

    def _password(self) -> str:
        path = self.folder / "password"
        if not path.exists():
            write_private(path, secrets.token_hex(24))
        return path.read_text("utf-8").strip()

    def _choose_port(self) -> int:
        if self._url:
            if not _is_free(self._port):
                raise RowmillError(f"another program took {self.name}'s port {self._port}; stop it, or restart Rowmill")
            return self._port
        with suppress(FileNotFoundError, ValueError):
            if (saved := int((self.folder / "port").read_bytes())) in PORTS and _is_free(saved):
                return saved
        for _ in range(100):
            if _is_free(port := secrets.choice(PORTS)):
                return port
        raise RowmillError(f"cannot listen on {HOST}, ports {PORTS[0]} to {PORTS[-1]}; check the loopback interface")

    def _mark_log(self) -> None:
        self._log_start = self.log.stat().st_size

    def _logged(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def _failure(self, what: str) -> RowmillError:
        return RowmillError("\n  ".join([f"{what}; {self.log} ends:", *self._logged().strip().splitlines()[-6:]]))


def server_environment() -> dict[str, str]:
    """Return a minimal environment.

    A server needs no API keys, and PG* variables or a missing locale would break it.
    """
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | {"LC_ALL": "C", "TZ": "UTC"}


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
        return True
