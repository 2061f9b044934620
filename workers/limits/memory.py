"""Bounding the memory that request bodies take in one process."""

_PROCESS_BYTES = 40_000_000
_CHUNK_BYTES = 8_000_000
# A pipeline may hold this much even when the other pipelines have used up the process's memory.
_OWN_BYTES = 1_000_000


class RequestMemory:
    """Counts the bytes of the requests that a process holds, or those of one pipeline within the process."""

    def __init__(self, process: "RequestMemory | None" = None) -> None:
        self._process = process
        self._bytes = 0

    def add(self, size: int) -> None:
        """A negative size frees memory."""
        self._bytes += size
        if self._process:
            self._process._bytes += size

    def clear(self) -> None:
        self.add(-self._bytes)

    def process_share(self) -> float:
        """Return the share of the process's memory for requests that is in use."""
        return (self._process or self)._bytes / _PROCESS_BYTES

    def free_bytes(self) -> int:
        """Return how many bytes of requests the next chunk may bring."""
        shared = _PROCESS_BYTES - (self._process or self)._bytes
        return max(0, min(_CHUNK_BYTES, max(shared, _OWN_BYTES - self._bytes)))
