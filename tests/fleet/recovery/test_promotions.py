"""A standby that lags is promoted, and the last commits of the application and of the fleet are gone."""

from dataclasses import replace

import pytest

from registry.operations import control
from registry.queue import releases
from registry.state import leases
from tests.harness import until
from tests.harness.replicas import PostgresPair
from tests.harness.sites import NOT_DURABLE

INSERT_CLAIMS = (
    "INSERT INTO rowmill.claims (pipeline_id, grain, lease_id, marked_at, not_before, live, force, attempts, crashes)"
)


@pytest.fixture
def paired(own_servers):
    with PostgresPair(own_servers.postgres, NOT_DURABLE) as pair:
        yield replace(own_servers, postgres=pair)


@pytest.mark.system
def test_no_answer_to_a_lost_update_is_written_and_no_row_is_left_out(paired, new_site):
    site, pair = new_site(servers=paired, lease_seconds=6), paired.postgres
    site.start(workers=2)
    pipe = site.pipe(16).run()
    pipe.behave({"fault": "hold"})
    pipe.sql("UPDATE {source} SET body = 'survives ' || id WHERE id <= 4")
    until(lambda: pipe.stats["held"] == 4)
    pair.stop_replicating()
    for row in range(5, 13):
        pipe.sql("UPDATE {source} SET body = 'lost ' || id WHERE id = %s", row)
        until(lambda row=row: pipe.stats["held"] == row)
    pair.fail_over()

    for row in range(9, 17):
        pipe.sql("UPDATE {source} SET body = 'after ' || id WHERE id = %s", row)
        until(lambda row=row: pipe.stats["held"] == row + 4)
    pipe.behave()

    pipe.wait().assert_exact()
    assert pipe.stats["repeats"] == 0
    until(lambda: not site.value("SELECT count(*) FROM rowmill.leases"))
    for table in "claims", "requests_in_flight", "reservations":
        assert site.value(f"SELECT count(*) FROM rowmill.{table}") == 0
    assert pipe.status.spend_today.calls == pipe.calls == 36


@pytest.mark.system
def test_rows_whose_write_was_lost_are_written_again_under_a_lease_that_survives(paired, new_site):
    site, pair = new_site(servers=paired, lease_seconds=6), paired.postgres
    site.start()
    pipe = site.pipe(1).run()
    pipe.behave({"contains": "row 4", "latency_ms": 6000}, {"fault": "hold"})
    pipe.insert(3)
    until(lambda: pipe.stats["in_flight"] == 3)
    pair.stop_replicating()
    pipe.behave()
    until(lambda: len(pipe.written) == 3)
    pair.fail_over()
    assert len(pipe.written) == 1

    pipe.wait().assert_exact()
    assert pipe.calls == 4 + 2, "only the two answers that were lost are bought again"


@pytest.mark.system
def test_a_lease_that_survives_writes_nothing_that_it_read_on_the_old_primary(paired, new_site):
    site, pair = new_site(servers=paired, lease_seconds=6), paired.postgres
    site.start()
    pipe = site.pipe(1).run()
    pipe.behave({"fault": "hold"})
    pipe.sql("UPDATE {source} SET body = 'lost'")
    until(lambda: pipe.stats["held"])
    pair.stop_replicating()
    pair.fail_over()
    # As if the update had committed between the claim and the read, and had then been lost with its entry in the log.
    pipe.sql("UPDATE {source} SET body = 'row 1'; DELETE FROM rowmill.changes")

    pipe.behave()
    until(lambda: site.value("SELECT count(*) FROM rowmill.answers") == 2)
    assert pipe.wait().written == {1: "row 1"}


@pytest.mark.system
def test_a_budget_counts_the_calls_of_lost_commits_and_calls_in_flight_are_not_repeated(paired, new_site):
    site, pair = new_site(servers=paired, lease_seconds=6), paired.postgres
    site.start(workers=2)
    pipe = site.pipe(budget={"calls": 30}).run()
    slow = site.pipe().run()
    slow.behave({"fault": "hold"})
    pair.stop_replicating()
    pipe.insert(20)
    slow.insert(3)
    pipe.wait()
    until(lambda: slow.stats["held"] == 3)
    pair.fail_over()

    pipe.insert(20, "'after ' || id")
    slow.insert(4)
    until(lambda: pipe.status.status == "over_budget" and slow.stats["held"] >= 4)
    assert pipe.calls == pipe.status.spend_today.calls == 30
    slow.behave()
    slow.wait().assert_exact()
    assert slow.calls == 4


@pytest.mark.system
def test_a_lost_edit_is_not_taken_for_the_next_one(paired, new_site):
    site, pair = new_site(servers=paired), paired.postgres
    site.start()
    pipe = site.pipe(1).run()
    pair.stop_replicating()
    pipe.edit(transform={"prompt": "lost {{body}}"}).run().insert(1)
    assert pipe.wait().written[2] == "lost row 2"
    pair.fail_over()

    pipe.edit(transform={"prompt": "next {{body}}"}).run().insert(1)
    assert pipe.wait().written[2] == "next row 2"


@pytest.mark.system
def test_a_run_that_was_lost_shares_its_id_with_no_later_run(paired, new_site):
    site, pair = new_site(servers=paired), paired.postgres
    site.start()
    flow = site.flow(sql="CREATE OR REFRESH TABLE @one AS SELECT 1 AS n").apply()
    first = flow.run().id
    pair.stop_replicating()
    # A sequence is logged 32 values ahead.
    site.sql("SELECT nextval(pg_get_serial_sequence('rowmill.runs', 'id')) FROM generate_series(1, 40)")
    lost = flow.run().id
    pair.fail_over()

    until(lambda: "PostgreSQL has failed over" in site.log.read_text())
    later = flow.run()
    assert first < lost < later.id
    assert later.state == "succeeded"


@pytest.mark.system
def test_a_batch_that_was_sent_in_a_lost_commit_is_collected_and_not_sent_again(paired, new_site):
    site, pair = new_site(servers=paired, batch_poll_seconds=2), paired.postgres
    site.start()
    pipe = site.pipe(10)
    pipe.apply(enable=False)
    # While this lease stands, no worker sends the batch.
    site.sql("INSERT INTO rowmill.leases (kind, subject_id, expires_at) VALUES ('batch', 1, 'infinity')")
    control.enable(site.db, "test", pipe.name, batch=True)
    until(lambda: site.sql("SELECT 1 FROM rowmill.batches WHERE id = 1 AND calls = 10"))
    pair.stop_replicating()
    site.sql("DELETE FROM rowmill.leases WHERE kind = 'batch'")
    pipe.wait()
    pair.fail_over()

    until(lambda: "PostgreSQL has failed over" in site.log.read_text())
    site.sql("DELETE FROM rowmill.leases WHERE kind = 'batch'")
    pipe.wait().assert_exact()
    assert pipe.stats["batches"] == 1


def test_an_offer_that_is_taken_twice_gives_two_different_leases(site):
    site.pipe().apply(enable=False)
    offer = site.value(
        "INSERT INTO rowmill.leases (pipeline_id, expires_at) SELECT id, now() FROM rowmill.pipelines RETURNING id"
    )
    with site.db.transaction() as tx:
        with tx.connection.transaction(force_rollback=True):
            lost = leases.take(tx, offer, "worker", 15)
        later = leases.take(tx, offer, "worker", 15)
        assert leases.fence(tx, [lost]) == set()
        assert leases.fence(tx, [later]) == {later.id}


def test_a_lease_that_a_failover_brought_back_counts_no_crash_against_its_rows(site):
    site.pipe().apply(enable=False)
    site.sql(
        "INSERT INTO rowmill.leases (id, token, pipeline_id, holder, expires_at, server_started_at)"
        " SELECT lease, 1, id, 'gone', now(), server FROM rowmill.pipelines,"
        " (VALUES (1, pg_postmaster_start_time()), (2, '2020-01-01')) AS servers (lease, server);"
        f"{INSERT_CLAIMS} SELECT pipeline_id, id, id, now(), now(), true, 'none', 0, 0 FROM rowmill.leases"
    )
    with site.db.transaction() as tx:
        assert releases.recover(tx, lease_seconds=0) == 2
    assert dict(site.sql("SELECT grain, crashes FROM rowmill.pending")) == {"1": 1, "2": 0}


@pytest.mark.system
def test_what_refers_to_a_lease_that_does_not_exist_is_released(new_site):
    site = new_site()
    pipe = site.pipe(2)
    pipe.apply()
    site.sql(
        f"{INSERT_CLAIMS} SELECT id, '1', 7007, now(), now(), true, 'none', 0, 0 FROM rowmill.pipelines;"
        "INSERT INTO rowmill.requests_in_flight VALUES (gen_random_uuid(), 8008);"
        "INSERT INTO rowmill.reservations"
        " (lease_id, day, pipeline, provider, model, backfill, calls, input_tokens, output_tokens, nanodollars)"
        " SELECT 9009, current_date, name, 'sim', 'any', false, 5, 0, 0, 0 FROM rowmill.pipelines"
    )
    site.start()

    pipe.wait(30).assert_exact()
    assert site.value("SELECT count(*) FROM rowmill.requests_in_flight WHERE lease_id = 8008") == 0
    assert pipe.status.spend_today.calls == 2 + 5
