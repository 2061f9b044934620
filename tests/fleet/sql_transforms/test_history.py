"""With `on_source_delete: keep`, history stays and nothing counts twice."""

from threading import Timer

import pytest

from registry.deployment import drift
from registry.errors import RowmillError
from tests.fleet.sql_transforms.sales import COUNT, MAX, SUM
from tests.harness import until


@pytest.fixture(params=[[COUNT, SUM], [COUNT, SUM, MAX]], ids=["deltas", "recomputed"])
def keeping(request, sales):
    return lambda *rows, **members: sales(*rows, **{"on_source_delete": "keep", "measures": request.param} | members)


def counts(rollup, key):
    return dict(rollup.wait().sql(f"SELECT {key}, sum(n) FROM {{target}} GROUP BY 1"))


def test_history_outlasts_a_widened_column_and_a_reordered_declaration(keeping):
    rollup = keeping(100, group_by=["customer", "kind"]).run()
    before = counts(rollup, "customer")
    rollup.sql("DELETE FROM {source} WHERE id <= 90")
    rollup.wait().sql("ALTER TABLE {source} ALTER customer TYPE bigint; UPDATE {source} SET amount = 1")
    assert counts(rollup, "customer") == before
    rollup.edit(group_by=["kind", "customer"]).apply()
    assert counts(rollup, "customer") == before


def test_a_row_that_changes_partition_is_no_purge(keeping):
    rollup = keeping(columns=None, group_by=["shop"])
    rollup.sql("CREATE TABLE {source} (id int, shop text, amount numeric) PARTITION BY LIST (shop)")
    for shop in "ab":
        rollup.sql(f"CREATE TABLE {{source}}_{shop} PARTITION OF {{source}} FOR VALUES IN ('{shop}')")
    rollup.sql("INSERT INTO {source} VALUES (1, 'a', 5), (2, 'a', 5), (3, 'a', 5)")
    rollup.run().sql("UPDATE {source} SET shop = 'b' WHERE id = 1; DELETE FROM {source} WHERE id = 2")
    assert counts(rollup, "shop") == {"a": 2, "b": 1}


def test_a_write_while_a_column_is_renamed_makes_no_phantom_group(keeping):
    rollup = keeping(group_by=["shop"]).run()
    rollup.sql("ALTER TABLE {source} RENAME shop TO store; INSERT INTO {source} VALUES (1, 'a')")
    until(lambda: rollup.status.status == "held")
    rollup.sql("ALTER TABLE {source} RENAME store TO shop")
    assert counts(rollup, "shop") == {"a": 1}


def test_a_bad_value_that_was_mended_at_once_loses_no_other_change(keeping):
    rollup = keeping(group_by=[{"expression": "100 / customer", "as": "band"}])
    rollup.sql("INSERT INTO {source} (id, customer) SELECT generate_series(1, 10), 1")
    rollup.run().sql("DELETE FROM {source} WHERE id <= 8")
    rollup.wait().sql("INSERT INTO {source} (id, customer) VALUES (11, 0), (12, 1); UPDATE {source} SET customer = 1")
    assert counts(rollup, "band") == {100: 12}


def test_an_edit_needs_leave_and_a_new_target_starts_afresh(keeping):
    rollup = keeping(20, group_by=["shop"], trigger={"kind": "schedule", "cron": "0 0 0 29 2 *"}).run()
    rollup.sql("DELETE FROM {source} WHERE id <= 10")
    rollup.site.cli("scan", rollup.name)
    rollup.insert(10)
    with pytest.raises(RowmillError, match="--allow-delete"):
        rollup.edit(group_by=["kind"]).apply()
    rollup.target += "_2"
    rollup.edit(target=rollup.target, trigger="change").apply()
    assert counts(rollup, "kind") == dict(rollup.sql("SELECT kind, count(*) FROM {source} GROUP BY 1"))


@pytest.mark.system
def test_a_wait_does_not_fail_on_an_old_hold_while_the_pipeline_is_being_compiled_again(sales, monkeypatch):
    rollup = sales(3, group_by=["shop"], measures=[COUNT]).run()
    rollup.sql("ALTER TABLE {source} RENAME shop TO store")
    until(lambda: rollup.status.status == "held")
    follow = drift.follow

    def follow_behind_a_lock(*arguments, **options):
        monkeypatch.setattr(drift, "follow", follow)
        session = rollup.site.connect()
        session.execute("SELECT FROM rowmill.pipelines WHERE name = %s FOR NO KEY UPDATE", [rollup.name])
        rollup.sql("ALTER TABLE {source} RENAME store TO shop")
        Timer(1, session.close).start()
        follow(*arguments, **options)

    monkeypatch.setattr(drift, "follow", follow_behind_a_lock)
    assert sum(counts(rollup, "shop").values()) == 3
