"""What the tables' owner could do before Rowmill came, it still can, and it gains none of the fleet's rights."""

import psycopg
import pytest

from registry.operations import migrating, removal
from tests.fleet.ownership.tickets import Tickets
from tests.harness import until
from tests.harness.applications import Application

pytestmark = pytest.mark.system

LEFTOVERS = """
SELECT proname FROM pg_proc WHERE proname ~ '^rowmill'
UNION ALL SELECT tgname FROM pg_trigger WHERE tgname ~ 'rowmill'
UNION ALL SELECT polname FROM pg_policy WHERE polname ~ 'rowmill'
UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ 'rowmill_'
UNION ALL SELECT relname FROM pg_class WHERE relname ~ 'rowmill_capture'
"""


def test_the_owner_dumps_the_database_right_after_migrate(servers, new_site):
    app = Application(servers.postgres, owns_database=False)
    app.as_admin(f"GRANT CREATE ON SCHEMA public TO {app.owner}")
    app.as_admin(f"ALTER DEFAULT PRIVILEGES FOR ROLE {app.fleet} GRANT ALL ON TABLES TO {app.owner}, PUBLIC")
    migrating.migrate(new_site(database_url=app.url(app.fleet)).db)
    assert "COPY rowmill.pipelines" in app.dump()
    for role, statement in (app.owner, "DELETE FROM rowmill.tokens"), (app.ann, "TABLE rowmill.answers"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            app.sql(statement, role)


@pytest.mark.parametrize("own_app", [{}, {"owns_database": False}], ids=["database", "tables"], indirect=True)
def test_the_owner_dumps_grants_and_alters_with_every_kind_of_pipeline_running(own_app):
    app, tickets = own_app, Tickets(own_app, protected=True)
    app.as_admin(f"ALTER ROLE {app.fleet} BYPASSRLS")
    app.as_admin(f"""
        CREATE TABLE events (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
        CREATE TABLE events_1 PARTITION OF events DEFAULT;
        ALTER TABLE events OWNER TO {app.owner}; ALTER TABLE events_1 OWNER TO {app.owner};
    """)
    labels = tickets.pipe("@labels").run()
    pipes = [labels, tickets.rollup("@counts").run(), tickets.enrichment("@loud", "events").run()]
    tickets.flow("report", sql="CREATE OR REFRESH TABLE @report KEY (id) AS TABLE @tickets").deploy()
    tickets.copying_job("copy", "@copy").apply().run()
    tickets.copying_job("slow", "@later", {"name": "pause", "type": "wait", "duration": "1h"}).apply().start()
    until(lambda: app.site.value("SELECT count(*) FROM rowmill.steps WHERE name = 'pause' AND state = 'running'"))
    (app.site.folder / "prices.csv").write_text("sku,price\na,1\n")
    app.site.cli("load", "prices.csv", "--table", "prices")

    dump = app.dump()
    assert "COPY rowmill.data_" in dump
    for copy in app.load(dump, as_owner=False), app.load(app.dump("--no-owner")):
        assert tickets.sql("SELECT count(*) FROM @labels", database=copy) == [(3,)]
        tickets.sql("DELETE FROM @tickets WHERE id = 1", database=copy)
        assert tickets.sql("SELECT count(*) > 0 FROM rowmill.changes", database=copy) == [(True,)]
    empty = app.load(app.dump("--schema-only", "--schema", "public"))
    tickets.sql(
        "INSERT INTO @tickets VALUES (1, 'x', 'y'); UPDATE @tickets SET body = 'z'; DELETE FROM @tickets;"
        " INSERT INTO events VALUES (1, 'x'); INSERT INTO @labels (id) VALUES (1); DELETE FROM @labels;"
        " TRUNCATE @tickets, events, @counts",
        database=empty,
    )

    app.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {app.ann}")
    assert (tickets.seen("@labels", app.ann), tickets.seen("prices", app.ann, "sku")) == ([1, 2], ["a"])
    for table in "@labels", "@counts", "@report", "@copy", "prices":
        tickets.sql(f"ALTER TABLE {table} ADD note text")
        assert tickets.seen(table, column="note")
    tickets.sql("INSERT INTO @tickets VALUES (4, 'x', 'd'); INSERT INTO events VALUES (1, 'e')")
    for pipe in pipes:
        pipe.wait()
    assert (tickets.seen("@labels"), tickets.seen("@loud")) == ([1, 2, 3, 4], [1])

    app.site.stop(*app.site.processes)
    for (name,) in app.site.sql("SELECT name FROM rowmill.pipelines"):
        removal.delete(app.site.db, "test", name)
    assert app.sql(LEFTOVERS) == []
    removal.uninstall(app.site.db, "test")
    assert (tickets.seen("@labels"), tickets.seen("@labels", app.ann)) == ([1, 2, 3, 4], [])


def test_an_owner_that_cannot_read_every_source_cannot_read_rowmills_tables(own_app):
    app, tickets = own_app, Tickets(own_app)
    assert app.sql("SELECT count(*) FROM rowmill.answers") == [(0,)]
    app.as_admin(tickets.fill(f"ALTER TABLE @tickets OWNER TO {app.bob}; GRANT {app.bob} TO {app.fleet}"))
    tickets.pipe("@labels").run()
    assert tickets.seen("@labels", app.bob) == [1, 2, 3]
    for table in "rowmill.answers", "@labels":
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            tickets.sql(f"TABLE {table}")


def test_a_capture_function_has_only_the_owners_rights_and_serves_only_its_own_table(app):
    tickets = Tickets(app)
    counts = tickets.rollup("@counts").run()
    ((function, name, owner),) = tickets.sql(
        "SELECT f.oid::regproc::text, proname, proowner::regrole::text FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid"
        " WHERE tgrelid = '@tickets'::regclass AND tgname ~ '_row$'"
    )
    assert owner == app.owner
    with pytest.raises(psycopg.errors.WithCheckOptionViolation):
        app.sql(f"INSERT INTO rowmill.{name} (pipeline_id) VALUES (0)")
    app.sql(
        "CREATE TEMP TABLE mine (tenant text);"
        f" CREATE TRIGGER borrowed AFTER INSERT ON mine FOR EACH ROW EXECUTE FUNCTION {function}();"
        " INSERT INTO mine VALUES ('forged')",
        app.ann,
    )
    counts.wait()
    assert tickets.seen("@counts", column="tenant") == [app.ann, app.bob]


def test_rows_written_while_capture_had_lost_its_grant_are_found(app):
    tickets = Tickets(app)
    loud = tickets.enrichment("@loud").run()
    pipeline_id = app.site.value("SELECT id FROM rowmill.pipelines WHERE name = %s", loud.name)
    app.as_admin(
        f"REVOKE INSERT ON rowmill.rowmill_capture_{pipeline_id}_0_statement FROM {app.owner};"
        f" INSERT INTO {tickets.source} VALUES (4, 'x', 'd')"
    )
    loud.wait()
    assert tickets.seen("@loud") == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["pipe", "enrichment", "sql"])
def test_the_owners_trigger_on_a_target_never_runs_as_the_fleet(app, kind):
    tickets = Tickets(app)
    if kind == "sql":
        flow = tickets.flow("report", sql="CREATE OR REFRESH TABLE @target KEY (id) AS TABLE @tickets")
        flow.deploy()
    else:
        pipe = getattr(tickets, kind)("@target").run()
    tickets.sql("""
        CREATE TABLE @writers (name text);
        CREATE FUNCTION @note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO @writers VALUES (current_user); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON @target FOR EACH ROW EXECUTE FUNCTION @note();
        INSERT INTO @tickets VALUES (4, 'x', 'd');
    """)
    fix = tickets.fill("ALTER FUNCTION @note() SECURITY DEFINER")
    if kind == "sql":
        assert fix in flow.run("failed").message
    else:
        until(lambda: fix in str(pipe.status), what=lambda: pipe.status)

    app.sql(fix)
    if kind == "sql":
        flow.run()
    assert until(lambda: tickets.seen("@writers", column="name")) == [app.owner]
