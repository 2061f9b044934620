"""A `refresh` step with a cursor gives each row once, in whatever order rows commit."""

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from registry.kinds.job.cursor_reads import SMALL_TABLE_ROWS
from tests.harness import step, until

LARGE = SMALL_TABLE_ROWS + 1
READ = {"name": "read", "type": "refresh", "connection": "shop", "table": "@events", "cursor": "at"}


@pytest.fixture
def reading(fleet, outside):
    """Makes a job that has read a table of this many rows, whose cursor `at` is this expression of `id`."""

    def make(rows, at="id", **members):
        job = fleet.flow(steps=[READ | members])
        job.there = lambda statement: outside.sql(job.fill(statement))
        job.there(f"CREATE TABLE @events AS SELECT id, {at} AS at FROM generate_series(1, {rows}) id")
        assert given(job.apply()) == rows
        return job

    return make


def given(job):
    return step(job.run(), "read").figures.get("rows", 0)


def reads_only_a_few_again(job):
    read = step(job.run(), "read")
    assert "rows" not in read.figures
    return read.log[-1].endswith("read 0 older rows again, from its position")


def test_the_position_waits_for_an_open_transaction(reading, outside):
    job = reading(LARGE)
    until(lambda: reads_only_a_few_again(job))
    with psycopg.connect(outside.database_url) as slow:
        slow.execute(job.fill("INSERT INTO @events VALUES (0, 20000)"))
        for at in 20001, 20002, 20003:
            job.there(f"INSERT INTO @events VALUES (0, {at})")
            assert given(job) == 1
    assert given(job) == 1
    until(lambda: reads_only_a_few_again(job))

    job.there("INSERT INTO @events VALUES (0, 5)")
    job.edit(steps=[READ | {"compare_every": "1s"}], limits={"rows": 10}).apply()
    assert until(lambda: given(job)) == 1


def test_ties_nulls_copies_and_dates_in_the_future_are_given_once(reading):
    job = reading(2, "timestamptz '2025-01-01'")
    for row in "3, '2025-01-01'", "3, '2025-01-01'", "4, NULL", "5, '2999-01-01'", "6, now()", "7, '2020-01-01'":
        job.there(f"INSERT INTO @events VALUES ({row})")
        assert given(job) == 1, row
    job.there("ALTER TABLE @events ADD note text")
    assert given(job) == 0
    job.there("UPDATE @events SET note = 'changed' WHERE id = 4")
    assert given(job) == 1


def test_a_failed_run_keeps_the_position(reading):
    job = reading(3)
    job.there("INSERT INTO @events VALUES (4, 4)")
    job.edit(steps=[READ, {"name": "halt", "type": "stop", "outcome": "failed"}]).apply().run("failed")
    assert given(job.edit(steps=[READ]).apply()) == 1


@pytest.mark.system
def test_a_login_that_cannot_see_other_sessions_does_not_pass_them(new_site, outside):
    outside.sql("CREATE ROLE blind LOGIN PASSWORD 'blind' IN ROLE pg_read_all_data")
    options = conninfo_to_dict(outside.database_url)
    url = f"postgresql://blind:blind@{options['host']}:{options['port']}/{options['dbname']}"
    site = new_site(connections={"shop": {"url": url}})
    site.start()
    job = site.flow(steps=[READ]).apply()
    outside.sql(job.fill(f"CREATE TABLE @events AS SELECT id, id * 2 AS at FROM generate_series(1, {LARGE}) id"))
    with psycopg.connect(outside.database_url) as slow:
        slow.execute("SELECT 1")
        assert [given(job), given(job), given(job)] == [LARGE, 0, 0]
        assert "pg_read_all_stats" in step(job.show(job.runs[0].id), "read").log[0]
        slow.execute(job.fill("INSERT INTO @events VALUES (0, 3)"))
    assert given(job) == 1
