"""Borrowing connections: from the pool of a long-running process, and from the spare one of a short command."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import pytest

from registry.db.connections import SpareConnection
from registry.db.database import Database
from registry.db.errors import ReadOnlyServer
from registry.db.pool import Pool, pooled_database
from registry.errors import Unreachable


@pytest.fixture(params=[lambda connect: Pool(connect, limit=3), SpareConnection], ids=["pool", "spare"])
def db(request, site):
    with Database(site.settings, must_write=True, connections=request.param(site.db.connect)) as db:
        yield db


def backend(db):
    with db.transaction() as tx:
        return tx.value("SELECT pg_backend_pid()")


def test_a_connection_is_used_again(db):
    assert backend(db) == backend(db)


def test_connections_that_the_server_closed_while_idle_are_replaced(site, db):
    with db.transaction() as outer:
        closed = {outer.value("SELECT pg_backend_pid()"), backend(db)}
    for pid in closed:
        site.sql("SELECT pg_terminate_backend(%s, 5000)", pid)
    with db.transaction() as outer:
        assert not closed & {outer.value("SELECT pg_backend_pid()"), backend(db)}


@pytest.mark.parametrize(
    "leave_busy",
    [lambda connection: connection.pgconn.send_query(b"SELECT 1"), lambda connection: connection.execute("BEGIN")],
    ids=["statement", "transaction"],
)
def test_a_connection_that_a_signal_left_busy_is_replaced(db, leave_busy):
    with suppress(SystemExit), db.connection() as connection:
        leave_busy(connection)
        raise SystemExit
    assert connection.closed
    assert backend(db)


def test_a_read_only_session_is_replaced(db):
    with db.connection() as connection:
        connection.execute("SET default_transaction_read_only = on")
    with pytest.raises(ReadOnlyServer):
        backend(db)
    assert connection.closed
    assert backend(db)


def test_only_unused_connections_are_closed(site):
    pool = Pool(site.db.connect, limit=2)
    with pool.borrow() as (busy, _):
        with pool.borrow() as (idle, _):
            pass
        pool.close_idle(60)
        assert not idle.closed
        pool.close_idle()
        assert idle.closed and not busy.closed
        with pool.borrow() as (replacement, was_idle):
            assert not replacement.closed and not was_idle
    pool.close_idle()


def test_the_pool_is_bounded(site):
    pool = Pool(site.db.connect, limit=1, wait_seconds=0.05)
    with pool.borrow(), pytest.raises(Unreachable, match="connections of this process are in use"), pool.borrow():
        pass
    pool.close_idle()


def test_failed_attempts_to_connect_do_not_use_the_pool_up(site):
    failures = [Unreachable("down")] * 3

    def connect():
        if failures:
            raise failures.pop()
        return site.db.connect()

    with Database(site.settings, connections=Pool(connect, limit=1, wait_seconds=0.05)) as db:
        while failures:
            with pytest.raises(Unreachable, match="down"):
                backend(db)
        assert backend(db)


def test_every_thread_can_nest_transactions_at_once(site):
    all_inside = Barrier(4, timeout=30)

    def nest(_):
        with db.transaction(), db.transaction(), db.transaction() as innermost:
            all_inside.wait()
            return innermost.value("SELECT pg_backend_pid()")

    with pooled_database(site.settings, threads=4) as db, ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(nest, range(4)))) == 4


def test_the_command_line_starts_without_sqlalchemy_and_tenacity():
    code = "import sys, rowmill.cli.session; print(sorted({'sqlalchemy', 'tenacity'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_short_lease_limits_the_idle_time_only_of_the_processes_that_hold_leases(site):
    def idle_limit(**options):
        with Database(site.settings.replacing(lease_seconds=2), **options) as db, db.transaction() as tx:
            return tx.value("SHOW idle_in_transaction_session_timeout")

    assert (idle_limit(must_write=True), idle_limit()) == ("1200ms", "15s")
