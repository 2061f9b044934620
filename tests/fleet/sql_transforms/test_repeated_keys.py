"""A view whose join comes to give one key twice fails that row or its pipeline, with the reason."""

import pytest

from registry.errors import RowmillError
from registry.operations import preview, trying, verify
from tests.fleet.sql_transforms.sales import COUNT, Sales
from tests.fleet.sql_transforms.test_cursors import CURSOR, SQL
from tests.harness import until

REASON = "two rows of the source have the same key"
GROUPS = {
    "transform": {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}},
    "trigger": {"kind": "group", "group_by": "note", "ready_when": {"idle": "0.1s"}},
}


def over_a_join(pipe, time_column="created_at"):
    """Make the pipeline read a view that joins its source to a table of tags."""
    pipe.sql("CREATE TABLE {source}_tags AS SELECT id, '' AS tag FROM {source}")
    pipe.sql("CREATE VIEW {source}_view AS SELECT s.*, tag FROM {source} s LEFT JOIN {source}_tags USING (id)")
    return pipe.edit(source=f"{pipe.source}_view", capture=CURSOR | {"cursor": time_column, "key": "id"})


def joined(fleet, **members):
    pipe = fleet.pipe(3, **members)
    pipe.sql("UPDATE {source} SET note = 'group ' || id")
    return over_a_join(pipe)


def repeat(pipe, key):
    pipe.sql(f"INSERT INTO {{source}}_tags VALUES ({key}, 'second')")


def mend(pipe):
    pipe.sql("DELETE FROM {source}_tags WHERE tag = 'second'")


@pytest.mark.parametrize(("members", "key"), [({}, 2), (GROUPS, "group 2")])
def test_the_row_is_a_dead_letter_until_the_view_is_mended(fleet, members, key):
    pipe = joined(fleet, **members).run()
    repeat(pipe, 2)
    pipe.edit(transform={"prompt": "Again: " + pipe.declaration["transform"]["prompt"]}).apply()
    pipe.backfill()
    pipe.wait()
    assert [(letter.key, REASON in letter.error) for letter in pipe.letters] == [(key, True)]
    assert pipe.calls == 3 + 2

    mend(pipe)
    pipe.wait()
    assert pipe.letters == []
    assert pipe.value("SELECT count(*) FROM {target} WHERE echo LIKE 'Again%'") == 3


def test_a_sql_enrichment_pauses_and_names_the_key(fleet):
    pipe = joined(fleet, transform=SQL | {"outputs": [{"column": "echo", "expression": "body || tag"}]}).run()
    repeat(pipe, 2)
    with pytest.raises(RowmillError, match=f"the key 2 fails: {REASON}"):
        pipe.wait()
    mend(pipe)
    until(lambda: pipe.status.status == "running")
    pipe.wait().assert_exact()


def test_a_rollup_counts_the_rows_that_the_view_gives(fleet):
    sales = over_a_join(Sales(fleet, 3, group_by=["kind"], measures=[COUNT]), "at").run()
    repeat(sales, 2)
    sales.wait().assert_equals("kind, n", "SELECT kind, count(*) FROM {source}_view GROUP BY 1")


@pytest.mark.parametrize("members", [{}, GROUPS])
def test_previews_trials_and_estimates_name_the_key(fleet, members):
    pipe = joined(fleet, **members)
    pipe.apply(enable=False)
    repeat(pipe, 3)
    for operation in (
        lambda: preview.preview(pipe.db, pipe.name),
        lambda: trying.try_rows(pipe.db, "test", pipe.name),
        pipe.estimate,
    ):
        with pytest.raises(RowmillError, match=f'3"?, {REASON}'):
            operation()
    assert pipe.calls == 0


def test_verify_names_the_key(fleet):
    pipe = joined(fleet).run()
    repeat(pipe, 2)
    with pytest.raises(RowmillError, match=f"the key 2, {REASON}"):
        verify.verify(pipe.db, "test", pipe.name)
