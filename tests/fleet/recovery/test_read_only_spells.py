"""PostgreSQL is read-only for a while, or closes idle sessions. The fleet says so, blames nothing, and carries on."""

import httpx
import psycopg
import pytest

from registry.operations import status
from tests.harness import until
from tests.harness.replicas import MovableAddress, PostgresPair, read_only
from tests.harness.sites import NOT_DURABLE


def end_sessions(site, condition="true"):
    with psycopg.connect(site.servers.postgres.url, autocommit=True) as connection:
        statement = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s AND "
        connection.execute(statement + condition, [site.url.rpartition("/")[2]])


def troubles(site):
    return site.log.read_text().count("PostgreSQL is read-only")


def assert_checks_fail(site):
    for role in "worker", "beat":
        site.cli("health", role, code=1)
    assert httpx.get(f"{site.address}/readyz").json()["postgresql"] == "failing"
    findings = site.json("doctor", code=1)
    assert any("PostgreSQL is read-only" in each["message"] for each in findings if each["level"] == "error")


def assert_checks_pass(site):
    until(lambda: [member.trouble for member in site.members() if member.alive] in ([None] * 2, [None] * 3))
    assert httpx.get(f"{site.address}/readyz").status_code == 200


@pytest.mark.system
def test_sessions_that_were_opened_during_a_read_only_spell_are_replaced(new_site):
    site = new_site(lease_seconds=2)
    site.start()
    pipe = site.pipe(1).run()
    name = site.url.rpartition("/")[2]
    with psycopg.connect(site.servers.postgres.url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        end_sessions(site)
        until(lambda: site.log.read_text().count("read-only") >= 2)
        during = status.status(site.db, pipe.name)
        admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")

    pipe.insert(1)
    pipe.wait(30).assert_exact()
    assert during.status == "not_running"
    assert "PostgreSQL is read-only" in during.reason


@pytest.mark.system
def test_a_read_only_spell_longer_than_a_lease_costs_no_call_pause_or_run(own_servers, new_site):
    site = new_site(servers=own_servers, lease_seconds=4)
    site.start()
    site.serve()
    token = {"authorization": f"Bearer {site.token()}"}
    pipe = site.pipe(3)
    pipe.behave({"fault": "hold"})
    pipe.apply()
    formula = site.pipe(3, transform={"type": "sql", "model": None, "prompt": None})
    formula.edit(transform={"outputs": [{"column": "echo", "expression": "body"}]}).run()
    naps = [{"name": f"nap{n}", "type": "query", "sql": "SELECT 1 AS n FROM pg_sleep(0.3)"} for n in range(10)]
    job = site.flow(steps=naps).apply()
    until(lambda: pipe.stats["held"] == 3)
    job.start()
    until(lambda: job.runs[0].state == "running")
    formula.insert(3)

    with read_only(own_servers.postgres):
        pipe.behave()
        newcomer = site.worker()
        until(lambda: not site.value("SELECT count(*) FROM rowmill.leases WHERE expires_at > now()"))
        assert_checks_fail(site)
        assert httpx.get(f"{site.address}/api/v1/pipelines", headers=token).status_code == 200
        assert "PostgreSQL is read-only" in site.cli("disable", pipe.name, code=1).stderr
        until(lambda: f'"pid": {newcomer.pid}, "event": "trouble began"' in site.log.read_text())

    for each in pipe, formula:
        each.wait().assert_exact()
        assert each.status.schedule.last_error is None
    assert pipe.calls == pipe.status.spend_today.calls == 3
    assert until(lambda: job.runs[0].finished_at and job.runs[0].state) == "succeeded"
    assert site.value("SELECT sum(crashes) FROM rowmill.runs") == 0
    site.await_heartbeats(newcomer)
    assert_checks_pass(site)


@pytest.mark.system
def test_the_address_names_a_standby_for_a_while(own_servers, new_site):
    with PostgresPair(own_servers.postgres, NOT_DURABLE) as pair, MovableAddress(pair.primary) as address:
        site = new_site(servers=own_servers, lease_seconds=4)
        site.env["ROWMILL_DATABASE_URL"] = address.in_place_of(site.url)
        site.start()
        site.serve()
        pipe = site.pipe(1).run()
        pair.catch_up()

        address.server = pair.standby
        end_sessions(site)
        pipe.insert(1)
        until(lambda: troubles(site) >= 2)
        assert_checks_fail(site)

        address.server = pair.primary
        pipe.wait().assert_exact()
        assert_checks_pass(site)


@pytest.mark.system
def test_a_session_that_the_server_closed_while_idle_fails_no_request(site):
    # The setting holds only for later sessions, and the server opens one as it starts.
    site.sql(f"ALTER DATABASE {site.url.rpartition('/')[2]} SET idle_session_timeout = '200ms'")
    address, token = site.serve(), {"authorization": f"Bearer {site.token()}"}
    sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    for path in "/api/v1/pipelines", "/api/v1/pipelines", "/readyz":
        assert httpx.get(address + path, headers=token).status_code == 200
        until(lambda: not site.value(sessions))
