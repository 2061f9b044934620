"""A correction stays with the row that it was made for when tables are emptied and declarations change."""

import pytest

from registry.errors import RowmillError
from registry.operations import applying
from registry.state import pipelines
from registry.transforms.per_row.corrector import Corrector
from tests.fleet.outputs.lists import ITEM, assert_children_exact, child_rows, items, with_list
from tests.fleet.outputs.test_write_back import COLUMNS, IN_SQL
from tests.fleet.review.test_corrections import GROUPED, clear, correct, listed
from tests.harness import until

pytestmark = pytest.mark.system


def test_a_rollback_to_an_earlier_target_brings_newer_corrections_along(fleet):
    pipe = fleet.pipe(2).run()
    pipe.edit(target=f"{pipe.name}_second").run()
    correct(pipe, 1, echo="mine")
    applying.rollback(pipe.db, "test", pipe.name, 1)
    assert (pipe.wait().written, pipe.calls) == ({1: "mine", 2: "row 2"}, 2)
    assert [(each.value, each.corrected_by) for each in listed(pipe).values()] == [("mine", "ann")]


def test_a_rollback_from_sql_restores_the_models_values_and_the_corrections(fleet):
    pipe = fleet.pipe(2).run()
    correct(pipe, 1, echo="mine")
    pipe.edit(transform=IN_SQL | {"outputs": [{"column": "echo", "expression": "upper(body)"}]}).run()
    assert pipe.written == {1: "ROW 1", 2: "ROW 2"}
    applying.rollback(pipe.db, "test", pipe.name, 1)
    assert (pipe.wait().written, pipe.calls) == ({1: "mine", 2: "row 2"}, 2)


def test_another_source_gets_only_the_corrections_of_equal_rows(fleet):
    pipe = fleet.pipe(2).run()
    pipe.sql("""
        UPDATE {target} SET echo = 'mine';
        CREATE TABLE {source}_2 (LIKE {source} INCLUDING ALL);
        INSERT INTO {source}_2 (id, body) VALUES (1, 'row 1'), (2, 'unrelated')
    """)
    with pytest.raises(RowmillError, match=r"source: this edit reads other rows.*2 in all.*--allow-delete"):
        pipe.edit(source=f"{pipe.source}_2").apply()
    pipe.apply(allow_delete=True)
    assert (pipe.wait().written, list(listed(pipe))) == ({1: "mine", 2: "unrelated"}, [1])


def test_a_renamed_source_keeps_every_correction(fleet):
    pipe = fleet.pipe(1).run()
    correct(pipe, 1, echo="mine")
    pipe.sql("UPDATE {source} SET body = 'edited'; ALTER TABLE {source} RENAME TO {source}_2")
    pipe.edit(source=f"{pipe.source}_2").run()
    assert (pipe.written, list(listed(pipe, needs_review=True))) == ({1: "mine"}, [1])


def test_a_renamed_grouping_column_keeps_the_groups_corrections(fleet):
    pipe = fleet.pipe(2, **GROUPED).run()
    until(pipe.is_at_rest)
    correct(pipe, 7, echo="summary")
    pipe.sql("ALTER TABLE {source} RENAME chat TO thread; ALTER TABLE {target} RENAME chat TO thread")
    pipe.edit(trigger=GROUPED["trigger"] | {"group_by": "thread"}).run().insert(1)
    until(lambda: listed(pipe, needs_review=True))
    assert pipe.sql("SELECT thread, echo FROM {target}") == [(7, "summary")]


def test_a_truncate_of_both_tables_gives_no_correction_to_a_new_row(fleet):
    pipe = fleet.pipe(2).run()
    pipe.sql("UPDATE {target} SET echo = 'mine'")
    pipe.sql("TRUNCATE {source}, {target}")
    assert listed(pipe.wait()) == {}
    pipe.sql("INSERT INTO {source} (id, body) VALUES (1, 'row 1'), (2, 'another row')")
    assert pipe.wait().written == {1: "mine", 2: "another row"}


def test_a_renamed_label_is_renamed_in_a_corrected_list(fleet):
    pipe = fleet.pipe(1)
    topic = f"{pipe.name}_topic"
    pipe.sql(f"CREATE TYPE {topic} AS ENUM ('a', 'b')")
    with_list(pipe, [*ITEM[:2], {"column": "topic", "type": topic}]).run()
    correct(pipe, 1, **{pipe.child: items("mine", 1)})
    pipe.sql(f"ALTER TYPE {topic} RENAME VALUE 'a' TO 'z'")
    until(lambda: child_rows(pipe) == [(1, 1, "mine", 0, "z")])
    pipe.sql("UPDATE {source} SET body = 'edited'")
    assert (child_rows(pipe.wait()), pipe.written) == ([(1, 1, "mine", 0, "z")], {1: "edited"})


def test_a_worker_that_waits_for_a_correction_of_a_list_does_not_put_the_older_list_back(fleet):
    pipe = with_list(fleet.pipe(1)).run()
    correct(pipe, 1, **{pipe.child: items("first", 2)})
    is_waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'WITH lists%%'"
    with pipe.db.transaction() as tx:
        corrector = Corrector(tx, pipe.db.settings, pipelines.named(tx, pipe.name), "1")
        corrector.set("ann", {pipe.child: items("second", 2)})
        pipe.sql("UPDATE {source} SET note = 'not an input'")
        until(lambda: fleet.value(is_waiting))
    assert [row[2] for row in child_rows(pipe.wait())] == ["second", "second"]
    clear(pipe, 1)
    assert_children_exact(pipe)


def writing_back_two(fleet, columns):
    outputs = [{"column": "echo"}, {"column": "digest"}]
    return fleet.pipe(
        1, columns=f"{columns}, digest text", write_back=["echo", "digest"], transform={"outputs": outputs}
    )


def test_only_the_correction_of_a_row_whose_newer_inputs_failed_is_written_back(fleet):
    pipe = writing_back_two(fleet, COLUMNS)
    pipe.behave({"contains": "hard", "fault": "garbled"})
    pipe.run().sql("UPDATE {source} SET body = 'hard', digest = NULL")
    assert len(pipe.wait().letters) == 1
    correct(pipe, 1, echo="mine")
    assert pipe.wait().sql("SELECT echo, digest FROM {source}") == [("mine", None)]
    pipe.sql("UPDATE {target} SET echo = 'again'")
    assert pipe.wait().sql("SELECT echo, digest FROM {source}") == [("again", None)]


def test_correcting_a_value_that_the_source_refused_ends_its_dead_letter(fleet):
    pipe = writing_back_two(fleet, COLUMNS.replace("echo text", "echo varchar(4)")).run()
    assert len(pipe.letters) == 1
    correct(pipe, 1, echo="mine")
    assert pipe.wait().sql("SELECT echo, digest = md5(body) FROM {source}") == [("mine", True)]
    assert (pipe.letters, pipe.calls, listed(pipe)[1].model_value) == ([], 1, "row 1")


def test_a_copy_in_progress_does_not_outlast_a_correction_back_to_the_sources_value(fleet):
    pipe = fleet.pipe(1, columns=COLUMNS, write_back=["echo"]).run()
    next_attempt = "SELECT max(not_before) FROM rowmill.write_backs WHERE pipeline_id = %s"
    with fleet.connect() as application:
        application.execute(pipe.fill("SELECT FROM {source} FOR UPDATE"))
        correct(pipe, 1, echo="mistake")
        with pipe.db.transaction() as tx:
            pipeline = pipelines.named(tx, pipe.name)
            Corrector(tx, pipe.db.settings, pipeline, "1").clear(None)
            application.rollback()
            # The first attempt may have met the application's lock.
            for _ in range(2):
                last = fleet.value(next_attempt, pipeline.id)
                until(lambda last=last: not last or fleet.value(next_attempt, pipeline.id) != last)
    assert pipe.wait().sql("SELECT echo FROM {source}") == [("row 1",)]
