"""A job runs after a change, or once an enrichment has caught up, and never starts itself."""

import pytest

from registry.errors import RowmillError
from registry.operations import control, overview, status, waiting
from tests.harness import until

pytestmark = pytest.mark.system

TABLES = (
    "CREATE TABLE @inbox (id int, is_done boolean DEFAULT false); CREATE TABLE @seen (rows bigint);"
    " GRANT ALL ON @inbox, @seen TO PUBLIC"
)
PARTITIONED = TABLES.replace("false);", "false) PARTITION BY RANGE (id);") + (
    "; CREATE TABLE @part PARTITION OF @inbox DEFAULT"
)
ON_INBOX = {"kind": "change", "tables": "@inbox"}


def statement(sql, name="it"):
    return {"name": name, "type": "sql", "sql": sql}


COUNT = statement("INSERT INTO @seen SELECT count(*) FROM @inbox")


def settled(job):
    """Wait until the job has no change left and no unfinished run, and return the counts that its runs have stored."""
    waiting.wait(job.db, job.name, 60)
    until(lambda: status.status(job.db, job.name).progress.state == "up_to_date", 60, lambda: job.runs)
    return [rows for (rows,) in job.rows("@seen")]


def logged(job):
    statement = "SELECT count(*) FROM rowmill.changes JOIN rowmill.pipelines p ON p.id = pipeline_id WHERE name = %s"
    return job.value(statement, job.name)


def test_changes_during_a_run_share_one_more_run(fleet):
    gate = statement(
        "INSERT INTO @seen SELECT count(*) FROM @inbox WHERE (SELECT pg_advisory_xact_lock(22)::text = '')"
    )
    job = fleet.flow(TABLES, trigger=ON_INBOX, steps=[gate]).apply()
    assert settled(job) == [0]
    with fleet.connect() as application:
        application.execute("SELECT pg_advisory_xact_lock(22)")
        job.sql("INSERT INTO @inbox VALUES (0)")
        until(lambda: len(job.runs) == 2 and job.runs[0].state == "running")
        for n in range(1, 6):
            job.sql("INSERT INTO @inbox VALUES (%s)", n)
            until(lambda: not logged(job))
    assert settled(job)[-1] == 6
    assert [(run.cause, run.state) for run in job.runs] == [("change", "succeeded")] * 3


def test_a_change_that_commits_late_or_while_the_job_is_disabled_is_not_missed(fleet):
    job = fleet.flow(TABLES, trigger=ON_INBOX, steps=[COUNT], parameters={"unused": "default"}).apply()
    settled(job)
    with fleet.connect() as slow:
        slow.execute(job.fill("INSERT INTO @inbox VALUES (1)"))
        job.sql("INSERT INTO @inbox VALUES (2)")
        assert settled(job) == [0, 1]
    assert settled(job) == [0, 1, 2]
    control.disable(fleet.db, "test", job.name)
    job.sql("INSERT INTO @inbox VALUES (3)")
    control.enable(fleet.db, "test", job.name)
    assert settled(job) == [0, 1, 2, 3]


@pytest.mark.parametrize("tables", [TABLES, PARTITIONED], ids=["plain", "partitioned"])
def test_a_transaction_logs_one_entry_however_much_it_writes(fleet, tables):
    job = fleet.flow(tables, trigger=ON_INBOX, steps=[COUNT]).apply()
    settled(job)
    control.disable(fleet.db, "test", job.name)
    job.sql("UPDATE @inbox SET id = 0; DELETE FROM @inbox")
    assert logged(job) == 0
    with fleet.connect() as application:
        application.execute(job.fill("SAVEPOINT s; INSERT INTO @inbox VALUES (1); ROLLBACK TO s"))
        application.execute(job.fill("INSERT INTO @inbox SELECT generate_series(1, 1000); UPDATE @inbox SET id = -id"))
    assert logged(job) == 1
    job.sql("DELETE FROM @inbox WHERE id = -1")
    assert logged(job) == 2


def test_a_job_that_writes_what_it_watches_does_not_start_itself(fleet):
    writes = statement("UPDATE @inbox SET is_done = true; INSERT INTO @inbox VALUES (-1)", "mark")
    copy = [
        {"name": "rows", "type": "query", "sql": "SELECT random() AS id"},
        {"name": "store", "type": "upsert", "input": "rows", "table": "@own", "key": "id"},
    ]
    job = fleet.flow(TABLES, trigger="change", steps=[COUNT, writes, *copy]).apply()
    assert settled(job) == [0]
    assert settled(job.edit(trigger={"kind": "change", "tables": ["@inbox", "@own"]}).apply()) == [0, 1]
    job.sql("INSERT INTO @inbox VALUES (1)")
    assert settled(job) == [0, 1, 3]


def test_settle_holds_a_run_until_the_tables_are_quiet(fleet):
    job = fleet.flow(TABLES, trigger=ON_INBOX | {"settle": "1h"}, steps=[COUNT]).apply()
    until(lambda: logged(job))
    job.sql("INSERT INTO @inbox VALUES (1)")
    assert (logged(job), job.runs) == (2, [])
    job.sql("UPDATE rowmill.changes SET logged_at = logged_at - interval '1h'")
    assert settled(job) == [1]


def following(fleet, pipe, *steps):
    count = statement(f"INSERT INTO @seen SELECT count(*) FROM {pipe.target}", "count")
    return fleet.flow(TABLES, trigger={"kind": "after", "pipeline": pipe.name}, steps=[count, *steps])


def test_a_job_runs_once_its_enrichment_has_caught_up(fleet):
    pipe = fleet.pipe(5)
    pipe.behave({"contains": "row 5", "fault": "hold"})
    pipe.apply()
    job = following(fleet, pipe).apply()
    until(lambda: pipe.value("SELECT count(*) FROM {target}") == 4 and logged(job))
    assert job.runs == []
    pipe.release()
    assert set(settled(job)) == {5}
    assert (job.runs[0].cause, job.runs[0].started_by) == ("after", f"pipeline:{pipe.name}")

    pipe.sql("DELETE FROM {source} WHERE id = 1")
    assert set(settled(job)) == {4, 5}
    assert next(flow for flow in overview.lineage(fleet.db) if flow.pipeline == pipe.name).starts == [job.name]


def test_a_job_follows_its_enrichment_to_a_new_target(fleet):
    pipe = fleet.pipe(2).run()
    job = following(fleet, pipe).apply()
    runs = len(settled(job))
    pipe.edit(target=f"{pipe.target}_2").run()
    runs = until(lambda: len(settled(job)) > runs and len(settled(job)))
    pipe.insert(1)
    assert len(settled(job)) > runs


def test_a_job_may_update_its_enrichments_source_but_not_what_that_reads(fleet):
    pipe = fleet.pipe(2, columns="id int PRIMARY KEY, body text, visits int DEFAULT 0").run()
    pipe.sql("GRANT ALL ON {source} TO PUBLIC")
    job = following(fleet, pipe, statement(f"UPDATE {pipe.source} SET visits = visits + 1")).apply()
    assert settled(job) == settled(job) == [2]
    for sql in f"UPDATE {pipe.source} SET body = body || '!'", f"INSERT INTO {pipe.source} (id) VALUES (9)":
        with pytest.raises(RowmillError, match="would start each other without end"):
            following(fleet, pipe, statement(sql)).apply()
    with pytest.raises(RowmillError, match="would start each other without end"):
        pipe.edit(transform={"prompt": "{{body}} {{visits}}"}).apply()


def test_jobs_that_write_what_the_other_watches_are_refused(fleet):
    job = fleet.flow(TABLES, trigger=ON_INBOX, steps=[COUNT]).apply()
    steps = [statement("WITH added AS (INSERT INTO @inbox VALUES (1) RETURNING id) SELECT * FROM added")]
    with pytest.raises(RowmillError, match=f"without end: .*{job.name}"):
        job.beside("other", trigger={"kind": "change", "tables": ["@seen"]}, steps=steps).apply()


@pytest.mark.parametrize(
    ("trigger", "sql", "problem"),
    [
        ("change", "SELECT 1", "trigger: needs tables"),
        ("change", "SELECT * FROM @view", "cannot start runs.*list the tables to watch under trigger.tables"),
        ({"kind": "change", "tables": ["@missing"]}, "SELECT 1", r"trigger.tables\[0\]: .* cannot start runs"),
        ({"kind": "after", "pipeline": "nobody"}, "SELECT 1", "trigger.pipeline: no pipeline is named"),
    ],
)
def test_a_trigger_that_could_never_fire_is_refused(fleet, trigger, sql, problem):
    job = fleet.flow(
        "CREATE VIEW @view AS SELECT 1", trigger=trigger, steps=[{"name": "it", "type": "query", "sql": sql}]
    )
    with pytest.raises(RowmillError, match=problem):
        job.apply()
