"""The sizes of a run."""

from dataclasses import dataclass
from math import inf

WORKERS, BEATS = 3, 2
LEASE_SECONDS = 4
# Every kind of fault strikes once in each round.
ROUND_SECONDS = 60
HISTORY_DAYS = 30


@dataclass(frozen=True)
class Form:
    rows: int
    rounds: int
    # The provider's limit. It also sets the pace, so that the first loads last through most of the rounds.
    concurrency: int
    budget_calls: int
    # For each wait at the end.
    patience_seconds: int
    # Whether a further worker and beat are spared, so that their memory can be watched.
    has_elders: bool = False
    # No fault begins after this. Restoring a large server can take longer than a round, which makes later faults late.
    most_seconds: float = inf


FULL = Form(rows=100_000, rounds=5, concurrency=64, budget_calls=1500, patience_seconds=600)
SHORT = Form(rows=10_000, rounds=1, concurrency=32, budget_calls=200, patience_seconds=180)
# Two cores keep up with this many rows. With more, the backlog grows, which would hide a leak.
SOAK = Form(
    rows=30_000, rounds=30, concurrency=64, budget_calls=1500, patience_seconds=900, has_elders=True, most_seconds=1800
)
