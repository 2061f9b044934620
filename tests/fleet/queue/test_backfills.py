"""Backfills: their windows, their controls, and their place beside live rows."""

import random
from contextlib import suppress
from datetime import date

import pytest

from registry.deployment import drift
from registry.errors import RowmillError
from registry.operations import backfills, control, dead_letters
from registry.operations.dead_letters import DeadLetterFilter
from tests.harness import until


def latest(pipe):
    return backfills.recent(pipe.db, pipe.name)[0]


def skipping(pipe):
    """Enabled with its history skipped."""
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    return pipe.wait()


def start(pipe, days=None, **options):
    return pipe.backfill(days, **options)


@pytest.mark.system
@pytest.mark.parametrize("index", [False, True])
def test_a_window_is_whole_utc_days_with_both_ends(fleet, index):
    pipe = fleet.pipe(columns="id int PRIMARY KEY, body text, sent timestamptz NOT NULL", advanced={"rows_per_scan": 2})
    moments = [
        "2024-03-09 23:59:59.9Z",
        "2024-03-10 00:00Z",
        "2024-03-11 12:00Z",
        "2024-03-12 01:59+02",
        "2024-03-12 00:00Z",
    ]
    pipe.sql("INSERT INTO {source} SELECT n, n, t FROM unnest(%s::timestamptz[]) WITH ORDINALITY u (t, n)", moments)
    if index:
        pipe.sql("CREATE INDEX ON {source} (sent)")
    skipping(pipe)
    run = fleet.json("backfill", "start", pipe.name, "--from", "2024-03-10", "--to", "11 March 2024", "--wait")
    assert sorted(pipe.written) == [2, 3, 4]
    assert (run["state"], run["rows_done"], run["rows_total"], run["last_day"]) == ("done", 3, 3, "2024-03-11")


@pytest.mark.system
def test_a_bad_window_is_refused_by_its_cause(site):
    pipe, timeless = site.pipe(), site.pipe(columns="id int PRIMARY KEY, body text")
    pipe.apply(enable=False)
    with pytest.raises(RowmillError, match="is disabled"):
        start(pipe)
    pipe.apply(), timeless.apply()
    for target, days, cause in [
        (pipe, (date(2024, 2, 2), date(2024, 2, 1)), "before it starts"),
        (pipe, (date(2024, 2, 2), date(2999, 1, 1)), "in the future"),
        (timeless, (date(2024, 2, 1), date(2024, 2, 2)), "declare time_column"),
        (pipe, None, "has its first load"),
    ]:
        with pytest.raises(RowmillError, match=cause):
            start(target, days)
    assert (
        "not a day" in site.cli("backfill", "start", pipe.name, "--from", "2024-02-30", "--to", "today", code=1).stderr
    )
    site.cli("backfill", "start", pipe.name, "--from", "2024-02-01", code=2)
    site.cli("backfill", "start", pipe.name, code=2)


def test_only_force_pays_for_an_unchanged_request(fleet):
    pipe = fleet.pipe(20).run()
    start(pipe)
    assert pipe.wait().calls == 20
    start(pipe, force=True)
    assert pipe.wait().calls == 40


@pytest.mark.system
def test_pause_resume_and_cancel_take_effect_on_queued_work(fleet):
    pipe = skipping(fleet.pipe(3000, advanced={"max_concurrency": 2}))
    pipe.behave(latency_ms=10)
    start(pipe)
    until(lambda: latest(pipe).seconds_left)
    with pytest.raises(RowmillError, match="has a backfill that is running"):
        start(pipe)

    def is_still():
        until(lambda: not pipe.status.queue.in_flight)
        calls = pipe.calls
        pipe.insert(1)
        return pipe.wait().calls == calls + 1

    assert fleet.json("backfill", "pause", pipe.name)["state"] == "paused"
    assert is_still()
    done = latest(pipe).rows_done
    assert (done, latest(pipe).rows_total) == (len(pipe.written) - 1, 3000)

    backfills.resume(pipe.db, "test", pipe.name)
    until(lambda: latest(pipe).rows_done > done + 20)
    assert fleet.json("backfill", "cancel", pipe.name)["state"] == "cancelled"
    assert is_still()
    assert pipe.calls == len(pipe.written) < 3000
    with pytest.raises(RowmillError, match="no backfill"):
        backfills.resume(pipe.db, "test", pipe.name)


@pytest.mark.system
def test_a_run_pauses_when_its_pipeline_is_disabled_or_its_request_edited(fleet):
    pipe = skipping(fleet.pipe(300, advanced={"rate_rpm": 600}))
    start(pipe)
    pipe.edit(advanced={"rate_rpm": 900}).apply()
    assert latest(pipe).state == "running"
    pipe.edit(transform={"prompt": "new {{body}}"}).apply()
    assert (latest(pipe).state, latest(pipe).reason) == ("paused", "the declaration changed while it ran")

    backfills.resume(pipe.db, "test", pipe.name)
    control.disable(pipe.db, "test", pipe.name)
    with pytest.raises(RowmillError, match="is disabled"):
        backfills.resume(pipe.db, "test", pipe.name)
    control.enable(pipe.db, "test", pipe.name)
    assert latest(pipe).state == "paused"


def test_a_run_that_the_breaker_paused_goes_on_by_itself(fleet):
    pipe = skipping(fleet.pipe(50))
    pipe.behave({"status": 401})
    start(pipe)
    until(lambda: latest(pipe).state == "paused")
    pipe.behave()
    until(lambda: latest(pipe).state == "done")
    pipe.assert_exact()


def test_a_cancelled_first_load_is_not_paid_for_by_a_later_reconciliation(fleet):
    pipe = fleet.pipe(500, advanced={"rate_rpm": 1200})
    pipe.apply()
    until(lambda: pipe.written)
    backfills.cancel(pipe.db, "test", pipe.name)
    until(lambda: not pipe.status.queue.in_flight)
    calls = pipe.calls
    pipe.sql("ALTER TABLE {source} DISABLE TRIGGER ALL; UPDATE {source} SET body = 'edited' WHERE id = 1")
    assert pipe.wait().written[1] == "edited"
    assert pipe.calls == calls + 1


@pytest.mark.system
def test_a_run_has_its_own_dead_letters(fleet):
    pipe = skipping(fleet.pipe(5))
    pipe.behave({"contains": "row 2", "fault": "refusal"}, {"contains": "row 6", "fault": "refusal"})
    run = start(pipe)
    pipe.wait().insert(1)
    assert len(pipe.wait().letters) == 2
    assert (latest(pipe).state, latest(pipe).dead_letters) == ("done", 1)

    pipe.behave()
    assert dead_letters.requeue(pipe.db, "test", pipe.name, DeadLetterFilter(run=run.id)).requeued == 1
    pipe.wait().assert_exact("id <> 6")
    assert "first_load" in fleet.cli("backfill", "list", pipe.name).stdout


@pytest.mark.system
def test_live_rows_overtake_a_backfill_and_never_stop_it(fleet):
    pipe = skipping(fleet.pipe(20_000, advanced={"max_concurrency": 4}))
    pipe.behave(latency_ms=10)
    start(pipe)
    until(lambda: pipe.written)
    pipe.insert(1)
    until(lambda: 20_001 in pipe.written)

    pipe.insert(5000)
    until(lambda: pipe.value("SELECT count(*) FROM {target} WHERE id > 20001") > 200)
    done = latest(pipe).rows_done
    until(lambda: latest(pipe).rows_done > done + 20)
    live = pipe.value("SELECT count(*) FROM {target} WHERE id > 20001")
    assert latest(pipe).rows_done - done < live < 5000


@pytest.mark.system
def test_controls_that_race_with_the_last_chunk_end_in_one_consistent_state(fleet):
    pick = random.Random(1)
    pipe = fleet.pipe(5).run()
    pipe.behave(latency_ms=20)
    endings = set()
    for round_ in range(14):
        pipe.edit(transform={"prompt": f"{round_} {{{{body}}}}"}).apply()
        start(pipe)
        pipe.sql("SELECT pg_sleep(%s)", round_**2 / 400)
        for action in pick.choice([("pause", "resume"), ("cancel",), ("pause", "cancel")]):
            with suppress(RowmillError):
                getattr(backfills, action)(pipe.db, "test", pipe.name)
        run = until(lambda: (run := latest(pipe)).finished_at and run)
        endings.add(run.state)
        if run.state == "done":
            pipe.assert_exact(echo=f"'{round_} ' || body")
        until(lambda: not pipe.status.queue.in_flight)
    assert endings == {"done", "cancelled"}


@pytest.mark.system
@pytest.mark.parametrize("kind", ["first_load", "requested"])
def test_a_reconciliation_does_not_run_what_is_paused(fleet, kind):
    pipe = fleet.pipe(40)
    if kind == "requested":
        pipe.run()
    calls = pipe.calls
    pipe.edit(advanced={"rate_rpm": 600}).apply()
    if kind == "requested":
        start(pipe, force=True)
    until(lambda: pipe.calls > calls)
    backfills.pause(pipe.db, "test", pipe.name)
    until(lambda: not pipe.status.queue.in_flight)
    calls = pipe.calls
    pipe.sql("VACUUM FULL {source}")
    drift.follow(pipe.db, pipe.value("SELECT id FROM rowmill.pipelines WHERE name = %s", pipe.name))
    pipe.insert(2)
    until(lambda: 42 in pipe.written and not pipe.status.queue.in_flight)
    assert pipe.calls == calls + 2

    backfills.resume(pipe.db, "test", pipe.name)
    pipe.edit(advanced=None).run().assert_exact()


def test_the_breaker_closes_when_only_a_paused_runs_rows_are_left(fleet):
    pipe = fleet.pipe(400, advanced={"max_concurrency": 4})
    pipe.behave({"fault": "refusal"}, latency_ms=10)
    pipe.apply()
    until(lambda: pipe.status.status == "paused")
    backfills.pause(pipe.db, "test", pipe.name)
    until(lambda: pipe.status.status == "running")
