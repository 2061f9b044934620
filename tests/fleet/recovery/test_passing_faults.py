"""Deleting a pipeline fails nobody else's work, and only a fault that lasts is reported as the fleet's trouble."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from beat.dispatch import OfferDispatcher
from registry import logs
from registry.errors import NotFound
from registry.operations.runtime_status import fleet_trouble
from registry.queue import trials, upkeep
from registry.state import counters, evaluations, pipelines, samples
from registry.state.processes import ThisProcess
from tests.harness import until

DELETE = "DELETE FROM rowmill.pipelines WHERE id = %s"
REFUSE_OFFERS = "ALTER TABLE rowmill.leases ADD CONSTRAINT refuse CHECK (false)"


def deployed(site):
    """A new pipeline, and the heartbeat of a worker, without which beat makes no offer."""
    pipe = site.pipe(3)
    pipe.apply()
    with site.db.transaction() as tx:
        ThisProcess("worker", site.settings).report(tx, None)
        return pipelines.named(tx, pipe.name)


@pytest.fixture
def site(new_site):
    return new_site(lease_seconds=3600)


def test_beat_serves_the_other_pipelines_while_one_is_being_deleted(site):
    deleted, kept = deployed(site), deployed(site)
    offers = []
    beat = OfferDispatcher(site.db, offers.append, lambda: [deleted.id, kept.id])
    with site.connect() as deleting:
        deleting.execute(DELETE, [deleted.id])
        beat.tick()
        with site.db.transaction() as tx:
            samples.record(tx, {deleted.name: 1, kept.name: 1})

    assert {offer.pipeline_id for offer in offers} == {kept.id}
    assert site.sql("SELECT pipeline_id FROM rowmill.samples") == [(kept.id,)]
    assert fleet_trouble(site.members()) is None


@pytest.mark.system
def test_a_write_that_waited_for_the_deletion_is_dropped_or_names_the_cause(site):
    def after_deletion(write):
        pipeline = deployed(site)

        def attempt():
            with site.db.transaction(lock_ms=60_000) as tx:
                write(tx, pipeline)

        with ThreadPoolExecutor(1) as thread, site.connect() as deleting:
            deleting.execute(DELETE, [pipeline.id])
            attempted = thread.submit(attempt)
            blocked = "SELECT count(*) FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"
            until(lambda: site.value(blocked, deleting.info.backend_pid))
        return attempted.exception()

    assert after_deletion(lambda tx, p: counters.add(tx, p.id, {"rows_written": 1})) is None
    assert after_deletion(lambda tx, p: upkeep.request(tx, p.id)) is None
    assert isinstance(after_deletion(lambda tx, p: trials.start(tx, p.id, "test", p.plan, {})), NotFound)
    assert isinstance(after_deletion(lambda tx, p: evaluations.add(tx, p.id, 1, "test", {})), NotFound)


@pytest.mark.parametrize(
    ("lasting_seconds", "trouble"),
    [(3600, None), (0, "no beat makes progress: CheckViolation")],
    ids=["passing", "lasting"],
)
def test_failed_ticks_are_trouble_only_while_they_last(site, monkeypatch, lasting_seconds, trouble):
    monkeypatch.setattr(logs, "LASTING_SECONDS", lasting_seconds)
    # Each tick then begins with a heartbeat.
    monkeypatch.setattr(OfferDispatcher, "_is_due", lambda *_, every: True)
    pipeline, offers = deployed(site), []
    beat = OfferDispatcher(site.db, offers.append, lambda: [pipeline.id])
    site.sql(REFUSE_OFFERS)
    beat.tick()
    beat.tick()
    assert (offers, fleet_trouble(site.members())) == ([], trouble)

    site.sql("ALTER TABLE rowmill.leases DROP CONSTRAINT refuse")
    beat.tick()
    assert offers
    assert fleet_trouble(site.members()) is None
