"""An empty `group_by` once meant the keys of the existing target. An upgrade does not turn it into a grand total."""

import pytest

pytestmark = pytest.mark.system

TABLES = """
CREATE TABLE sales (id int PRIMARY KEY, shop text NOT NULL);
CREATE TABLE per_shop (shop text PRIMARY KEY, n bigint);
INSERT INTO sales VALUES (1, 'a'), (2, 'a'), (3, 'b')
"""
PIPELINE = """
name: per_shop
kind: aggregate
source: sales
target: per_shop
trigger: {kind: change}
group_by: []
measures: [{name: n, function: count}]
"""


def test_a_rollup_with_an_empty_group_by_keeps_its_keys(released):
    site = released()
    site.sql(TABLES)
    site.apply(PIPELINE, "--enable")
    site.cli("wait", "per_shop")
    site.stop()
    site.sql("INSERT INTO sales VALUES (4, 'c')")
    site.upgrade()
    site.cli("wait", "per_shop")
    assert site.sql("SELECT shop, n FROM per_shop ORDER BY 1") == [("a", 2), ("b", 1), ("c", 1)]

    # The stored declaration is what a rollback applies.
    site.apply(PIPELINE.replace("group_by: []", "group_by: [shop]\nfilter: id > 1"))
    site.cli("rollback", "per_shop")
    site.cli("wait", "per_shop")
    assert site.sql("SELECT shop, n FROM per_shop ORDER BY 1") == [("a", 2), ("b", 1), ("c", 1)]
