"""The screens for operating pipelines are accessible, fit a phone, name their time zone and name no flag."""

import re

import pytest
from playwright.sync_api import expect

from registry.operations import control, versions
from tests.harness import until
from tests.system.console.pages import check_screen, failing, press

pytestmark = pytest.mark.system


def check(page, name):
    expect(page.locator('[aria-busy="true"]')).to_have_count(0)
    text = page.locator("body").inner_text()
    assert not re.search(r"(?<![\w-])--[a-z]", text), text
    assert not re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?! UTC)", text), text
    check_screen(page, name)


def check_dialogs(page, prefix, *buttons):
    for button in buttons:
        press(page, button)
        expect(page.locator("dialog[open] h2")).to_be_visible()
        check(page, f"{prefix}-{button.lower().replace(' ', '-')}")
        page.keyboard.press("Escape")


def test_the_pages_of_the_installation(fleet, page, sign_in):
    page.goto(fleet.address)
    check(page, "sign-in")
    sign_in()
    check(page, "no-pipelines")

    failing(fleet, 3)
    fleet.pipe(2, description="The mood of each ticket").run()
    fleet.pipe().apply(enable=False)
    paused = fleet.pipe(1)
    paused.behave({"fault": "quota"})
    paused.apply()
    until(lambda: paused.status.breaker)
    for address in "/", "/lineage", "/audit", "/tokens", "/fleet":
        page.goto(fleet.address + address)
        check(page, address.strip("/") or "pipelines")
    check_dialogs(page, "fleet", "Check the set-up", "Erase a deleted row")
    page.goto(f"{fleet.address}/pipelines/{paused.name}/runtime")
    check(page, "paused")
    page.goto(f"{fleet.address}/pipelines/nobody")
    check(page, "not-found")


def test_the_pages_of_a_pipeline(fleet, page, sign_in):
    pipe = failing(fleet, 3)
    versions.update(fleet.db, "ann", pipe.name, {"transform": {"prompt": "Answer briefly: {{body}}"}})
    control.disable(fleet.db, "ann", pipe.name)
    sign_in(at=f"/pipelines/{pipe.name}/audit")
    check(page, "pipeline-audit")
    page.goto(f"{fleet.address}/pipelines/{pipe.name}/runtime")
    press(page, "More")
    check(page, "runtime")
    check_dialogs(page, "runtime", "Verify", "Enable pipeline", "Deploy", "Backfill", "Retry all", "Delete", "3")


def test_the_pages_of_runs(fleet, page, sign_in):
    flow = fleet.flow(
        sql="CREATE OR REFRESH TABLE @days AS SELECT {{ run.day }} AS day, 0 AS n;"
        " CREATE OR REFRESH TABLE @shares AS SELECT 1 / n AS share FROM @days"
    )
    run = flow.deploy("failed", values={"day": "monday"})
    sign_in(at="/runs")
    check(page, "runs")
    page.goto(f"{fleet.address}/pipelines/{flow.name}/runs")
    check(page, "pipeline-runs")
    page.goto(f"{fleet.address}/runs/{run.id}")
    check(page, "run")
    check_dialogs(page, "run", "Run again")
