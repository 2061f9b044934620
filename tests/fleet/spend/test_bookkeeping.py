"""Counts, metrics and the audit trail agree with what happened."""

import re

import pytest

from beat.maintenance import Maintenance
from registry.operations import audit_trail, backfills, control
from tests.harness import until


def cancel_with_rows_in_flight(site):
    """Two of the twenty rows get a call. The others are in a worker's hands when the backfill is cancelled."""
    site.start()
    pipe = site.pipe(20).run()
    pipe.behave({"fault": "hold"})
    pipe.edit(transform={"prompt": "new {{body}}"}).apply()
    pipe.backfill()
    until(lambda: pipe.stats["held"] == 2 and pipe.status.queue.in_flight > 2)
    assert backfills.cancel(pipe.db, "test", pipe.name).rows_done == 0
    until(lambda: pipe.value("SELECT count(*) FROM rowmill.claims") == 2)
    pipe.behave()
    until(lambda: pipe.value("SELECT count(*) FROM rowmill.claims") == 0)
    return pipe


@pytest.mark.system
def test_a_cancelled_backfill_counts_what_it_wrote_and_the_next_one_does_the_rest(new_site):
    site = new_site(providers={"sim": {"max_concurrency": 2}})
    pipe = cancel_with_rows_in_flight(site)
    written = pipe.value("SELECT count(*) FROM {target} WHERE echo LIKE 'new%'")
    assert backfills.recent(pipe.db, pipe.name)[0].rows_done == written == 2

    pipe.backfill()
    pipe.wait().assert_exact(echo="'new ' || body")
    Maintenance(site.db).clean_up()
    assert [run.rows_done for run in backfills.recent(pipe.db, pipe.name)[:2]] == [20, 2]


@pytest.mark.system
def test_the_spend_metric_includes_forfeited_reservations(new_site):
    site = new_site(lease_seconds=2, providers={"sim": {"prices": {"m": {"input": 2, "output": 10}}}})
    worker, _ = site.start()
    pipe = site.pipe(1, model="m").run()
    billed = site.value("SELECT sum(nanodollars) FROM rowmill.spend")
    pipe.behave({"fault": "hold"})
    pipe.insert(3)
    until(lambda: pipe.stats["held"] == 3)
    worker.kill()
    until(lambda: site.value("SELECT sum(nanodollars) FROM rowmill.spend") > billed)
    pipe.behave()
    metric = re.search(r"^rowmill_spend_usd_total\S* (\S+)", site.metrics(), re.MULTILINE)[1]
    assert float(metric) == pytest.approx(site.value("SELECT sum(nanodollars)::float8 / 1e9 FROM rowmill.spend"))


def test_lifting_the_breaker_is_audited(site):
    pipe = site.pipe(1)
    pipe.apply()
    site.sql(
        "UPDATE rowmill.pipelines SET pause_cause = 'outage', pause_reason = 'down',"
        " paused_at = now(), probe_at = now()"
    )
    assert [control.resume(pipe.db, "ann", pipe.name).changed for _ in range(2)] == [True, False]
    entries = [entry for entry in audit_trail.trail(pipe.db, pipe.name) if entry.action == "resume"]
    assert [(entry.actor, entry.details) for entry in entries] == [("ann", {"breaker": "outage"})]
