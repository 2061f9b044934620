"""A pipeline that has due work and makes no progress says so."""

import time

import pytest

from registry.operations import doctor, listing, status
from tests.harness import Site, until

pytestmark = pytest.mark.system

STALL_SECONDS = 2
SQL_TRANSFORM = {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "echo", "expression": "body"}]}


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    with Site(servers, tmp_path_factory.mktemp("stalls"), stall_seconds=STALL_SECONDS) as made:
        made.start()
        yield made
        assert made.crashes() == []


def status_of(pipeline):
    return status.status(pipeline.db, pipeline.name)


def test_every_kind_of_pipeline_says_that_it_is_stalled_and_goes_on_by_itself(site):
    model, formulas = site.pipe(1).run(), site.pipe(1, transform=SQL_TRANSFORM).run()
    tables = site.flow(
        "CREATE TABLE @rows AS SELECT 1 AS n", sql="CREATE OR REFRESH TABLE @copy AS SELECT * FROM @rows"
    )
    tables.deploy()
    healthy, stuck = site.pipe(1).run(), [model, formulas, tables]

    with site.connect() as session:
        session.execute(tables.fill(f"LOCK {model.target}, {formulas.target}, @copy IN EXCLUSIVE MODE"))
        for pipe in model, formulas, healthy:
            pipe.insert(1)
        run_id = tables.start()
        until(
            lambda: {status_of(each).status for each in stuck} == {"stalled"}, what=lambda: list(map(status_of, stuck))
        )

        assert "none of its queued rows has been finished" in status_of(model).reason
        assert "another session holds a lock on the target" in status_of(model).reason
        assert "its captured changes have not been processed" in status_of(formulas).reason
        assert "its run has not advanced" in status_of(tables).reason
        assert status_of(healthy).status == "running"
        assert listing.summary(site.db, model.name).status == "stalled"
        errors = {finding.subject for finding in doctor.examine(site.db) if finding.level == "error"}
        assert errors == {f"pipeline {each.name}" for each in stuck}
        assert f'rowmill_pipeline_status{{pipeline="{model.name}",status="stalled"}} 1' in site.metrics()

    tables.ended(run_id)
    model.wait().assert_exact()
    formulas.wait().assert_exact()
    assert model.calls == 2
    until(lambda: {status_of(each).status for each in stuck} == {"running"})


def test_work_that_waits_for_a_known_reason_is_not_stalled(site):
    slow_call, limited = site.pipe(1), site.pipe(5, advanced={"rate_rpm": 1})
    slow_call.behave({"fault": "hold"})
    slow_run = site.flow(sql="CREATE OR REFRESH TABLE @slow AS SELECT pg_sleep(60)::text AS slept")
    waiting_job = site.flow(steps=[{"name": "pause", "type": "wait", "duration": "1h"}])
    waiting = [slow_call, limited, slow_run, waiting_job]
    for each in waiting:
        each.apply()
    waiting_job.start()
    until(lambda: slow_call.calls and limited.calls)
    slow_run.await_statement("PgSleep")

    deadline = time.monotonic() + 2.5 * STALL_SECONDS
    while time.monotonic() < deadline:
        assert [(found.name, found.reason) for found in map(status_of, waiting) if found.status != "running"] == []
        time.sleep(0.2)
    slow_call.release()
    slow_run.sql("UPDATE rowmill.runs SET cancelled_by = 'test' WHERE finished_at IS NULL")
