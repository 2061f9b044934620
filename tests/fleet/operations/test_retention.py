"""Retention removes what is old, and nothing that a row, a budget or the status still depends on."""

import pytest

from beat.maintenance import Maintenance
from registry.errors import RowmillError
from registry.operations import control, dead_letters, waiting
from tests.harness import until


def expire(site):
    maintenance = Maintenance(site.db)
    until(lambda: not maintenance.expire())


def pass_days(pipe, days):
    """Make the pipeline's answers that much older."""
    columns = pipe.sql(
        "SELECT attname FROM pg_attribute WHERE attrelid = 'rowmill.answers'::regclass AND atttypid = 1184"
    )
    shifts = ", ".join(f"{name} = {name} - interval '{days} days'" for (name,) in columns)
    pipe.sql(f"UPDATE rowmill.answers SET {shifts} WHERE pipeline = %s", pipe.name)


def stored_answers(pipe):
    return pipe.value("SELECT count(*) FROM rowmill.answers WHERE pipeline = %s", pipe.name)


@pytest.mark.system
@pytest.mark.parametrize("jsonata", [None, "echo & '%\"é'"])
def test_answers_expire_only_once_no_row_uses_them(fleet, jsonata):
    pipe = fleet.pipe(10, transform={"outputs": [{"column": "echo", "jsonata": jsonata}]}).run()
    pipe.sql("DELETE FROM {source} WHERE id > 7")
    pipe.wait()
    pass_days(pipe, 100)
    expire(fleet)
    assert stored_answers(pipe) == 7

    pipe.sql("TRUNCATE {source}")
    pipe.wait().insert(7)
    assert len(pipe.wait().written) == 7
    assert pipe.calls == 10


def test_rows_written_under_an_earlier_refinement_keep_their_answers(fleet):
    pipe = fleet.pipe(3, transform={"outputs": [{"column": "echo", "jsonata": "$uppercase(echo)"}]}).run()
    pipe.edit(transform={"outputs": [{"column": "echo", "jsonata": "$lowercase(echo)"}]}).run()
    pass_days(pipe, 100)
    expire(fleet)
    assert stored_answers(pipe) == 3


def test_an_answer_stays_for_a_pipeline_that_did_not_pay_for_it(fleet):
    payer = fleet.pipe(3).run()
    user = fleet.pipe(2, model=payer.model).run()
    payer.sql("DELETE FROM {source} WHERE id < 3")
    payer.wait()
    pass_days(payer, 100)
    expire(fleet)
    assert (stored_answers(payer), user.calls) == (3, 3)


def test_answers_outlast_the_time_between_a_truncate_and_the_reload(fleet):
    pipe = fleet.pipe(5).run()
    pass_days(pipe, 100)
    pipe.sql("TRUNCATE {source}")
    pipe.wait()
    expire(fleet)
    pipe.insert(5)
    pipe.wait().assert_exact()
    assert pipe.calls == 5


@pytest.mark.system
def test_answers_outlast_a_slow_reload_and_expire_if_it_never_ends(fleet):
    pipe = fleet.pipe(5).run()
    pass_days(pipe, 89)
    expire(fleet)
    pipe.sql("DELETE FROM {source} WHERE id > 1")
    pipe.wait()
    pass_days(pipe, 30)
    expire(fleet)
    assert stored_answers(pipe) == 5

    pipe.sql("TRUNCATE {source}")
    pipe.wait()
    for days in (100, 8):
        pass_days(pipe, days)
        expire(fleet)
    assert stored_answers(pipe) == 0


def test_a_target_that_cannot_be_read_keeps_its_answers(fleet):
    pipe = fleet.pipe(3).run()
    pass_days(pipe, 100)
    with fleet.connect() as migration:
        migration.execute(pipe.fill("LOCK {target}"))
        expire(fleet)
    assert stored_answers(pipe) == 3


def test_a_row_whose_write_failed_keeps_its_answer(fleet):
    pipe = fleet.pipe(1).run()
    pipe.sql("ALTER TABLE {target} ADD CONSTRAINT few CHECK (id < 2)")
    pipe.insert(1)
    assert [letter.stage for letter in pipe.wait().letters] == ["write"]
    pass_days(pipe, 100)
    expire(fleet)
    pipe.sql("ALTER TABLE {target} DROP CONSTRAINT few")
    dead_letters.requeue(pipe.db, "test", pipe.name, dead_letters.DeadLetterFilter())
    pipe.wait().assert_exact()
    assert pipe.calls == 2


def test_an_old_dead_letter_loses_only_its_text(fleet):
    pipe = fleet.pipe(3)
    pipe.behave(*({"contains": f"row {n}", "fault": "refusal"} for n in (1, 2)))
    first, second = pipe.run().letters
    dead_letters.discard(pipe.db, "test", pipe.name, dead_letters.DeadLetterFilter(ids=[second.id]))
    pipe.sql(
        "UPDATE rowmill.dead_letters SET failed_at = failed_at - interval '2 years', raw_answer = 'private'"
        " WHERE id = ANY(%s)",
        [first.id, second.id],
    )
    expire(fleet)
    (letter,) = pipe.letters
    assert (letter.key, letter.stage, letter.raw_answer) == (first.key, first.stage, None)
    assert "expired" in letter.error
    assert pipe.status.dead_letters == 1

    calls = pipe.calls
    pipe.behave()
    pipe.sql("UPDATE {source} SET note = 'no input'")
    assert pipe.wait().calls == calls, "neither the dead row nor the discarded one is bought again"
    dead_letters.requeue(pipe.db, "test", pipe.name, dead_letters.DeadLetterFilter())
    pipe.wait().assert_exact(f"id <> {second.key}")


def test_the_last_run_stays_so_that_its_failure_still_shows(fleet):
    flow = fleet.flow(
        "CREATE TABLE @t AS SELECT '1' AS n", sql="CREATE OR REFRESH TABLE @u AS SELECT n::int AS n FROM @t"
    )
    flow.deploy()
    flow.sql("UPDATE @t SET n = 'private'")
    failed = flow.run("failed")
    assert "private" in failed.message
    flow.sql(
        "UPDATE rowmill.runs SET finished_at = finished_at - interval '1 year' WHERE id = ANY(%s)",
        [run.id for run in flow.runs],
    )
    expire(fleet)
    assert [(run.id, run.state) for run in flow.runs] == [(failed.id, "failed")]
    assert "private" not in repr(flow.show(failed.id))
    with pytest.raises(RowmillError, match="ended as failed"):
        waiting.wait(flow.db, flow.name, 30)


@pytest.mark.system
def test_spend_stays_while_a_backfills_ceiling_counts_it(priced):
    pipe = priced(3).run()
    pipe.behave({"fault": "hold"})
    run = pipe.backfill(force=True, max_usd=100)
    control.disable(pipe.db, "test", pipe.name)
    pipe.sql("UPDATE rowmill.backfills SET started_at = started_at - interval '3 years' WHERE id = %s", run.id)
    pipe.sql("UPDATE rowmill.spend SET day = day - 730 WHERE pipeline = %s", pipe.name)
    expire(pipe.site)
    old = "SELECT sum(calls) FROM rowmill.spend WHERE pipeline = %s AND day < current_date - 700"
    assert pipe.value(old, pipe.name) == 3
    pipe.release()
