"""When the application's DDL, TRUNCATE or LOCK waits for Rowmill, Rowmill gives way and tries again."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from registry.files.formats import FileOptions
from registry.kinds.drafts import draft_from
from registry.operations import applying, exporting, loading, preview, status, verify, waiting
from tests.harness import until

# `held` waits for as long as the sequence `gate` is at 1. A sequence is read outside of any snapshot.
TABLES = """
CREATE TABLE @orders (id int PRIMARY KEY, amount int);
INSERT INTO @orders VALUES (1, 10), (2, 20);
CREATE SEQUENCE @gate MINVALUE 0 START 0;
GRANT SELECT ON @gate TO PUBLIC;
CREATE FUNCTION @held(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    WHILE (SELECT last_value FROM @gate) = 1 LOOP PERFORM pg_sleep(0.02); END LOOP;
    RETURN n;
END $$
"""
HELD = "SELECT id, @held(amount) AS amount FROM @orders"
ADD_COLUMN = "ALTER TABLE @orders ADD COLUMN note text"


@contextmanager
def gate_closed(flow):
    flow.sql("SELECT setval('@gate', 1)")
    try:
        yield
    finally:
        flow.sql("SELECT setval('@gate', 0)")


def migrate(flow, statement):
    """Run the application's statement. Without Rowmill giving way, it would wait until its lock timeout."""
    with flow.site.connect(autocommit=True, options="-c lock_timeout=8s") as application:
        application.execute(flow.fill(statement))


def migrate_while_held(flow, statement=ADD_COLUMN):
    flow.await_statement("PgSleep")
    migrate(flow, statement)


@pytest.mark.parametrize(
    "statement",
    [
        ADD_COLUMN,
        "BEGIN; TRUNCATE @orders; INSERT INTO @orders VALUES (3, 30); COMMIT",
        "CREATE INDEX CONCURRENTLY ON @orders (amount)",
    ],
)
def test_a_run_gives_way_and_then_succeeds(fleet, statement):
    flow = fleet.flow(TABLES, sql=f"CREATE OR REFRESH TABLE @copy KEY (id) AS {HELD}")
    with gate_closed(flow):
        flow.apply()
        migrate_while_held(flow, statement)
    (run,) = flow.runs
    flow.ended(run.id)
    assert flow.rows("@copy") == flow.sql("SELECT id, amount FROM @orders ORDER BY id")
    assert fleet.sql("SELECT retries, crashes FROM rowmill.runs WHERE id = %s", run.id) == [(0, 0)]


def test_a_run_gives_way_on_the_table_that_it_writes(fleet):
    flow = fleet.flow(TABLES, sql="CREATE OR REFRESH TABLE @copy AS SELECT * FROM @orders")
    flow.deploy()
    flow.sql("ALTER TABLE @copy ADD CHECK (@held(amount) > 0); UPDATE @orders SET amount = 5")
    with gate_closed(flow):
        run_id = flow.start()
        migrate_while_held(flow, "CREATE INDEX ON @copy (amount)")
    flow.ended(run_id)
    assert flow.rows("@copy") == [(1, 5), (2, 5)]


def test_a_step_of_a_job_gives_way_and_writes_once(fleet):
    steps = [{"name": "copy", "type": "sql", "sql": f"INSERT INTO @log SELECT 0, 0; INSERT INTO @log {HELD}"}]
    flow = fleet.flow(f"{TABLES}; CREATE TABLE @log (id int, amount int); GRANT ALL ON @log TO PUBLIC", steps=steps)
    with gate_closed(flow):
        run_id = flow.apply().start()
        migrate_while_held(flow)
    flow.ended(run_id)
    assert flow.rows("@log") == [(0, 0), (1, 10), (2, 20)]


def test_a_run_gives_way_on_another_postgresql_database(fleet):
    flow = fleet.flow(
        sql=f"CREATE OR REFRESH SOURCE VIEW far FROM shop AS {HELD}; CREATE OR REFRESH TABLE @copy AS TABLE far"
    )
    with psycopg.connect(fleet.settings.connection("shop").url, autocommit=True, options="-c lock_timeout=8s") as shop:
        shop.execute(flow.fill(f"{TABLES}; SELECT setval('@gate', 1)"))
        flow.apply()
        until(lambda: shop.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchall())
        try:
            shop.execute(flow.fill(ADD_COLUMN))
        finally:
            shop.execute(flow.fill("SELECT setval('@gate', 0)"))
    flow.ended(flow.runs[0].id)
    assert flow.rows("@copy") == [(1, 10), (2, 20)]


ROLLUP = {
    "kind": "aggregate",
    "sql": "INSERT INTO @out (id, total) SELECT id, sum(@held(amount)) FROM @orders GROUP BY 1",
}
ENRICHMENT = {
    "kind": "enrich",
    "transform": {"type": "sql", "outputs": [{"column": "total", "expression": "@held(amount)"}]},
}


def follower(fleet, members):
    return fleet.flow(TABLES, source="@orders", target="@out", trigger={"kind": "change"}, **members)


@pytest.mark.system
@pytest.mark.parametrize("members", [ROLLUP, ENRICHMENT], ids=["rollup", "enrichment"])
def test_a_first_load_gives_way_without_a_pause(fleet, members):
    flow = follower(fleet, members)
    with gate_closed(flow):
        applying.apply(fleet.db, "test", [draft_from(flow.written)], enable=True)
        migrate_while_held(flow)
    waiting.wait(fleet.db, flow.name, 30)
    assert flow.sql("SELECT id, total FROM @out ORDER BY id") == [(1, 10), (2, 20)]
    assert status.status(fleet.db, flow.name).schedule.last_error is None


@pytest.mark.system
def test_a_model_pipelines_slow_filter_gives_way_in_a_first_load_and_for_a_change(fleet):
    flow = fleet.flow(f"{TABLES}; ALTER TABLE @orders ADD body text DEFAULT 'paid'")
    pipe = fleet.pipe(columns=None, source=flow.fill("@orders"), filter=flow.fill("@held(amount) > 0"))
    with gate_closed(flow):
        applying.apply(fleet.db, "test", [pipe.draft], enable=True)
        migrate_while_held(flow)
    pipe.wait()
    with gate_closed(flow):
        flow.sql("INSERT INTO @orders VALUES (3, 30, 'late')")
        migrate_while_held(flow, "BEGIN; LOCK @orders; COMMIT")
    assert pipe.wait().written == {1: "paid", 2: "paid", 3: "late"}
    assert status.status(fleet.db, pipe.name).schedule.last_error is None


@pytest.mark.system
def test_a_cursors_comparison_gives_way(fleet):
    capture = {"cursor": "id", "key": ["id"]}
    transform = {"type": "sql", "outputs": [{"column": "total", "expression": "amount"}]}
    flow = follower(fleet, {"kind": "enrich", "transform": transform, "capture": capture}).edit(source="@slow")
    flow.sql(f"CREATE VIEW @slow AS {HELD}")
    with gate_closed(flow):
        flow.apply()
        migrate_while_held(flow)
    waiting.wait(fleet.db, flow.name, 30)
    assert flow.sql("SELECT id, total FROM @out ORDER BY id") == [(1, 10), (2, 20)]
    assert status.status(fleet.db, flow.name).schedule.last_error is None


@pytest.mark.parametrize(
    "command",
    [
        lambda flow: verify.verify(flow.db, "test", flow.name).differences == 0,
        lambda flow: preview.preview(flow.db, flow.name).name == flow.name,
    ],
    ids=["verify", "preview"],
)
def test_a_command_gives_way_and_starts_again(fleet, command):
    flow = follower(fleet, ENRICHMENT).apply()
    waiting.wait(fleet.db, flow.name, 30)
    with ThreadPoolExecutor(1) as thread, gate_closed(flow):
        result = thread.submit(command, flow)
        migrate_while_held(flow, "BEGIN; LOCK @orders; COMMIT")
    assert result.result()


def test_an_export_and_a_load_give_way_and_write_each_row_once(fleet, tmp_path):
    flow = fleet.flow(
        f"{TABLES}; CREATE VIEW @slow AS {HELD}; CREATE TABLE @loaded (id int, amount int CHECK (@held(amount) > 0))"
    )
    file = tmp_path / "orders.csv"
    with ThreadPoolExecutor(1) as thread, gate_closed(flow):
        exported = thread.submit(exporting.export, fleet.db, flow.fill("@slow"), file)
        migrate_while_held(flow)
    assert exported.result().rows == 2
    with ThreadPoolExecutor(1) as thread, gate_closed(flow):
        loaded = thread.submit(loading.load, fleet.db, "test", file, flow.fill("@loaded"), FileOptions(), mode="append")
        migrate_while_held(flow, "CREATE INDEX ON @loaded (id)")
    assert (loaded.result().rows, flow.rows("@loaded")) == (2, [(1, 10), (2, 20)])


def test_a_transaction_that_waits_for_its_client_gives_way_and_commits_nothing(fleet):
    flow = fleet.flow(TABLES)

    def write_and_wait():
        with fleet.db.transaction() as tx:
            tx.allow_pauses()
            tx.script(flow.fill("DELETE FROM @orders"))
            migrate(flow, ADD_COLUMN)

    with pytest.raises(psycopg.errors.LockNotAvailable, match="gave way"):
        write_and_wait()
    assert len(flow.rows("@orders")) == 2


def test_rowmills_own_ddl_and_unrelated_waits_interrupt_nothing(fleet):
    flow = fleet.flow(f"{TABLES}; CREATE TABLE @other ()")
    with fleet.db.transaction() as reader, fleet.connect() as holder, fleet.connect(autocommit=True) as waiter:
        reader.allow_pauses()
        reader.script(flow.fill("TABLE @orders"))
        for _ in range(3):
            with pytest.raises(psycopg.errors.LockNotAvailable), fleet.db.transaction() as tx:
                tx.script(flow.fill(ADD_COLUMN))
        holder.execute(flow.fill("TABLE @other"))
        with pytest.raises(psycopg.errors.LockNotAvailable):
            waiter.execute(flow.fill("SET lock_timeout = 600; TRUNCATE @other"))
        assert reader.value(flow.fill("SELECT count(*) FROM @orders")) == 2
