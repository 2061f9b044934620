"""Pipelines with a backlog take turns at their provider."""

import pytest

from registry.operations import control
from tests.harness import until

pytestmark = pytest.mark.system


def test_a_live_row_does_not_wait_for_its_pipelines_turn(new_site):
    site = new_site(providers={"sim": {"max_concurrency": 8}})
    pipes = [site.pipe(500) for _ in range(8)]
    for pipe in pipes:
        pipe.behave(latency_ms=300)
        pipe.apply(enable=False)
    site.start()
    for pipe in pipes:
        control.enable(site.db, "test", pipe.name)
    until(lambda: all(len(pipe.written) > 10 for pipe in pipes), 60)
    for pipe in pipes:
        pipe.sql("INSERT INTO {source} VALUES (5000, 'live')")
    until(lambda: all(5000 in pipe.written for pipe in pipes))
    assert all(len(pipe.written) < 500 for pipe in pipes)

    for pipe in pipes:
        pipe.behave(latency_ms=0)
    for pipe in pipes:
        pipe.wait(120).assert_exact()
        assert pipe.calls == 501
