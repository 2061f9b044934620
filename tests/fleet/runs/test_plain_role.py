"""Files and checked SQL pipelines work for a fleet whose role is no superuser."""

from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from registry.operations import migrating
from tests.harness import Site

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    name = f"plain_{uuid4().hex[:8]}"
    url = servers.postgres.fresh_database(name)
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'; CREATE ROLE {name}_sql; CREATE ROLE {name}_dml")
        admin.execute(f"GRANT {name}_sql, {name}_dml TO {name}")
        admin.execute(f"GRANT CREATE ON DATABASE {name} TO {name}; GRANT ALL ON SCHEMA public TO {name}")
    fleet_url = make_conninfo(url, user=name, password="secret")
    with Site(servers, tmp_path_factory.mktemp("plain"), database_url=fleet_url) as site:
        migrating.migrate(site.db)
        site.start()
        yield site


def test_a_file_is_loaded_exported_and_merged_back(site, tmp_path):
    (tmp_path / "in.csv").write_text("id,note\n1,'-' means none\n2,-1.3%\n")
    site.cli("load", tmp_path / "in.csv", "--table", "notes")
    site.cli("export", "notes", tmp_path / "out.csv")
    site.cli("load", tmp_path / "out.csv", "--table", "notes", "--mode", "merge")
    assert site.sql("TABLE notes ORDER BY id") == [(1, "'-' means none"), (2, "-1.3%")]


def test_new_tables_in_a_private_schema_are_checked_and_read_by_later_ones(site):
    flow = site.flow(
        "CREATE SCHEMA mart; CREATE TABLE @orders AS SELECT 1 AS id, 10 AS amount",
        sql="CREATE OR REFRESH TABLE mart.copy KEY (id) AS SELECT * FROM @orders;"
        "CREATE OR REFRESH TABLE mart.total AS SELECT sum(amount) AS total FROM mart.copy",
        validate={"mart.total": {"ranges": {"total": {"min": 0}}}},
    )
    flow.deploy()
    flow.sql("INSERT INTO @orders VALUES (2, -50)")
    assert "total is below 0 in 1 row" in flow.run("failed").message
    assert flow.sql("TABLE mart.total") == [(10,)]
