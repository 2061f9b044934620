"""The fleet behind PgBouncer in transaction mode, under a role with only the rights that the manual grants."""

import json
import re
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from rowmill import Client
from rowmill.launch.embedded.accounts import account_for, run_as
from tests.harness import models, until
from tests.harness.sites import free_ports
from tests.harness.topics import topic_pipe
from tests.system.programs import ROOT, debian, is_listening, running

pytestmark = pytest.mark.system

ROLE, PASSWORD = "rowmill_fleet", "choose-one"
# There are fewer server connections than clients, and each is wiped after every transaction. So whatever relied on
# its session would fail every time, and not by chance.
_CONFIGURATION = """\
[databases]
app = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder}/users.txt
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
server_reset_query = DISCARD ALL
server_reset_query_always = 1
"""


@pytest.fixture
def application(own_servers):
    """A session of the tables' owner, which reaches PostgreSQL directly and has no right on the schema rowmill."""
    (grants,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
    with psycopg.connect(own_servers.postgres.fresh_database("app"), autocommit=True) as connection:
        connection.execute("CREATE ROLE app_owner; CREATE TABLE tickets (id bigint PRIMARY KEY, body text)")
        connection.execute("ALTER TABLE tickets OWNER TO app_owner")
        connection.execute(grants)
        connection.execute("SET ROLE app_owner")
        yield connection


@pytest.fixture
def pooled_url(own_servers, application, tmp_path):
    (port,) = free_ports(1)
    # PgBouncer refuses to run as root, and pytest's folders are closed to anyone else.
    with tempfile.TemporaryDirectory() as name:
        folder, log = Path(name), tmp_path / "pgbouncer.log"
        server_port = urlsplit(own_servers.postgres.url).port
        (folder / "pgbouncer.ini").write_text(_CONFIGURATION.format(server_port=server_port, port=port, folder=folder))
        (folder / "users.txt").write_text(f'"{ROLE}" "{PASSWORD}"\n')
        if account := account_for(folder):
            account.take_ownership(folder)
        with running([debian("pgbouncer"), folder / "pgbouncer.ini"], {}, log, **run_as(account)):
            until(lambda: is_listening(port), 30, log.read_text)
            yield f"postgresql://{ROLE}:{PASSWORD}@127.0.0.1:{port}/app"


def test_its_read_only_sessions_are_replaced(own_servers, pooled_url, new_site):
    site = new_site(servers=own_servers, database_url=pooled_url)
    site.cli("migrate")
    site.start()
    pipe = site.pipe(1).run()
    with psycopg.connect(own_servers.postgres.url, autocommit=True) as admin:
        admin.execute("ALTER DATABASE app SET default_transaction_read_only = on")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'app'")
        until(lambda: site.log.read_text().count("PostgreSQL is read-only") >= 1)
        admin.execute("ALTER DATABASE app RESET default_transaction_read_only")

    with psycopg.connect(own_servers.postgres.url, dbname="app") as direct:
        direct.execute(pipe.fill("INSERT INTO {source} (id, body) VALUES (2, 'after')"))
    until(lambda: len(pipe.written) == 2)
    until(lambda: not any(member.trouble for member in site.members()))


def test_embeddings_are_written_searched_and_switched_through_it(own_servers, pooled_url, new_site):
    site = new_site(servers=own_servers, database_url=pooled_url)
    site.cli("migrate")
    site.start()
    pipe = site.embeddings(50).run()
    pipe.edit(transform={"dimensions": 32}).run().assert_exact()
    assert pipe.search("Row 7")[0].key == 7


@pytest.mark.timeout(900)
def test_subprocesses_load_students_and_models_through_it(own_servers, pooled_url, new_site):
    site = new_site(servers=own_servers, database_url=pooled_url)
    site.cli("migrate")
    site.start()
    distilled = topic_pipe(site, 3000).run()
    distilled.assert_within_tolerance()
    assert distilled.by_student

    models.store(site.db, "late", models.threshold_files(2998.5, "id"))
    predicting = site.pipe(columns=None, source=distilled.source)
    predicting.declaration["transform"] = {"type": "predict", "model": "late", "outputs": [{"column": "is_late"}]}
    assert predicting.run().sql("SELECT id FROM {target} WHERE is_late ORDER BY id") == [(2999,), (3000,)]


def test_the_fleet_and_the_commands_work_through_it(own_servers, application, pooled_url, new_site):
    def assert_exact():
        site.cli("wait", pipe.name, "--timeout", 90)
        assert pipe.written == dict(application.execute("SELECT id, body FROM tickets WHERE body <> 'refused'"))

    site = new_site(servers=own_servers, database_url=pooled_url)
    site.cli("migrate")
    processes = site.start(workers=2)
    pipe = site.pipe(columns=None, source="tickets")
    pipe.behave({"contains": "refused", "fault": "refusal"})
    (site.folder / "echo.json").write_text(json.dumps(pipe.declaration))
    application.execute("INSERT INTO tickets SELECT id, 'row ' || id FROM generate_series(1, 1000) id")

    site.cli("apply", "echo.json", "--enable")
    assert_exact()

    application.execute("INSERT INTO tickets VALUES (1001, 'new'), (1002, 'refused')")
    application.execute("UPDATE tickets SET body = 'edited ' || id WHERE id <= 20; DELETE FROM tickets WHERE id = 21")
    assert_exact()
    assert len(site.json("dlq", "list", pipe.name)) == 1

    pipe.behave()
    assert site.json("dlq", "requeue", pipe.name, "--all")["requeued"] == 1
    site.cli("backfill", "start", pipe.name, "--all", "--wait", "--timeout", 90)
    site.cli("wait", pipe.name, "--timeout", 90)
    assert pipe.written[1002] == "refused"
    status = site.json("status", pipe.name)
    assert (status["status"], status["dead_letters"], status["spend_today"]["calls"]) == ("running", 0, 1023)
    assert {finding["level"] for finding in site.json("doctor")} == {"ok"}
    with Client(site.serve(), site.token()) as client:
        assert client.rows(pipe.name)[0].target == {"echo": "refused"}
        assert client.estimate(pipe.name).calls == 0

    report = site.flow(trigger="change", sql="CREATE OR REFRESH TABLE @n AS SELECT count(*) FROM tickets")
    report.deploy()
    read = {"name": "read", "type": "read", "table": "@n"}
    keep = {"name": "keep", "type": "upsert", "input": "read", "table": "@kept", "key": "count"}
    report.beside(
        "job", steps=[read, keep, {"name": "bump", "type": "sql", "sql": "UPDATE @kept SET count = -count"}]
    ).apply().run()
    assert report.rows("@kept") == [(-1001,)]

    site.stop(*processes)
    site.cli("uninstall", "--yes")
    assert application.execute("SELECT to_regnamespace('rowmill')").fetchone() == (None,)


def test_a_run_gives_way_to_the_owners_ddl(own_servers, application, pooled_url, new_site):
    site = new_site(servers=own_servers, database_url=pooled_url)
    site.cli("migrate")
    site.start()
    application.execute("INSERT INTO tickets VALUES (1, 'slow')")
    flow = site.flow(sql="CREATE OR REFRESH TABLE @n AS SELECT id, pg_sleep(length(body) * 100)::text FROM tickets")
    flow.apply().await_statement("PgSleep")
    application.execute("SET lock_timeout = '5s'; ALTER TABLE tickets ADD note text; UPDATE tickets SET body = ''")
    flow.ended(flow.runs[0].id)
    assert flow.rows("@n") == [(1, "")]
