"""What a peer's process is told, and the tuning that all of them get."""

import gc
import os

import msgspec

VARIABLE = "BENCH_ASSIGNMENT"
# The benchmark holds this advisory lock. A peer that waits for it is ready, and getting it is the start.
START_LOCK = 1


def collect_seldom():
    """With thousands of calls in flight, the collector's defaults would cost more than the calls."""
    gc.freeze()
    gc.set_threshold(50_000)


class Assignment(msgspec.Struct, frozen=True):
    database_url: str
    redis_url: str
    endpoint: str
    model: str
    source: str
    target: str
    in_flight: int

    @classmethod
    def received(cls):
        return msgspec.json.decode(os.environ[VARIABLE], type=cls)

    @property
    def env(self):
        return {VARIABLE: msgspec.json.encode(self).decode()}

    def upsert(self, placeholders):
        """A queue may deliver a job twice."""
        return (
            f"INSERT INTO {self.target} VALUES ({placeholders}) "
            "ON CONFLICT (id) DO UPDATE SET sentiment = excluded.sentiment, length = excluded.length"
        )
