"""What must stay flat in a long run. It is read on a worker and a beat that no fault ever ends."""

from collections import defaultdict
from contextlib import suppress
from statistics import median

import psutil
import psycopg
import redis

from registry.broker import celery_config, redis_clients
from registry.errors import RowmillError
from tests.chaos.pipelines import BUDGETED
from tests.chaos.verdicts import Verdict

_SECONDS = 5
_GROWTH = 1.15
# Each is the most that a figure may grow by besides, since a small one wavers by more than a share of itself.
_SLACK = {
    "worker MB": 5,
    "beat MB": 2,
    "connections": 5,
    "Redis keys": 10,
    "queue MB": 5,
    "pending rows": 2000,
    "bytes a pending row": 50,
}
_QUEUE_SIZE = """
SELECT sum(pg_total_relation_size('rowmill.' || name))::float / 1e6 FROM unnest(ARRAY[
    'changes', 'claims', 'leases', 'reservations', 'batched', 'processes', 'progress', 'counters', 'datasets'
]) AS name
"""
# The pipelines whose budget is spent rightly gather rows, so the table is judged by the others' rows and by its bloat.
_PENDING = """
SELECT count(*) FILTER (WHERE p.name <> ALL(%s)), pg_total_relation_size('rowmill.pending') / greatest(count(*), 1)
FROM rowmill.pending e JOIN rowmill.pipelines p ON p.id = e.pipeline_id
"""


class Gauges:
    def __init__(self, site, elders):
        self._site, self._elders, self._samples = site, elders, defaultdict(list)

    def watch(self, stopping):
        while not stopping.wait(_SECONDS):
            with suppress(psycopg.OperationalError, redis.RedisError, RowmillError):
                for name, value in self._read().items():
                    self._samples[name].append(value)

    def _read(self):
        with redis_clients.client(celery_config.address(self._site.settings)) as client:
            keys = client.dbsize()
        ((pending, bytes_each),) = self._site.sql(_PENDING, list(BUDGETED))
        return {
            f"{role} MB": psutil.Process(process.pid).memory_info().rss / 1e6 for role, process in self._elders.items()
        } | {
            "connections": self._site.value("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'rowmill'"),
            "Redis keys": keys,
            "queue MB": self._site.value(_QUEUE_SIZE),
            "pending rows": pending,
            "bytes a pending row": bytes_each,
        }

    def verdict(self):
        """The first third holds the first loads, so the last is compared with the second."""
        figures, problems = [], []
        for name, slack in _SLACK.items():
            samples, third = self._samples[name], len(self._samples[name]) // 3
            early, middle, late = (median(samples[n * third : (n + 1) * third]) for n in range(3))
            figures.append(f"{name} {early:.0f}, {middle:.0f}, {late:.0f}")
            if late > middle * _GROWTH + slack:
                problems.append(f"{name} grew from {middle:.0f} to {late:.0f}")
        return Verdict("nothing grows; the median of each third", "; ".join(figures), problems)
