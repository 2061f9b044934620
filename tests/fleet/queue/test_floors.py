"""Beside an old snapshot, the frequent statements skip the queue's dead rows, and still miss no live one."""

from contextlib import contextmanager

import pytest

from beat import dispatch, offers
from registry.queue import backfill_pages, chunks, floors, pending, releases, scan_offers, scans
from registry.state import leases, pipelines
from tests.harness import until

pytestmark = pytest.mark.system

DEAD_ROWS = 40_000
BUFFERS = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
    WHERE relnamespace = 'rowmill'::regnamespace AND relname ~ '^(changes|pending)'"""


@contextmanager
def old_snapshot(site):
    """Its transaction has written too, as a long migration's has."""
    with site.connect() as session:
        session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
        yield


def id_of(pipe):
    return pipe.value("SELECT id FROM rowmill.pipelines WHERE name = %s", pipe.name)


def leave_dead_rows(pipe):
    """What a busy time leaves in the log and in the queues of live rows and of backfills."""
    pipeline_id = id_of(pipe)
    pipe.sql(f"""
        INSERT INTO rowmill.changes (pipeline_id) SELECT {pipeline_id} FROM generate_series(1, {DEAD_ROWS});
        INSERT INTO rowmill.pending (pipeline_id, grain, live, backfill_id)
        SELECT pipeline_id, 'dead ' || n, n > {DEAD_ROWS // 2}, id
        FROM rowmill.backfills, generate_series(1, {DEAD_ROWS}) n
        WHERE id = (SELECT max(id) FROM rowmill.backfills WHERE pipeline_id = {pipeline_id});
        DELETE FROM rowmill.changes WHERE pipeline_id = {pipeline_id} AND after IS NULL;
        DELETE FROM rowmill.pending WHERE grain ~ '^dead';
        UPDATE rowmill.progress SET advanced_at = now() WHERE pipeline_id = {pipeline_id}""")


def update_floors(site, setter, times=2):
    for _ in range(times):
        with site.db.transaction() as tx:
            setter.update(tx)


def agenda(site):
    return site.db.query_one(dispatch.Agenda, dispatch.sql.script("agenda", **floors.skipping_pieces()))


def claim(tx, pipeline_id):
    (offer,) = leases.offer(tx, f"SELECT 'chunk', {pipeline_id}, NULL::bigint")
    lease = leases.take(tx, offer.id, "test", 60)
    return chunks.claim(tx, pipeline_id, lease, chunks.queue_state(tx, pipeline_id), 10, suspects=False)


@pytest.fixture
def at_rest(site):
    """Three pipelines that have done their first loads, and whose fleet has stopped."""
    processes = site.start()
    pipes = [site.pipe(2).run() for _ in range(3)]
    site.stop(*processes)
    site.sql("DELETE FROM rowmill.leases; UPDATE rowmill.progress SET advanced_at = NULL")
    return pipes


def test_the_frequent_statements_read_no_dead_rows_below_the_floors(site, at_rest):
    pipe, environment = at_rest[1], site.db.settings.environment
    pipeline_id = id_of(pipe)
    pipe.backfill()
    steps = {
        "agenda": lambda tx: tx.tuples(dispatch.sql("agenda", **floors.skipping_pieces())),
        "offers": lambda tx: offers.chunks(tx, environment, **floors.skipping_pieces()),
        "first chunk": lambda tx: scan_offers.offer_first_chunk(tx, pipeline_id, environment),
        "pages": lambda tx: backfill_pages.needing_a_page(tx, [pipeline_id]),
        "scan": lambda tx: scans.scan(tx, pipelines.by_id(tx, pipeline_id), 100),
        "claim": lambda tx: claim(tx, pipeline_id),
        "drained": lambda tx: chunks.note_if_drained(tx, pipeline_id),
    }

    def buffers(step):
        with site.db.transaction() as tx, tx.connection.transaction(force_rollback=True):
            before = tx.value(BUFFERS)
            step(tx)
            return tx.value(BUFFERS) - before

    with old_snapshot(site):
        leave_dead_rows(pipe)
        pipe.insert(1)
        pipe.sql("INSERT INTO rowmill.pending (pipeline_id, grain) VALUES (%s, '1')", pipeline_id)
        from_the_head = {name: buffers(step) for name, step in steps.items()}
        update_floors(site, floors.FloorSetter())
        from_the_floors = {name: buffers(step) for name, step in steps.items()}
    assert min(from_the_head.values()) > 200, from_the_head
    assert max(from_the_floors.values()) < 80, from_the_floors


def test_beat_sees_the_work_of_pipelines_with_and_without_floors(site, at_rest):
    leave_dead_rows(at_rest[1])
    update_floors(site, floors.FloorSetter())
    assert site.sql("SELECT pipeline_id FROM rowmill.floors") == [(id_of(at_rest[1]),)]
    waiting = floors.skipping_pieces()["waiting_pipelines"]
    for count, pipe in enumerate(at_rest):
        assert sorted(agenda(site).scans) == [id_of(earlier) for earlier in at_rest[:count]]
        pipe.insert(1)
        pipe.sql("INSERT INTO rowmill.pending (pipeline_id, grain) VALUES (%s, '1')", id_of(pipe))
        expected = [id_of(earlier) for earlier in at_rest[: count + 1]]
        assert sorted(agenda(site).scans) == expected
        assert site.value(f"WITH RECURSIVE {waiting} SELECT array_agg(id ORDER BY id) FROM waiting") == expected


def test_returned_claims_and_urgent_marks_land_above_the_floor(site, at_rest):
    pipe, setter = at_rest[0], floors.FloorSetter()
    pipeline_id = id_of(pipe)
    leave_dead_rows(pipe)
    with site.db.transaction() as tx:
        pending.mark_urgent(tx, pipeline_id, "1")
        claimed = claim(tx, pipeline_id)
    update_floors(site, setter)
    assert site.value("SELECT bool_and(f.not_before > c.not_before) FROM rowmill.floors f, rowmill.claims c")
    with site.db.transaction() as tx:
        releases.release(tx, [claimed[0].lease.id], [pipeline_id])
        pending.mark_urgent(tx, pipeline_id, "2")
        assert sorted(each.grain for each in claim(tx, pipeline_id)) == ["1", "2"]


def test_a_floor_waits_for_the_transactions_that_are_writing(site, at_rest):
    pipe, setter = at_rest[0], floors.FloorSetter()
    leave_dead_rows(pipe)
    update_floors(site, setter)
    with site.connect() as late:
        late.execute(pipe.fill("INSERT INTO {source} (id, body) VALUES (3, 'late')"))
        late.execute("INSERT INTO rowmill.pending (pipeline_id, grain) VALUES (%s, '1')", [id_of(pipe)])
        update_floors(site, setter, times=4)
    assert agenda(site).scans == [id_of(pipe)]
    with site.db.transaction() as tx:
        assert [each.grain for each in claim(tx, id_of(pipe))] == ["1"]


def test_a_fleet_misses_no_row_whatever_the_floors_say_and_removes_them_afterwards(site):
    site.start()
    pipe = site.pipe(2).run()
    # As a restored dump or a promoted standby may hold them.
    too_high = f"""INSERT INTO rowmill.floors VALUES ({id_of(pipe)}, 1e15, now() + interval '1 day')
        ON CONFLICT (pipeline_id) DO UPDATE SET change_id = excluded.change_id, not_before = excluded.not_before;
        INSERT INTO {{source}} (id, body) SELECT max(id) + 1, 'below the floor' FROM {{source}}"""
    pipe.sql(too_high)
    pipe.wait().assert_exact()

    with old_snapshot(site):
        leave_dead_rows(pipe)
        until(lambda: site.value("SELECT max(change_id) > %s FROM rowmill.floors", DEAD_ROWS), 120)
        pipe.insert(20)
        pipe.wait().assert_exact()
        pipe.sql(too_high)
        pipe.wait().assert_exact()
    until(lambda: not site.sql("SELECT FROM rowmill.floors"), 120)
