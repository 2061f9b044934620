"""What a release stored opens whole in the current build, which loses no row and repeats no call."""

from pathlib import Path
from uuid import uuid4

import pytest

from rowmill import Client
from tests.harness import until

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

HERE = Path(__file__).parent
ROW_PIPELINE = """
name: {name}
kind: enrich
source: tickets
target: {name}
trigger: {{kind: change}}
transform: {{model: sim/{run}-{name}, prompt: "{{{{body}}}}", outputs: [{{column: echo}}]}}
"""
FOLLOWING = ["answered", "chats", "chat_sizes", "doubled", "polled", "by_channel", "kept_totals", "kept_maxima"]


class Scenario:
    def __init__(self, installation, outside):
        self.installation, self.outside, self.sim = installation, outside, installation.sim
        self.cli, self.json, self.sql = installation.cli, installation.json, installation.sql
        # The simulator and the other database are shared with other tests.
        self.run = f"u{uuid4().hex[:8]}"

    def rows(self, query):
        return self.installation.fleet_sql(query)

    def stats(self, pipeline):
        return self.sim.stats(f"{self.run}-{pipeline}")

    def behave(self, pipeline, **behaviour):
        self.sim.configure(f"{self.run}-{pipeline}", **behaviour)

    def wait(self, *pipelines):
        for name in pipelines:
            self.cli("wait", name)

    def fill(self):
        """Leave finished work, and every kind of unfinished work."""
        self.sql((HERE / "schema.sql").read_text())
        self.outside.sql(f"CREATE TABLE {self.run}_shipments AS SELECT generate_series(1, 3) AS id")
        price_list = self.outside.publish(f"/{self.run}.csv", "sku,price\na,1\nb,2\n")
        self.behave("answered", rules=[{"contains": "ticket 13", "fault": "refusal"}])
        self.behave("queued", rules=[{"status": 503}])
        self.behave("batched", batch_hold=True)

        declarations = (HERE / "pipelines.yaml").read_text()
        self.installation.apply(
            declarations.replace("${RUN}", self.run).replace("${PRICE_LIST}", price_list), "--enable"
        )
        self.installation.apply("---".join(ROW_PIPELINE.format(name=n, run=self.run) for n in ("skipping", "batched")))
        self.cli("enable", "skipping", "--from-now", "--yes")
        self.cli("enable", "batched", "--batch", "--yes")
        self.wait("kept_totals", "kept_maxima", "reports", "order_counts")

        self.sql("DELETE FROM orders WHERE id = 20")
        self.wait(*FOLLOWING)
        self.cli("run", "import_prices", "--wait")
        self.waiting_run = self.json("run", "slow_job")["id"]
        until(lambda: self.rows("SELECT 1 FROM rowmill.steps WHERE name = 'pause' AND state = 'running'"))
        until(lambda: self.rows("SELECT 1 FROM rowmill.batches WHERE state = 'out'"))
        until(lambda: self.json("status", "queued")["status"] == "paused")
        self.token = self.json("token", "create", "script", "--role", "operator")["token"]

        # These changes stay in the log, since a disabled pipeline captures changes and does not process them.
        for name in "answered", "kept_totals", "kept_maxima":
            self.cli("disable", name)
        self.sql("UPDATE tickets SET note = 'no input'; UPDATE orders SET amount = 100 WHERE id = 1")
        self.sql("DELETE FROM orders WHERE id = 19")


@pytest.mark.parametrize("embedded", [False, True], ids=["server", "embedded"])
def test_the_current_build_carries_on_with_what_a_release_stored(released, outside, embedded):
    old = released(embedded=embedded, **outside.settings)
    scenario = Scenario(old, outside)
    scenario.fill()
    rows, sql, stats = scenario.rows, scenario.sql, scenario.stats
    written = rows("SELECT * FROM answered ORDER BY id")
    letters = scenario.json("dlq", "list", "answered")
    runs = {run["id"] for run in scenario.json("runs", "list")}
    assert (len(written), len(letters), stats("chats")["answered"]) == (19, 1, 2)
    assert rows("SELECT count(*) FROM rowmill.pending WHERE batch_id IS NULL") == [(20,)]

    old.upgrade()
    for name in "answered", "kept_totals", "kept_maxima":
        scenario.cli("enable", name)
    scenario.behave("queued")
    scenario.behave("batched")
    until(lambda: scenario.json("status", "queued")["status"] == "running")
    scenario.wait(*FOLLOWING, "queued", "batched", "skipping")

    # Finished rows are neither written again nor stale, and work that was under way is finished.
    assert rows("SELECT * FROM answered ORDER BY id") == written
    assert scenario.json("dlq", "list", "answered") == letters
    for name in "answered", "chats":
        assert scenario.json("estimate", name, "--stale")["rows"] == 0
    for name in "queued", "batched":
        assert rows(f"SELECT id, echo FROM {name} ORDER BY id") == rows("SELECT id, body FROM tickets ORDER BY id")
    assert (stats("answered")["requests"], stats("chats")["requests"], stats("skipping")["requests"]) == (20, 2, 0)
    assert (stats("batched")["batched"], stats("batched")["requests"]) == (20, 0)

    # Capture goes on, and an answer that the release stored serves a new row.
    sql("INSERT INTO tickets (id, body) VALUES (21, 'ticket 1'); UPDATE tickets SET body = 'edited' WHERE id = 2")
    sql("INSERT INTO messages VALUES (11, 2, 'the end', true); INSERT INTO orders VALUES (21, 'customer 0', 'web', 15)")
    scenario.wait(*FOLLOWING, "skipping")
    assert rows("SELECT id, echo FROM answered WHERE id IN (2, 21) ORDER BY id") == [(2, "edited"), (21, "ticket 1")]
    assert (stats("answered")["requests"], stats("chats")["requests"], stats("skipping")["requests"]) == (21, 3, 2)
    assert rows("SELECT chat_id, messages FROM chat_sizes ORDER BY 1") == [(0, 3), (1, 4), (2, 4)]
    for name in FOLLOWING:
        scenario.cli("verify", name)

    # Deleted rows go on counting, whether their delete was processed before the upgrade or after it.
    history = "(SELECT customer, amount FROM orders UNION ALL VALUES ('customer 0', 20), ('customer 3', 19)) history"
    assert rows("SELECT customer, orders, total FROM kept_totals ORDER BY 1") == rows(
        f"SELECT customer, count(*), sum(amount) FROM {history} GROUP BY 1 ORDER BY 1"
    )
    assert rows("SELECT customer, largest FROM kept_maxima ORDER BY 1") == rows(
        f"SELECT customer, max(amount) FROM {history} GROUP BY 1 ORDER BY 1"
    )

    # Runs keep their history and their positions, and no table loses a row.
    assert runs <= {run["id"] for run in scenario.json("runs", "list")}
    outside.sql(f"INSERT INTO {scenario.run}_shipments VALUES (4)")
    for name in "reports", "order_counts", "import_prices":
        scenario.cli("run", name, "--wait")
    assert rows("SELECT count(*) FROM amounts") == [(21,)]
    assert rows("SELECT orders FROM order_counts ORDER BY 1") == [(19,), (20,)]
    assert rows("SELECT sku, price FROM prices ORDER BY 1") == [("a", 1), ("b", 2)]
    assert rows("SELECT id FROM shipments ORDER BY 1") == [(1,), (2,), (3,), (4,)]

    # The job that was waiting goes on with the rows that it had read.
    rows("""
        UPDATE rowmill.steps SET started_at = started_at - interval '1 hour' WHERE name = 'pause';
        UPDATE rowmill.runs SET wake_at = now() WHERE finished_at IS NULL
    """)
    scenario.wait("slow_job")
    assert rows("SELECT body FROM first_tickets ORDER BY id") == [("ticket 1",), ("ticket 2",), ("ticket 3",)]

    with Client(old.address, scenario.token) as client:
        assert client.status("answered").dead_letters == 1
    assert [finding for finding in scenario.json("doctor") if finding["level"] == "error"] == []
