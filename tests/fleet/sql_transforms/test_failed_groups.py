"""A group that a rollup's target cannot hold fails alone, as a dead letter that names it."""

import pytest

from registry.operations import dead_letters
from tests.fleet.sql_transforms.sales import COUNT, MAX, SUM

# Digests do not compress, and a repeated letter does.
LONG = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)"
COMPRESSIBLE = "repeat('x', 6400)"


@pytest.mark.parametrize(
    ("measures", "members"),
    [([COUNT, SUM], {}), ([COUNT, SUM, MAX], {"on_source_delete": "keep"})],
    ids=["deltas", "recomputed with history"],
)
def test_a_key_that_is_too_long_for_the_index(fleet, sales, measures, members):
    def assert_only_that_group_fails():
        query = f"SELECT shop, count(*), sum(amount) FROM {{source}} WHERE shop IS DISTINCT FROM {LONG} GROUP BY 1"
        (letter,) = rollup.wait().assert_equals("shop, n, total", query).letters
        assert "c4ca4238a0b9" in letter.key
        assert "6,400 bytes" in letter.error
        assert rollup.status.status == "running"

    rollup = sales(20, group_by=["shop"], measures=measures, **members)
    insert = "INSERT INTO {source} (id, shop, amount) VALUES "
    rollup.sql(f"{insert} (100, {LONG}, 1)")
    rollup.apply()
    assert_only_that_group_fails()
    rollup.sql(f"{insert} (101, {LONG}, 1), (102, {COMPRESSIBLE}, 1), (103, 'new', 1), (104, {COMPRESSIBLE}, 2)")
    assert_only_that_group_fails()
    assert dead_letters.requeue(rollup.db, "test", rollup.name, dead_letters.DeadLetterFilter()).requeued == 1
    assert_only_that_group_fails()

    rollup.sql("UPDATE {source} SET shop = 'short' WHERE id IN (100, 101)")
    rollup.wait().assert_equals("shop, n, total", "SELECT shop, count(*), sum(amount) FROM {source} GROUP BY 1")
    assert rollup.letters == []
    rollup.sql(f"{insert} (105, {LONG}, 1), (106, 'new', 1)")
    assert_only_that_group_fails()
    assert "c4ca4238a0b9" in fleet.cli("dlq", "list", rollup.name).stdout


def test_keys_that_an_existing_targets_column_refuses(sales):
    rollup = sales(20, group_by=["shop"])
    rollup.sql("CREATE TABLE {target} (shop varchar(6) PRIMARY KEY); CREATE VIEW {target}_shops AS TABLE {target}")
    rollup.run().sql("INSERT INTO {source} (id, shop) VALUES (100, 'shop 100'), (101, 'new'), (102, NULL)")
    query = "SELECT shop, count(*) FROM {source} WHERE length(shop) <= 6 GROUP BY 1"
    assert {letter.key for letter in rollup.wait().assert_equals("shop::text, n", query).letters} == {"shop 100", None}
