"""History that `--from-now` skipped is bought when its inputs change, and for no other reason."""

import pytest

from registry.operations import control
from tests.harness import until

COLUMNS = (
    "id int PRIMARY KEY, gap int, body varchar(20), note text, price numeric(6, 2) DEFAULT 1.5, tag text DEFAULT 'a'"
)
GROUPS = {"kind": "group", "group_by": "tag", "ready_when": {"idle": "1s"}}
MEMBERS = {"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}}


def skipping(pipe):
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    return pipe.wait()


def touch_every_row(pipe):
    pipe.wait().sql("UPDATE {source} SET note = 'unrelated'")
    until(pipe.wait().is_at_rest)


@pytest.mark.system
@pytest.mark.parametrize(
    ("migration", "prompt"),
    [
        ("ALTER body TYPE text", None),
        ("ALTER id TYPE bigint", None),
        ("ALTER price TYPE numeric(9, 4)", None),
        ("ALTER price TYPE numeric(9, 4)", "{{body}} {{price}} {{tag}}"),
        ("RENAME price TO cost", "{{body}} {{cost}}"),
        ("DROP price", "{{body}}"),
        (None, "{{body}} {{price}} {{tag}}"),
        (None, "{{body}}"),
    ],
)
def test_rows_stay_skipped_through_a_migration_and_an_edit(fleet, migration, prompt):
    pipe = skipping(fleet.pipe(5, columns=COLUMNS, transform={"prompt": "{{body}} {{price}}"}))
    if migration:
        pipe.sql(f"ALTER TABLE {{source}} {migration}")
    if prompt:
        pipe.edit(transform={"prompt": prompt}).apply()
    touch_every_row(pipe)
    assert pipe.calls == 0

    pipe.sql("UPDATE {source} SET body = 'changed' WHERE id = 3")
    assert list(pipe.wait().written) == [3]


def test_a_change_that_is_on_its_way_during_an_edit_is_bought(fleet):
    pipe = skipping(fleet.pipe(3, columns=COLUMNS))
    control.disable(pipe.db, "test", pipe.name)
    pipe.sql("UPDATE {source} SET note = 'unrelated', body = CASE WHEN id = 2 THEN 'changed' ELSE body END")
    pipe.edit(transform={"prompt": "{{body}} {{tag}}"}).apply(enable=False)
    control.enable(pipe.db, "test", pipe.name)
    assert pipe.wait().written == {2: "changed a"}


def test_rows_stay_skipped_in_a_restored_table_whose_columns_have_other_numbers(fleet):
    pipe = fleet.pipe(3, columns=COLUMNS)
    pipe.sql("ALTER TABLE {source} DROP gap")
    skipping(pipe).sql(
        "CREATE TABLE {source}_new (LIKE {source} INCLUDING ALL); INSERT INTO {source}_new TABLE {source};"
        "DROP TABLE {source}; ALTER TABLE {source}_new RENAME TO {source}"
    )
    touch_every_row(pipe)
    assert pipe.calls == 0


def test_a_row_that_the_filter_keeps_out_is_still_history(fleet):
    pipe = skipping(fleet.pipe(4, columns=COLUMNS, filter="id > 2"))
    touch_every_row(pipe)
    assert pipe.edit(filter="id > 0").run().calls == 0


def test_a_renamed_label_that_only_the_filter_reads_buys_nothing(fleet):
    fleet.sql("CREATE TYPE skipped_state AS ENUM ('open', 'void')")
    pipe = fleet.pipe(3, columns=f"{COLUMNS}, state skipped_state DEFAULT 'open'", filter="state <> 'void'")
    skipping(pipe).sql("ALTER TYPE skipped_state RENAME VALUE 'open' TO 'active'")
    touch_every_row(pipe)
    assert pipe.calls == 0


@pytest.mark.system
def test_groups_stay_skipped_when_an_input_is_added_and_when_rows_become_groups(fleet):
    pipe = fleet.pipe(4, columns=COLUMNS)
    pipe.sql("UPDATE {source} SET tag = 'b' WHERE id > 2")
    pipe.target = f"{skipping(pipe).target}_by_tag"
    pipe.edit(target=pipe.target, trigger=GROUPS, transform=MEMBERS).run()
    pipe.edit(transform={"inputs": MEMBERS["inputs"] | {"price": {"column": "price"}}}).run()
    pipe.sql("ALTER TABLE {source} ALTER body TYPE text, ALTER price TYPE numeric(9, 4)")
    touch_every_row(pipe)
    assert pipe.calls == 0

    pipe.sql("UPDATE {source} SET price = 2 WHERE id = 4")
    assert until(lambda: pipe.sql("SELECT tag FROM {target}")) == [("b",)]
