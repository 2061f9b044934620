"""Servers with replicas that can take over, and an address that can be moved from one server to another."""

import selectors
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import psycopg
import redis

from rowmill.launch import embedded
from rowmill.launch.embedded.server import HOST, server_environment
from rowmill.launch.processes import spawn
from tests.harness.waits import until

SERVICE = "rowmill"
REDIS_PASSWORD, SENTINEL_PASSWORD = "for-redis", "for-sentinel"


def port_of(server):
    return urlsplit(server.url).port


class PostgresPair:
    """A primary and its streaming standby. Like a single server, it has `url`, `crash` and `start`."""

    def __init__(self, primary, settings):
        self.primary = primary
        self.standby = embedded.Postgres(primary.folder.with_name("standby"), settings)
        self.standby.folder.mkdir(mode=0o700)
        shutil.copy(primary.folder / "password", self.standby.folder)

    def __enter__(self):
        self.rebuild_standby()
        return self

    def __exit__(self, *_):
        self.standby.stop()
        self.primary.stop()

    def fresh_database(self, name, template):
        """Its URL names both servers."""
        url = self.primary.fresh_database(name, template)
        return url.replace(f"/{name}", f",{HOST}:{port_of(self.standby)}/{name}?target_session_attrs=primary")

    def crash(self):
        self.primary.crash()

    def start(self):
        self.primary.start()

    def rebuild_standby(self):
        data = self.standby.folder / "data"
        shutil.rmtree(data, ignore_errors=True)
        _set(self.primary, "wal_keep_size", "1GB")
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        command = [self.primary.bin / "pg_basebackup", "--dbname", self.primary.url, "--pgdata", data, *options]
        subprocess.run(command, check=True)
        self.standby.start()
        _set(self.standby, "wal_retrieve_retry_interval", "200ms")

    def catch_up(self):
        _ask(self.primary, "SELECT pg_logical_emit_message(true, 'test', '')")
        position = _ask(self.primary, "SELECT pg_current_wal_lsn()")
        until(lambda: _ask(self.standby, f"SELECT pg_last_wal_replay_lsn() >= '{position}'"), 60)

    def stop_replicating(self):
        """What the primary commits from now on is lost when the standby is promoted."""
        self.catch_up()
        _set(self.standby, "primary_conninfo", "")
        until(lambda: not _ask(self.standby, "SELECT count(*) FROM pg_stat_wal_receiver"))

    def fail_over(self):
        self.primary.crash()
        assert _ask(self.standby, "SELECT pg_promote()")
        self.primary, self.standby = self.standby, self.primary


@contextmanager
def read_only(server):
    """As a provider does to a server whose disk is nearly full. Sessions that are open are affected too."""
    _set(server, "default_transaction_read_only", "on")
    try:
        yield
    finally:
        _set(server, "default_transaction_read_only", "off")


def _ask(server, query):
    with psycopg.connect(server.url, autocommit=True) as connection:
        return connection.execute(query).fetchone()[0]


def _set(server, name, value):
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        connection.execute("SELECT pg_reload_conf()")
    until(lambda: _ask(server, f"SHOW {name}") == value)


class ConfiguredRedis(embedded.Redis):
    """A Redis with more lines in its configuration, in which {port} is its port. They hold from its next start."""

    def __init__(self, folder, *lines, password=REDIS_PASSWORD, arguments=()):
        super().__init__(folder)
        self.lines, self._fixed_password, self._arguments = list(lines), password, arguments

    def client(self):
        return redis.Redis.from_url(self.url, decode_responses=True)

    def _password(self):
        return self._fixed_password

    def _launch(self, port, password, lock):
        lines = [f"bind {HOST}", "port {port}", f"requirepass {password}", *self.lines]
        if not self._arguments:
            lines += ['save ""', "ignore-warnings ARM64-COW-BUG", "repl-diskless-sync-delay 0"]
            lines += [f"masterauth {password}"]
        (self.folder / "redis.conf").write_text("\n".join(lines).replace("{port}", str(port)) + "\n")
        command = [self._program, "redis.conf", *self._arguments]
        return spawn(command, server_environment(), self.log, cwd=self.folder, pass_fds=(lock,))

    def _is_ready(self):
        return super()._is_ready() or "+monitor master" in self._logged()


def start_sentinel(exits, folder, primary, *lines):
    """It waits long before it acts by itself, so that a test decides when the failover happens."""
    monitor = [
        f"sentinel monitor {SERVICE} {HOST} {port_of(primary)} 1",
        f"sentinel auth-pass {SERVICE} {REDIS_PASSWORD}",
        f"sentinel down-after-milliseconds {SERVICE} 60000",
    ]
    sentinel = ConfiguredRedis(folder, *monitor, *lines, password=SENTINEL_PASSWORD, arguments=["--sentinel"])
    return exits.enter_context(sentinel)


class SentinelGroup:
    """A Redis primary, its replica and a Sentinel. Like a single server, it has `url`, `crash` and `start`."""

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        with ExitStack() as exits:
            self.primary = exits.enter_context(ConfiguredRedis(self._folder / "first"))
            self.replica = exits.enter_context(ConfiguredRedis(self._folder / "second", self._replicaof()))
            self._await_replica()
            self.sentinel = start_sentinel(exits, self._folder / "sentinel", self.primary)
            self._exits = exits.pop_all()
        address = f":{REDIS_PASSWORD}@{HOST}:{port_of(self.sentinel)}"
        self.url = f"redis+sentinel://{address}/{SERVICE}/1?sentinel_password={SENTINEL_PASSWORD}"
        return self

    def __exit__(self, *_):
        self._exits.close()

    def crash(self):
        self.primary.crash()

    def start(self):
        self.primary.start()
        self._await_replica()

    def promote_replica(self):
        """After a `crash`. The old primary comes back as the replica."""
        with self.sentinel.client() as sentinel:

            def has_begun():
                with suppress(redis.ResponseError):
                    return sentinel.sentinel_failover(SERVICE)

            until(has_begun, 90, self.sentinel.log.read_text)
            promoted = port_of(self.replica)
            until(lambda: sentinel.sentinel_master(SERVICE)["port"] == promoted, 90, self.sentinel.log.read_text)
        self.primary, self.replica = self.replica, self.primary
        self.primary.lines, self.replica.lines = [], [self._replicaof()]
        self.replica.start()
        self._await_replica()

    def _replicaof(self):
        return f"replicaof {HOST} {port_of(self.primary)}"

    def _await_replica(self):
        with self.replica.client() as client:
            until(lambda: client.info("replication")["master_link_status"] == "up", 60)


class MovableAddress:
    """A port that leads to one server. As with a name in DNS, moving it leaves open connections where they are."""

    def __init__(self, server):
        self.server = server
        self._listener = socket.create_server((HOST, 0))
        self._port = self._listener.getsockname()[1]
        self._is_open = True
        self._thread = threading.Thread(target=self._forward)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_open = False
        self._thread.join()

    def in_place_of(self, url):
        return url.replace(f":{urlsplit(url).port}/", f":{self._port}/")

    def _forward(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while self._is_open:
                for key, _ in selector.select(0.1):
                    if key.fileobj is self._listener:
                        self._accept(selector)
                    elif key.fileobj.fileno() >= 0:
                        _pass_on(selector, key.fileobj, key.data)
            for key in list(selector.get_map().values()):
                key.fileobj.close()

    def _accept(self, selector):
        client, _ = self._listener.accept()
        try:
            server = socket.create_connection((HOST, port_of(self.server)))
        except OSError:
            client.close()
            return
        selector.register(client, selectors.EVENT_READ, server)
        selector.register(server, selectors.EVENT_READ, client)


def _pass_on(selector, source, destination):
    with suppress(OSError):
        if data := source.recv(65536):
            destination.sendall(data)
            return
    for each in source, destination:
        selector.unregister(each)
        each.close()
