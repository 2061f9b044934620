"""The jobs in examples/, with a mail server, a web server, a second database, and a worker killed at each step."""

import pytest

from registry.kinds.drafts import read_drafts
from registry.operations import applying, dashboards
from rowmill.launch.processes import kill_group
from tests.harness import Flow, states, until
from tests.harness.outside import RECIPIENT
from tests.system.programs import ROOT

pytestmark = pytest.mark.system

# The transaction that would give a step this state waits for a lock that the test holds.
STALL = """
CREATE TABLE stall (step text, state text);
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    SET LOCAL lock_timeout = 0;
    PERFORM pg_advisory_xact_lock(1) FROM stall WHERE (step, state) = (NEW.name, NEW.state::text);
    RETURN NEW;
END $$;
CREATE TRIGGER stall BEFORE UPDATE ON rowmill.steps FOR EACH ROW EXECUTE FUNCTION stall()
"""


@pytest.fixture
def recipe(new_site, outside):
    def make(prefix, name):
        site = new_site(lease_seconds=20, **outside.settings)
        site.sql(STALL)
        site.start()
        variables = {"RECIPIENT": RECIPIENT, "PRICE_LIST": f"{outside.url}/prices.csv"}
        applying.apply(
            site.db, "test", read_drafts([ROOT / f"examples/jobs/{prefix}_{name}.yaml"], variables), enable=True
        )
        site.sql("UPDATE rowmill.pipelines SET next_firing_at = NULL")
        return Flow(site, prefix, name)

    return make


def run_with_a_kill(job, step, state):
    site, (worker,) = job.site, [each for each in job.site.processes if "worker" in each.args and each.poll() is None]
    site.sql("INSERT INTO stall VALUES (%s, %s)", step, state)
    with site.connect() as holder:
        holder.execute("SELECT pg_advisory_xact_lock(1)")
        run_id = job.start()
        pid = job.await_statement("advisory")
        kill_group(worker)
        site.sql("SELECT pg_terminate_backend(%s, 10000)", pid)
        site.sql("DELETE FROM stall; UPDATE rowmill.leases SET expires_at = now() - interval '1 hour'")
    site.worker()
    run = job.ended(run_id)
    assert site.value("SELECT crashes FROM rowmill.runs WHERE id = %s", run_id) == 1
    return run


def moments(*steps):
    """Before each step begins, and when its work is done but not yet recorded."""
    return [(step, state) for step in steps for state in ("running", "succeeded")]


def test_an_incremental_load(recipe, outside):
    outside.sql("CREATE TABLE shipments (id int PRIMARY KEY, carrier text, weight numeric, updated_at timestamptz)")
    job, steps = recipe("incremental", "load"), ["changed", "keep", "sound", "board", "tell"]
    for number, moment in enumerate(moments(*steps), 1):
        outside.sql(f"INSERT INTO shipments VALUES ({number}, 'post', 1.5, now())")
        outside.sql("UPDATE shipments SET weight = weight + 1, updated_at = now() WHERE id = 1")
        run = run_with_a_kill(job, *moment)
        assert states(run) == dict.fromkeys(steps, "succeeded") | {"alarm": "skipped"}
        assert run.rows_written == min(number, 2)
        assert job.rows("shipments") == outside.sql("SELECT * FROM shipments ORDER BY id")
        assert dashboards.show(job.db, "shipments").panels[0].rows == [[str(number)]]
        assert len({mail["Message-ID"] for mail in outside.mails_about(job)}) == number

    assert states(job.run()) == dict.fromkeys([*steps, "alarm"], "skipped") | {"changed": "succeeded"}
    outside.sql("INSERT INTO shipments VALUES (0, NULL, 1, now())")
    assert job.run("failed").message == "sound: carrier is null in 1 row"
    assert len(outside.hooks_about(job)) == 1


def test_a_table_kept_current_from_a_file(recipe, outside):
    job, steps = recipe("table", "from_a_file"), ["file", "keep", "sound", "tell"]
    for number, moment in enumerate(moments(*steps), 1):
        prices = [(f"{n:04}", n * number + 0.5) for n in range(1, number + 1)]
        outside.publish(
            "/prices.csv", "SKU;Price\n" + "".join(f"{sku};{price}\n" for sku, price in prices).replace(".", ",")
        )
        assert states(run_with_a_kill(job, *moment)) == dict.fromkeys(steps, "succeeded")
        assert job.rows("prices") == prices
        assert len({mail["Message-ID"] for mail in outside.mails_about(job)}) == number

    assert states(job.run()) == dict.fromkeys(steps, "skipped") | {"file": "succeeded"}
    outside.publish("/prices.csv", "sku,price\n0001,0\n")
    job.run("with_warnings")
    until(lambda: job.value("SELECT count(*) FROM rowmill.datasets") == 0)
