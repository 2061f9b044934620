"""What users' SQL may read and write, under a fleet that has only the documented roles."""

import re
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from registry.db.database import Database
from registry.errors import RowmillError
from registry.kinds.drafts import draft_from
from registry.operations import diffing, drafting, migrating, removal, versions
from registry.settings.model import Settings
from tests.harness import Site

FLEET = "rights_fleet"
SHOP = """
CREATE TABLE @people (id int PRIMARY KEY, name text, tenant text DEFAULT 'none');
INSERT INTO @people VALUES (1, 'Ann', 'a'), (2, 'Bob', 'b');
ALTER TABLE @people OWNER TO rights_owner
"""
POLICY = """;
ALTER TABLE @people ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON @people USING (tenant = 'a')
"""
READ = {"name": "people", "type": "read", "table": "@people"}
KEEP = {"name": "keep", "type": "upsert", "input": "people", "table": "@kept", "key": "id"}
COPY = "CREATE OR REFRESH TABLE @copy AS SELECT id, name FROM @people GROUP BY id"


def change(sql):
    return {"name": "change", "type": "sql", "sql": sql}


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    url = servers.postgres.fresh_database("rights")
    grants = re.search(r"```sql\n(CREATE ROLE rowmill_fleet.*?)```", Path("docs/deployment.md").read_text(), re.DOTALL)[
        1
    ]
    for theirs, ours in ("rowmill_fleet", FLEET), ("app_owner", "rights_owner"), ("DATABASE app", "DATABASE rights"):
        grants = grants.replace(theirs, ours)
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE rights_owner; GRANT CREATE ON SCHEMA public TO rights_owner; {grants}")
        fleet_url = make_conninfo(url, user=FLEET, password="choose-one")
        with Database(Settings(database_url=fleet_url)) as db:
            migrating.migrate(db)
            migrating.make_roles(db)
        with Site(servers, tmp_path_factory.mktemp("rights"), database_url=fleet_url) as made:
            made.admin = admin
            made.start()
            yield made
            assert made.crashes() == []


@pytest.fixture
def bypassing(site):
    site.admin.execute(f"ALTER ROLE {FLEET} BYPASSRLS")
    yield
    site.admin.execute(f"ALTER ROLE {FLEET} NOBYPASSRLS")


def catalog(site):
    """Any GRANT that commits, even one that is revoked again, gives a row a new xmin."""
    return site.sql(
        "SELECT relname, xmin::text FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname ~ 'people$'"
        " UNION ALL SELECT nspname, nspacl::text FROM pg_namespace WHERE nspname !~ '^pg_' ORDER BY 1"
    )


def rights(flow, table):
    statement = "SELECT privilege_type FROM pg_class, aclexplode(relacl) WHERE oid = %s::regclass"
    return flow.sql(f"{statement} AND pg_get_userbyid(grantee) ~ '_(sql|dml)$'", flow.fill(table))


def test_looking_and_reading_leave_the_catalog_as_it_was(site):
    flow = site.flow(SHOP, sql=COPY)
    before, drafts = catalog(site), [draft_from(flow.written)]
    versions.save(site.db, "test", drafts)
    assert len(drafting.sample(site.db, flow.name)[0].rows) == 2
    assert drafting.outline(site.db, flow.written).problems == []
    diffing.diff(site.db, drafts)
    flow.run(dry_run=True)
    assert catalog(site) == before

    flow.deploy()
    delete = change("DELETE FROM @kept k USING @people p WHERE p.id = k.id")
    flow.beside("job", steps=[READ, KEEP, delete]).apply().run()
    assert (flow.rows("@copy"), flow.rows("@kept")) == ([(1, "Ann"), (2, "Bob")], [])
    assert {name for name, _ in set(catalog(site)) - set(before)} <= {"rowmill"}


def test_a_job_writes_only_the_tables_that_it_declares(site):
    owner = site.flow(SHOP, steps=[READ, KEEP, change("DELETE FROM @kept WHERE ctid = '(0,1)'")]).apply()
    owner.run()
    other = owner.beside("other", steps=[change("DELETE FROM @kept")]).apply()
    assert "permission denied for" in other.run("failed").message
    assert "permission denied for" in owner.edit(steps=[change("DELETE FROM @kept")]).apply().run("failed").message
    removal.delete(site.db, "test", owner.name)
    assert (len(owner.rows("@kept")), rights(owner, "@kept"), rights(owner, "@people")) == (1, [], [])


@pytest.mark.parametrize(
    ("statement", "tenants"),
    [
        ("UPDATE @people SET tenant = DEFAULT WHERE id = 1", ["none", "b"]),
        (
            "UPDATE @people SET tenant = q.name FROM (SELECT id, name FROM @people GROUP BY id) q WHERE q.id = 1",
            ["Ann"] * 2,
        ),
        (
            "MERGE INTO @people p USING (SELECT 2 AS id) q ON p.id = q.id WHEN MATCHED THEN UPDATE SET tenant = 'm'",
            ["a", "m"],
        ),
    ],
)
def test_a_grant_that_an_operator_made_serves_every_statement_and_stays(site, statement, tenants):
    job = site.flow(f"{SHOP}; GRANT UPDATE ON @people TO {FLEET}_dml", steps=[change(statement)])
    job.apply().run()
    assert ([row[2] for row in job.rows("@people")], rights(job, "@people")) == (tenants, [("UPDATE",)])


def test_a_function_reads_the_tables_that_the_pipeline_names_and_no_others(site):
    function = "; CREATE FUNCTION @total() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM @people; END'"
    flow = site.flow(SHOP + function, sql="CREATE OR REFRESH TABLE @n AS SELECT @total() AS n FROM @people LIMIT 1")
    flow.deploy()
    assert (flow.rows("@n"), rights(flow, "@people")) == ([(2,)], [])
    run = flow.edit(sql="CREATE OR REFRESH TABLE @n AS SELECT @total() AS n").deploy("failed")
    assert f'its owner can GRANT that TO "{FLEET}_sql"' in run.message


@pytest.mark.parametrize(
    "select",
    ["SELECT rolpassword FROM pg_authid", "SELECT rowmill.as_sql('SELECT 1')", "SELECT * FROM @people FOR UPDATE"],
)
def test_a_select_gains_none_of_a_superuser_fleets_other_rights(fleet, select):
    flow = fleet.flow("CREATE TABLE @people (id int)", sql=f"CREATE OR REFRESH TABLE @t AS {select}")
    with pytest.raises(RowmillError, match="permission denied"):
        flow.apply()


@pytest.mark.usefixtures("bypassing")
def test_a_fleet_that_bypasses_policies_reads_and_writes_every_row(site):
    flow = site.flow(SHOP + POLICY, sql=COPY)
    flow.deploy()
    assert len(flow.rows("@copy")) == len(drafting.sample(site.db, flow.name)[0].rows) == 2

    job = flow.beside("job", steps=[READ, KEEP]).apply()
    job.run()
    job.sql("ALTER TABLE @kept ENABLE ROW LEVEL SECURITY")
    statements = """UPDATE @kept SET name = (SELECT count(*) FROM @people);
        MERGE INTO @kept k USING @people p ON p.id = k.id WHEN MATCHED THEN UPDATE SET name = k.name || p.name"""
    job.edit(steps=[READ, KEEP, change(statements)]).apply().run()
    assert job.rows("@kept") == [(1, "2Ann", "a"), (2, "2Bob", "b")]
    assert job.value("SELECT relrowsecurity FROM pg_class WHERE oid = '@kept'::regclass")


@pytest.mark.parametrize(
    ("view", "role"),
    [("", FLEET), ("CREATE VIEW @v WITH (security_invoker) AS TABLE @people", f"{FLEET}_sql")],
)
def test_policies_that_would_hide_rows_are_refused_with_the_statement_to_run(site, view, role):
    table = "@v" if view else "@people"
    flow = site.flow(f"{SHOP}{POLICY}; {view}", sql=f"CREATE OR REFRESH TABLE @copy AS SELECT * FROM {table}")
    with pytest.raises(RowmillError, match=f"ALTER ROLE {role} BYPASSRLS;"):
        flow.apply()
    job = flow.beside("job", steps=[READ | {"table": table}]).apply()
    assert f"ALTER ROLE {role} BYPASSRLS;" in job.run("failed").message


def test_the_applications_grant_succeeds_while_a_statement_needs_a_right_on_the_table(site):
    merge = """MERGE INTO @people p USING (SELECT 1 AS id, pg_sleep(seconds) FROM @pause) q ON p.id = q.id
        WHEN MATCHED THEN UPDATE SET name = name || '!'"""
    pause = "CREATE TABLE @pause AS SELECT 60 AS seconds"
    job = site.flow(f"{SHOP}; {pause}; GRANT UPDATE ON @people TO {FLEET}_dml", steps=[change(merge)]).apply()
    run_id = job.start()
    job.await_statement("PgSleep")
    site.admin.execute(job.fill("UPDATE @pause SET seconds = 0; GRANT SELECT ON @people TO pg_monitor"))
    job.ended(run_id)
    assert (job.rows("@people")[0][1], rights(job, "@people")) == ("Ann!", [("UPDATE",)])
