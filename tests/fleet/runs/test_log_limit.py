"""The log of a pipeline that works in runs is bounded without losing a partition that is due."""

import pytest

from registry.operations import control, waiting
from tests.harness import until


@pytest.mark.system
def test_a_long_log_still_starts_one_run_for_each_partition(new_site):
    site = new_site(max_log_rows=20)
    site.start()
    flow = site.flow(
        "CREATE TABLE @sales (id int PRIMARY KEY, day text)",
        sources={"sales": {"table": "@sales", "trigger_on_update": True}},
        stages=[{"name": "of_a_day", "sql": "SELECT * FROM sales WHERE day = '{{ run.day }}'"}],
        destination={"table": "@out", "mode": "replace_partitions", "partition_by": "day"},
    ).apply()
    control.disable(flow.db, "test", flow.name)
    flow.sql("INSERT INTO @sales SELECT n, 'day ' || mod(n, 2) FROM generate_series(1, 100) n")
    until(lambda: flow.value("SELECT count(*) FROM rowmill.changes") <= 20)
    control.enable(flow.db, "test", flow.name)
    waiting.wait(flow.db, flow.name, 30)
    assert sorted(run.values["day"] for run in flow.runs) == ["day 0", "day 1"]
    assert flow.rows("@out") == flow.rows("@sales")
