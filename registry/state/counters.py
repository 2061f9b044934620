"""Running totals for the whole fleet. They live in PostgreSQL, so that every metrics replica reports the same."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from registry.db.database import Transaction
from registry.db.statements import as_json

CallOutcome = Literal["ok", "invalid", "refused", "throttled", "error", "timeout", "setup"]

LATENCY_BOUNDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, float("inf"))
LATENCY_BUCKETS = [f"call_seconds:{bound}" for bound in LATENCY_BOUNDS]


Counts = dict[str, float]


def of_outcomes(outcomes: Sequence[CallOutcome]) -> Counts:
    """Count calls by outcome. A trigger on `rowmill.spend` counts tokens and dollars, so they are not added here."""
    return {f"calls:{outcome}": count for outcome, count in Counter(outcomes).items()}


def of_calls(calls: Sequence[tuple[CallOutcome, float]]) -> Counts:
    """Count calls by outcome and by latency, given each call's outcome and seconds."""
    buckets = Counter([bisect_left(LATENCY_BOUNDS, seconds) for _, seconds in calls])
    return {
        **of_outcomes([outcome for outcome, _ in calls]),
        **{LATENCY_BUCKETS[bucket]: count for bucket, count in buckets.items()},
        "call_seconds": sum(seconds for _, seconds in calls),
    }


def add(tx: Transaction, pipeline_id: int, amounts: Mapping[str, float]) -> None:
    """Add to a pipeline's counters, unless it has been deleted."""
    # The rows are locked in the order of their names, so that two workers cannot deadlock.
    tx.run(
        """
        INSERT INTO rowmill.counters AS c
        SELECT p.id, key, value::float8
        FROM (SELECT id FROM rowmill.pipelines WHERE id = %(id)s FOR KEY SHARE) p, json_each_text(%(amounts)s::json)
        WHERE value::float8 <> 0 ORDER BY key
        ON CONFLICT (pipeline_id, name) DO UPDATE SET value = c.value + excluded.value
        """,
        id=pipeline_id,
        amounts=as_json(amounts),
    )


def read(tx: Transaction, pipeline_ids: list[int]) -> defaultdict[int, dict[str, float]]:
    """Return each pipeline's counters by name."""
    statement = (
        "SELECT pipeline_id, json_object_agg(name, value) FROM rowmill.counters"
        " WHERE pipeline_id = ANY(%(ids)s::integer[]) GROUP BY 1"
    )
    return defaultdict(dict, tx.tuples(statement, ids=pipeline_ids))
