"""A stored plan, workflow or declaration that cannot be decoded holds its own pipeline, and nothing else."""

import pytest

from registry.errors import RowmillError
from registry.operations import doctor, listing, removal, status, waiting
from tests.fleet.sql_transforms.test_cursors import SQL
from tests.harness import Site, until

pytestmark = pytest.mark.system

NEWER_PLAN = (
    """UPDATE rowmill.pipelines SET plan = regexp_replace(plan::text, '"version":\\d+', '"version":999')::json"""
)
DAMAGE = {
    "newer plan": NEWER_PLAN + " WHERE name = %s",
    "damaged plan": """UPDATE rowmill.pipelines SET plan = '{"limits": {"rows_per_scan": "x"}}' WHERE name = %s""",
    "declaration": "UPDATE rowmill.versions SET declaration = '[1]'"
    " WHERE pipeline_id = (SELECT id FROM rowmill.pipelines WHERE name = %s)",
    "workflow": """UPDATE rowmill.pipelines SET workflow = (workflow::jsonb || '{"version": 999}')::json"""
    " WHERE name = %s",
}
EVERY_SECOND = {"kind": "schedule", "cron": "* * * * * *"}


@pytest.fixture(scope="module")
def running(servers, tmp_path_factory):
    with Site(servers, tmp_path_factory.mktemp("unreadable")) as site:
        site.start()
        yield site
        assert [process.poll() for process in site.processes] == [None, None]
        assert site.crashes() == []


def assert_held_alone(site, name):
    until(lambda: site.value("SELECT hold_reason FROM rowmill.pipelines WHERE name = %s", name))
    other = site.pipe(2, trigger=EVERY_SECOND).run()
    other.insert(1)
    other.wait().assert_exact()

    statuses = {each.name: each for each in status.statuses(site.db)}
    assert (statuses[name].status, statuses[other.name].status) == ("held", "running")
    assert "cannot be read" in statuses[name].reason
    assert {each.name: each.status for each in listing.summaries(site.db)}[name] == "held"
    assert "rowmill_up 1.0" in site.metrics()
    levels = {finding.subject: finding.level for finding in doctor.examine(site.db)}
    assert (levels[f"pipeline {name}"], levels[f"pipeline {other.name}"]) == ("error", "ok")
    removal.delete(site.db, "test", other.name)


@pytest.mark.parametrize(
    "damage",
    ["newer plan", *(pytest.param(each, marks=pytest.mark.system) for each in ("damaged plan", "declaration"))],
)
def test_apply_mends_a_held_enrichment_and_buys_nothing_again(running, damage):
    pipe = running.pipe(3, trigger=EVERY_SECOND).run()
    running.sql(DAMAGE[damage], pipe.name)
    assert_held_alone(running, pipe.name)
    pipe.insert(1)
    with pytest.raises(RowmillError, match="is held: its stored"):
        pipe.wait()

    pipe.run().assert_exact()
    assert (pipe.calls, pipe.status.status) == (4, "running")
    assert pipe.estimate(stale=True).rows == 0


def test_mending_a_plan_still_refuses_to_remove_paid_rows(running):
    pipe = running.pipe(3).run()
    running.sql(DAMAGE["newer plan"], pipe.name)
    with pytest.raises(RowmillError, match="removes 2 paid rows"):
        pipe.edit(filter="id = 1").apply()
    removal.delete(running.db, "test", pipe.name)
    assert running.value("SELECT count(*) FROM rowmill.pipelines WHERE name = %s", pipe.name) == 0


def test_another_pipeline_on_the_same_source_can_still_be_applied(running):
    broken = running.pipe(2, transform=SQL).run()
    running.sql(DAMAGE["damaged plan"], broken.name)
    running.pipe(columns=None, source=broken.source).run().assert_exact()


@pytest.mark.parametrize("damage", ["workflow", "declaration"])
def test_apply_mends_a_held_job_and_the_job_before_it_runs_on(running, damage):
    steps = [{"name": "rest", "type": "wait", "duration": "0.1s"}]
    first = running.flow(steps=steps).apply()
    follower = first.beside("follower", steps=steps, trigger={"kind": "after", "job": first.name}).apply()
    running.sql(DAMAGE[damage], follower.name)
    assert_held_alone(running, follower.name)
    first.run()
    with pytest.raises(RowmillError, match="is held: its stored"):
        follower.start()

    waiting.wait(running.db, follower.apply().name, 60)
    follower.run()
