"""Rows that have not changed are given again when the steps that take them have."""

import pytest

from tests.harness import states, step

SOURCES = {
    "fetch": [{"name": "rows", "type": "fetch", "url": "URL/@feed.csv"}],
    "refresh": [{"name": "rows", "type": "refresh", "connection": "shop", "table": "@feed"}],
    "cursor": [{"name": "rows", "type": "refresh", "connection": "shop", "table": "@feed", "cursor": "id"}],
    "new_rows": [
        {"name": "all", "type": "refresh", "connection": "shop", "table": "@feed"},
        {"name": "rows", "type": "new_rows", "input": "all"},
    ],
}
SHAPE = {"name": "shape", "type": "query", "input": "rows", "sql": "SELECT id, {{ vars.label }} AS label FROM data"}
KEEP = {"name": "keep", "type": "upsert", "input": "shape", "table": "@first", "key": "id"}
APPEND = {"name": "log", "type": "write", "input": "rows", "connection": "depot", "table": "@log", "mode": "append"}


@pytest.fixture
def fed(fleet, outside):
    """Makes a job that has run once on a source of one row. `job.change(steps)` replaces its other steps."""

    def make(kind, *steps, **members):
        source = [
            each | {"url": each["url"].replace("URL", outside.url)} if "url" in each else each for each in SOURCES[kind]
        ]
        job = fleet.flow(vars={"label": "a"}, **members)
        job.change = lambda *later: job.edit(kind="job", steps=[*source, *later]).apply()
        outside.publish(job.fill("/@feed.csv"), "id\n1\n")
        outside.sql(job.fill("CREATE TABLE @feed AS SELECT 1 AS id; CREATE TABLE @log (id int)"))
        job.change(*steps).run()
        return job

    return make


@pytest.mark.system
@pytest.mark.parametrize("kind", SOURCES)
def test_an_edit_or_a_dropped_table_gets_the_rows_again(fed, kind):
    job = fed(kind, SHAPE, KEEP)
    job.change(SHAPE, KEEP | {"table": "@second"}).run()
    assert job.rows("@second") == [(1, "a")]
    job.edit(vars={"label": "b"}).apply().run()
    assert job.rows("@second") == [(1, "b")]
    job.sql("DROP TABLE @second")
    job.run()
    assert job.rows("@second") == [(1, "b")]
    assert states(job.edit(description="the same rows").apply().run())["keep"] == "skipped"


def test_new_rules_and_run_values_apply_to_an_unchanged_file(fed):
    sound = {"name": "sound", "type": "validate", "input": "rows", "rules": ["id > 0"]}
    shape = SHAPE | {"input": "sound", "sql": "SELECT id, {{ run.label }} AS label FROM data"}
    job = fed("fetch", sound, shape, KEEP, parameters={"label": "a"})
    job.run(label="b")
    assert job.rows("@first") == [(1, "b")]
    assert "id > 1 is false" in job.change(sound | {"rules": ["id > 1"]}, shape, KEEP).run("failed", label="b").message


def test_an_edit_beside_an_append_repeats_no_row(fed, outside):
    job = fed("fetch", APPEND, SHAPE, KEEP)
    run = job.change(APPEND, SHAPE, KEEP | {"table": "@second"}).run()
    assert (step(run, "log").message, job.rows("@second")) == ("it has had these rows", [(1, "a")])

    other = fed("cursor", APPEND, SHAPE, KEEP)
    assert "--full-refresh" in other.change(APPEND, SHAPE, KEEP | {"table": "@second"}).run("with_warnings").message
    assert [outside.sql(each.fill("TABLE @log")) for each in (job, other)] == [[(1,)], [(1,)]]


@pytest.mark.system
@pytest.mark.parametrize("kind", ["fetch", "cursor"])
def test_an_edit_gets_the_rows_of_another_job_again(fed, kind):
    child = fed(kind)
    call = {"name": "shape", "type": "job", "job": child.name, "result": "rows"}
    parent = child.beside("parent", steps=[call, KEEP]).apply()
    parent.run()
    parent.edit(steps=[call, KEEP | {"table": "@second"}]).apply().run()
    assert (parent.rows("@second"), states(parent.run())["keep"]) == ([(1,)], "skipped")
