"""A partition that never held a row starts no reconciliation. Every other change of the partitions does."""

import pytest

from tests.fleet.sql_transforms.sales import COUNT, SUM, Sales

pytestmark = pytest.mark.system

COLUMNS = "id int PRIMARY KEY, shop text, amount numeric, body text"
CREATE = "CREATE TABLE {source}_N PARTITION OF {source} FOR VALUES FROM (N0) TO (N9)"
LIKE = "CREATE TABLE {source}_N (LIKE {source} INCLUDING ALL)"
ATTACH = "ALTER TABLE {source} ATTACH PARTITION {source}_N FOR VALUES FROM (N0) TO (N9)"
NESTED = f"{CREATE} PARTITION BY RANGE (id); CREATE TABLE {{source}}_N_all PARTITION OF {{source}}_N DEFAULT"
FILL = "INSERT INTO {source}_N VALUES (N1, 'a', 1, 'in N')"


def on(pipe, number, *statements):
    pipe.sql("; ".join(statements).replace("_N", f"_{number}").replace("(N", f"({number}"))


def started(pipe):
    pipe.sql(f"CREATE TABLE {{source}} ({COLUMNS}) PARTITION BY RANGE (id)")
    on(pipe, 1, CREATE, FILL)
    on(pipe, 2, CREATE)
    return pipe.run().wait()


def reconciliations(pipe):
    of_pipeline = f"pipeline_id = (SELECT id FROM rowmill.pipelines WHERE name = '{pipe.name}')"
    return pipe.wait().value(f"SELECT max(id) FROM rowmill.backfills WHERE {of_pipeline}")


def rollup(fleet, **members):
    return started(Sales(fleet, columns=None, measures=[COUNT, SUM], group_by=["shop"], **members))


def assert_counts(pipe, rows):
    assert pipe.wait().value("SELECT sum(n) FROM {target}") == rows


def test_a_model_pipeline_follows_empty_partitions_without_reading_the_table(fleet):
    pipe = started(fleet.pipe(columns=None))
    before = reconciliations(pipe)
    for number, statements in enumerate([[CREATE], [LIKE, ATTACH], [NESTED]], 3):
        on(pipe, number, *statements)
        assert reconciliations(pipe) == before
        on(pipe, number, FILL)
        pipe.wait().assert_exact()
    on(pipe, 6, CREATE, "TRUNCATE {source}_1")
    assert reconciliations(pipe) != before
    pipe.assert_exact()


def test_a_partition_that_is_empty_again_is_not_taken_for_unused(fleet):
    pipe = rollup(fleet)
    on(pipe, 3, LIKE, FILL, ATTACH, "DELETE FROM {source}_N")
    assert_counts(pipe, 1)
    on(pipe, 4, CREATE, FILL, "TRUNCATE {source}_N")
    assert_counts(pipe, 1)
    on(pipe, 5, LIKE, FILL, ATTACH)
    assert_counts(pipe, 2)


def test_kept_history_knows_a_new_partition_that_is_detached_and_attached_again(fleet):
    pipe = rollup(fleet, on_source_delete="keep")
    before = reconciliations(pipe)
    on(pipe, 3, CREATE)
    assert reconciliations(pipe) == before
    for statement in FILL, "ALTER TABLE {source} DETACH PARTITION {source}_N", ATTACH:
        on(pipe, 3, statement)
        assert_counts(pipe, 2)
