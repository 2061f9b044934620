"""SQL pipelines that publish to another PostgreSQL database, and to Debian's MariaDB."""

import random
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

import pytest

from registry.errors import RowmillError
from tests.harness import Site, step
from tests.system.mariadb import running_mariadb

pytestmark = pytest.mark.system

SALES = "CREATE TABLE @sales (shop text, total numeric); INSERT INTO @sales VALUES ('a', 1), ('A', 2), ('a ', 3)"
FIRST_ROWS = {("a", 1), ("A", 2), ("a ", 3)}


class Remote(NamedTuple):
    site: Site
    name: str
    run: object

    def flow(self, clauses="KEY (shop)", select="TABLE @sales"):
        return self.site.flow(SALES, sql=self.statement(clauses, select))

    def statement(self, clauses="KEY (shop)", select="TABLE @sales"):
        return f"CREATE OR REFRESH TABLE {self.name}.@out {clauses} AS {select.replace('TABLE', 'SELECT * FROM')}"

    def rows(self, flow):
        rows = self.run(flow.fill("SELECT * FROM @out"))
        assert len(rows) == len(set(rows))
        return set(rows)


@pytest.fixture(scope="module")
def maria(tmp_path_factory):
    options = "--skip-networking", "--default-time-zone=+02:00", "--sql-mode="
    with running_mariadb(tmp_path_factory.mktemp("maria"), *options) as run:
        yield run


@pytest.fixture(scope="module")
def site(servers, outside, maria, tmp_path_factory):
    url = f"mariadb://root@localhost/test?unix_socket={maria.socket}"
    declared = outside.settings["connections"] | {"maria": {"url": url, "writable": True}}
    with Site(servers, tmp_path_factory.mktemp("site"), connections=declared) as made:
        made.start()
        yield made
        assert made.crashes() == []


@pytest.fixture(params=["depot", "maria"])
def remote(request, site, outside, maria):
    return Remote(site, request.param, maria if request.param == "maria" else outside.sql)


def counts(flow, run):
    figures = step(run, flow.fill("@out")).figures
    return figures["rows_written"], figures["rows_removed"]


def test_a_keyed_table_equals_its_select_and_only_changes_are_written(remote):
    flow, chance = remote.flow(), random.Random(7)
    assert (counts(flow, flow.deploy()), remote.rows(flow)) == ((3, 0), FIRST_ROWS)
    assert counts(flow, flow.run()) == (0, 0)
    before = dict(FIRST_ROWS)
    for _ in range(4):
        shops = chance.sample(["a", "A", "a ", "", "ä", "%s\\'😀", None], 5)
        after = {shop: chance.choice([1, Decimal("2.5"), None]) for shop in shops}
        flow.sql("TRUNCATE @sales")
        flow.sql(
            "INSERT INTO @sales SELECT * FROM unnest(%s::text[], %s::numeric[])",
            shops,
            [None if total is None else str(total) for total in after.values()],
        )
        removed = len(before.keys() - after.keys())
        assert counts(flow, flow.run()) == (len(after.items() - before.items()) + removed, removed)
        assert remote.rows(flow) == after.items()
        before = after


def test_rows_stay_with_keep_rows_and_dropping_it_needs_consent(remote):
    flow = remote.flow("KEY (shop) KEEP ROWS")
    flow.deploy()
    flow.sql("DELETE FROM @sales WHERE total > 1")
    assert (counts(flow, flow.run()), remote.rows(flow)) == ((0, 0), FIRST_ROWS)
    with pytest.raises(RowmillError, match=r"removes 2 rows from .*--allow-delete"):
        flow.edit(sql=remote.statement()).apply()
    flow.deploy(allow_delete=True)
    assert remote.rows(flow) == {("a", 1)}


def test_a_failed_or_dry_run_changes_no_row_in_any_database(remote):
    flow = remote.flow()
    second = f"CREATE OR REFRESH TABLE {remote.name}.@second AS SELECT total FROM @sales"
    flow.edit(
        sql=f"{remote.statement()}; {second}; CREATE OR REFRESH TABLE @local AS SELECT total FROM @sales"
    ).deploy()
    flow.sql("UPDATE @sales SET total = total + 10")
    assert step(flow.run(dry_run=True), flow.fill("@out")).figures["rows_to_write"] == 3

    remote.run(flow.fill("ALTER TABLE @second ADD CONSTRAINT @small CHECK (total < 10)"))
    assert flow.fill("@small") in flow.run("failed").message
    remote.run(flow.fill("ALTER TABLE @second DROP CONSTRAINT @small"))
    flow.sql("ALTER TABLE @local ADD CONSTRAINT @small CHECK (total < 10)")
    assert flow.fill("@small") in flow.run("failed").message
    flow.sql("INSERT INTO @sales VALUES ('a', 0)")
    assert '2 rows have the same key, a duplicate: shop = "a"' in flow.run("failed").message
    assert (remote.rows(flow), flow.value("SELECT max(total) FROM @local")) == (FIRST_ROWS, 3)


def test_columns_are_added_and_widened_and_other_changes_need_a_full_refresh(remote):
    flow = remote.flow(select="SELECT shop, total::int FROM @sales WHERE total = 1")
    flow.deploy()
    remote.run(flow.fill("ALTER TABLE @out ADD theirs int DEFAULT 7"))
    flow.edit(sql=remote.statement(select="SELECT shop, total + 0.5 AS total, 1 AS n FROM @sales WHERE total = 1"))
    flow.deploy()
    assert remote.rows(flow) == {("a", Decimal("1.5"), 7, 1)}
    flow.edit(sql=remote.statement("KEY (n)", "SELECT 'x' AS total, 2 AS n"))
    assert "needs a run with --full-refresh" in flow.deploy("failed").message
    flow.run(full_refresh=True)
    assert (remote.rows(flow), counts(flow, flow.run())) == ({("x", 7, 2)}, (0, 0))


def test_only_its_own_or_an_adopted_table_is_written(remote):
    flow = remote.flow(select="SELECT * FROM @sales WHERE total = 1")
    remote.run(flow.fill("CREATE TABLE @out (shop varchar(3) PRIMARY KEY, total int, note text)"))
    remote.run(flow.fill("INSERT INTO @out VALUES ('a', 0, 'theirs'), ('z', 0, NULL)"))
    with pytest.raises(RowmillError, match="did not make it; applying with --adopt"):
        flow.apply(allow_delete=True)
    with pytest.raises(RowmillError, match=r'removes 1 row .*shop = "z"'):
        flow.apply(adopt=True)
    flow.deploy(adopt=True, allow_delete=True)
    flow.sql("INSERT INTO @sales VALUES ('too long', 1)")
    assert "too long" in flow.run("failed").message
    assert remote.rows(flow) == {("a", 1, "theirs")}
    with pytest.raises(RowmillError, match=f"already written by the pipeline {flow.name}"):
        flow.beside("other", sql=remote.statement("")).apply(adopt=True)


def test_a_destination_appends_once_and_replaces_partitions(remote):
    def staged(**destination):
        stages = [{"name": "rows", "sql": "SELECT * FROM @sales"}]
        return remote.site.flow(SALES, stages=stages, destination={"table": f"{remote.name}.@out"} | destination)

    flow = staged(mode="append")
    first = flow.deploy()
    # This is the state that a crash leaves between that database's commit and this one's.
    flow.sql("UPDATE rowmill.runs SET state = 'running', finished_at = NULL, published = NULL WHERE id = %s", first.id)
    flow.ended(first.id)
    assert remote.rows(flow) == FIRST_ROWS

    (flow := staged(mode="replace_partitions", partition_by=["shop"])).deploy()
    flow.sql("TRUNCATE @sales; INSERT INTO @sales VALUES ('a', 5), ('a', 6)")
    flow.run()
    assert remote.rows(flow) == {("a", 5), ("a", 6), ("A", 2), ("a ", 3)}


def test_values_arrive_in_mariadb_unchanged_or_not_at_all(site, maria):
    remote = Remote(site, "maria", maria)
    values = {
        "true": 1,
        "2.50::numeric(5, 2)": Decimal("2.50"),
        "0.1::float8 + 0.2": 0.1 + 0.2,
        "'2025-03-01'::date": date(2025, 3, 1),
        "'2025-03-01 12:00:00.25+02'::timestamptz": datetime.fromisoformat("2025-03-01 10:00:00.25"),
        "'1 mon'::interval": "1 mon",
        r"'\x00ff'::bytea": b"\x00\xff",
        "ARRAY['a', NULL]": '["a",null]',
        """'{"a": 1}'::jsonb""": '{"a": 1}',
    }
    columns = ", ".join(f'{value} AS "c%{n}"' for n, value in enumerate(values))
    (flow := remote.flow('KEY ("c%0", "c%6")', f"SELECT {columns}")).deploy()
    assert (remote.rows(flow), counts(flow, flow.run())) == ({tuple(values.values())}, (0, 0))
    for value, refusal in ("1e-31", "more than 30 decimal places"), ("'NaN'::numeric", "Incorrect decimal value"):
        assert refusal in remote.flow("", f"SELECT {value} AS total").deploy("failed").message


def test_what_cannot_be_published_is_refused_and_a_local_schema_comes_first(site):
    with pytest.raises(RowmillError, match="the connection shop is read-only"):
        site.flow(sql="CREATE OR REFRESH TABLE shop.@out AS SELECT 1 AS n").apply()
    kept = "CREATE OR REFRESH TABLE depot.@out KEY (n) KEEP ROWS AS SELECT 1 AS n"
    with pytest.raises(RowmillError, match="other statements cannot read a table that keeps its rows on a connection"):
        site.flow(sql=f"{kept}; CREATE OR REFRESH TABLE @copy AS SELECT * FROM @out").apply()
    flow = site.flow("CREATE SCHEMA shop", sql="CREATE OR REFRESH TABLE shop.@out AS SELECT 1 AS n")
    flow.deploy()
    assert flow.rows("shop.@out") == [(1,)]


def test_a_dry_write_step_checks_the_rows_and_loses_none(remote):
    steps = [
        {"name": "sales", "type": "read", "table": "@sales"},
        {"name": "new", "type": "new_rows", "input": "sales"},
    ]
    write = {
        "name": "out",
        "type": "write",
        "input": "new",
        "connection": remote.name,
        "table": "@out",
        "mode": "append",
    }
    job = remote.site.flow(SALES, steps=[*steps, write | {"dry_run": True}]).apply()
    remote.run(job.fill("CREATE TABLE @out (shop varchar(3), total int)"))
    assert step(job.run(), "out").message.endswith("can hold its 3 rows")
    job.sql("INSERT INTO @sales VALUES ('too long', 1)")
    assert ("too long" in job.run("failed").message, remote.rows(job)) == (True, set())
    job.sql("DELETE FROM @sales WHERE shop = 'too long'")
    job.edit(steps=[*steps, write]).apply().run()
    assert remote.rows(job) == FIRST_ROWS
