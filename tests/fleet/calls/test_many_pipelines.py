"""Pipelines with a backlog take turns at their provider."""

import pytest

from registry.operations import control
from tests.harness import until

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
