"""Inflicting faults on the processes, the servers and the provider. Each one is undone before its method returns."""

import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

from registry.broker import celery_config, redis_clients
from rowmill.launch.processes import describe_exit
from tests.chaos import provider as behaviours
from tests.chaos.forms import BEATS, WORKERS
from tests.chaos.pipelines import BATCHED
from tests.chaos.schedule import LOSING_ANSWERS
from tests.harness import until
from tests.harness.replicas import read_only

KEY_VARIABLE = "CHAOS_API_KEY"
_STOP_SECONDS = 60
# Not for longer, so that some faults also strike in the middle of an outage.
_AWAIT_CALLS_SECONDS = 3
# A server's fault waits for the fleet to recover from the last one, so that it has work to lose.
_SERVERS_AWAIT_CALLS_SECONDS = 10


class Havoc:
    def __init__(self, site, provider, *, has_elders):
        self._site = site
        self._servers = site.servers
        self._provider = provider
        # A process refuses to start while a server is down, and leaves the next attempt to its supervisor.
        self._servers_up = threading.Lock()
        self._keys = {}
        self._ended = set()
        self._bad_stops = []
        self._fleet = {
            "worker": [self._spawn("worker") for _ in range(WORKERS + has_elders)],
            "beat": [self._spawn("beat") for _ in range(BEATS + has_elders)],
        }
        self.elders = {role: processes[-1] for role, processes in self._fleet.items() if has_elders}
        site.await_heartbeats(*site.processes)

    def follow(self, faults, began, most_seconds, stopping):
        for fault in faults:
            if stopping.wait(began + fault.due - time.time()) or time.time() > began + most_seconds:
                return
            seconds = _SERVERS_AWAIT_CALLS_SECONDS if fault.track == "servers" else _AWAIT_CALLS_SECONDS
            with suppress(TimeoutError):
                until(self._provider.in_flight, seconds)
            match fault.kind.split():
                case [_, "kill"]:
                    self._kill(fault)
                case ["worker" | "beat", "restart"]:
                    self._restart(fault)
                case [_, "freeze"]:
                    self._freeze(fault)
                case ["redis", "flush"]:
                    self._flush(fault)
                case ["redis", "restart"]:
                    self._crash(fault, self._servers.redis)
                case ["redis", "failover"]:
                    self._fail_over_redis(fault)
                case ["postgres", "read-only"]:
                    self._make_read_only(fault)
                case ["postgres", "promotion"]:
                    self._promote_standby(fault)
                case ["postgres", "crash"]:
                    self._crash(fault, self._servers.postgres)
                case _:
                    self._misbehave(fault)

    def stop_fleet(self):
        for processes in self._fleet.values():
            for process in processes:
                self._stop(process)

    def deaths(self):
        """Every exit that was not asked for, or not clean."""
        return self._bad_stops + [
            f"process {process.pid} ended by itself with {describe_exit(process.returncode)}"
            for process in self._site.processes
            if process.poll() is not None and process not in self._ended
        ]

    def _kill(self, fault):
        process = self._victim(fault)
        with self._striking(fault):
            if process.poll() is None:
                self._ended.add(process)
            process.kill()
            process.wait()
        self._replace(fault)

    def _restart(self, fault):
        with self._striking(fault):
            self._stop(self._victim(fault))
        self._replace(fault)

    def _freeze(self, fault):
        process = self._victim(fault)
        with self._striking(fault):
            process.send_signal(signal.SIGSTOP)
        time.sleep(fault.seconds)
        process.send_signal(signal.SIGCONT)
        fault.ended = time.time()

    def _flush(self, fault):
        with self._striking(fault), redis_clients.client(celery_config.address(self._site.settings)) as client:
            client.flushall()

    def _crash(self, fault, server):
        with self._servers_up:
            with self._striking(fault):
                server.crash()
            time.sleep(fault.seconds)
            server.start()
            self._site.db.close()
        fault.ended = time.time()

    def _fail_over_redis(self, fault):
        with self._servers_up, self._striking(fault):
            self._servers.redis.crash()
            time.sleep(fault.seconds)
            self._servers.redis.promote_replica()

    def _make_read_only(self, fault):
        with self._servers_up, self._striking(fault), read_only(self._servers.postgres.primary):
            time.sleep(fault.seconds)

    def _promote_standby(self, fault):
        pair, batched = self._servers.postgres, self._provider.batched()
        with self._servers_up, self._striking(fault):
            pair.stop_replicating()
            time.sleep(fault.seconds)
            pair.fail_over()
        # A batch that was opened in the lost commits is never collected.
        fault.exposed[BATCHED] += self._provider.batched() - batched
        pair.rebuild_standby()

    def _misbehave(self, fault):
        with self._striking(fault):
            self._provider.behave(*behaviours.RULES[fault.kind])
        time.sleep(fault.seconds)
        self._provider.behave()
        fault.ended = time.time()

    @contextmanager
    def _striking(self, fault):
        """A fault that can lose answers exposes every call that had not ended one second before it."""
        loses_answers = fault.kind in LOSING_ANSWERS
        if loses_answers:
            ended = self._provider.ended()
            time.sleep(1)
        fault.calls_in_flight = self._provider.in_flight()
        fault.began = time.time()
        yield
        fault.ended = time.time()
        if loses_answers:
            fault.exposed = {name: calls - ended[name] for name, calls in self._provider.requests().items()}

    def _victim(self, fault):
        process = self._fleet[fault.track][fault.victim]
        fault.api_key = self._keys[process]
        return process

    def _stop(self, process):
        if process.poll() is not None:
            return
        self._ended.add(process)
        process.terminate()
        try:
            if code := process.wait(_STOP_SECONDS):
                self._bad_stops.append(f"process {process.pid} was asked to stop and ended with {describe_exit(code)}")
        except subprocess.TimeoutExpired:
            self._bad_stops.append(f"process {process.pid} did not stop within {_STOP_SECONDS} s")
            process.kill()
            process.wait()

    def _replace(self, fault):
        time.sleep(fault.seconds)
        with self._servers_up:
            process = self._fleet[fault.track][fault.victim] = self._spawn(fault.track)
            self._site.await_heartbeats(process)
        fault.replaced = time.time()

    def _spawn(self, role):
        """Each process has its own API key, so the provider's records tell whose call each one was."""
        key = f"key-of-{role}-{len(self._keys)}"
        process = getattr(self._site, role)({KEY_VARIABLE: key})
        self._keys[process] = key
        return process
