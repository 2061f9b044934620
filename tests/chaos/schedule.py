"""Which fault strikes when. The seed fixes this; how the processes interleave with it is up to the machine."""

from dataclasses import dataclass, field
from random import Random

from tests.chaos.forms import BEATS, LEASE_SECONDS, ROUND_SECONDS, WORKERS

_FREEZE = (LEASE_SECONDS + 1, LEASE_SECONDS + 4)

# For each kind, the least and the most seconds that it lasts. A track's faults follow one another; tracks overlap.
TRACKS = {
    "worker": {"worker kill": (0, 3), "worker restart": (0, 1), "worker freeze": _FREEZE},
    "beat": {"beat kill": (0, 3), "beat restart": (0, 1), "beat freeze": _FREEZE},
    "servers": {
        "redis flush": (0, 0),
        "redis restart": (0, 3),
        "redis failover": (0, 2),
        "postgres crash": (0, LEASE_SECONDS + 1),
        "postgres read-only": (1, LEASE_SECONDS + 1),
        # It lasts from the end of replication to the promotion, and all that is committed meanwhile is lost.
        "postgres promotion": (1, 4),
    },
    "provider": {
        "provider 503": (1, 4),
        "provider disconnect": (1, 4),
        "provider 429": (1, 3),
        "slow answers": (3, 6),
        "garbled answers": (3, 6),
    },
}
# These can keep answers from being stored, or lose them afterwards.
LOSING_ANSWERS = ("worker kill", "worker freeze", "postgres crash", "postgres promotion")
_VICTIMS = {"worker": WORKERS, "beat": BEATS}


@dataclass
class Fault:
    track: str
    kind: str
    due: float
    seconds: float
    victim: int

    # Set as it strikes. The moments are on the wall clock, like those of the provider's records.
    began: float = 0
    ended: float = 0
    calls_in_flight: int = 0
    api_key: str | None = None
    # By model, the calls whose answers it may have kept from being stored.
    exposed: dict[str, int] = field(default_factory=dict)
    # For a fault that ends a process: when its replacement had sent a heartbeat.
    replaced: float = 0


def draw(seed, rounds):
    pick = Random(f"faults {seed}")
    faults = []
    for track, kinds in TRACKS.items():
        slot = ROUND_SECONDS / len(kinds)
        order = [kind for _ in range(rounds) for kind in pick.sample(list(kinds), len(kinds))]
        for position, kind in enumerate(order):
            seconds = pick.uniform(*kinds[kind])
            due = position * slot + pick.uniform(0, slot - seconds)
            faults.append(Fault(track, kind, due, seconds, pick.randrange(_VICTIMS.get(track, 1))))
    return sorted(faults, key=lambda fault: fault.due)


def of_kind(faults, *kinds):
    return [fault for fault in faults if fault.kind in kinds and fault.began]
