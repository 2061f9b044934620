"""Kept history stays exact through everything that capture cannot log."""

import pytest

from registry.errors import RowmillError
from registry.operations import control
from registry.operations.verify import verify
from tests.fleet.sql_transforms.sales import COUNT, MAX, SUM, Sales
from tests.harness import copies, until

EITHER_WAY = pytest.mark.parametrize("measures", [[COUNT, SUM], [COUNT, SUM, MAX]], ids=["deltas", "recomputed"])
COLUMNS = "id int, shop text, amount numeric, at timestamptz DEFAULT clock_timestamp()"


class Keeping(Sales):
    """`{source}_ever` gets the same inserts and updates as the source, and no deletes."""

    def __init__(self, site, measures, *, columns=f"{COLUMNS}, PRIMARY KEY (id)", partitioned=False, **members):
        members = {"group_by": ["shop"], "on_source_delete": "keep"} | members
        super().__init__(site, columns=None, measures=measures, **members)
        self.sql(f"CREATE TABLE {{source}} ({columns}) {'PARTITION BY RANGE (id)' if partitioned else ''}")
        self.sql("CREATE TABLE {source}_ever (LIKE {source})")

    def both(self, statement):
        self.sql(f"{statement}; {statement.replace('{source}', '{source}_ever')}")
        return self

    def add(self, first, last):
        return self.both(
            f"INSERT INTO {{source}} SELECT n, chr(97 + mod(n, 2)), n FROM generate_series({first}, {last}) n"
        )

    def assert_whole(self):
        columns, values = "shop::text, n, total", "shop::text, count(*), sum(amount)"
        if MAX in self.declaration["measures"]:
            columns, values = f"{columns}, most", f"{values}, max(amount)"
        return self.wait().assert_equals(columns, f"SELECT {values} FROM {{source}}_ever GROUP BY 1")

    def with_history(self):
        """Twenty rows, of which the largest six are deleted."""
        self.add(1, 20).run().sql("DELETE FROM {source} WHERE id > 14")
        return self.assert_whole()


@pytest.mark.system
@EITHER_WAY
def test_triggers_that_were_switched_off_and_on(fleet, measures):
    rollup = Keeping(fleet, measures).with_history()
    # This also switches on the trigger that is meant for replicas, and no write may be logged twice.
    switch = "ALTER TABLE {source} DISABLE TRIGGER USER; ALTER TABLE {source} ENABLE TRIGGER USER"
    rollup.sql(f"{switch}; INSERT INTO {{source}} VALUES (21, 'a', 1); DELETE FROM {{source}} WHERE id = 1")
    rollup.sql("INSERT INTO {source}_ever VALUES (21, 'a', 1)")
    rollup.assert_whole()

    written = "INSERT INTO {source} VALUES (22, 'a', 2); UPDATE {source} SET shop = 'c', amount = 7 WHERE id IN (3, 4)"
    rollup.sql(switch.replace(";", f"; {written}; DELETE FROM {{source}} WHERE id IN (2, 6);"))
    rollup.sql(written.replace("{source}", "{source}_ever"))
    rollup.assert_whole().add(30, 31).assert_whole()


@pytest.mark.system
@EITHER_WAY
def test_a_truncate_a_renamed_column_and_a_rewrite(fleet, measures):
    rollup = Keeping(fleet, measures).with_history()
    rollup.add(21, 22).sql("TRUNCATE {source}")
    rollup.assert_whole().both("INSERT INTO {source} VALUES (30, 'a', 1), (31, 'b', 1), (32, 'b', 1)").assert_whole()

    rollup.both("ALTER TABLE {source} RENAME amount TO price")
    until(lambda: rollup.status.status == "held")
    rollup.both("INSERT INTO {source} VALUES (33, 'a', 2), (34, 'a', 3); UPDATE {source} SET price = 4 WHERE id = 30")
    rollup.both("INSERT INTO {source} VALUES (35, 'b', 90)").sql("DELETE FROM {source} WHERE id IN (31, 35)")
    rollup.both("ALTER TABLE {source} RENAME price TO amount").assert_whole()

    rollup.sql("UPDATE {source}_ever SET amount = amount * 2 WHERE id IN (SELECT id FROM {source})")
    rollup.sql("ALTER TABLE {source} ALTER amount TYPE numeric USING amount * 2, ALTER id TYPE bigint USING id + 100")
    rollup.assert_whole()


@EITHER_WAY
def test_a_partition_goes_while_another_is_attached(fleet, measures):
    rollup = Keeping(fleet, measures, columns=COLUMNS, partitioned=True)
    for n in 0, 1:
        rollup.sql(f"CREATE TABLE {{source}}_{n} PARTITION OF {{source}} FOR VALUES FROM ({n}0) TO ({n + 1}0)")
    rollup.add(0, 19).run().sql("CREATE TABLE {source}_2 (LIKE {source})")
    for table in "{source}_2", "{source}_ever":
        rollup.sql(f"INSERT INTO {table} SELECT n, 'a', 1 FROM generate_series(20, 29) n")
    rollup.sql("DROP TABLE {source}_1; ALTER TABLE {source} ATTACH PARTITION {source}_2 FOR VALUES FROM (20) TO (30)")
    rollup.assert_whole().sql("TRUNCATE {source}_0")
    rollup.add(1, 2).assert_whole()


@pytest.mark.parametrize(
    ("measures", "columns"), [([COUNT, SUM], COLUMNS), ([COUNT, SUM, MAX], f"{COLUMNS}, PRIMARY KEY (id)")]
)
def test_a_partition_that_is_detached_and_attached_again_counts_once(fleet, measures, columns):
    rollup = Keeping(fleet, measures, columns=columns, partitioned=True)
    for n in 0, 1:
        rollup.sql(f"CREATE TABLE {{source}}_{n} PARTITION OF {{source}} FOR VALUES FROM ({n}0) TO ({n + 1}0)")
    detach = "ALTER TABLE {source} DETACH PARTITION {source}_1"
    rollup.add(3, 19).run().sql(detach)
    rollup.add(1, 2).assert_whole().sql("ALTER TABLE {source} ATTACH PARTITION {source}_1 FOR VALUES FROM (10) TO (20)")
    rollup.assert_whole().sql(detach)
    rollup.assert_whole().sql("DROP TABLE {source}_1; TRUNCATE {source}_0")
    rollup.assert_whole()
    of_rollup = f"pipeline_id = (SELECT id FROM rowmill.pipelines WHERE name = '{rollup.name}')"
    copies = [
        rollup.value(f"SELECT count(*) FROM rowmill.{table} WHERE {of_rollup}") for table in ("kept", "counted_rows")
    ]
    assert copies == [19 if MAX in measures else 0, 0], "running totals need no copy of a row that has gone for good"


def test_a_truncate_keeps_the_enrichments_of_the_rows(fleet):
    rollup = Keeping(fleet, [COUNT, SUM, MAX]).add(1, 20)
    outputs = [{"column": "label", "expression": "shop"}]
    labels = fleet.pipe(columns=None, source=rollup.source)
    labels.edit(transform={"type": "sql", "model": None, "prompt": None, "outputs": outputs}).run()
    rollup.edit(group_by=[{"column": f"{labels.target}.label", "as": "shop"}]).run()
    rollup.sql("DELETE FROM {source} WHERE id > 14")
    rollup.assert_whole().sql("TRUNCATE {source}")
    rollup.assert_whole().add(1, 2).assert_whole()


def test_unseen_writes_to_a_source_without_a_key_pause_it_where_they_are_ambiguous(fleet):
    rollup = Keeping(fleet, [COUNT, SUM], columns=COLUMNS).with_history()
    written = "UPDATE {source} SET amount = 0 WHERE id = 1; INSERT INTO {source} VALUES (30, 'a', 5)"
    rollup.sql(f"ALTER TABLE {{source}} DISABLE TRIGGER USER; {written}; ALTER TABLE {{source}} ENABLE TRIGGER USER")
    rollup.sql(written.replace("{source}", "{source}_ever"))
    with pytest.raises(RowmillError, match=r"paused: 1 row left .* and 2 came .* backfill start"):
        rollup.wait()
    rollup.backfill()
    rollup.assert_whole()


@EITHER_WAY
def test_renamed_labels_of_an_enum(fleet, measures):
    type_ = f"shop_{len(measures)}"
    fleet.sql(f"CREATE TYPE {type_} AS ENUM ('a', 'b')")
    rollup = Keeping(fleet, measures, columns=f"id int PRIMARY KEY, shop {type_}, amount numeric")
    rollup.both("INSERT INTO {source} VALUES (1, 'a', 9), (2, 'a', 1), (3, 'b', 8), (4, 'b', 2)").run()
    rollup.sql("DELETE FROM {source} WHERE id = 1")
    rollup.wait().sql(f"DELETE FROM {{source}} WHERE id = 3; ALTER TYPE {type_} RENAME VALUE 'b' TO 'c'")
    rollup.assert_whole().sql(
        "; ".join(f"ALTER TYPE {type_} RENAME VALUE '{old}' TO '{new}'" for old, new in ("ax", "ca", "xc"))
    )
    rollup.both("INSERT INTO {source} VALUES (5, 'a', 3), (6, 'c', 3)").assert_whole()


@EITHER_WAY
def test_verify_finds_a_wrong_kept_group_and_repair_restores_its_history(fleet, measures):
    rollup = Keeping(fleet, measures).with_history()
    with fleet.connect() as unseen:
        unseen.execute("SET session_replication_role = replica")
        unseen.execute(rollup.fill("UPDATE {target} SET n = n + 5, _state[1] = n + 5 WHERE shop = 'a'"))
        unseen.execute(rollup.fill("DELETE FROM {target} WHERE shop = 'b'"))
    found = verify(rollup.db, "test", rollup.name, repair=True)
    assert (found.different, found.missing) == (1, 1)
    rollup.assert_whole()


def test_deleting_a_row_that_breaks_an_expression_mends_the_rollup(fleet):
    rollup = Keeping(fleet, [COUNT, SUM], filter="100 / amount > 0").with_history()
    rollup.sql("INSERT INTO {source} VALUES (30, 'a', 0)")
    with pytest.raises(RowmillError, match="division by zero"):
        rollup.wait()
    rollup.sql("DELETE FROM {source} WHERE id IN (1, 30)")
    rollup.assert_whole()


def test_reordered_keys_find_the_rows_that_were_kept(fleet):
    rollup = Keeping(fleet, [COUNT, SUM, MAX], group_by=["shop", {"expression": "id * 0", "as": "zero"}]).with_history()
    rollup.edit(group_by=rollup.declaration["group_by"][::-1]).run()
    rollup.both("INSERT INTO {source} VALUES (30, 'a', 1)").assert_whole()


@pytest.mark.system
def test_the_log_of_a_disabled_or_paused_rollup_is_bounded_and_loses_no_history(new_site):
    site = new_site(max_log_rows=50)
    site.start()
    rollups = [Keeping(site, measures).with_history() for measures in ([COUNT, SUM], [COUNT, SUM, MAX])]
    rollups.append(Keeping(site, [COUNT, SUM, MAX], capture={"cursor": "at"}).with_history())
    for rollup in rollups:
        control.disable(rollup.db, "test", rollup.name)
    for rollup in rollups[:2]:
        rollup.add(21, 100).sql("DELETE FROM {source} WHERE id BETWEEN 10 AND 90")
    until(lambda: all(rollup.status.queue.unscanned_changes <= 50 for rollup in rollups))
    for rollup in rollups:
        control.enable(rollup.db, "test", rollup.name)
        rollup.add(101, 103).assert_whole()

    paused = Keeping(site, [COUNT, SUM], filter="100 / amount > 0", on_source_delete="mirror").add(1, 5).run()
    paused.sql("INSERT INTO {source} VALUES (0, 'a', 0)")
    until(lambda: paused.status.status == "paused")
    paused.add(6, 100)
    until(lambda: paused.status.queue.unscanned_changes == 0)
    paused.sql("DELETE FROM {source} WHERE id = 0")
    paused.assert_whole()


@pytest.mark.system
def test_history_survives_a_dump_and_a_restore(servers, new_site):
    site = new_site()
    processes = site.start()
    rollups = [Keeping(site, measures).with_history() for measures in ([COUNT, SUM], [COUNT, SUM, MAX])]
    site.stop(*processes)
    for rollup in rollups:
        rollup.add(21, 25).sql("DELETE FROM {source} WHERE id IN (1, 25)")
    url = copies.restore(servers, servers.postgres.fresh_database("restored_history"), copies.dump(servers, site.url))
    restored = copies.move_to(new_site(database_url=url), *rollups)
    for rollup in rollups:
        rollup.add(26, 27).sql("DELETE FROM {source} WHERE id IN (2, 27)")
    restored.start()
    control.resume_all(restored.db, "test")
    for rollup in rollups:
        rollup.assert_whole()
