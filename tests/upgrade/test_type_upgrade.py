"""Tables that a release made no longer depend on the application's types, and its plans are checked again."""

from uuid import uuid4

import pytest

from tests.harness import until

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

SCHEMA = """
CREATE TYPE level AS ENUM ('low', 'medium', 'high');
CREATE DOMAIN code AS varchar(5);
CREATE TABLE alerts (id code PRIMARY KEY, level level NOT NULL, body text, note text);
INSERT INTO alerts VALUES ('a', 'low', 'one'), ('b', 'medium', 'two'), ('c', 'low', 'three');
CREATE FUNCTION is_wanted(text) RETURNS boolean STABLE RETURN true
"""
PIPELINES = """
name: judged
kind: enrich
source: alerts
target: judged
trigger: change
transform: {model: sim/MODEL-judged, prompt: "{{body}}", outputs: [{column: verdict, type: level}]}
---
name: by_level
kind: aggregate
source: alerts
target: by_level
trigger: change
on_source_delete: keep
group_by: [level]
measures: [{name: n, function: count}]
---
name: serious
kind: enrich
source: alerts
target: serious
trigger: change
transform: {type: sql, outputs: [{column: is_serious, expression: "judged.verdict > 'low'"}]}
---
name: unchecked
kind: enrich
source: alerts
target: unchecked
trigger: change
filter: (body).is_wanted
transform: {type: sql, outputs: [{column: size, expression: length(body)}]}
---
name: report
kind: sql
sql: CREATE OR REFRESH TABLE report KEY (id) AS SELECT id, level FROM alerts
---
name: remembering
kind: job
steps:
  - {name: alerts, type: read, table: alerts}
  - {name: worst, type: query, input: alerts, sql: SELECT max(level) AS level FROM data}
"""
SKIPPING = """
name: {name}
kind: enrich
source: alerts
target: {name}
trigger: change
transform: {{model: sim/{model}-skipping, prompt: "{prompt}", outputs: [{{column: echo}}]}}
"""
MIGRATION = """
ALTER TYPE level RENAME TO level_old;
CREATE TYPE level AS ENUM ('low', 'medium', 'high');
ALTER TABLE alerts ALTER level TYPE level USING level::text::level, ALTER id TYPE varchar(20);
DROP TYPE level_old;
DROP DOMAIN code
"""


def test_the_applications_types_can_be_dropped_after_the_upgrade(released):
    site, model = released(), uuid4().hex[:8]
    site.sql(SCHEMA)
    site.apply(PIPELINES.replace("MODEL", model), "--enable")
    for name in "skipping", "edited":
        site.apply(SKIPPING.format(name=name, model=model, prompt="{{body}}"))
        site.cli("enable", name, "--from-now", "--yes")
    # The released build forgets the digests of skipped rows at this edit.
    site.apply(SKIPPING.format(name="edited", model=model, prompt="{{body}} {{id}}"))
    site.cli("run", "remembering", "--wait")
    site.cli("wait", "by_level")
    site.sql("DELETE FROM alerts WHERE id = 'c'")
    following = ("judged", "by_level", "serious", "skipping", "edited")
    for name in (*following, "unchecked", "report"):
        site.cli("wait", name)
    serious = site.fleet_sql("SELECT id::text, is_serious FROM serious ORDER BY 1")
    calls = site.sim.stats(f"{model}-judged")["requests"]
    asked_since = site.fleet_sql("SELECT name, question_since FROM rowmill.pipelines ORDER BY 1")

    site.upgrade()
    # The migration holds it for a reason of its own, until the fleet has checked its plan.
    until(lambda: "may not call is_wanted()" in (site.json("status", "unchecked")["reason"] or ""))
    assert site.fleet_sql("SELECT count(*) FROM unchecked") == [(2,)]
    site.sql("ALTER FUNCTION is_wanted IMMUTABLE")
    until(lambda: site.json("status", "unchecked")["status"] == "running")
    for name in following:
        site.cli("wait", name)

    site.sql(MIGRATION)
    site.sql("UPDATE alerts SET note = 'unrelated'")
    for name in following:
        site.cli("wait", name)
    assert site.fleet_sql("SELECT name, question_since FROM rowmill.pipelines ORDER BY 1") == asked_since
    assert site.fleet_sql("SELECT id, is_serious FROM serious ORDER BY 1") == serious
    assert site.fleet_sql("SELECT level, n FROM by_level ORDER BY 1") == [("low", 2), ("medium", 1)]
    assert site.sim.stats(f"{model}-judged")["requests"] == calls
    assert site.sim.stats(f"{model}-skipping")["requests"] == 0

    site.sql("INSERT INTO alerts VALUES ('longer than five', 'high', 'four')")
    for name in following:
        site.cli("wait", name)
    site.cli("run", "report", "--wait")
    site.cli("run", "remembering", "--wait")
    for table in "judged", "serious", "skipping", "report":
        assert site.fleet_sql(f"SELECT count(*) FROM {table} WHERE id = 'longer than five'") == [(1,)]
