"""How a job's steps follow each other, and what starts and stops it."""

import pytest

from registry.errors import Invalid, RowmillError
from registry.kinds.registered import parse_declaration
from registry.operations import running, status, tokens
from tests.harness import states, step, until


def rows(name="rows", sql="SELECT n FROM generate_series(1, 3) n", **members):
    return {"name": name, "type": "query", "sql": sql} | members


def wait(duration="1h", name="nap"):
    return {"name": name, "type": "wait", "duration": duration}


def test_steps_run_by_what_became_of_earlier_ones(fleet):
    job = fleet.flow(
        steps=[
            rows("good"),
            rows("bad", "SELECT 1 / 0"),
            rows("next"),
            rows("after_good", depends_on="good"),
            rows("after_bad", depends_on=["bad"]),
            rows("rescue", depends_on={"bad": "failed"}),
            rows("needless", depends_on={"good": "failed"}),
            rows("tidy", depends_on={"bad": "always"}),
            rows("alarm", when="failed"),
        ]
    )
    run = job.apply().run("failed")
    assert [name for name, state in states(run).items() if state == "skipped"] == ["next", "after_bad", "needless"]
    assert (run.message, step(run, "next").message) == ("bad: division by zero", "bad failed")


@pytest.mark.parametrize(("least", "taken", "expect"), [(3, "many", "succeeded"), (4, "few", "failed")])
def test_a_branch_takes_one_path_a_merge_joins_them_and_a_stop_ends_the_run(fleet, least, taken, expect):
    job = fleet.flow(
        parameters={"least": None},
        steps=[
            rows(),
            {
                "name": "size",
                "type": "branch",
                "input": "rows",
                "of": "rows.rows",
                "comparison": "at_least",
                "value": "{{ run.least }}",
            },
            rows("many", "SELECT 'many' AS path FROM data", input="size.yes"),
            rows("few", "SELECT 'few' AS path FROM data", input="size.no"),
            {"name": "both", "type": "merge", "inputs": ["many", "few"]},
            {"name": "keep", "type": "replace_partitions", "input": "both", "table": "@paths", "partition_by": "path"},
            {
                "name": "halt",
                "type": "stop",
                "input": "size.no",
                "outcome": "failed",
                "message": "only {{ step.rows.rows }}",
            },
            rows("last", when="always"),
        ],
    )
    run = job.apply().run(expect, least=str(least))
    assert job.rows("@paths") == [(taken,)] * 3
    assert step(run, "few" if taken == "many" else "many").message == "branch not taken"
    assert (run.message, states(run)["last"]) == (
        (None, "succeeded") if taken == "many" else ("halt: only 3", "skipped")
    )


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"name": "a", "type": "emial"}], "did you mean 'email'"),
        ([rows(), rows()], "two steps are named rows"),
        ([rows(input="later"), rows("later")], "no earlier step is named 'later'"),
        ([wait(), rows(input="nap")], "nap is of type wait, which gives no rows"),
        ([wait(), rows(depends_on={"nap": "yes"})], "answers neither yes nor no"),
        ([wait(), {"name": "c", "type": "check", "of": "nap.panels", "comparison": "empty"}], "nap reports only"),
        ([rows(sql="SELECT {{ run.day }}")], "declare it under parameters"),
        ([rows(sql="DELETE FROM t")], "should be a SELECT"),
        ([{"name": "s", "type": "sql", "sql": "SELECT 1; DROP TABLE t"}], "statement 2 should be SELECT, INSERT"),
    ],
)
def test_wiring_is_checked_when_saving(steps, message):
    with pytest.raises(Invalid, match=message):
        parse_declaration({"name": "j", "kind": "job", "steps": steps})


def test_a_wait_holds_no_worker_and_an_overlap_is_skipped_or_queued(fleet):
    job = fleet.flow(steps=[wait()]).apply()
    first = job.start()
    until(lambda: states(job.show(first)) == {"nap": "running"})
    until(lambda: not fleet.value("SELECT count(*) FROM rowmill.leases WHERE kind = 'run' AND subject_id = %s", first))
    assert "overlap is skip" in job.run("skipped").message

    job.edit(overlap="queue").apply()
    later = [job.start() for _ in range(4)]
    assert [job.show(each).state for each in later] == ["queued"] * 3 + ["skipped"]
    for each in reversed([first, *later[:3]]):
        running.cancel(fleet.db, "test", each)
    assert states(job.ended(first, "cancelled")) == {"nap": "cancelled"}

    assert job.edit(steps=[wait("1s")]).apply().run().seconds >= 1
    assert "limit of 0.3 seconds" in job.edit(steps=[wait()], limits={"seconds": 0.3}).apply().run("failed").message


def test_a_job_runs_another_and_takes_its_rows_and_a_third_follows(fleet):
    child = fleet.flow(
        parameters={"n": "1"}, steps=[rows(sql="SELECT generate_series(1, {{ run.n }}::int) AS id")]
    ).apply()
    call = {"name": "call", "type": "job", "job": child.name, "values": {"n": "4"}, "result": "rows"}
    keep = {"name": "keep", "type": "upsert", "input": "call", "table": "@ids", "key": "id"}
    parent = child.beside("parent", steps=[call, keep]).apply()
    follower = child.beside("follower", trigger={"kind": "after", "job": parent.name}, steps=[rows()]).apply()

    run = parent.run()
    assert (len(parent.rows("@ids")), child.runs[0].parent_id) == (4, run.id)
    assert follower.ended(follower.runs[0].id).started_by == f"job:{parent.name}"

    child.edit(steps=[wait(), rows()]).apply()
    run_id = parent.start()
    until(lambda: child.runs[0].state == "running")
    running.cancel(fleet.db, "test", run_id)
    child.ended(child.runs[0].id, "cancelled")
    assert len(follower.runs) == 1


def test_jobs_nest_three_levels_and_never_in_a_loop(fleet):
    def calling(name, other):
        return other.beside(name, steps=[{"name": "call", "type": "job", "job": other.name}])

    first = fleet.flow(steps=[rows()]).apply()
    third = calling("third", calling("second", first).apply()).apply()
    third.run()
    with pytest.raises(RowmillError, match="may nest 3 levels"):
        calling("fourth", third).apply()
    with pytest.raises(RowmillError, match="in a loop"):
        calling("main", third).apply()


def test_a_job_runs_pipelines_of_any_kind(fleet):
    pipe = fleet.pipe(3, trigger={"kind": "schedule", "cron": "0 0 0 1 1 *"}).run()
    report = fleet.flow(sql=f"CREATE OR REFRESH TABLE @n AS SELECT count(*) FROM {pipe.target}")
    report.deploy()
    steps = [
        {"name": name, "type": "pipeline", "pipeline": each.name} for name, each in [("ask", pipe), ("sum", report)]
    ]
    pipe.insert(2)
    run = report.beside("job", steps=steps).apply().run()
    assert ([each.figures["rows_written"] for each in run.steps], report.rows("@n")) == ([2, 1], [(5,)])


def test_a_job_stops_when_its_authors_token_is_revoked(fleet):
    name = tokens.create(fleet.db, "test", fleet.flow().name, "admin").name
    job = fleet.flow(steps=[wait("2s"), rows()]).apply(actor=f"token:{name}")
    run_id = job.start()
    tokens.revoke(fleet.db, "test", name)
    assert "has been revoked" in job.ended(run_id, "failed").message
    assert status.status(fleet.db, job.name).status == "held"
    with pytest.raises(RowmillError, match="has been revoked"):
        job.start()
    job.apply()
    assert job.show(job.start()).generation == 2


@pytest.mark.parametrize(
    ("trigger", "cron"),
    [
        ({"cron": "Daily"}, "0 0 0 * * *"),
        ({"every": "15m", "hours": "8-18", "weekdays": "mon-fri"}, "0 */15 8-18 * * mon-fri"),
        ({"every": "6h", "timezone": "Europe/Berlin"}, "0 0 0-23/6 * * *"),
    ],
)
def test_a_preset_is_a_cron_expression(trigger, cron):
    job = parse_declaration({"name": "j", "kind": "job", "trigger": {"kind": "schedule"} | trigger})
    assert job.trigger.schedule.cron == cron
