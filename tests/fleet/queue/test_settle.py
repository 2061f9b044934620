"""With `settle`, a changed row is computed once it has been quiet, and the status shows a row that never is."""

import pytest

from registry.deployment import stalls
from registry.errors import RowmillError
from registry.operations.verify import verify
from tests.fleet.lookups.reviews import Reviews, formula
from tests.harness import until

EVERY_TRANSFORM = pytest.mark.parametrize("transform", [{}, formula("body")], ids=["model", "sql"])


def after(duration):
    return {"kind": "change", "settle": duration}


def edit(pipe, body):
    """Change row 1, and return once the change has been scanned."""
    pipe.sql("UPDATE {source} SET body = %s WHERE id = 1", body)
    until(lambda: not pipe.status.queue.unscanned_changes)


@EVERY_TRANSFORM
def test_a_row_that_is_being_edited_is_computed_once(fleet, transform):
    pipe = fleet.pipe(2, trigger=after("1h"), transform=transform).run()
    assert pipe.written == {1: "row 1", 2: "row 2"}, "a first load does not wait"
    for body in "a", "ab", "abc":
        edit(pipe, body)
    status = pipe.status
    assert (status.queue.settling, status.lag_seconds, status.progress.state) == (1, 0, "catching_up")
    assert status.notices[0].message.startswith("1 row changed within the last 3,600 s")
    assert pipe.written[1] == "row 1"
    assert verify(pipe.db, "test", pipe.name).differences == 0
    with pytest.raises(RowmillError, match="rows must be quiet for 3,600 s first"):
        pipe.wait(0.2)

    pipe.edit(trigger={"kind": "change"}).run().assert_exact()
    assert pipe.calls == (0 if transform else 3)


@pytest.mark.system
@EVERY_TRANSFORM
def test_a_row_that_is_never_quiet_shows_as_lag_and_delays_no_other(fleet, transform):
    pipe = fleet.pipe(2, trigger=after("3s"), transform=transform).run()
    began = pipe.value("SELECT now()")

    def goes_on_until_it_is_late():
        pipe.sql("UPDATE {source} SET body = clock_timestamp() WHERE id = 1")
        return pipe.written == {1: "row 1", 3: "row 3"} and pipe.status.lag_seconds > 1

    pipe.sql("INSERT INTO {source} VALUES (3, 'row 3'); DELETE FROM {source} WHERE id = 2")
    until(goes_on_until_it_is_late)
    status = pipe.status
    assert [notice.title for notice in status.notices] == ["Waiting for rows to settle"]
    assert (status.progress.data_up_to - began).total_seconds() < 3

    pipe.wait().assert_exact()
    assert pipe.calls == (0 if transform else 4)
    assert (pipe.status.queue.settling, pipe.status.notices) == (0, [])


@pytest.mark.system
def test_a_backfill_does_not_wait_and_waiting_is_no_stall(fleet):
    pipe = fleet.pipe(1, trigger=after("1h")).run()
    edit(pipe, "edited")
    with pipe.db.transaction() as tx:
        stalls.check(tx, pipe.db.settings)
    work = "SELECT work FROM rowmill.stalls JOIN rowmill.pipelines ON id = pipeline_id WHERE name = %s"
    assert pipe.sql(work, pipe.name) == []
    pipe.backfill()
    pipe.wait().assert_exact()


@pytest.mark.system
def test_changes_of_a_looked_up_row_settle_too(fleet):
    reviews = Reviews(fleet)
    pipe = reviews.pipe(trigger=after("1h")).run()
    for name in "a", "b":
        reviews.sql(f"UPDATE @products SET name = '{name}' WHERE id = 1")
        until(lambda: not pipe.status.queue.unscanned_changes)
    assert pipe.status.queue.settling == 2
    pipe.edit(trigger=after("0.1s")).apply()
    reviews.assert_exact(pipe)
    assert pipe.calls == 10


def test_settle_belongs_to_a_change_trigger(fleet):
    with pytest.raises(RowmillError, match="settle: has no meaning for kind: schedule"):
        fleet.pipe(trigger={"kind": "schedule", "settle": "5s"}).apply()
