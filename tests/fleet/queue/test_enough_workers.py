"""A backlog is offered to as many workers as it needs."""

import pytest

from beat import dispatch, offers
from registry.queue import chunks, scan_offers
from registry.state import leases
from registry.state.processes import ThisProcess
from tests.harness import until

pytestmark = pytest.mark.system

WORKERS = 8


@pytest.fixture
def backlog(site):
    """The id of a pipeline with many marked rows. Its fleet has stopped, and only heartbeats stand for workers."""
    processes = site.start()
    pipe = site.pipe().run()
    site.stop(*processes)
    site.sql("DELETE FROM rowmill.leases")
    pipeline_id = site.value("SELECT id FROM rowmill.pipelines WHERE name = %s", pipe.name)
    site.sql("INSERT INTO rowmill.pending (pipeline_id, grain) SELECT %s, generate_series(1, 500)", pipeline_id)
    with site.db.transaction() as tx:
        for _ in range(WORKERS):
            ThisProcess("worker", site.settings).report(tx, None)
        tx.run("UPDATE rowmill.processes SET expires_at = 'infinity' WHERE expires_at > now() AND role = 'worker'")
    return pipeline_id


def test_offers_follow_the_number_of_workers_that_is_enough(site, backlog):
    environment = site.settings.environment
    # One transaction has one `now()`, so nothing grows old unless the test says so.
    with site.db.transaction() as tx:

        def offered_by_beat():
            is_due = tx.one(dispatch.Agenda, dispatch.sql("agenda")).chunks
            made = offers.chunks(tx, environment)
            assert is_due == bool(made)
            return made

        def goes_on_after(offer, enough):
            assert leases.take(tx, offer.id, "test", 60)
            return chunks.offer_next(tx, backlog, chunks.queue_state(tx, backlog), enough)

        (first,) = scan_offers.offer_first_chunk(tx, backlog, environment)
        (second,) = offered_by_beat()
        (first,), (second,) = goes_on_after(first, None), goes_on_after(second, 2)
        assert offered_by_beat() == []

        # The highest number counts.
        (first,) = goes_on_after(first, 5)
        (second,) = goes_on_after(second, 2)
        others = offered_by_beat()
        assert len(others) == 3

        # Workers that name no number any more, because they are full or dead, keep no other from the backlog.
        tx.run("UPDATE rowmill.leases SET offered_at = now() - interval '6 s'")
        others += offered_by_beat()
        assert len(others) == WORKERS - 2

        staying = [kept for offer in (first, second, *others) for kept in goes_on_after(offer, 3)]
        assert len(staying) == 3
        assert offered_by_beat() == []


def test_local_calls_are_offered_to_every_worker_at_once(site, backlog):
    with site.db.transaction() as tx:
        scan_offers.offer_first_chunk(tx, backlog, site.settings.environment, is_local=True)
        assert len(offers.chunks(tx, site.settings.environment)) == WORKERS - 1


def test_a_worker_that_was_not_needed_takes_over_from_killed_ones(new_site):
    site = new_site(providers={"sim": {"rpm": 3000}})
    *workers, _ = site.start(workers=3)
    pipe = site.pipe(300)
    pipe.apply()
    until(lambda: pipe.calls > 100)
    holding = site.sql("SELECT pid FROM rowmill.processes WHERE id IN (SELECT holder FROM rowmill.leases)")
    for worker in sorted(workers, key=lambda worker: (worker.pid,) in holding)[1:]:
        worker.kill()

    pipe.wait(120).assert_exact()
