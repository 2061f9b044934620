"""What other people do to a target is noticed. Deleted rows are written again, and their own rows are left alone."""

from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from registry.operations import control, migrating
from registry.operations.verify import verify
from tests.fleet.sql_transforms.sales import Sales
from tests.harness import Site, until

pytestmark = pytest.mark.system

MEMBERS = {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}}
SQL = {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "echo", "expression": "body"}]}


def test_a_row_that_somebody_inserts_while_its_call_is_in_flight_is_not_overwritten(fleet):
    pipe = fleet.pipe().run()
    pipe.behave({"fault": "hold"})
    pipe.insert(2)
    until(lambda: pipe.calls == 2)
    pipe.sql("INSERT INTO {target} (id, echo) VALUES (2, 'by hand')")
    pipe.release()
    assert pipe.wait().written == {1: "row 1", 2: "by hand"}
    assert [(letter.key, "did not write" in letter.error) for letter in pipe.letters] == [(2, True)]


@pytest.fixture(scope="module")
def _guest(servers, tmp_path_factory):
    """A fleet that owns the sources, but has only SELECT, INSERT, UPDATE and DELETE on the targets."""
    # Roles belong to the whole server, and other modules use this fixture too.
    name = f"guest_{uuid4().hex[:8]}"
    url = servers.postgres.fresh_database(name)
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'")
        admin.execute(f"GRANT CREATE ON DATABASE {name} TO {name}; GRANT ALL ON SCHEMA public TO {name}")
        fleet_url = make_conninfo(url, user=name, password="secret")
        with Site(servers, tmp_path_factory.mktemp("guest"), database_url=fleet_url) as site:
            migrating.migrate(site.db)
            site.start()
            yield site, admin
            assert site.crashes() == []


class Targets:
    """Makes a pipeline's target beforehand, as a user would, and writes to it as that user."""

    def __init__(self, site, admin=None):
        self.site, self._admin = site, admin

    def make(self, pipe, columns, *, partitioned_by=None):
        system = "_generation int, _written_at timestamptz, _input_hash bytea, _request_hash uuid"
        partitioning = f"PARTITION BY HASH ({partitioned_by})" if partitioned_by else ""
        self.sql(
            pipe, f"CREATE TABLE {{target}} ({columns}, {system}, _state numeric[], _recipe bigint) {partitioning}"
        )
        for n in (0, 1) if partitioned_by else ():
            self.sql(
                pipe, f"CREATE TABLE {{target}}_{n} PARTITION OF {{target}} FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
            )
        if self._admin:
            self.sql(pipe, f"GRANT SELECT, INSERT, UPDATE, DELETE ON {{target}} TO {self._admin.info.dbname}")

    def sql(self, pipe, statement):
        if self._admin:
            self._admin.execute(pipe.fill(statement))
        else:
            pipe.sql(statement)


@pytest.fixture(params=["with triggers", "without triggers"])
def targets(request):
    if request.param == "with triggers":
        return Targets(request.getfixturevalue("fleet"))
    return Targets(*request.getfixturevalue("_guest"))


@pytest.mark.parametrize("transform", [{}, SQL], ids=["model", "sql"])
def test_deleted_and_rekeyed_rows_are_written_again_and_corrections_stay(targets, transform):
    pipe = targets.site.pipe(6, transform=transform)
    targets.make(pipe, "id bigint PRIMARY KEY, echo text", partitioned_by="id")
    calls = pipe.run().calls
    for statement in (
        "DELETE FROM {target} WHERE id < 3",
        "UPDATE {target} SET id = 99 WHERE id = 4",
        "TRUNCATE {target}",
    ):
        targets.sql(pipe, statement)
        pipe.wait().assert_exact()
    targets.sql(pipe, "UPDATE {target} SET echo = 'corrected' WHERE id = 5")
    assert pipe.wait().written[5] == "corrected"
    assert pipe.calls == calls


@pytest.mark.parametrize("sql", [False, True], ids=["model", "sql"])
def test_a_deleted_groups_row_is_written_again(targets, sql):
    trigger = {"kind": "group", "group_by": "chat", "ready_when": {"signal": "note = 'end'"}}
    transform = SQL | {"outputs": [{"column": "echo", "expression": "max(body)"}]} if sql else MEMBERS
    pipe = targets.site.pipe(columns="id int PRIMARY KEY, chat int, body text, note text")
    pipe.edit(trigger=trigger, transform=transform).sql(
        "INSERT INTO {source} VALUES (1, 1, 'a', 'end'), (2, 2, 'b', 'end')"
    )
    targets.make(pipe, "chat int PRIMARY KEY, echo text")
    before, calls = pipe.run().sql("SELECT chat, echo FROM {target} ORDER BY 1"), pipe.calls
    targets.sql(pipe, "DELETE FROM {target} WHERE chat = 1")
    assert pipe.wait().sql("SELECT chat, echo FROM {target} ORDER BY 1") == before
    assert (len(before), pipe.calls) == (2, calls)


@pytest.mark.parametrize("on_source_delete", ["mirror", "keep"])
def test_no_delta_is_applied_to_a_group_that_somebody_removed_or_changed(targets, on_source_delete):
    rollup = Sales(targets.site, 100, group_by=["customer"], on_source_delete=on_source_delete)
    targets.make(rollup, "customer int PRIMARY KEY, n bigint, total numeric", partitioned_by="customer")
    rollup.run().sql(
        "CREATE TABLE {source}_gone AS SELECT * FROM {source} WHERE id < 30; DELETE FROM {source} WHERE id < 30"
    )
    rows = "{source}" if on_source_delete == "mirror" else "(TABLE {source} UNION ALL TABLE {source}_gone) s"
    for n, statement in enumerate(
        [
            "DELETE FROM {target} WHERE customer < 3",
            "UPDATE {target} SET n = 0, _state[1] = 1000",
            "UPDATE {target} SET customer = customer + 50 WHERE customer IN (1, 2)",
            "TRUNCATE {target}_0",
        ]
    ):
        targets.sql(rollup, f"{statement}; INSERT INTO {{source}} (id, customer, amount) VALUES ({1000 + n}, 1, 5)")
        rollup.wait().assert_equals(
            "customer, n, total", f"SELECT customer, count(*), sum(amount) FROM {rows} GROUP BY 1"
        )


def test_a_target_without_triggers_is_repaired_when_nobody_waits(_guest):
    targets = Targets(*_guest)
    pipe = targets.site.pipe(3)
    targets.make(pipe, "id bigint PRIMARY KEY, echo text")
    targets.sql(pipe.run(), "DELETE FROM {target} WHERE id = 2; SELECT pg_stat_force_next_flush()")
    until(lambda: len(pipe.written) == 3)


def test_the_status_and_verify_show_a_deleted_row_until_it_is_back(fleet):
    pipe = fleet.pipe(3).run()
    control.disable(pipe.db, "test", pipe.name)
    pipe.sql("DELETE FROM {target} WHERE id = 2")
    assert pipe.status.progress.state == "stopped"
    assert verify(pipe.db, "test", pipe.name).missing == 1


def test_a_deleted_row_comes_back_while_the_budget_is_spent(priced):
    pipe = priced(1, budget={"calls": 1, "backfill_share": 1}).run()
    pipe.insert(1)
    until(lambda: pipe.status.status == "over_budget" and not pipe.status.queue.in_flight)
    pipe.sql("DELETE FROM {target}")
    until(lambda: pipe.written == {1: "row 1"})
    assert pipe.calls == 1


def test_rows_deleted_while_the_targets_triggers_were_off(fleet):
    pipe = fleet.pipe(3).run()
    pipe.sql(
        "ALTER TABLE {target} DISABLE TRIGGER USER; DELETE FROM {target}; ALTER TABLE {target} ENABLE TRIGGER USER"
    )
    pipe.wait().assert_exact()


def test_a_backfilled_row_of_skipped_history_comes_back(fleet):
    pipe = fleet.pipe(3, transform=SQL)
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    pipe.wait().backfill()
    pipe.wait().sql("DELETE FROM {target} WHERE id = 2")
    pipe.wait().assert_exact()


def test_cascading_deletes_succeed_and_buy_nothing(fleet):
    pipe = fleet.pipe(3)
    pipe.sql("CREATE TABLE {target} (id bigint PRIMARY KEY REFERENCES {source} ON DELETE CASCADE ON UPDATE CASCADE)")
    pipe.run().sql("DELETE FROM {source} WHERE id = 1; UPDATE {source} SET id = 9 WHERE id = 2")
    pipe.wait().assert_exact()
    assert (pipe.calls, pipe.letters) == (3, [])

    rollup = Sales(fleet, 20, group_by=["customer"], on_source_delete="keep")
    rollup.sql(
        "CREATE TABLE {source}_customers (id int PRIMARY KEY);"
        " INSERT INTO {source}_customers SELECT generate_series(0, 6)"
    )
    rollup.sql("CREATE TABLE {target} (customer int PRIMARY KEY REFERENCES {source}_customers (id) ON DELETE CASCADE)")
    rollup.run().sql("DELETE FROM {source}_customers WHERE id = 1; DELETE FROM {source} WHERE customer = 1")
    rollup.insert(1)
    assert [letter.key for letter in rollup.wait().letters] == ["1"]
    assert rollup.value("SELECT sum(n) FROM {target}") == 18


def test_rowmills_own_writes_are_not_logged(fleet):
    pipes = [fleet.pipe(3).run(), fleet.pipe(3, transform=SQL).run(), Sales(fleet, 9).run()]
    fleet.sql("CREATE TABLE logged_for_targets (LIKE rowmill.changes)")
    fleet.sql(
        "CREATE FUNCTION note_logged() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN INSERT INTO logged_for_targets SELECT NEW.*; RETURN NULL; END';"
        " CREATE TRIGGER note AFTER INSERT ON rowmill.changes FOR EACH ROW WHEN (NEW.via < -1)"
        " EXECUTE FUNCTION note_logged()"
    )
    for pipe in pipes:
        pipe.sql("DELETE FROM {source} WHERE id = 2")
        pipe.wait()
    fleet.sql("DROP FUNCTION note_logged CASCADE")
    assert fleet.sql("TABLE logged_for_targets") == []
