"""Rollups with HAVING, with no keys, and with keys that are not selected equal PostgreSQL's own query."""

import pytest

from registry.errors import RowmillError
from registry.operations import browsing, removal
from registry.operations.preview import preview
from tests.fleet.sql_transforms.sales import COUNT, MAX, SUM

EITHER_WAY = pytest.mark.parametrize("extra", [[], [MAX]], ids=["deltas", "recomputed"])
WRITES = (
    "INSERT INTO {source} SELECT n, 'shop 7', 'sale', 5, 1 FROM generate_series(1000, 1003) n",
    "INSERT INTO {source} SELECT n, 'shop 7', 'sale', 5, 1 FROM generate_series(1004, 1011) n",
    "UPDATE {source} SET shop = 'shop 2' WHERE id < 20; DELETE FROM {source} WHERE id > 1008",
    "UPDATE {source} SET amount = 'NaN' WHERE id = 1000",
    "UPDATE {source} SET amount = 1, shop = 'shop 7' WHERE id IN (1, 2, 1000)",
    "DELETE FROM {source}",
    "INSERT INTO {source} SELECT n, NULL, 'sale', 5, 1 FROM generate_series(1, 12) n",
    "TRUNCATE {source}",
)


def hidden_groups(rollup):
    return rollup.value(
        "SELECT count(*) FROM rowmill.hidden_groups JOIN rowmill.pipelines p ON p.id = pipeline_id WHERE name = %s",
        rollup.name,
    )


@EITHER_WAY
def test_groups_enter_and_leave_as_having_says(sales, extra):
    rollup = sales(40, group_by=["shop"], measures=[COUNT, SUM, *extra], having="n >= 10 AND sum(customer) > 0").run()
    query = "SELECT shop, count(*), sum(amount) FROM {source} GROUP BY 1 HAVING count(*) >= 10 AND sum(customer) > 0"
    assert rollup.uses_deltas == (not extra)
    for statement in WRITES:
        rollup.sql(statement)
        rollup.wait().assert_equals("shop, n, total", query)
    assert hidden_groups(rollup) == 0


@EITHER_WAY
def test_a_grand_total_has_one_row_even_for_an_empty_source(sales, extra):
    rollup = sales(group_by=[], measures=[COUNT, SUM, *extra]).run()
    assert rollup.sql("SELECT n, total FROM {target}") == [(0, None)]
    for statement in *WRITES[2:6], WRITES[0], "DELETE FROM {target}", "UPDATE {target} SET n = -1", WRITES[-1]:
        rollup.sql(statement)
        rollup.wait().assert_equals("n, total", "SELECT count(*), sum(amount) FROM {source}")
    assert [column.name for column in preview(rollup.db, rollup.name).columns][:2] == ["n", "total"]
    assert len(browsing.rows(rollup.db, rollup.name)) == 1


@pytest.mark.system
@pytest.mark.parametrize(
    "select",
    [
        "count(*), sum(amount) FROM {source} WHERE kind = 'sale'",
        "count(*), avg(amount) FROM {source} GROUP BY () HAVING count(*) < 45",
        "count(*), sum(amount) FROM {source} GROUP BY shop, kind ORDER BY 2 DESC, lower(kind)",
        "upper(shop), max(amount) FROM {source} GROUP BY (shop, customer % 2) HAVING shop <> 'shop 1'",
        "shop, amount FROM {source} GROUP BY id HAVING customer < 3",
        "shop, 100 / (count(*) - 4) FROM {source} GROUP BY 1 HAVING count(*) <> 4",
        "amount * 1.0, count(*) FROM {source} GROUP BY 1 HAVING count(*) FILTER (WHERE kind = 'sale') > 4",
    ],
)
def test_statements_with_having_and_without_selected_keys(sales, select):
    rollup = sales(40).as_statement("a, b", f"SELECT {select}").run()
    for statement in WRITES:
        rollup.sql(statement)
        rollup.wait().assert_equals("a, b", f"(SELECT {select})")


@pytest.mark.system
def test_hidden_totals_survive_other_peoples_writes_and_go_with_the_pipeline(sales):
    columns = "id bigint PRIMARY KEY, shop numeric, amount int"
    rollup = sales(columns=columns, group_by=["shop"], having="count(*) > 2 AND n < 5").run()
    query = "SELECT shop, count(*), sum(amount) FROM {source} GROUP BY 1 HAVING count(*) BETWEEN 3 AND 4"
    for id_, shop in enumerate(["1", "1.0", "1.00", "1", "1.000"]):
        rollup.sql(f"DELETE FROM {{target}}; INSERT INTO {{source}} VALUES ({id_}, {shop}, 1)")
        rollup.wait().assert_equals("shop, n, total", query)
    assert hidden_groups(rollup) == 1
    removal.delete(rollup.db, "test", rollup.name)
    assert (
        rollup.value(
            "SELECT count(*) FROM rowmill.hidden_groups WHERE pipeline_id NOT IN (SELECT id FROM rowmill.pipelines)"
        )
        == 0
    )


@pytest.mark.system
@EITHER_WAY
@pytest.mark.parametrize("group_by", [[], ["shop"]], ids=["total", "by_shop"])
def test_deleted_rows_that_are_kept_count_towards_having(sales, extra, group_by):
    rollup = sales(8, group_by=group_by, measures=[COUNT, SUM, *extra], having="n > 9", on_source_delete="keep").run()
    rollup.sql("CREATE TABLE {source}_ever AS TABLE {source}")
    query = f"SELECT count(*), sum(amount) FROM {{source}}_ever GROUP BY ({', '.join(group_by)}) HAVING count(*) > 9"
    for removal_ in "DELETE FROM {source}", "TRUNCATE {source}":
        rollup.sql(removal_)
        rollup.wait().insert(20)
        rollup.sql("INSERT INTO {source}_ever TABLE {source}")
        rollup.wait().assert_equals("n, total", query)
    assert rollup.value("SELECT sum(n) FROM {target}") == 48


@pytest.mark.system
@pytest.mark.parametrize("is_created", [True, False], ids=["created", "own_table"])
def test_edits_between_all_shapes_keep_one_target(sales, is_created):
    rollup = sales(40)
    if not is_created:
        rollup.sql("CREATE TABLE {target} (n bigint, total numeric); INSERT INTO {target} VALUES (1, 1)")
        with pytest.raises(RowmillError, match="cannot be adopted; empty the table"):
            rollup.edit(group_by=[]).apply(adopt=True)
        rollup.sql("DELETE FROM {target}")
    for tail in "", "GROUP BY shop HAVING count(*) > 10", "GROUP BY shop HAVING count(*) > 11", "GROUP BY kind", "":
        select = f"SELECT count(*), sum(amount) FROM {{source}} {tail}"
        rollup.as_statement("n, total", select).run().insert(3)
        rollup.wait().assert_equals("n, total", select)
    assert hidden_groups(rollup) == 0


def test_having_may_name_a_key_and_shows_in_the_preview(sales):
    group_by = [{"expression": "customer % 3", "as": "band"}]
    rollup = sales(40, group_by=group_by, having="band > 0 AND total > 0").run()
    query = "SELECT customer % 3, count(*), sum(amount) FROM {source} WHERE customer % 3 > 0 GROUP BY 1"
    rollup.assert_equals("band, n, total", query)
    assert [row["band"] for row in preview(rollup.db, rollup.name).rows] == [2, 1]


def test_a_statement_without_any_aggregate_is_refused(sales):
    with pytest.raises(RowmillError, match="needs GROUP BY or an aggregate"):
        sales().as_statement("one", "SELECT 1 FROM {source}").apply()
