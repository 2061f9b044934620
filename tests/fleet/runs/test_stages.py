"""SQL pipelines that are written as sources, stages and a destination; their templates; and what starts a run."""

import pytest

from registry.errors import RowmillError
from registry.kinds.drafts import draft_from
from registry.operations import control, drafting, status, versions, waiting
from tests.harness import until

SALES = """
CREATE TABLE @sales (id int PRIMARY KEY, dt text, amount int);
INSERT INTO @sales VALUES (1, 'mon', 10), (2, 'mon', 20), (3, 'tue', 30)
"""
OF_A_DAY = "SELECT * FROM sales WHERE dt = '{{ run.dt }}'"


@pytest.fixture
def staged(fleet):
    def make(sql="SELECT * FROM sales", source="@sales", **destination):
        stages = [{"name": "picked", "sql": sql}, {"name": "result", "sql": "SELECT * FROM picked;"}]
        return fleet.flow(SALES, sources={"sales": source}, stages=stages, destination={"table": "@out"} | destination)

    return make


@pytest.mark.parametrize(
    ("destination", "amounts"),
    [
        ({"mode": "append"}, [10, 11, 20, 30, 40]),
        ({"mode": "overwrite"}, [11, 40]),
        ({"mode": "overwrite", "key": "id"}, [11, 40]),
        ({"mode": "merge", "key": ["id"]}, [11, 20, 30, 40]),
        ({"mode": "merge", "on": "target.id = source.id"}, [11, 20, 30, 40]),
        ({"mode": "replace_partitions", "partition_by": "dt"}, [11, 30, 40]),
    ],
)
def test_each_write_mode(staged, destination, amounts):
    flow = staged(**destination)
    flow.deploy()
    flow.sql("TRUNCATE @sales; INSERT INTO @sales VALUES (1, 'mon', 11), (4, NULL, 40)")
    for _ in range(1 if destination["mode"] == "append" else 2):
        flow.run()
        assert flow.value("SELECT array_agg(amount ORDER BY amount) FROM @out") == amounts


def test_an_overwrite_by_predicate_replaces_only_those_rows(staged):
    flow = staged(OF_A_DAY, where="dt = '{{ run.dt }}'")
    flow.deploy(values={"dt": "mon"})
    flow.run(dt="tue")
    flow.sql("DELETE FROM @sales WHERE id IN (2, 3)")
    flow.run(dt="mon")
    assert flow.rows("@out") == [(1, "mon", 10), (3, "tue", 30)]

    flow.edit(stages=[{"name": "every", "sql": "SELECT * FROM sales"}])
    assert "it gives 1 row outside the predicate" in flow.deploy("failed", values={"dt": "tue"}).message


def test_a_merge_by_predicate_shows_a_row_that_two_match(staged):
    flow = staged(mode="merge", on="target.dt = source.dt")
    flow.deploy()
    assert '"dt": "mon"' in flow.run("failed").message


def test_a_missing_value_fails_by_its_name(staged):
    flow = staged(OF_A_DAY).apply()
    assert "for want of run.dt" in flow.applied.notes[0]
    with pytest.raises(RowmillError, match=r"needs a value for run\.dt"):
        flow.start()
    with pytest.raises(RowmillError, match=r"takes no value 'dtt'.*dt"):
        flow.start(dtt="mon")
    with pytest.raises(RowmillError, match=r"\{\{ run\.dt \}\} has no value"):
        drafting.sample(flow.db, flow.name)
    with pytest.raises(RowmillError, match=r"\{\{ vars\.region \}\} has no value"):
        staged("SELECT {{ vars.region }} AS region").apply()


def test_a_value_stays_a_value(staged):
    flow = staged(
        "SELECT {{ run.v }} AS alone, '<{{ run.v }}>' AS inside, {{ vars.n }}::int + 1 AS n, DATE '{{"
        " fn.today() }}' AS d"
    )
    value = "x'); DROP TABLE t; -- \\ {{ vars.n }} $$ %s\n"
    flow.edit(vars={"n": "41"}).deploy(values={"v": value})
    assert flow.sql("SELECT alone, inside, n, d >= current_date - 1 FROM @out") == [(value, f"<{value}>", 42, True)]


def test_a_destination_may_be_named_by_a_run(staged):
    flow = staged(OF_A_DAY, table="@out_{{ run.dt }}")
    flow.deploy(values={"dt": "tue"})
    assert flow.rows("@out_tue") == [(3, "tue", 30)]
    assert "may hold only letters" in flow.run("failed", dt='x"; --').message


def test_only_the_deployed_version_runs(staged):
    flow = staged()
    flow.deploy()
    flow.edit(stages=[{"name": "none", "sql": "SELECT * FROM sales WHERE false"}], destination=None)
    versions.save(flow.db, "test", [draft_from(flow.written)])
    assert drafting.sample(flow.db, flow.name, only="none")[0].rows == []
    with pytest.raises(RowmillError, match="destination: is required to deploy"):
        flow.apply()
    assert (flow.run().generation, len(flow.rows("@out"))) == (1, 3)


def test_an_update_starts_one_run_for_each_partition(staged):
    source = {"table": "@sales", "trigger_on_update": True, "run_mapping": {"day": "dt"}}
    flow = staged(OF_A_DAY.replace("run.dt", "run.day"), source, where="dt = '{{ run.day }}'").apply()
    flow.sql("UPDATE @sales SET amount = amount + 1 WHERE dt = 'mon'; INSERT INTO @sales VALUES (4, 'wed', 40)")
    waiting.wait(flow.db, flow.name, 30)
    assert sorted((run.values["day"], run.cause, run.state) for run in flow.runs) == [
        ("mon", "change", "succeeded"),
        ("wed", "change", "succeeded"),
    ]
    flow.sql("UPDATE @sales SET dt = 'tue' WHERE id = 4")
    waiting.wait(flow.db, flow.name, 30)
    assert flow.rows("@out") == flow.rows("@sales")


def test_changes_while_disabled_wait_and_a_lost_column_holds_it(staged):
    flow = staged(
        OF_A_DAY, {"table": "@sales", "trigger_on_update": True}, mode="replace_partitions", partition_by="dt"
    )
    flow.apply()
    control.disable(flow.db, "test", flow.name)
    flow.sql("UPDATE @sales SET amount = 0")
    control.enable(flow.db, "test", flow.name)
    waiting.wait(flow.db, flow.name, 30)
    assert flow.rows("@out") == flow.rows("@sales")

    flow.sql("ALTER TABLE @sales RENAME dt TO day; UPDATE @sales SET amount = 1")
    assert "'dt'" in until(lambda: status.status(flow.db, flow.name).reason)


def test_pipelines_follow_each_other_by_change_and_a_loop_is_refused(fleet):
    first = fleet.flow(SALES, trigger="change", sql="CREATE OR REFRESH TABLE @a KEY (id) AS SELECT * FROM @sales")
    first.deploy()
    second = first.beside("second", trigger="change", sql="CREATE OR REFRESH TABLE @b AS SELECT sum(amount) FROM @a")
    second.deploy()
    first.sql("INSERT INTO @sales VALUES (4, 'wed', 40)")
    waiting.wait(fleet.db, second.name, 30)
    assert first.rows("@b") == [(100,)]
    with pytest.raises(RowmillError, match="loop"):
        first.edit(sql="CREATE OR REFRESH TABLE @a KEY (id) AS SELECT s.* FROM @sales s, @b").apply()


def test_a_schedule_starts_runs(staged):
    flow = staged().edit(trigger={"kind": "schedule", "cron": "* * * * * *"}).apply()
    until(lambda: [run for run in flow.runs if (run.cause, run.state) == ("schedule", "succeeded")])


def test_a_full_refresh_of_one_partition_keeps_the_others(staged):
    flow = staged(OF_A_DAY, where="dt = '{{ run.dt }}'")
    flow.deploy(values={"dt": "mon"})
    flow.sql("ALTER TABLE @sales ALTER amount TYPE bigint")
    flow.run(dt="tue")
    flow.sql("ALTER TABLE @sales ALTER amount TYPE text")
    assert "amount is bigint, and would become text" in flow.run("failed", dt="tue").message
    flow.run(dt="tue", full_refresh=True)
    assert flow.rows("@out") == flow.rows("@sales")


def test_an_edit_that_changes_no_row_starts_no_run(staged):
    flow = staged(mode="append")
    flow.deploy()
    assert len(flow.edit(description="Sales").apply().runs) == 1
