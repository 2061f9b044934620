"""Jobs carry on from the released build's positions, and lose only the rights that it should not have left."""

from uuid import uuid4

import psycopg
import pytest

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

TABLES = """
CREATE TABLE people (id int PRIMARY KEY, visits int); INSERT INTO people VALUES (1, 0), (2, 0);
CREATE TABLE plain AS SELECT 1 AS id;
CREATE TABLE rates AS SELECT 2 AS rate;
CREATE FUNCTION rate() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN rate FROM rates; END'
"""
JOBS = """
name: copying
kind: job
steps:
  - {{name: read, type: refresh, connection: shop, table: {events}, cursor: id}}
  - {{name: log, type: write, input: read, connection: depot, table: {events}_log, mode: append}}
---
name: fetching
kind: job
steps:
  - {{name: file, type: fetch, url: "{url}"}}
  - {{name: keep, type: upsert, input: file, table: {prices}, key: id}}
---
name: tidying
kind: job
steps:
  - {{name: read, type: query, sql: "SELECT id FROM plain, rates"}}
  - {{name: keep, type: upsert, input: read, table: kept, key: id}}
  - {{name: share, type: upsert, input: read, table: shared, key: id}}
  - {{name: tidy, type: sql, sql: 'DELETE FROM kept WHERE id < 0; UPDATE people SET visits = visits + 1'}}
---
name: sharing
kind: job
steps:
  - {{name: rated, type: query, sql: SELECT rate()}}
  - {{name: tidy, type: sql, sql: UPDATE shared SET id = id}}
"""
RIGHTS = """
SELECT relname, right(pg_get_userbyid(grantee), 3), string_agg(privilege_type, ' ' ORDER BY privilege_type)
FROM pg_class, aclexplode(relacl) WHERE pg_get_userbyid(grantee) ~ '_(sql|dml)$' GROUP BY 1, 2 ORDER BY 1, 2
"""


def test_jobs_carry_on(released, outside):
    installation, events = released(**outside.settings), f"events_{uuid4().hex[:8]}"
    url, writer = outside.publish(f"/{events}.csv", "id\n1\n"), installation.fleet_sql("SELECT user")[0][0] + "_dml"
    outside.sql(f"CREATE TABLE {events} AS SELECT 1 AS id; CREATE TABLE {events}_log (id int)")
    installation.sql(f"{TABLES}; GRANT UPDATE ON people TO {writer}")

    def run(*names):
        for name in names:
            installation.cli("run", name, "--wait")

    installation.apply(JOBS.format(events=events, url=url, prices="prices"), "--enable")
    run("copying", "fetching", "tidying")
    installation.fleet_sql(f"GRANT INSERT, UPDATE, DELETE ON shared TO {writer}")
    installation.apply(JOBS.format(events=events, url=url, prices="new_prices"))
    with psycopg.connect(outside.database_url) as slow:
        slow.execute(f"INSERT INTO {events} VALUES (2)")
        outside.sql(f"INSERT INTO {events} VALUES (3)")
        run("copying", "fetching", "sharing")
    assert ("kept", "dml", "DELETE INSERT SELECT UPDATE") in installation.fleet_sql(RIGHTS)

    installation.upgrade()
    outside.sql(f"INSERT INTO {events} VALUES (4)")
    run("copying", "copying", "fetching", "tidying", "sharing")
    assert outside.sql(f"SELECT id FROM {events}_log ORDER BY id") == [(1,), (2,), (3,), (4,)]
    assert installation.fleet_sql("TABLE new_prices") == [(1,)]
    assert installation.sql("SELECT visits FROM people") == [(2,), (2,)]
    assert installation.fleet_sql(RIGHTS) == [
        ("people", "dml", "SELECT UPDATE"),
        ("rates", "sql", "SELECT"),
        ("shared", "dml", "DELETE INSERT SELECT UPDATE"),
    ]
