"""Calls that run on the worker's own machine, in pools of subprocesses."""

import asyncio

from registry.providers.faults import Fault, FaultKind
from registry.providers.pricing import Cost
from registry.providers.replies import Reply
from registry.settings.model import Settings
from registry.subprocesses.child import FailureKind, Program, SubprocessFailed
from registry.subprocesses.pool import SubprocessPool
from registry.transforms.per_row.destinations import LocalDestination
from workers.backends.backend import Backend

# A dead letter has room for this much of a traceback.
_DETAIL_CHARACTERS = 1500
# Any other failure may be the row's or the machine's, as with a request that a provider rejects.
_FAULT_KINDS: dict[FailureKind, FaultKind] = {"start": "setup", "refusal": "setup", "timeout": "timeout"}


class LocalBackend(Backend[LocalDestination]):
    """Keeps a pool for each destination."""

    def __init__(self, settings: Settings) -> None:
        self._processes = settings.local_processes
        self._memory_bytes = settings.max_code_bytes
        self._pools: dict[LocalDestination, SubprocessPool] = {}

    async def send(self, destination: LocalDestination, body: bytes, worst: Cost) -> Reply | Fault:
        if destination not in self._pools:
            program = Program(destination.handler, destination.options, self._memory_bytes)
            size = self._size(destination)
            self._pools[destination] = SubprocessPool(program, size=size, concurrency=destination.concurrency)
        try:
            return destination.read_response(await self._pools[destination].call(body, destination.seconds))
        except SubprocessFailed as failure:
            kind = _FAULT_KINDS.get(failure.kind, "rejected")
            hint = "; see the setting max_code_bytes" if failure.kind == "memory" else ""
            return Fault(kind, f"{failure}{hint}", failure.detail[-_DETAIL_CHARACTERS:], sent=failure.kind != "start")

    def slots(self, destination: LocalDestination) -> int:
        # One more call waits for each subprocess, which then need not wait for the next permit.
        pool = self._pools.get(destination)
        return self._size(destination) * ((pool.concurrency if pool else 1) + 1)

    def _size(self, destination: LocalDestination) -> int:
        return min(self._processes, destination.processes or self._processes)

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))
