"""A run's life: its turn, its limits, a cancel, a worker's death, and its record."""

import pytest

from registry.errors import RowmillError
from registry.operations import running
from registry.operations.running import RunFilter
from rowmill.launch.processes import kill_group
from tests.harness import until

SLEEPS = "CREATE OR REFRESH TABLE @t AS SELECT pg_sleep({{ run.seconds }}::float)::text AS slept"


def is_gone(site, pid):
    return not site.value("SELECT count(*) FROM pg_stat_activity WHERE pid = %s AND wait_event = 'PgSleep'", pid)


def test_runs_of_one_pipeline_run_one_at_a_time_and_a_cancel_stops_the_statement(fleet):
    flow = fleet.flow(sql=SLEEPS).apply()
    slow, unwanted, quick = flow.start(seconds="100"), flow.start(seconds="100"), flow.start(seconds="0")
    pid = flow.await_statement("PgSleep")
    flow.beside("other", sql="CREATE OR REFRESH TABLE @u AS SELECT 1").deploy()
    assert [run.state for run in flow.runs] == ["queued", "queued", "running"]

    assert running.cancel(fleet.db, "ada", unwanted).state == "cancelled"
    running.cancel(fleet.db, "ada", slow)
    assert flow.ended(slow, "cancelled").message == "cancelled by ada"
    assert is_gone(fleet, pid)
    flow.ended(quick)
    with pytest.raises(RowmillError, match="has ended already"):
        running.cancel(fleet.db, "ada", quick)

    assert [run.id for run in running.recent(fleet.db, flow.name, RunFilter(state="cancelled"))] == [unwanted, slow]
    assert running.recent(fleet.db, flow.name, RunFilter(started_by="schedule")) == []
    assert f'rowmill_runs_total{{pipeline="{flow.name}",state="cancelled"}} 2' in fleet.metrics()


@pytest.mark.parametrize(
    ("limits", "select", "message"),
    [
        ({"seconds": 0.5}, "SELECT pg_sleep(100)::text", "limit of 0.5 seconds"),
        ({"rows": 10}, "SELECT generate_series(1, 10000000000)", "limit of 10 rows"),
        ({"bytes": 100_000}, "SELECT md5(n::text) FROM generate_series(1, 9000) n", "limit of 100,000 bytes"),
    ],
)
def test_a_limit_stops_a_run_and_says_so(fleet, limits, select, message):
    flow = fleet.flow(limits=limits, sql=f"CREATE OR REFRESH TABLE @t AS {select}")
    assert message in flow.deploy("failed").message
    assert flow.value("SELECT to_regclass('@t')") is None


def test_a_limit_cannot_be_raised(fleet):
    with pytest.raises(RowmillError, match="may only lower the setting max_run_seconds"):
        fleet.flow(limits={"seconds": 7200}, sql=SLEEPS).apply()


@pytest.mark.system
def test_a_run_outlives_its_worker_and_never_appends_twice(new_site):
    site = new_site(lease_seconds=2)
    worker, _ = site.start()
    # The first attempt stalls in its SELECT, and the second after it has published.
    flow = site.flow(
        """CREATE TABLE @naps AS SELECT 100 AS seconds; CREATE SEQUENCE ends;
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_sleep(100) WHERE nextval(''ends'') = 1; RETURN NEW; END';
        CREATE TRIGGER stall BEFORE UPDATE ON rowmill.runs FOR EACH ROW
        WHEN (NEW.state = 'succeeded') EXECUTE FUNCTION stall()""",
        stages=[{"name": "s", "sql": "SELECT pg_sleep(seconds)::text AS slept FROM @naps"}],
        destination={"table": "@log", "mode": "append"},
    ).apply()
    pid = flow.await_statement("PgSleep")
    flow.sql("UPDATE @naps SET seconds = 0")
    kill_group(worker)
    until(lambda: is_gone(site, pid))

    worker = site.worker()
    pid = flow.await_statement("PgSleep")
    assert len(flow.rows("@log")) == 1
    kill_group(worker)
    site.sql("SELECT pg_terminate_backend(%s)", pid)
    site.worker()
    assert (flow.ended(flow.runs[0].id).rows_written, len(flow.rows("@log"))) == (1, 1)

    site.sql("UPDATE rowmill.runs SET finished_at = now() - interval '91 days', message = 'it quotes a row'")
    site.beat()
    until(lambda: ["expired" in (run.message or "") for run in flow.runs] == [True])


@pytest.mark.system
def test_the_commands(fleet):
    flow = fleet.flow(sql="CREATE OR REFRESH TABLE @t AS SELECT 6 / {{ run.n }}::int AS share").apply()
    run = fleet.json("run", flow.name, "--wait", "--set", "n=2")
    assert (run["state"], flow.rows("@t")) == ("succeeded", [(3,)])
    assert "division by zero" in fleet.cli("run", flow.name, "--wait", "--set", "run.n=0", code=1).stderr
    assert [each["id"] for each in fleet.json("runs", "list", flow.name, "--state", "Succeeded")] == [run["id"]]
    assert "inserted, changed or removed 1 row" in fleet.cli("runs", "show", run["id"]).stdout
    assert "share" in fleet.cli("preview", flow.name, "--set", "n=3").stdout
    assert "division by zero" in fleet.cli("status", flow.name).stdout


def test_the_client(fleet, client):
    flow = fleet.flow(sql="CREATE OR REFRESH TABLE @t AS SELECT 1 AS one")
    assert client.outline(written=flow.written).problems == []
    client.create(flow.written)
    assert client.sample(flow.name)[0].rows == [["1"]]
    client.enable(flow.name)
    run = client.wait_for_run(client.run(flow.name, full_refresh=True).id, timeout=30)
    assert (run.state, run.steps[0].figures["rows_read"]) == ("succeeded", 1)
    assert [each.cause for each in client.runs_of(flow.name)] == ["manual", "deploy"]
