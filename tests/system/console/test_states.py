"""No screen calls a pipeline healthy, moving or finished when it is not."""

import pytest
from playwright.sync_api import expect

from registry.operations import control, listing, trends
from tests.fleet.queue.test_groups import ENDS, chats, say
from tests.harness import until
from tests.system.console.pages import failing, press

pytestmark = pytest.mark.system


def test_the_list_shows_trouble_as_the_status_does_and_opens_where_it_is(fleet, page, sign_in):
    healthy, pipe = fleet.pipe(1).run(), failing(fleet, 3)
    flow = fleet.flow(sql="CREATE OR REFRESH TABLE @out AS SELECT 1 / (random() * 0)::int AS n")
    flow.deploy("failed")
    states = {healthy.name: "running", pipe.name: "rows_failed", flow.name: "run_failed"}
    assert {each.name: each.health for each in listing.summaries(fleet.db)} == states
    assert {each["name"]: each["health"]["state"] for each in fleet.json("status")} == states

    sign_in("operator")
    for name, state in states.items():
        expect(page.locator(f'[data-key="{name}"] .chip')).to_have_text(state.replace("_", " "))
    expect(page.get_by_role("row", name=flow.name)).to_contain_text("division by zero")
    expect(page.get_by_role("link", name=flow.name)).to_have_attribute("href", f"/pipelines/{flow.name}/runs")
    page.get_by_role("link", name=pipe.name).click()
    expect(page.get_by_role("heading", name="Failures")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_contain_text("rows failed")

    sign_in("viewer")
    expect(page.locator(f'[data-key="{flow.name}"] .chip')).to_have_text("run failed")
    expect(page.locator("main")).not_to_contain_text("division by zero")


def test_a_provider_that_is_down_shows_on_the_pipeline_the_chart_and_the_fleet(fleet, page, sign_in):
    pipe = fleet.pipe().run()
    pipe.behave({"fault": "quota"})
    pipe.insert(2)
    until(lambda: pipe.status.status == "paused")
    sign_in(at=f"/pipelines/{pipe.name}/runtime")
    expect(page.locator('[data-key="Progress"] .figure')).to_have_text("Stopped")
    expect(page.locator("#letters")).to_contain_text("given up")

    # Beat has taken no reading, as when it is down.
    for table in "pending", "claims":
        fleet.sql(f"UPDATE rowmill.{table} SET marked_at = now() - interval '10 minutes'")
    fleet.sql("DELETE FROM rowmill.samples")
    until(lambda: pipe.status.lag_seconds > 600)
    for name in pipe.name, None:
        lags = [point.lag_seconds for point in trends.series(fleet.db, name, 5)]
        assert min(lags) > 290 and lags[-1] >= 600

    page.goto(f"{fleet.address}/fleet")
    expect(page.get_by_role("alert").filter(has_text="Calls to sim fail")).to_contain_text(pipe.name)
    expect(page.locator('#providers [data-key="sim"]')).to_contain_text("failing")


def test_resuming_says_what_still_keeps_a_pipeline_from_working(fleet, page, sign_in):
    pipe = fleet.pipe(1)
    pipe.behave({"fault": "quota"})
    pipe.apply()
    until(lambda: pipe.status.breaker)
    control.disable(fleet.db, "ann", pipe.name)
    until(lambda: not pipe.status.queue.in_flight)
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, "Resume")
    expect(page.get_by_text("it still does no work: it is disabled")).to_be_visible()


def test_rows_that_wait_for_another_attempt_are_not_called_free_of_failures(fleet, page, sign_in):
    pipe = fleet.pipe(1).run()
    pipe.sql(
        "INSERT INTO rowmill.pending (pipeline_id, grain, not_before, attempts)"
        " SELECT id, '1', now() + interval '1 hour', 1 FROM rowmill.pipelines WHERE name = %s",
        pipe.name,
    )
    sign_in(at=f"/pipelines/{pipe.name}/runtime")
    expect(page.locator("#letters")).to_contain_text("1 row failed an attempt, and will be tried again")
    expect(page.get_by_role("heading", level=1)).to_contain_text("retrying")


@pytest.mark.parametrize("ready_when", [{"signal": ENDS}, {"signal": ENDS, "idle": "1h"}], ids=["signal", "idle"])
def test_a_backfill_of_groups_counts_only_those_that_are_written(fleet, page, sign_in, ready_when):
    pipe = chats(fleet, **ready_when)
    say(pipe, 1, "end")
    say(pipe, 2, "not yet")
    say(pipe, 3, "nor this")
    pipe.run()
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, "Backfill")
    first_load = page.locator("dialog[open] .run")
    expect(first_load).to_contain_text("queued")
    expect(first_load).to_contain_text("1 of 3 rows")
    expect(first_load).not_to_contain_text("ended")


def test_the_tables_of_a_failed_run_are_not_called_succeeded(fleet, page, sign_in):
    flow = fleet.flow(
        sql="CREATE OR REFRESH TABLE @good AS SELECT 0 AS n;"
        " CREATE OR REFRESH TABLE @bad AS SELECT 1 / n AS n FROM @good"
    )
    sign_in(at=f"/runs/{flow.deploy('failed').id}")
    expect(page.get_by_role("row", name=flow.fill("@good")).first).to_contain_text("computed, but not written")
    expect(page.locator(".succeeded")).to_have_count(0)
