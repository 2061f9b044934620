"""The upgrade tells a copy of a released installation from the original, and stops no subscriber."""

import re

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.harness.copies import clone, dump, restore
from tests.upgrade.installation import Installation

pytestmark = pytest.mark.system

PIPELINE = """
name: echo
kind: enrich
source: notes
target: echoes
trigger: {kind: change}
transform: {model: sim/upgraded-copies, prompt: "{{body}}", outputs: [{column: echo}]}
"""


@pytest.fixture
def stopped(released, servers):
    """A released installation whose fleet has stopped, and the superuser's URL of its database."""
    installation = released()
    installation.sql("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'one')")
    installation.apply(PIPELINE, "--enable")
    installation.cli("wait", "echo")
    installation.stop()
    name = conninfo_to_dict(installation.fleet_url)["dbname"]
    return installation, make_conninfo(servers.postgres.url, dbname=name)


def test_only_copies_of_a_released_installation_are_held(stopped, servers, new_site, release_folder, tmp_path):
    original, url = stopped

    def as_fleet(copy_url):
        return make_conninfo(original.fleet_url, dbname=conninfo_to_dict(copy_url)["dbname"])

    def restored(name, *options):
        return restore(servers, servers.postgres.fresh_database(name), dump(servers, url), *options)

    def status_after_migrate(copy_url):
        site = new_site(database_url=as_fleet(copy_url))
        site.cli("migrate")
        return site.json("status", "echo")["status"]

    for copy in restored("old_dump"), restored("old_dump_at_once", "--single-transaction"), clone(servers, url):
        assert status_after_migrate(copy) == "held"

    in_use = restored("old_dump_in_use")
    urls = {"ROWMILL_DATABASE_URL": as_fleet(in_use), "ROWMILL_REDIS_URL": servers.redis.url}
    with Installation(release_folder, tmp_path / "in_use", servers.sim, urls=urls) as installation:
        installation.start()
    assert status_after_migrate(in_use) != "held", "the released fleet has been at work in it"
    assert status_after_migrate(url) != "held"


def test_the_upgrade_adds_no_column_to_a_publication_unasked(stopped, new_site):
    original, url = stopped
    site = new_site(database_url=original.fleet_url)
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute("CREATE PUBLICATION named FOR TABLE notes, rowmill.answers")
        admin.execute("CREATE PUBLICATION own FOR TABLES IN SCHEMA rowmill")
        refusal = site.cli("migrate", code=1).stderr
        assert site.value("SELECT version_num FROM rowmill.alembic_version") == "0001"
        admin.execute("".join(re.findall(r"^ +[A-Z].*;$", refusal, re.MULTILINE)))
        site.cli("migrate")
        assert admin.execute("SELECT tablename FROM pg_publication_tables").fetchall() == [("notes",)]
