"""Pipelines with a backlog take turns at their provider."""

import json
from pathlib import Path
from uuid import uuid4

import pytest
import redis

from registry.operations import control
from tests.harness import until
from workers.limits import rate_limiter

pytestmark = pytest.mark.system

ROWS = 2500


def test_busy_pipelines_answer_their_history_and_their_live_rows_once_each(new_site):
    site = new_site()
    pipes = [site.pipe(ROWS) for _ in range(8)]
    for pipe in pipes:
        pipe.apply(enable=False)
    site.start()
    for pipe in pipes:
        control.enable(site.db, "test", pipe.name)
    until(lambda: pipes[-1].calls, 120)
    for pipe in pipes:
        pipe.sql("INSERT INTO {source} VALUES (0, 'live')")
    for pipe in pipes:
        pipe.wait(240).assert_exact()
        assert pipe.calls == ROWS + 1


def test_pipelines_that_await_their_turn_leave_half_of_the_slots_to_the_others(shared_site):
    key = f"test-limits:{uuid4()}"
    with redis.Redis.from_url(shared_site.servers.redis.url) as client:
        script = client.register_script(Path(rate_limiter.__file__).with_suffix(".lua").read_bytes())

        def permits(pipelines, waiting):
            blank = {"model": "m", "in_flight": 0, "tokens_each": 0, "correction": 0}
            demands = [blank | {"pipeline": str(pipeline), "waiting": waiting} for pipeline in pipelines]
            report = {"holder": "w", "lease_seconds": 600, "slots": 100, "demands": demands, "holdings": []}
            return [reply[0] for reply in script([key], [json.dumps(report)])]

        # A demand this large is remembered for longer than any test takes.
        assert permits(range(10), 10**100) == [10] * 10
        assert permits(range(10), 0) == [0] * 10
        assert permits([0], 1000) == [50]
        client.delete(key)
