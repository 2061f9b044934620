"""One pipeline's slow SQL keeps no other pipeline waiting."""

from contextlib import contextmanager

import pytest

from tests.fleet.sql_transforms.test_cursors import SQL
from tests.harness import until

GROUPS = {
    "transform": {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}},
    "trigger": {"kind": "group", "group_by": "note", "ready_when": {"signal": "is_let_through(id)"}},
}


@contextmanager
def filters_blocked(site):
    """Within the block, the function `is_let_through` does not return."""
    site.sql(
        "CREATE FUNCTION is_let_through(bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN"
        " WHILE NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.2); END LOOP; RETURN true; END $$"
    )
    with site.connect() as blocker:
        blocker.execute("SELECT pg_advisory_xact_lock(1)")
        yield


def blocked_statements(site):
    return site.value(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    )


@pytest.mark.system
@pytest.mark.parametrize(
    "work",
    [
        "backfill pages",
        *(pytest.param(work, marks=pytest.mark.system) for work in ("chunks", "group scans", "refreshes")),
    ],
)
def test_rows_are_written_while_more_pipelines_are_stuck_in_a_filter_than_there_are_threads(new_site, work):
    site = new_site(database_connections=3, sql_threads=2)
    site.start()
    transform = SQL if work == "refreshes" else None
    quick = site.pipe(1, transform=transform).run()
    members = GROUPS if work == "group scans" else {"filter": "is_let_through(id)", "transform": transform}
    with filters_blocked(site):
        slow = [site.pipe(**members) for _ in range(3)]
        for pipe in slow:
            if work != "backfill pages":
                pipe.run()
            pipe.sql("INSERT INTO {source} (id, body, note) VALUES (1, %s, 'a')", pipe.name)
            if work == "backfill pages":
                pipe.apply()
        until(lambda: blocked_statements(site) == 3)

        quick.insert(1)
        quick.wait(20).assert_exact()
        site.pipe(2, transform=transform).run().assert_exact()
        assert [pipe.value("SELECT count(*) FROM {target}") for pipe in slow] == [0, 0, 0]

    until(lambda: all(pipe.value("SELECT count(*) FROM {target}") for pipe in slow))


@pytest.mark.system
def test_a_page_that_is_cancelled_is_reported_and_tried_again_with_fewer_rows(site):
    site.start()
    site.sql(
        "CREATE TABLE pages (marked bigint); CREATE FUNCTION note_page() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN INSERT INTO public.pages VALUES (new.marked); RETURN NULL; END';"
        " CREATE TRIGGER note_page AFTER UPDATE ON rowmill.backfills FOR EACH ROW EXECUTE FUNCTION note_page()"
    )
    with filters_blocked(site):
        pipe = site.pipe(30, filter="is_let_through(id)", advanced={"rows_per_scan": 100})
        pipe.apply()

        def cancel_until_reported():
            site.sql(
                "SELECT pg_cancel_backend(pid) FROM pg_stat_activity"
                " WHERE datname = current_database() AND wait_event = 'PgSleep'"
            )
            return pipe.status.schedule.last_error

        assert until(cancel_until_reported) == "backfill: QueryCanceled"
    pipe.wait().assert_exact()
    assert site.value("SELECT min(marked) FROM pages WHERE marked > 0") <= 10


@pytest.mark.system
def test_a_pipeline_that_spends_its_budget_during_a_slow_page_does_not_lock_its_providers_budget(new_site):
    site = new_site(providers={"sim": {"budget": {"calls": 1000}}})
    site.start()
    spender = site.pipe(budget={"calls": 0}).run()
    with site.connect() as slow_page:
        slow_page.execute("SELECT FROM rowmill.pipelines WHERE name = %s FOR NO KEY UPDATE", [spender.name])
        spender.sql("INSERT INTO {source} (id, body) VALUES (2, 'over budget')")
        mark = "INSERT INTO rowmill.pending (pipeline_id, grain) SELECT id, '2' FROM rowmill.pipelines WHERE name = %s"
        site.sql(mark, spender.name)
        waiting = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'"
        )
        site.pipe(3).run().assert_exact()
        assert site.value(waiting) == 0
    until(lambda: spender.status.status == "over_budget")


@pytest.mark.system
def test_the_change_log_stays_bounded_while_no_worker_runs(new_site):
    site = new_site(max_log_rows=10)
    pipe = site.pipe()
    pipe.apply()
    site.start(workers=0)
    pipe.insert(30)
    until(lambda: not site.value("SELECT count(*) FROM rowmill.changes"))
    site.start(beats=0)
    pipe.wait().assert_exact()
