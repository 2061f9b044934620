"""A table that Rowmill created shows each reader no more than its sources do."""

import psycopg
import pytest

from registry.operations import control
from tests.fleet.ownership.tickets import Tickets
from tests.harness import until

pytestmark = pytest.mark.system


def test_each_reader_sees_the_target_rows_of_its_own_source_rows(app):
    tickets = Tickets(app, protected=True)
    tickets.pipe("@labels").run()
    tickets.enrichment("@chained", "@labels", "upper(echo)").run()
    tickets.enrichment("@joined", expression="upper(@labels.echo)").run()
    tickets.grant_to_readers("@joined")
    assert tickets.seen("@joined", app.ann) == [1, 2]
    tickets.grant_to_readers("@labels", "@chained")
    for table in "@labels", "@chained", "@joined":
        assert [tickets.seen(table, role) for role in (app.ann, app.bob, app.owner)] == [[1, 2], [3], [1, 2, 3]]

    tickets.sql("ALTER POLICY own ON @tickets USING (body = 'b')")
    assert tickets.seen("@chained", app.bob) == [2]
    plan = tickets.sql("SET enable_seqscan = off; EXPLAIN SELECT FROM @labels WHERE id = 2", app.bob)
    assert tickets.fill("@tickets_pkey") in str(plan)


def test_only_the_owner_reads_what_combines_rows(app):
    tickets = Tickets(app, protected=True)
    tickets.rollup("@counts").run()
    groups = {"kind": "group", "group_by": "tenant", "ready_when": {"signal": "true"}}
    tickets.enrichment("@sizes", expression="count(*)", trigger=groups).run()
    tickets.enrichment("@compared", expression="@sizes.loud + 1").run()
    tickets.sql("CREATE TABLE @plain AS SELECT 1 AS id; CREATE VIEW @recent AS TABLE @tickets")
    script = """
        CREATE OR REFRESH SOURCE VIEW some_tickets AS TABLE @recent;
        CREATE OR REFRESH TABLE @report KEY (id) AS SELECT * FROM some_tickets;
        CREATE OR REFRESH TABLE @unrelated KEY (id) AS TABLE @plain
    """
    tickets.flow("reports", sql=script).deploy()
    tickets.copying_job("copy", "@copy").apply().run()
    inserting = [
        {"name": "rows", "type": "read", "table": "@plain"},
        {"name": "keep", "type": "upsert", "input": "rows", "table": "@inserted", "key": "id"},
        {"name": "more", "type": "sql", "sql": "INSERT INTO @inserted SELECT id + 1 FROM @tickets"},
    ]
    tickets.flow("insert", steps=inserting).apply().run()

    tables = "@counts", "@sizes", "@compared", "@report", "@copy", "@inserted"
    tickets.grant_to_readers(*tables, "@unrelated")
    assert [tickets.seen(table, app.ann, "count(*)") for table in tables] == [[0]] * 6
    assert [tickets.seen(table, column="count(*)") for table in tables] == [[2], [2], [3], [3], [3], [4]]
    assert tickets.seen("@unrelated", app.ann) == [1]


def test_switching_it_on_and_off_later_is_followed_also_while_nothing_runs(app):
    tickets = Tickets(app)
    labels = tickets.pipe("@labels").run()
    tickets.rollup("@counts", "@labels", by="echo").run()
    tickets.copying_job("copy", "@copy").apply().run()
    control.disable(app.site.db, "test", labels.name)
    tables = "@labels", "@counts", "@copy"
    tickets.grant_to_readers(*tables)

    def counts():
        return [tickets.seen(table, app.bob, "count(*)")[0] for table in tables]

    assert counts() == [3, 3, 3]
    tickets.protect()
    until(lambda: counts() == [1, 0, 0], what=counts)
    tickets.sql("ALTER TABLE @tickets DISABLE ROW LEVEL SECURITY")
    until(lambda: counts() == [3, 3, 3], what=counts)


def test_the_policy_blocks_no_migration_of_the_source(app):
    tickets = Tickets(app, key="integer", protected=True)
    loud = tickets.enrichment("@loud").run()
    tickets.grant_to_readers("@loud")
    tickets.sql(f"ALTER TABLE @tickets ALTER id TYPE bigint; INSERT INTO @tickets VALUES (5e9, '{app.bob}', 'd')")
    loud.wait()
    assert tickets.seen("@loud", app.bob) == [3, 5_000_000_000]
    tickets.sql("DROP TABLE @tickets")
    with pytest.raises(psycopg.errors.UndefinedTable):
        tickets.seen("@loud", app.bob)


def test_a_policy_of_the_owners_on_a_target_can_only_narrow_it(app):
    tickets = Tickets(app, key='text COLLATE "C"', protected=True)
    tickets.enrichment("@loud").run()
    tickets.grant_to_readers("@loud")
    tickets.sql("CREATE POLICY later_ones ON @loud USING (id > '1')")
    until(lambda: tickets.seen("@loud", app.ann) == ["2"])


def test_a_target_that_rowmill_did_not_create_is_not_altered(app):
    tickets = Tickets(app, protected=True)
    tickets.sql("CREATE TABLE @loud (id bigint PRIMARY KEY); CREATE TABLE @report (id bigint PRIMARY KEY)")
    loud = tickets.enrichment("@loud")
    assert "does not inherit the row-level security" in str(loud.apply())
    loud.wait()
    tickets.flow("reports", sql="CREATE OR REFRESH TABLE @report KEY (id) AS TABLE @tickets").deploy(adopt=True)
    tickets.grant_to_readers("@loud", "@report")
    assert tickets.seen("@loud", app.bob) == tickets.seen("@report", app.bob) == [1, 2, 3]


def test_forced_policies_bind_the_owner_and_default_privileges_widen_nothing(own_app):
    app, tickets = own_app, Tickets(own_app)
    app.as_admin(f"ALTER ROLE {app.fleet} BYPASSRLS")
    app.as_admin(
        f"ALTER DEFAULT PRIVILEGES FOR ROLE {app.fleet} GRANT SELECT ON TABLES TO {app.ann}, {app.bob}, PUBLIC"
    )
    tickets.sql(f"GRANT SELECT ON @tickets TO {app.ann}")
    tickets.enrichment("@loud").run()
    tickets.flow("reports", sql="CREATE OR REFRESH TABLE @report KEY (id) AS TABLE @tickets").deploy()
    for table in "@loud", "@report":
        assert tickets.seen(table, app.ann) == [1, 2, 3]
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            tickets.seen(table, app.bob)

    tickets.protect()
    tickets.sql("ALTER TABLE @tickets FORCE ROW LEVEL SECURITY")
    until(lambda: tickets.seen("@loud") == [])
    tickets.sql(f"INSERT INTO @tickets VALUES (4, '{app.owner}', 'd')")
    until(lambda: tickets.seen("@loud") == [4])
