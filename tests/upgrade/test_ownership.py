"""The upgrade gives the tables that a release created to their sources' owner, and protects them as those are."""

import psycopg
import pytest

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

FOLLOWING = """
name: {name}
kind: enrich
source: {source}
target: {name}
trigger: {{kind: change}}
transform: {{type: sql, outputs: [{{column: loud, expression: upper(body)}}]}}
---
"""
OTHERS = """
name: counts
kind: aggregate
source: tickets
target: counts
trigger: {kind: change}
group_by: [tenant]
measures: [{name: n, function: count}]
on_source_delete: keep
---
name: reports
kind: sql
sql: |
  CREATE OR REFRESH TABLE report KEY (id) AS SELECT * FROM tickets;
  CREATE OR REFRESH TABLE constants KEY (id) AS SELECT 1 AS id
---
name: copying
kind: job
steps:
  - {name: rows, type: query, sql: SELECT * FROM tickets}
  - {name: keep, type: upsert, input: rows, table: copied, key: id}
"""
TRIGGERS = "SELECT oid, xmin FROM pg_trigger WHERE tgrelid = 'tickets'::regclass ORDER BY 1"


def test_the_owner_gets_the_tables_of_a_release_and_readers_see_only_their_rows(released):
    old = released()
    app = old.application
    old.sql(f"""
        CREATE TABLE tickets (id int PRIMARY KEY, tenant text, body text);
        INSERT INTO tickets VALUES (1, '{app.ann}', 'a'), (2, '{app.bob}', 'b');
        CREATE TABLE handmade (id int PRIMARY KEY);
        CREATE TABLE renamed (id int PRIMARY KEY, body text);
    """)
    sources = {"loud": "tickets", "handmade": "tickets", "deleted": "tickets", "held": "renamed"}
    old.apply("".join(FOLLOWING.format(name=name, source=each) for name, each in sources.items()) + OTHERS, "--enable")
    for name in *sources, "counts", "reports":
        old.cli("wait", name)
    old.cli("run", "copying", "--wait")
    old.cli("delete", "deleted", "--yes")
    (old.folder / "prices.csv").write_text("sku,price\na,1\n")
    old.cli("load", "prices.csv", "--table", "prices")
    old.stop()
    old.sql("""
        ALTER TABLE renamed RENAME TO elsewhere;
        ALTER TABLE tickets ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON tickets USING (tenant = current_user);
    """)
    triggers = old.sql(TRIGGERS)

    # This session has the released functions cached.
    with psycopg.connect(old.application_url, autocommit=True) as writer:
        writer.execute("INSERT INTO tickets VALUES (3, 'gone', 'c'); DELETE FROM tickets WHERE id = 3")
        old.upgrade()
        writer.execute("INSERT INTO tickets VALUES (4, 'gone', 'd'); DELETE FROM tickets WHERE id = 4")
    old.cli("wait", "counts")
    assert old.sql("SELECT n FROM counts ORDER BY tenant") == [(1,), (1,), (2,)]
    assert old.sql(TRIGGERS) == triggers

    old.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {app.ann}")
    seen = {"loud": 1, "handmade": 2, "counts": 0, "report": 0, "copied": 0, "constants": 1, "prices": 1}
    assert {table: app.sql(f"SELECT count(*) FROM {table}", app.ann)[0][0] for table in seen} == seen
    assert old.sql("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'") == [(app.owner,)]

    app.load(app.dump(), as_owner=False)
    empty = app.load(app.dump("--schema-only", "--schema", "public"))
    app.sql("INSERT INTO tickets VALUES (1, 'a', 'b'); INSERT INTO elsewhere VALUES (1, 'a')", database=empty)
