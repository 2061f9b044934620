"""The application changes its tables under a running pipeline. Rowmill never stands in the way."""

import threading
from urllib.parse import urlsplit

import pytest

from registry.errors import RowmillError
from registry.operations import control
from tests.harness import until


def held_reason(pipe):
    return until(lambda: (found := pipe.status).status == "held" and found.reason)


@pytest.mark.parametrize("column", ["id", "body"])
def test_a_renamed_column_holds_the_pipeline_by_name_until_it_is_back(fleet, column):
    pipe = fleet.pipe(3).run()
    with fleet.connect(autocommit=True) as app:
        app.execute(pipe.fill("INSERT INTO {source} VALUES (4, 'plans the trigger')"))
        app.execute(pipe.fill(f"ALTER TABLE {{source}} RENAME {column} TO renamed"))
        app.execute(
            pipe.fill("INSERT INTO {source} VALUES (5, 'while renamed'); DELETE FROM {source} WHERE ctid = '(0,1)'")
        )
    assert f"has no column {column!r}" in held_reason(pipe)
    with pytest.raises(RowmillError, match="held"):
        pipe.wait()

    pipe.sql(f"ALTER TABLE {{source}} RENAME renamed TO {column}")
    until(lambda: pipe.status.status == "running")
    pipe.wait().assert_exact()
    assert pipe.letters == []


def test_a_dropped_column_holds_the_pipeline_until_the_declaration_follows(fleet):
    pipe = fleet.pipe(3).run()
    pipe.sql("ALTER TABLE {source} DROP body; INSERT INTO {source} (id, note) VALUES (4, 'a note')")
    assert "body" in held_reason(pipe)
    assert len(pipe.written) == 3

    pipe.edit(transform={"prompt": "{{note}}"}).run()
    assert pipe.written == {1: "row 1", 2: "row 2", 3: "row 3", 4: "a note"}


def test_a_widened_key_is_followed_once_a_target_of_the_users_is_as_wide(fleet):
    pipe = fleet.pipe(3, columns="id int PRIMARY KEY, body varchar(10)")
    pipe.sql("CREATE TABLE {target} (id int PRIMARY KEY)")
    pipe.run().sql("ALTER TABLE {source} ALTER body TYPE text, ALTER id TYPE bigint")
    pipe.sql("INSERT INTO {source} VALUES (5000000000, 'longer than it could be')")
    advice = held_reason(pipe).partition("; run ")[2]
    assert advice.startswith("ALTER TABLE")

    pipe.sql(advice)
    until(lambda: pipe.status.status == "running")
    pipe.wait().assert_exact()
    assert pipe.calls == 4


def test_a_rewrite_that_fires_no_trigger_is_found(fleet):
    pipe = fleet.pipe(5).run()
    pipe.sql("ALTER TABLE {source} ALTER body TYPE text USING CASE WHEN id = 1 THEN 'rewritten' ELSE body END")
    until(lambda: pipe.written[1] == "rewritten")
    assert pipe.wait().calls == 6


def test_a_source_swapped_for_a_new_table_is_followed(fleet):
    pipe = fleet.pipe(3).run()
    pipe.sql(
        "CREATE TABLE {source}_new (LIKE {source} INCLUDING ALL);"
        "INSERT INTO {source}_new VALUES (1, 'row 1'), (7, 'new');"
        "ALTER TABLE {source} RENAME TO {source}_old; ALTER TABLE {source}_new RENAME TO {source}"
    )
    pipe.wait().assert_exact()
    pipe.insert(1)
    pipe.wait().assert_exact()
    assert pipe.calls == 5


@pytest.mark.parametrize("damage", ["DROP TABLE {target}", "ALTER TABLE {target} DROP echo"])
def test_a_lost_target_is_made_again_from_stored_answers(fleet, damage):
    pipe = fleet.pipe(5).run()
    pipe.sql(damage)
    assert f"rowmill enable {pipe.name}" in held_reason(pipe)
    control.enable(pipe.db, "test", pipe.name)
    pipe.wait().assert_exact()
    assert pipe.calls == 5


def test_a_truncated_target_fills_again_for_nothing(fleet):
    pipe = fleet.pipe(5).run()
    pipe.sql("TRUNCATE {target}")
    pipe.wait().assert_exact()
    assert pipe.calls == 5


def test_a_locked_target_delays_the_write_and_costs_no_second_call(fleet):
    pipe = fleet.pipe(1).run()
    with fleet.connect() as app:
        app.execute(pipe.fill("SELECT FROM {target} FOR UPDATE"))
        pipe.sql("UPDATE {source} SET body = 'edited'")
        until(lambda: pipe.status.queue.awaiting_write == 1)
    assert pipe.wait().written == {1: "edited"}
    assert pipe.calls == 2


def test_installing_capture_gives_way_to_the_application(fleet):
    pipe = fleet.pipe(1)
    enabling = threading.Thread(target=pipe.apply)
    with fleet.connect() as slow, fleet.connect(autocommit=True) as app:
        slow.execute(pipe.fill("INSERT INTO {source} VALUES (2, 'holds a lock')"))
        enabling.start()
        waiting = pipe.fill("SELECT count(*) FROM pg_locks WHERE relation = '{source}'::regclass AND NOT granted")
        until(lambda: any(app.execute(waiting).fetchone()[0] for _ in range(50)))
        # It would wait for as long as the slow transaction lasts, if Rowmill did.
        app.execute("SET lock_timeout = '2s'")
        app.execute(pipe.fill("INSERT INTO {source} VALUES (3, 'gets through')"))
    enabling.join()
    pipe.wait().assert_exact()


@pytest.fixture
def modest(new_site):
    """An installation whose role is no superuser, beside an application's role that owns nothing."""
    admin = new_site()
    name = urlsplit(admin.url).path[1:]
    admin.sql(f"CREATE ROLE {name}_fleet LOGIN PASSWORD 'secret'; CREATE ROLE {name}_app")
    admin.sql(f"DROP SCHEMA rowmill CASCADE; GRANT CREATE ON DATABASE {name} TO {name}_fleet")
    admin.sql(f"GRANT ALL ON SCHEMA public TO {name}_fleet; CREATE PUBLICATION everything FOR ALL TABLES")
    url = f"postgresql://{name}_fleet:secret@{admin.url.partition('@')[2]}"
    site = new_site(database_url=url, accept_new_tables=["everything"])
    site.cli("migrate")
    site.start()
    return admin, site, f"{name}_app"


def test_row_level_security_holds_the_pipeline_and_the_application_needs_no_grant(modest):
    admin, site, app_role = modest
    pipe = site.pipe(4).run()
    pipe.sql(f"GRANT INSERT ON {{source}} TO {app_role}")
    admin.sql(pipe.fill(f"SET ROLE {app_role}; INSERT INTO {{source}} VALUES (5, 'by the application'); RESET ROLE"))
    pipe.wait().assert_exact()

    pipe.sql("ALTER TABLE {source} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    admin.sql(pipe.fill("UPDATE {source} SET body = 'hidden ' || id"))
    assert "row-level security" in held_reason(pipe)
    assert admin.value(pipe.fill("SELECT count(*) FROM {target}")) == 5

    pipe.sql("ALTER TABLE {source} NO FORCE ROW LEVEL SECURITY")
    until(lambda: pipe.status.status == "running")
    pipe.wait().assert_exact()


def test_capture_uses_nothing_from_the_writers_search_path(fleet):
    pipe = fleet.pipe(2).run()
    fails = "LANGUAGE plpgsql AS $$ BEGIN RAISE 'a look-alike ran'; END $$"
    with fleet.connect() as app:
        app.execute(f"CREATE SCHEMA {pipe.name}; SET search_path = {pipe.name}, pg_catalog, public")
        app.execute(f"CREATE FUNCTION jsonb_build_object(text, bigint) RETURNS jsonb {fails}")
        app.execute(f"CREATE FUNCTION row_number() RETURNS bigint {fails}; CREATE TYPE regclass AS ENUM ()")
        for type_ in "text", "bigint":
            app.execute(f"CREATE FUNCTION equal({type_}, {type_}) RETURNS boolean {fails}")
            app.execute(f"CREATE OPERATOR = (FUNCTION = equal, LEFTARG = {type_}, RIGHTARG = {type_})")
        app.execute(pipe.fill("INSERT INTO {source} VALUES (3, 'new'); UPDATE {source} SET body = body || '!'"))
        app.execute(pipe.fill("DELETE FROM {source} WHERE id < 2"))
    pipe.wait().assert_exact()
