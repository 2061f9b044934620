"""One edit that touches very many paid rows goes as a backfill."""

import pytest

from registry.errors import RowmillError
from registry.operations import backfills, control
from registry.queue.backfills import Extent, start
from registry.queue.lookup_edits import MOST_AT_ONCE, MOST_LIVE_ROWS
from registry.state import pipelines
from tests.fleet.lookups.reviews import Reviews, skipping_history
from tests.harness import until

pytestmark = pytest.mark.system

# A quarter of the reviews refer to each product.
MANY = 4 * (MOST_LIVE_ROWS + 1)


def kinds(pipe):
    return [run.kind for run in backfills.recent(pipe.db, pipe.name)]


def test_it_keeps_to_the_backfills_share_of_the_budget_while_live_changes_go_on(fleet):
    reviews = Reviews(fleet, MANY)
    model = skipping_history(reviews.pipe(budget={"calls": 200, "backfill_share": 0.5}))
    reviews.sql("UPDATE @products SET name = 'renamed' WHERE id = 1")
    until(lambda: (run := model.status.backfill) and run.state == "paused" and run.rows_done == 100)
    status = model.status
    assert (status.backfill.kind, status.backfill.rows_total) == ("lookup_edit", MOST_LIVE_ROWS + 1)
    assert (status.progress.state, status.progress.data_up_to, model.calls) == ("stopped", None, 100)

    reviews.sql("UPDATE @reviews SET body = 'edited' WHERE id = 2")
    until(lambda: model.written.get(2) == "edited/p2/free")
    with pytest.raises(RowmillError, match="cancelling would leave its rows out of date"):
        backfills.cancel(fleet.db, "test", model.name)

    model.edit(budget="unlimited").apply()
    reviews.assert_exact(model, "r.product_id = 1 OR r.id = 2")
    assert model.calls == MOST_LIVE_ROWS + 2


def test_it_can_be_paused_and_an_edit_that_is_undone_costs_no_more(fleet):
    reviews = Reviews(fleet, MANY)
    model = skipping_history(reviews.pipe(advanced={"max_concurrency": 2}))
    model.behave({"fault": "hold"})
    reviews.sql("UPDATE @products SET name = 'mistake' WHERE id = 1")
    until(lambda: model.stats["held"] == 2)
    assert backfills.pause(fleet.db, "test", model.name).kind == "lookup_edit"
    with pytest.raises(RowmillError, match="is paused: paused by test"):
        model.wait()
    reviews.sql("UPDATE @products SET name = 'p1' WHERE id = 1")
    model.behave()
    model.release()
    until(lambda: model.status.queue.in_flight == 0)
    paid = len(model.written)
    backfills.resume(fleet.db, "test", model.name)
    assert all(echo.endswith("/p1/paid") for echo in model.wait().written.values())
    assert len(model.written) == paid < MOST_LIVE_ROWS // 2


def test_it_does_not_pay_for_the_rows_of_a_paused_first_load(fleet):
    reviews = Reviews(fleet, MANY)
    model = reviews.pipe({"prompt": "{{product.name}}"}, advanced={"rows_per_scan": 100})
    model.behave({"fault": "hold"})
    model.apply()
    until(lambda: model.stats["held"])
    backfills.pause(fleet.db, "test", model.name)
    reviews.sql("UPDATE @products SET name = 'renamed' WHERE id = 1")
    model.behave()
    model.release()
    until(lambda: "lookup_edit" in kinds(model))
    reviews.sql("UPDATE @reviews SET product_id = 2 WHERE id = 4")
    until(lambda: 4 in model.written)
    assert backfills.recent(fleet.db, model.name)[0].rows_total is None, "it has marked nothing"
    backfills.resume(fleet.db, "test", model.name)
    reviews.assert_exact(model, echo="concat(p.name)")


def test_many_small_edits_stay_live_and_one_edit_of_many_rows_does_not(fleet):
    reviews = Reviews(fleet, 0)
    reviews.sql(f"""
        INSERT INTO @products SELECT n, 'p' FROM generate_series(4, {MOST_LIVE_ROWS + 204}) n;
        INSERT INTO @reviews SELECT id, 'r', id FROM @products WHERE id > 3
    """)
    model = reviews.pipe().run()
    # While it is disabled, both edits wait for the same scan.
    control.disable(fleet.db, "test", model.name)
    for half in 0, 1:
        reviews.sql(f"UPDATE @products SET name = 'a' WHERE mod(id, 2) = {half}")
    control.enable(fleet.db, "test", model.name)
    reviews.assert_exact(model)
    assert kinds(model) == ["first_load"]
    reviews.sql("UPDATE @products SET name = 'b'")
    reviews.assert_exact(model)
    assert kinds(model) == ["lookup_edit", "first_load"]


def test_rows_that_it_makes_ineligible_are_removed_and_groups_are_marked(fleet):
    reviews = Reviews(fleet, MANY)
    fields = {"filter": "product.name = 'p1'", "transform": {"prompt": "{{plan.tier}}"}}
    rows = reviews.pipe(**fields).run()
    fields["transform"] = {"prompt": "{{members}}", "inputs": {"tier": {"column": "plan.tier"}}}
    trigger = {"kind": "group", "group_by": "chat", "ready_when": {"signal": "true"}, "members": {"limit": 1}}
    groups = reviews.pipe(trigger=trigger, **fields).run()
    reviews.sql("UPDATE @plans SET tier = 'gold' WHERE id = 2")
    assert set(rows.wait().written.values()) == {"gold"}
    assert groups.wait().sql("SELECT echo::jsonb FROM {target}") == [([{"tier": "gold"}],)] * 3
    reviews.sql("UPDATE @products SET name = 'other' WHERE id = 1")
    for pipe in rows, groups:
        assert pipe.wait().sql("TABLE {target}") == []
        assert kinds(pipe) == ["lookup_edit", "lookup_edit", "first_load"]


def test_more_rows_than_one_statement_takes_are_found_page_by_page(fleet):
    reviews = Reviews(fleet, 2 * MOST_AT_ONCE + 8)
    some = "mod(id, 1000) < 2"
    model = reviews.pipe(filter=some, advanced={"rows_per_scan": 30_000})
    sql = reviews.enrichment(advanced={"rows_per_scan": 30_000})
    skipping_history(model), sql.run()
    reviews.sql("UPDATE @plans SET tier = 'gold' WHERE id = 2")
    reviews.assert_exact(model, "mod(r.id, 1000) = 1")
    reviews.assert_exact(sql)
    assert kinds(model) == kinds(sql) == ["lookup_edit", "first_load"]
    assert fleet.value("SELECT count(*) FROM rowmill.lookup_edits") == 0


def test_it_ends_when_the_declaration_has_lost_its_lookups(fleet):
    reviews = Reviews(fleet)
    model = skipping_history(reviews.pipe())
    control.disable(fleet.db, "test", model.name)
    # The state that a scan leaves before the backfill's first page.
    with fleet.db.transaction() as tx:
        start(tx, pipelines.named(tx, model.name), Extent(kind="lookup_edit"))
    model.edit(lookups=None, transform={"prompt": "{{body}}"}).apply()
    control.enable(fleet.db, "test", model.name)
    assert {run.state for run in backfills.recent(model.wait().db, model.name)} == {"done"}
    assert model.status.schedule.last_error is None
