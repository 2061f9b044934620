"""Rowmill never stops a subscriber silently, and survives a move by logical replication."""

import re
from itertools import count

import pytest

from registry.broker import celery_config
from registry.errors import RowmillError
from registry.operations import control, doctor
from tests.fleet.sql_transforms.sales import COUNT, Sales
from tests.harness import Servers, until
from tests.harness.copies import dump, move_to, restore, subscription
from tests.harness.sites import NOT_DURABLE

pytestmark = pytest.mark.system

_numbers = count(1)
ROLES = "SELECT oid::regrole::text FROM pg_roles"
NEW_ROWS = [
    {"name": "all", "type": "read", "table": "@events"},
    {"name": "new", "type": "new_rows", "input": "all"},
    {"name": "keep", "type": "upsert", "input": "new", "table": "@seen", "key": ["n"]},
]


def empty_site(new_site, servers):
    return new_site(servers=servers, database_url=servers.postgres.fresh_database(f"replicated_{next(_numbers)}"))


def statements_in(refusal):
    """The indented lines of a message."""
    return "".join(re.findall(r"^ +[A-Z].*;$", str(refusal), re.MULTILINE))


def findings_about(site, subject):
    return [(each.level, each.message) for each in doctor.examine(site.db) if each.subject == subject]


def test_migrate_refuses_to_stop_a_subscriber_and_its_statements_make_it_safe(servers, new_site):
    publisher, subscriber = (empty_site(new_site, servers) for _ in range(2))
    for site in publisher, subscriber:
        site.sql('CREATE TABLE "My orders" (id int PRIMARY KEY) PARTITION BY HASH (id)')
        site.sql('CREATE TABLE part PARTITION OF "My orders" FOR VALUES WITH (MODULUS 1, REMAINDER 0)')
    publisher.sql("CREATE PUBLICATION \"All\" FOR ALL TABLES WITH (publish = 'insert, update')")
    with subscription(publisher, subscriber, '"All"') as catch_up:
        refusal = publisher.cli("migrate", code=1).stderr
        assert publisher.value("SELECT to_regnamespace('rowmill')") is None
        assert [level for level, _ in findings_about(publisher, "publication All")] == ["warning"]

        publisher.sql('INSERT INTO "My orders" VALUES (1)')
        publisher.sql(statements_in(refusal))
        publisher.cli("migrate")
        publisher.sql('INSERT INTO "My orders" VALUES (2); DELETE FROM "My orders"')
        catch_up()
        assert subscriber.value('SELECT count(*) FROM "My orders"') == 2
        assert findings_about(publisher, "publication All") == []


def test_migrate_goes_ahead_once_the_consumer_accepts_new_tables(servers, new_site):
    site = empty_site(new_site, servers)
    site.sql("CREATE PUBLICATION lake FOR ALL TABLES")
    site.cli("migrate", env={"ROWMILL_ACCEPT_NEW_TABLES": "lake"})
    site.configure(accept_new_tables=["lake"])
    assert [level for level, _ in findings_about(site, "publication lake")] == ["ok"]
    assert (
        site.sql(
            "SELECT relname FROM pg_class c WHERE relnamespace = 'rowmill'::regnamespace AND relkind = 'r'"
            " AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"
        )
        == []
    ), "a published table without a key cannot be updated"


@pytest.mark.parametrize("scope", ["ALL TABLES", "TABLES IN SCHEMA public"])
def test_no_target_table_or_load_joins_a_publication_unasked(site, scope):
    pipe = site.pipe(1)
    flow = site.flow("CREATE TABLE @t (n int)", sql="CREATE OR REFRESH TABLE @u AS SELECT n FROM @t")
    (site.folder / "rows.csv").write_text("a\n1\n")
    site.sql(f"CREATE PUBLICATION wide FOR {scope}")
    published = "SELECT tablename FROM pg_publication_tables WHERE schemaname = 'public' ORDER BY 1"
    before = site.sql(published)

    assert "publication wide" in site.cli("load", "rows.csv", "--table", "loaded", code=1).stderr
    with pytest.raises(RowmillError, match="publication wide"):
        flow.apply()
    with pytest.raises(RowmillError, match="publication wide") as refusal:
        pipe.apply()
    assert [level for level, _ in findings_about(site, "publication wide")] == ["warning"]

    site.sql(statements_in(refusal.value))
    pipe.apply()
    assert site.sql(published) == before


def test_no_column_joins_a_publication_unasked(site):
    pipe = site.pipe(1)
    pipe.apply()
    pipe.sql("CREATE PUBLICATION named FOR TABLE {target}")
    pipe.sql("CREATE PUBLICATION listed FOR TABLE {target} (id, echo)")
    pipe.edit(transform={"outputs": [{"column": "echo"}, {"column": "more", "type": "integer"}]})
    with pytest.raises(RowmillError, match="publication named, and") as refusal:
        pipe.apply()
    site.sql(statements_in(refusal.value))
    pipe.apply()


def test_doctor_names_a_published_target_that_has_no_replica_identity(site):
    pipe = site.pipe(1)
    pipe.sql("CREATE TABLE {target} (id bigint NOT NULL UNIQUE, echo text)")
    pipe.apply()
    pipe.sql("CREATE PUBLICATION named FOR TABLE {target}")
    (level, message), _ = findings_about(site, "publication named")
    assert (level, "REPLICA IDENTITY FULL" in message) == ("error", True)


def test_runs_add_nothing_to_a_publication_unasked(outside, new_site):
    site = new_site(**outside.settings)
    site.start()
    flow = site.flow("CREATE TABLE @t AS SELECT 1 AS n", sql="CREATE OR REFRESH TABLE @u AS SELECT * FROM @t")
    flow.deploy()
    job = site.flow("CREATE TABLE @events AS SELECT 1 AS n", steps=NEW_ROWS).apply()
    site.sql("CREATE PUBLICATION wide FOR ALL TABLES")
    flow.sql("ALTER TABLE @t ADD more text")
    assert "ADD COLUMN more text" in flow.run("failed").message
    assert "publication wide" in repr(job.run("failed"))

    send = {"name": "send", "type": "write", "input": "all", "connection": "depot", "table": "@far", "mode": "append"}
    job.edit(steps=[NEW_ROWS[0], send]).apply()
    outside.sql(job.fill("DROP TABLE IF EXISTS rowmill_receipts; CREATE TABLE @far (n int)"))
    outside.sql("CREATE PUBLICATION far FOR ALL TABLES")
    try:
        assert "publication far" in repr(job.run("failed"))
    finally:
        outside.sql("DROP PUBLICATION far")


def test_a_subscriber_with_only_the_schemas_definition_logs_nothing_and_says_what_it_is(servers, new_site):
    site, subscriber = new_site(), empty_site(new_site, servers)
    pipe = site.pipe(1)
    pipe.apply()
    pipe.sql("CREATE PUBLICATION named FOR TABLE {source}")
    restore(servers, subscriber.url, dump(servers, site.url, "-s", "--no-publications"))
    with subscription(site, subscriber, "named") as catch_up:
        pipe.insert(1)
        catch_up()
    assert subscriber.value(pipe.fill("SELECT count(*) FROM {source}")) == 2
    assert subscriber.value("SELECT count(*) FROM rowmill.changes") == 0
    assert "pg_dump -s" in subscriber.cli("migrate", code=1).stderr


@pytest.fixture
def new_servers(tmp_path):
    quick = {"wal_retrieve_retry_interval": "50ms", "max_replication_slots": "50"}
    with Servers.running(tmp_path / "new", NOT_DURABLE | quick) as running:
        yield running


def test_a_move_by_schema_dump_and_subscription_leaves_an_exact_installation(servers, new_servers, new_site):
    old = new_site()
    processes = old.start()
    plain, idle = old.pipe(20).run(), old.pipe(2).run()
    parted = old.pipe(columns=None)
    parted.sql("CREATE TABLE {source} (id bigint PRIMARY KEY, body text) PARTITION BY HASH (id)")
    parted.sql("CREATE TABLE {source}_0 PARTITION OF {source} FOR VALUES WITH (MODULUS 1, REMAINDER 0)")
    parted.run()
    counts = Sales(old, columns=None, source=plain.source, group_by=["note"], measures=[COUNT]).run()
    history = Sales(old, columns=None, source=plain.source, group_by=["note"], measures=[COUNT])
    history.edit(on_source_delete="keep").run()
    job = old.flow(
        "CREATE TABLE @events (n int PRIMARY KEY, tags text[], at timestamptz, price numeric(5, 2), doc jsonb);"
        "INSERT INTO @events VALUES (1)",
        steps=NEW_ROWS,
    )
    job.apply().run()
    control.disable(old.db, "test", idle.name)

    old.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    url = new_servers.postgres.fresh_database("moved")
    new = new_site(database_url=url)
    for (role,) in set(old.sql(ROLES)) - set(new.sql(ROLES)):
        new.sql(f"CREATE ROLE {role}")
    restore(servers, url, dump(servers, old.url, "-s", "--no-publications"))
    with subscription(old, new, "everything") as catch_up:
        for pipe in plain, parted, idle:
            pipe.insert(5)
        catch_up()
        new.start()
        parted.sql("TRUNCATE {source}")
        for pipe in plain, parted:
            pipe.insert(5)
            pipe.sql("UPDATE {source} SET body = 'changed' WHERE id = 1; DELETE FROM {source} WHERE id = 2")
        job.sql("""INSERT INTO @events VALUES (2, '{"a,b",NULL}', now(), 1.5, '{"k": [1]}')""")
        job.run()
        for pipe in plain, parted, counts, history:
            pipe.wait()
        old.stop(*processes)
        plain.insert(3)
        catch_up()
        calls = plain.calls

        move_to(new, plain, parted, idle, counts, history, job)
        assert celery_config.key_prefix(new.db) != celery_config.key_prefix(old.db)
        assert {each["status"] for each in new.json("status") if each["name"] != idle.name} == {"held"}
        assert "DROP SUBSCRIPTION" in new.cli("resume", "--all", code=1).stderr
        assert "DROP SUBSCRIPTION" in findings_about(new, "postgresql")[1][1]
        assert new.value("SELECT sum(apply_error_count + sync_error_count) FROM pg_stat_subscription_stats") == 0
        # The application may write before Rowmill has noticed the end of the subscription.
        idle.insert(3)

    until(lambda: not new.value("SELECT rowmill.is_new_copy()"))
    assert plain.calls == calls
    new.cli("resume", "--all")
    control.enable(new.db, "test", idle.name)
    plain.sql("UPDATE {source} SET note = 'new group' WHERE id > 20")
    for pipe in plain, parted, idle:
        pipe.wait().assert_exact()
    assert plain.calls == calls + 3
    assert counts.wait().sql("SELECT note, n FROM {target} ORDER BY 1") == plain.sql(
        "SELECT note, count(*) FROM {source} GROUP BY 1 ORDER BY 1"
    )
    assert history.wait().value("SELECT sum(n) FROM {target}") == plain.value("SELECT count(*) + 1 FROM {source}")
    job.sql("INSERT INTO @events VALUES (3)")
    job.sql("DELETE FROM @seen WHERE n = 1")
    job.run()
    assert job.rows("@seen") == job.rows("@events")[1:], "the job remembers which rows it has seen"
