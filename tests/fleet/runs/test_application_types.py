"""The tables of SQL pipelines and jobs do not keep the application from dropping its types."""

import pytest

from tests.harness import step

ALERTS = """
CREATE TYPE @level AS ENUM ('low', 'medium', 'high');
CREATE DOMAIN @code AS varchar(5);
CREATE TYPE @place AS (x int, y int);
CREATE COLLATION @sorting FROM "C";
CREATE TABLE @alerts (level @level PRIMARY KEY, seen @level[], code @code, place @place, name text COLLATE @sorting);
INSERT INTO @alerts VALUES ('low', '{low}', 'a', '(1,2)', 'a'), ('high', '{low,high}', 'b', '(3,4)', 'b')
"""
MIGRATION = """
CREATE TYPE @level_new AS ENUM ('low', 'high', 'critical');
ALTER TABLE @alerts ALTER level TYPE @level_new USING level::text::@level_new,
    ALTER seen TYPE @level_new[] USING seen::text::@level_new[], ALTER code TYPE varchar(9),
    ALTER place TYPE text, ALTER name TYPE text COLLATE "default";
DROP TYPE @level, @place; DROP DOMAIN @code; DROP COLLATION @sorting; ALTER TYPE @level_new RENAME TO @level;
INSERT INTO @alerts VALUES ('critical', '{}', 'too long', NULL, 'c')
"""
AS_TEXT = "SELECT level::text, seen::text, code::text, place::text, name FROM {} ORDER BY 1"


@pytest.mark.parametrize(
    "destination",
    [
        {"mode": "overwrite", "key": "level"},
        {"mode": "overwrite", "where": "level >= 'low'"},
        {"mode": "merge", "on": "target.level = source.level"},
        {"mode": "replace_partitions", "partition_by": "level"},
    ],
    ids=lambda destination: list(destination)[1],
)
def test_a_sql_pipeline_follows_replaced_types(fleet, destination):
    stages = [{"name": "result", "sql": "SELECT * FROM alerts"}]
    flow = fleet.flow(ALERTS, sources={"alerts": "@alerts"}, stages=stages, destination={"table": "@out"} | destination)
    flow.deploy()
    flow.sql(MIGRATION)
    flow.run()
    assert flow.sql(AS_TEXT.format("@out")) == flow.sql(AS_TEXT.format("@alerts"))


def test_the_rows_between_a_jobs_steps_keep_their_types_without_depending_on_them(fleet):
    steps = [
        {"name": "alerts", "type": "read", "table": "@alerts"},
        {"name": "worst", "type": "query", "input": "alerts", "sql": "SELECT max(level) AS level FROM data"},
        {"name": "keep", "type": "upsert", "input": "worst", "table": "@worst", "key": "level"},
    ]
    flow = fleet.flow(ALERTS, steps=steps).apply()
    flow.run()
    assert flow.rows("@worst") == [("high",)]

    # The query step remembers its rows for the next run.
    flow.sql(MIGRATION)
    flow.run()
    assert flow.rows("@worst") == [("critical",), ("high",)]


def test_a_query_step_runs_again_when_a_function_that_it_calls_is_replaced(fleet):
    function = "CREATE OR REPLACE FUNCTION @rate() RETURNS int IMMUTABLE RETURN {}"
    steps = [
        {"name": "rate", "type": "query", "sql": "SELECT @rate() AS rate"},
        {"name": "keep", "type": "upsert", "input": "rate", "table": "@rates", "key": "rate"},
    ]
    flow = fleet.flow(function.format(1), steps=steps).apply()
    flow.run()
    assert step(flow.run(), "rate").figures["reused"]

    flow.sql(function.format(2))
    flow.run()
    assert flow.rows("@rates") == [(1,), (2,)]
