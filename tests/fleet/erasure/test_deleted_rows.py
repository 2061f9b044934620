"""Without any command, what is kept of a deleted row goes after seven days, and no sooner than a reload needs."""

from uuid import uuid4

import pytest

from beat.deleted_rows import DeletedRows
from registry.operations import applying, control, correcting, removal
from tests.harness import until
from tests.harness.dumps import tables_holding
from tests.harness.pipes import ACTOR

_TIMES = {
    "answers": "answered_at",
    "removed_rows": "removed_at",
    "orphaned_answers": "since",
    "corrections": "source_deleted_at",
    "dead_letters": "failed_at",
}


def pass_days(site, days):
    """Run a pass, make everything older, and run another. Like beat, repeat a pass that meets a lock."""
    until(DeletedRows(site.db).run_pass)
    for table, column in _TIMES.items():
        site.sql(f"UPDATE rowmill.{table} SET {column} = {column} - interval '{days} days'")
    until(DeletedRows(site.db).run_pass)


def answers(pipe):
    return sorted(
        text
        for (text,) in pipe.sql("SELECT answer::json ->> 'echo' FROM rowmill.answers WHERE pipeline = %s", pipe.name)
    )


@pytest.mark.system
def test_a_deleted_rows_answers_go_after_seven_days_and_a_rollback_stays_free(fleet):
    pipe = fleet.pipe(2).run()
    pipe.edit(transform={"prompt": "new {{body}}{{note}}"}).run().backfill()
    pipe.wait()
    correcting.correct(pipe.db, ACTOR, pipe.name, 1, {"echo": "corrected"})
    pipe.sql("DELETE FROM {source} WHERE id = 1")
    pipe.wait()
    pass_days(fleet, 6)
    assert len(answers(pipe)) == 4
    pass_days(fleet, 1)
    assert answers(pipe) == ["new row 2", "row 2"]
    assert pipe.value("SELECT count(*) FROM rowmill.corrections") == 0

    applying.rollback(pipe.db, ACTOR, pipe.name)
    pipe.backfill()
    pipe.wait().assert_exact()
    assert pipe.calls == 4


@pytest.mark.system
def test_a_reload_is_free_and_a_key_that_comes_back_as_another_row_loses_its_answer(fleet):
    pipe = fleet.pipe(3).run()
    pipe.sql("TRUNCATE {source}")
    pipe.wait()
    pass_days(fleet, 6)
    pipe.insert(2)
    pipe.insert(1, body="'somebody else'")
    assert pipe.wait().calls == 4
    pass_days(fleet, 8)
    assert answers(pipe) == ["row 1", "row 2", "somebody else"]


@pytest.mark.system
@pytest.mark.parametrize("stop", [control.disable, removal.delete])
def test_a_pipeline_that_does_not_run_loses_them_too(fleet, stop):
    pipe = fleet.pipe(2).run()
    stop(fleet.db, ACTOR, pipe.name)
    pipe.sql("DELETE FROM {source} WHERE id = 1")
    pass_days(fleet, 7)
    assert answers(pipe) == ["row 2"]


@pytest.mark.system
def test_an_answer_that_another_pipeline_uses_stays(fleet):
    payer = fleet.pipe(2).run()
    fleet.pipe(1, model=payer.model).run()
    payer.sql("DELETE FROM {source}")
    payer.wait()
    pass_days(fleet, 7)
    assert answers(payer) == ["row 1"]


@pytest.mark.system
def test_a_groups_answer_that_included_a_deleted_member_goes(fleet):
    secret = uuid4().hex
    trigger = {"kind": "group", "group_by": "note", "ready_when": {"idle": "0.1s"}}
    pipe = fleet.pipe(trigger=trigger, transform={"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}})
    pipe.sql("INSERT INTO {source} VALUES (1, %s, 'a'), (2, 'stays', 'a')", secret)
    pipe.run()
    until(lambda: answers(pipe))
    pipe.sql("DELETE FROM {source} WHERE id = 1")
    until(lambda: len(answers(pipe)) == 2 and pipe.is_at_rest())
    pass_days(fleet, 7)
    assert (tables_holding(fleet.url, secret), len(answers(pipe))) == ([], 1)
