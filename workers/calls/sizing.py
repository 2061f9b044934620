"""Deciding how many rows the next chunk should claim."""

MAX_CHUNK_ROWS = 2000


class ChunkSizer:
    """Converts room for calls and free memory into rows, by what the previous chunk's rows needed."""

    def __init__(self) -> None:
        self._rows_per_call = 1.0
        self._bytes_per_row = 1.0
        self._rests_until = 0.0

    def rest_until(self, moment: float) -> None:
        """Want no rows until this moment, because the last ones could not be served."""
        self._rests_until = moment

    def rows(self, calls: int, free_bytes: int, now: float) -> int:
        if not free_bytes or now < self._rests_until:
            return 0
        return round(min(MAX_CHUNK_ROWS, calls * self._rows_per_call, 1 + free_bytes / self._bytes_per_row))

    def learn(self, *, served: int, calls: int, was_full: bool, pack_size: int, bytes_per_row: float) -> None:
        """Note a chunk that needed `calls` for its `served` rows. `was_full` means that it got all the rows it wanted.

        Rows that need no call cost so little that chunks may grow, until most of their rows need a call again.
        """
        self._bytes_per_row = bytes_per_row
        if calls:
            self._rows_per_call = max(pack_size, served / calls)
        elif was_full:
            self._rows_per_call = max(pack_size, min(MAX_CHUNK_ROWS, 4 * self._rows_per_call))
        else:
            self._rows_per_call = pack_size
