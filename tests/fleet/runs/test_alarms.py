"""However a job's run fails, its steps that handle a failure still run."""

import pytest

from registry.operations import running, tokens
from tests.harness import states, step, until
from tests.harness.outside import RECIPIENT


def query(name, sql="SELECT 1", **members):
    return {"name": name, "type": "query", "sql": sql} | members


HANDLERS = [
    query("next"),
    query("details", "SELECT {{ run.status }} AS status", when="failed"),
    {"name": "never", "type": "email", "to": RECIPIENT, "depends_on": "next"},
    {"name": "mail", "type": "email", "to": RECIPIENT, "when": "failed"},
    {"name": "page", "type": "webhook", "endpoint": "pager"},
]
NAP = {"name": "nap", "type": "wait", "duration": "1h"}


def assert_alarms(job, run, outside, *, details="succeeded"):
    assert [states(run)[each["name"]] for each in HANDLERS] == ["skipped", details, "skipped", "succeeded", "succeeded"]
    assert [mail["Subject"] for mail in outside.mails_about(job)] == [f"{job.name} failed"]
    assert b'"status":"failed"' in outside.hooks_about(job)[-1].body


def napping(job):
    run_id = job.start()
    until(lambda: states(job.show(run_id)).get("nap") == "running")
    return run_id


@pytest.mark.parametrize(
    ("first", "limits", "message"),
    [
        ({"name": "it", "type": "stop", "outcome": "failed", "message": "too few"}, None, "it: too few"),
        (NAP | {"name": "it"}, {"seconds": 3}, "it: it passed its limit of 3 seconds"),
        (query("it", "SELECT generate_series(1, 9)"), {"rows": 5}, "it: it passed its limit of 5 rows"),
        (query("it", "SELECT generate_series(1, 9999)"), {"bytes": 9999}, "it: it passed its limit of 9,999 bytes"),
    ],
)
def test_a_stop_or_a_limit_raises_the_alarms(fleet, outside, first, limits, message):
    job = fleet.flow(steps=[first, *HANDLERS], limits=limits).apply()
    outside.mishaps["/pager"] += [503]
    run = job.run("failed")
    assert run.message == message
    assert_alarms(job, run, outside)


def test_a_stop_that_succeeds_raises_none(fleet):
    always = {"name": "report", "type": "email", "to": RECIPIENT, "when": "always"}
    run = fleet.flow(steps=[{"name": "it", "type": "stop"}, *HANDLERS, always]).apply().run()
    assert [name for name, state in states(run).items() if state != "skipped"] == ["it"]


def test_a_run_that_kills_its_workers_raises_the_alarms(fleet, outside):
    job = fleet.flow(steps=[NAP, *HANDLERS]).apply()
    run_id = napping(job)
    until(lambda: not fleet.value("SELECT is_held FROM rowmill.runs WHERE id = %s", run_id))
    fleet.sql("UPDATE rowmill.runs SET crashes = 5, wake_at = now() WHERE id = %s", run_id)
    run = job.ended(run_id, "failed")
    assert run.message == step(run, "nap").message == "5 workers died while they had this run"
    assert_alarms(job, run, outside)


def test_a_revoked_authors_job_reports_its_failure_and_runs_no_sql(fleet, outside):
    name = tokens.create(fleet.db, "test", fleet.flow().name, "admin").name
    job = fleet.flow(steps=[NAP, *HANDLERS]).apply(actor=f"token:{name}")
    run_id = napping(job)
    until(lambda: not fleet.value("SELECT is_held FROM rowmill.runs WHERE id = %s", run_id))
    tokens.revoke(fleet.db, "test", name)
    fleet.sql("UPDATE rowmill.runs SET wake_at = now() WHERE id = %s", run_id)
    run = job.ended(run_id, "failed")
    assert "has been revoked" in run.message
    assert_alarms(job, run, outside, details="skipped")


def test_a_cancelled_run_raises_none(fleet, outside):
    job = fleet.flow(steps=[NAP, *HANDLERS]).apply()
    job.ended(running.cancel(fleet.db, "test", napping(job)).id, "cancelled")
    assert outside.mails_about(job) == outside.hooks_about(job) == []


@pytest.mark.system
def test_a_fault_in_rowmill_raises_the_alarms(new_site, outside, tmp_path):
    site = new_site(**outside.settings)
    (tmp_path / "sitecustomize.py").write_text(
        "from registry.kinds.job.steps.wait import WaitStep\nWaitStep.run = None\n"
    )
    site.start(env={"PYTHONPATH": f"{tmp_path}:{site.env.get('PYTHONPATH', '')}"})
    job = site.flow(steps=[NAP, *HANDLERS]).apply()
    run = job.run("failed")
    assert run.message.startswith("a fault in Rowmill (TypeError)")
    assert_alarms(job, run, outside)
    assert len(site.crashes()) == 1
    site.log.write_text("")
