"""A restored copy spends nothing and sends nothing until it is resumed. A failover and pg_upgrade make no copy."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from registry.broker import celery_config
from registry.errors import RowmillError
from registry.operations import backfills, control, doctor, migrating, trying
from registry.state.installation import require_current
from rowmill import Client
from rowmill.launch import embedded
from rowmill.launch.embedded.accounts import account_for, run_as
from tests.fleet.calls.test_batches import await_out
from tests.harness import until
from tests.harness.copies import clone, dump, empty_again, move_to, restore

CLUSTER_ID = "SELECT system_identifier FROM pg_control_system()"


def database_of(site):
    return site.url.rpartition("/")[2]


def copy_in_another_cluster(site, request):
    url = request.getfixturevalue("other_cluster").fresh_database(database_of(site))
    return restore(site.servers, url, dump(site.servers, site.url))


def copy_under_another_name(site, _):
    url = site.servers.postgres.fresh_database(f"{database_of(site)}_copy")
    return restore(site.servers, url, dump(site.servers, site.url), "--single-transaction")


def copy_under_the_same_name(site, _):
    text = dump(site.servers, site.url)
    return restore(site.servers, empty_again(site.servers, database_of(site)), text)


def copy_over_itself(site, _):
    return restore(site.servers, site.url, dump(site.servers, site.url, "--clean", "--if-exists"))


def copy_from_a_template(site, _):
    site.db.close()
    return clone(site.servers, site.url)


@pytest.fixture
def other_cluster(tmp_path):
    with embedded.Postgres(tmp_path / "other", {"fsync": "off"}) as postgres:
        yield postgres


@pytest.mark.system
@pytest.mark.parametrize(
    "make_copy",
    [
        pytest.param(copy_in_another_cluster, marks=pytest.mark.system),
        copy_under_another_name,
        copy_under_the_same_name,
        copy_over_itself,
        copy_from_a_template,
    ],
)
def test_every_kind_of_copy_is_held_and_has_its_own_keys_in_redis(new_site, request, make_copy):
    site = new_site()
    pipe = site.pipe(1)
    pipe.apply()
    prefix = celery_config.key_prefix(site.db)
    copy = move_to(new_site(database_url=make_copy(site, request)), pipe)

    for _ in "before any process has seen it", "and after":
        assert pipe.status.status == "held"
        assert "restored copy" in pipe.status.reason
        assert celery_config.key_prefix(copy.db) != prefix
    findings = [finding for finding in doctor.examine(copy.db) if pipe.name in finding.subject]
    assert [(finding.level, "rowmill resume" in finding.message) for finding in findings] == [("warning", True)]
    pipe.apply()
    control.disable(copy.db, "test", pipe.name)
    control.enable(copy.db, "test", pipe.name)
    assert pipe.status.status == "held", "only `resume` lifts the hold"
    assert control.resume(copy.db, "test", pipe.name).changed
    assert pipe.status.status != "held"


def test_rewriting_or_renaming_the_database_makes_no_copy(new_site):
    site = new_site()
    pipe = site.pipe(1)
    pipe.apply()
    prefix = celery_config.key_prefix(site.db)
    site.sql("VACUUM FULL FREEZE rowmill.home")
    site.sql("UPDATE rowmill.home SET is_single = true")
    site.db.close()
    with psycopg.connect(site.servers.postgres.url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {database_of(site)} RENAME TO {database_of(site)}_renamed")
    renamed = move_to(new_site(database_url=f"{site.url}_renamed"), pipe)
    assert celery_config.key_prefix(renamed.db) == prefix
    assert pipe.status.status != "held"


def test_a_copy_is_not_separated_until_its_restore_has_finished(servers, new_site):
    site = new_site()
    pipe = site.pipe(1)
    pipe.apply()
    url = servers.postgres.fresh_database(f"{database_of(site)}_half")
    restore(servers, url, dump(servers, site.url, "--section=pre-data"))
    restore(servers, url, dump(servers, site.url, "-a", "-t", "rowmill.(alembic_version|home|installation)"))
    copy = move_to(new_site(database_url=url), pipe)
    require_current(copy.db)
    with pytest.raises(RowmillError, match="restore has not finished"):
        control.resume_all(copy.db, "test")
    restore(
        servers, url, dump(servers, site.url, "--section=data", "-T", "rowmill.(alembic_version|home|installation)")
    )
    restore(servers, url, dump(servers, site.url, "--section=post-data"))
    require_current(copy.db)
    assert pipe.status.status == "held"


@pytest.mark.system
def test_a_copy_calls_sends_and_cancels_nothing_until_it_is_resumed(servers, outside, new_site):
    site = new_site(**outside.settings)
    processes = site.start()
    live, batched = site.pipe(3).run(), site.pipe(2).run()
    batched.behave(batch_hold=True)
    batched.backfill(force=True, batch=True)
    await_out(batched)
    hook = {"name": "tell", "type": "webhook", "endpoint": "pager", "when": "always"}
    waiting = site.flow(steps=[{"name": "pause", "type": "wait", "duration": "1h"}, hook]).apply()
    run_id = waiting.start()
    until(lambda: waiting.show(run_id).steps and waiting.show(run_id).steps[0].state == "running")
    scheduled = site.flow(steps=[hook], trigger={"kind": "schedule", "cron": "0 0 0 1 1 *"}).apply()
    site.stop(*processes)
    live.insert(2)
    site.sql("UPDATE rowmill.pipelines SET next_firing_at = now() WHERE next_firing_at IS NOT NULL")
    site.sql("UPDATE rowmill.runs SET wake_at = now(); UPDATE rowmill.batches SET look_at = now()")

    url = restore(servers, servers.postgres.fresh_database(f"{database_of(site)}_staging"), dump(servers, site.url))
    copy = move_to(new_site(database_url=url, **outside.settings), live, batched, waiting, scheduled)
    untouched = f"SELECT wake_at, look_at FROM rowmill.runs r, rowmill.batches WHERE r.id = {run_id}"
    before = copy.sql(untouched)
    copy.start()
    copy.pipe(1).run()
    copy.flow(steps=[hook]).apply().run()
    assert copy.sql(untouched) == before
    assert (live.calls, scheduled.runs, outside.hooks_about(scheduled)) == (3, [], [])
    assert {each["status"] for each in copy.json("status")} == {"held", "running"}
    for refused in (scheduled.start, live.wait, lambda: trying.try_rows(copy.db, "test", live.name)):
        with pytest.raises(RowmillError, match="restored copy"):
            refused()

    assert "NAME or --all" in copy.cli("resume", code=2).stderr
    copy.cli("resume", live.name)
    live.wait().assert_exact()
    assert (live.calls, batched.status.status) == (5, "held")

    backfills.cancel(copy.db, "test", batched.name)
    with Client(copy.serve(), copy.token("operator")) as client:
        resumed = {each.name for each in client.resume_all() if each.changed}
    assert resumed == {batched.name, waiting.name, scheduled.name}
    until(lambda: outside.hooks_about(scheduled))
    for _ in range(2):
        looked = copy.value("SELECT look_at FROM rowmill.batches")
        until(lambda looked=looked: copy.value("SELECT look_at FROM rowmill.batches") > looked)
    assert not batched.batches[0]["status"].startswith("cancel"), "the original still wants its batch"
    assert not any(each["changed"] for each in copy.json("resume", "--all"))


@pytest.mark.system
def test_a_fleet_whose_database_is_restored_under_it_holds_it_and_takes_the_copys_keys(servers, new_site):
    site = new_site(lease_seconds=3)
    _, beat = site.start()
    pipe = site.pipe(2).run()
    control.disable(site.db, "test", pipe.name)
    pipe.insert(2)
    text = dump(servers, site.url) + b"UPDATE rowmill.pipelines SET enabled = true;"
    restore(servers, empty_again(servers, database_of(site)), text, "--single-transaction")
    site.db.close()
    until(lambda: site.value("SELECT is_restored FROM rowmill.pipelines"))
    assert pipe.calls == 2

    until(lambda: site.log.read_text().count('"beat started"') == 2)
    site.stop(beat)
    site.start(workers=0)
    site.cli("resume", "--all")
    pipe.wait().assert_exact()


@pytest.mark.system
def test_pg_upgrade_makes_no_copy(new_site):
    # The server's account must be able to reach both clusters, which it cannot below pytest's folder.
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        old, new = (embedded.Postgres(folder / each, {"fsync": "off"}) for each in ("old", "new"))
        with old:
            site = new_site(database_url=old.fresh_database("app"))
            migrating.migrate(site.db)
            pipe = site.pipe(1)
            pipe.apply()
            prefix, cluster = celery_config.key_prefix(site.db), site.value(CLUSTER_ID)
        new.folder.mkdir(exist_ok=True)
        shutil.copy(old.folder / "password", new.folder)
        with new:
            pass
        for each in old, new:
            each.folder.chmod(0o711)
        done = subprocess.run(
            [old.bin / "pg_upgrade", "-N", "-U", "postgres", "-b", old.bin, "-d", "old/data", "-D", "new/data"],
            env={"PGPASSWORD": (old.folder / "password").read_text().strip()},
            capture_output=True,
            **run_as(account_for(old.folder / "data")) | {"cwd": folder},
        )
        assert done.returncode == 0, done.stdout
        with new:
            upgraded = move_to(new_site(database_url=f"{new.url.rpartition('/')[0]}/app"), pipe)
            assert upgraded.value(CLUSTER_ID) != cluster
            assert celery_config.key_prefix(upgraded.db) == prefix
            assert pipe.status.status != "held"
