"""Installations beside each other, copies of one, and the bounds that keep one small."""

import subprocess

import pytest

from beat.maintenance import Maintenance
from registry.errors import RowmillError
from registry.operations import control
from tests.harness import until


@pytest.mark.system
def test_two_installations_on_one_redis_share_no_message_or_permit(new_site):
    sites = [new_site(providers={"sim": {"max_concurrency": 2}}) for _ in range(2)]
    pipes = [site.pipe(20) for site in sites]
    for site, pipe in zip(sites, pipes, strict=True):
        site.start()
        pipe.behave({"fault": "hold"})
        pipe.apply()
    until(lambda: [pipe.stats["held"] for pipe in pipes] == [2, 2])
    for pipe in pipes:
        pipe.behave()
        pipe.wait().assert_exact()
        assert pipe.calls == 20


@pytest.mark.system
def test_a_restored_copy_carries_on_once_it_is_resumed_in_any_environment(servers, new_site):
    site = new_site()
    processes = site.start()
    pipe = site.pipe(10, columns="dropped int, id bigint PRIMARY KEY, body text")
    pipe.sql("ALTER TABLE {source} DROP dropped")
    pipe.run()
    site.stop(*processes)
    pipe.insert(5)
    dump = subprocess.run([servers.postgres.bin / "pg_dump", site.url], check=True, capture_output=True).stdout

    def restored(name, **settings):
        url = servers.postgres.fresh_database(name)
        subprocess.run(
            [servers.postgres.bin / "psql", "-v", "ON_ERROR_STOP=1", url], input=dump, check=True, capture_output=True
        )
        pipe.site = new_site(database_url=url, **settings)
        pipe.db = pipe.site.db
        pipe.insert(1)
        pipe.site.start()

    restored("production")
    control.resume_all(pipe.db, "test")
    pipe.wait().assert_exact()
    assert pipe.calls == 16

    restored("staging", environment="staging")
    with pytest.raises(RowmillError, match=r"held.*restored copy"):
        pipe.wait()
    pipe.site.pipe(1).run()
    assert pipe.calls == 16
    control.resume(pipe.db, "test", pipe.name)
    pipe.wait().assert_exact()


@pytest.mark.system
def test_workers_older_than_the_schema_take_no_work(new_site):
    site = new_site(lease_seconds=2)
    site.start()
    pipe = site.pipe(1).run()
    site.sql("UPDATE rowmill.alembic_version SET version_num = '9999'")
    until(lambda: all("older than the schema" in (member.trouble or "") for member in site.members()))
    pipe.insert(1)
    assert "upgrade Rowmill" in site.cli("status", code=1).stderr
    assert pipe.calls == 1


@pytest.mark.system
def test_backpressure_stops_the_scan_with_hysteresis(new_site):
    site = new_site(backpressure_rows=100, providers={"sim": {"max_concurrency": 1}})
    site.start()
    pipe = site.pipe().run()
    pipe.behave({"fault": "hold"})
    pipe.insert(1000)
    until(lambda: pipe.status.status == "backpressured")
    assert pipe.status.queue.unscanned_changes >= 800

    while pipe.status.queue.computing > 75:
        pipe.release()
    found = pipe.status
    assert found.backpressured, "it is below the limit, but not yet at half of it"
    assert found.lag_seconds > 0
    pipe.behave()
    pipe.wait().assert_exact()
    until(lambda: pipe.status.status == "running")


@pytest.mark.system
def test_a_disabled_pipelines_log_is_bounded_and_a_reconciliation_replaces_it(new_site):
    site = new_site(max_log_rows=50)
    site.start()
    pipe = site.pipe(10).run()
    control.disable(pipe.db, "test", pipe.name)
    pipe.sql("DELETE FROM {source} WHERE id = 1")
    pipe.insert(100)
    until(lambda: pipe.status.queue.unscanned_changes == 0)
    control.enable(pipe.db, "test", pipe.name)
    pipe.wait().assert_exact()
    assert pipe.calls == 110


@pytest.mark.system
def test_retention_removes_only_what_is_old(new_site):
    site = new_site()
    processes = site.start()
    site.pipe(4).run()
    site.stop(*processes)
    ages = {"audit": "at", "spend": "day"}
    before = {table: site.value(f"SELECT count(*) FROM rowmill.{table}") for table in ages}
    for table, column in ages.items():
        one = f"(SELECT min(ctid) FROM rowmill.{table})"
        site.sql(f"UPDATE rowmill.{table} SET {column} = {column} - interval '2 years' WHERE ctid = {one}")

    assert Maintenance(site.db).expire() is False
    assert {table: site.value(f"SELECT count(*) + 1 FROM rowmill.{table}") for table in ages} == before
