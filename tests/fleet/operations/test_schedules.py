"""Beats fire each schedule once, however many there are and however they come and go."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.harness import until

EVERY_SECOND = {"kind": "schedule", "cron": "* * * * * *"}
LEAP_DAY = {"kind": "schedule", "cron": "0 0 0 29 2 *"}


def record_firings(site):
    """Log each firing in a table of the test's own. It has no key, so a repeated firing would show."""
    site.sql("""
        CREATE TABLE firings (due_at timestamptz, fired_at timestamptz);
        CREATE FUNCTION record_firing() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO public.firings VALUES (OLD.next_firing_at, NEW.fired_at);
            RETURN NULL;
        END $$;
        CREATE TRIGGER record_firing AFTER UPDATE OF fired_at ON rowmill.pipelines FOR EACH ROW
            WHEN (OLD.next_firing_at <> NEW.next_firing_at) EXECUTE FUNCTION record_firing()
    """)


def firings(site):
    return [due for (due,) in site.sql("SELECT due_at FROM firings ORDER BY 1")]


@pytest.mark.system
def test_changes_wait_for_the_schedule_and_cause_no_lag(fleet):
    pipe = fleet.pipe(3, trigger=LEAP_DAY).run()
    pipe.insert(2)
    fleet.pipe(1).run()
    found = pipe.status
    assert (len(pipe.written), found.queue.unscanned_changes, found.lag_seconds) == (3, 2, 0)
    assert "has not caught up" in fleet.cli("wait", pipe.name, "--timeout", 0, code=1).stderr

    pipe.edit(trigger=EVERY_SECOND).run().assert_exact()
    assert pipe.status.schedule.last_run_at


@pytest.mark.system
def test_two_beats_fire_once_and_one_carries_on_alone(site):
    record_firings(site)
    _, doomed, _ = site.start(beats=2)
    pipe = site.pipe(trigger=EVERY_SECOND).run()
    until(lambda: len(firings(site)) >= 2)
    doomed.kill()
    pipe.insert(50)
    until(lambda: len(firings(site)) >= 4)
    pipe.wait().assert_exact()

    assert pipe.calls == 50
    assert all(later - earlier >= timedelta(seconds=1) for earlier, later in pairwise(firings(site)))
    assert site.value("SELECT bool_and(fired_at >= due_at) FROM firings")


@pytest.mark.system
def test_a_beat_that_keeps_restarting_still_fires_and_missed_firings_collapse(site):
    record_firings(site)
    pipe = site.pipe(trigger={"kind": "schedule", "cron": "0 0 * * * *"})
    pipe.apply()
    pipe.insert(1)
    site.sql("UPDATE rowmill.pipelines SET next_firing_at = next_firing_at - interval '5 hours'")
    missed = site.value("SELECT next_firing_at FROM rowmill.pipelines")
    assert pipe.status.lag_seconds > 0, "lag climbs while beat is down"
    for _ in range(3):
        (beat,) = site.start(workers=0)
        until(lambda: firings(site))
        beat.kill()
    assert [due for due in firings(site) if due < missed + timedelta(hours=5)] == [missed]
