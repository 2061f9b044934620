"""An action does what its dialog showed, and does it once."""

import re

import pytest
from playwright.sync_api import expect

from registry.operations import backfills, control, listing, removal, versions
from registry.operations.arguments import RowSelection
from registry.state import pipelines
from tests.harness import until
from tests.system.console.pages import failing, press

pytestmark = pytest.mark.system

DAILY = "CREATE OR REFRESH TABLE @out AS SELECT {{ run.day }} AS day"


@pytest.fixture
def dialog(page):
    return page.locator("dialog[open]").last


def test_deploy_refuses_a_draft_that_was_saved_after_it_opened(fleet, page, dialog, sign_in):
    pipe = fleet.pipe(10).run()
    versions.update(fleet.db, "ann", pipe.name, {"filter": "id > 2"})
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, "Deploy")
    expect(dialog).to_contain_text("removes 2 rows")
    dialog.get_by_label("Allow deletes").check()
    versions.update(fleet.db, "bob", pipe.name, {"filter": "id > 9"})
    press(dialog, "Deploy")

    expect(dialog.get_by_role("alert")).to_contain_text("is now 3, and not 2")
    expect(dialog).to_contain_text("removes 9 rows")
    expect(dialog.get_by_label("Allow deletes")).not_to_be_checked()
    assert (pipe.status.generation, len(pipe.written)) == (1, 10)

    press(dialog, "Deploy")
    expect(dialog.get_by_role("alert")).to_contain_text("tick “Allow deletes” to go on")
    dialog.get_by_label("Allow deletes").check()
    press(dialog, "Deploy")
    expect(page.get_by_text("Generation 3 is deployed.")).to_be_visible()
    assert list(pipe.wait().written) == [10]


def test_enable_refuses_a_draft_that_was_saved_after_it_opened(fleet, page, dialog, sign_in):
    pipe = fleet.pipe(3)
    versions.save(fleet.db, "ann", [pipe.draft])
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, "Enable pipeline")
    expect(dialog).to_contain_text("This runs generation 1.")
    versions.update(fleet.db, "bob", pipe.name, {"transform": {"prompt": "{{body}}!"}})
    press(dialog, "Enable")
    expect(dialog.get_by_role("alert")).to_contain_text("is now 2, and not 1")
    assert not pipe.status.enabled


@pytest.mark.parametrize(
    ("opener", "button"), [("Deploy", "Deploy"), ("Enable pipeline", "Enable"), ("Delete", "Delete pipeline")]
)
def test_a_dialog_does_not_act_on_a_later_pipeline_of_the_same_name(fleet, page, dialog, sign_in, opener, button):
    pipe = fleet.pipe()
    versions.save(fleet.db, "ann", [pipe.draft])
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, opener)
    expect(dialog.get_by_role("button", name=button, exact=True)).to_be_visible()
    removal.delete(fleet.db, "ann", pipe.name)
    versions.save(fleet.db, "ann", [pipe.draft])
    press(dialog, button)
    expect(dialog.locator("form > .problem")).to_contain_text("its name is in use again")
    assert listing.summary(fleet.db, pipe.name).generation is None


def test_an_old_generation_is_reached_and_rolling_back_names_the_draft_it_replaces(fleet, page, dialog, sign_in):
    pipe = fleet.pipe(description="first")
    pipe.apply(enable=False)
    for number in range(2, 24):
        versions.update(fleet.db, "ann", pipe.name, {"description": f"draft {number}"})
    sign_in(at=f"/pipelines/{pipe.name}/audit")
    page.get_by_role("link", name="Older generations").click()
    press(page, "Generation 1")
    expect(dialog).to_contain_text('"description": "first"')
    page.keyboard.press("Escape")

    press(page.locator('#generations [data-key="1"]'), "Roll back")
    expect(dialog).to_contain_text("replaces the draft, generation 23")
    versions.update(fleet.db, "bob", pipe.name, {"description": "unseen"})
    press(dialog, "Roll back")
    expect(dialog.get_by_role("alert")).to_contain_text("is now 24, and not 23")
    press(dialog, "Roll back")
    expect(page.get_by_text("Generation 25 is deployed.")).to_be_visible()
    assert versions.show(fleet.db, pipe.name)["description"] == "first"


def test_retrying_and_discarding_cover_only_the_filtered_failures(fleet, page, dialog, sign_in):
    pipe = failing(fleet, 12)
    pipe.behave()
    calls = pipe.calls
    sign_in(at=f"/pipelines/{pipe.name}/runtime?search=12")
    press(page, "Retry matching")
    expect(dialog.get_by_role("heading")).to_have_text("Retry 1 failed row?")
    press(dialog, "Retry")
    expect(page.get_by_text("No failure matches.")).to_be_visible()
    assert (list(pipe.wait().written), pipe.calls - calls) == ([12], 1)

    page.get_by_label("Search the failures").fill("11")
    press(page, "Filter")
    press(page, "Discard matching")
    press(dialog, "Discard")
    expect(page.get_by_text("Failures discarded: 1.")).to_be_visible()

    page.goto(f"{fleet.address}/pipelines/{pipe.name}/runtime")
    page.once("dialog", lambda question: question.accept())
    press(page.locator("#letters tbody"), "Discard")
    expect(page.locator("#letters tbody tr")).to_have_count(9)
    press(page, "Retry all")
    expect(dialog.get_by_role("heading")).to_have_text("Retry 9 failed rows?")
    assert pipe.calls - calls == 1

    pipe.behave({"contains": "row 13", "fault": "refusal"})
    pipe.insert(1)
    assert len(pipe.wait().letters) == 10
    press(dialog, "Retry")
    expect(page.get_by_text("Rows queued again: 9.")).to_be_visible()
    assert [letter.key for letter in pipe.wait().letters] == [13]


def test_a_second_click_starts_no_second_run_and_a_run_can_be_repeated(fleet, page, dialog, sign_in):
    flow = fleet.flow(sql=DAILY).apply()
    sign_in(at=f"/pipelines/{flow.name}/runs")
    press(page, "Run")
    dialog.get_by_label("run.day").fill("monday")
    # The run has been started and its page is still on its way when the form is submitted again.
    page.evaluate(
        """navigation.addEventListener("navigate", () => setTimeout(() => {
            document.querySelector("#drawn-dialog form").requestSubmit();
        }), { once: true })"""
    )
    dialog.get_by_role("button", name="Run").dblclick()
    expect(page.get_by_role("heading", level=1)).to_contain_text("succeeded")
    assert len(flow.runs) == 1

    press(page, "Run again")
    expect(dialog.get_by_label("run.day")).to_have_value("monday")
    press(dialog, "Run")
    until(lambda: len(flow.runs) == 2)
    page.wait_for_url(f"**/runs/{flow.runs[0].id}")
    press(page, "Run from here")
    press(dialog, "Run")
    expect(page.get_by_text("Only from")).to_be_visible()
    assert [run.values for run in flow.runs] == [{"day": "monday"}] * 3


def test_enabling_takes_run_values_and_says_whether_a_run_starts(fleet, page, dialog, sign_in):
    flow = fleet.flow(sql=DAILY).apply(enable=False)
    sign_in(at=f"/pipelines/{flow.name}/runs")
    press(page, "Enable pipeline")
    expect(dialog).to_contain_text("Its first run starts now")
    dialog.get_by_label("run.day").fill("monday")
    press(dialog, "Enable")
    expect(page.locator("#runs")).to_contain_text("succeeded")
    assert flow.rows("@out") == [("monday",)]

    control.disable(fleet.db, "ann", flow.name)
    versions.update(fleet.db, "ann", flow.name, {"description": "a draft"})
    press(page, "Enable pipeline")
    expect(dialog).to_contain_text("No run starts now")
    expect(dialog).to_contain_text("This runs generation 1, not the draft.")


def test_a_cancelled_dialog_keeps_no_ticked_box(fleet, page, dialog, sign_in):
    pipe = fleet.pipe(3)
    pipe.apply(enable=False)
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, "Enable pipeline")
    dialog.get_by_label("Skip the rows that exist already").check()
    press(dialog, "Cancel")
    press(page, "Enable pipeline")
    press(dialog, "Enable")
    expect(page.get_by_text("Enabled.", exact=True)).to_be_visible()
    assert len(pipe.wait().written) == 3

    press(page, "Backfill")
    dialog.get_by_label("Ask again").check()
    page.keyboard.press("Escape")
    press(page, "Backfill")
    expect(dialog.get_by_label("Ask again")).not_to_be_checked()


def test_deploying_adopts_a_table_when_asked(fleet, page, dialog, sign_in):
    flow = fleet.flow("CREATE TABLE @theirs (n int)", sql="CREATE OR REFRESH TABLE @out AS SELECT 1 AS n")
    flow.deploy()
    versions.update(fleet.db, "ann", flow.name, {"sql": flow.fill("CREATE OR REFRESH TABLE @theirs AS SELECT 2 AS n")})
    sign_in(at=f"/pipelines/{flow.name}/runs")
    press(page, "Deploy")
    press(dialog, "Deploy")
    expect(dialog.get_by_role("alert")).to_contain_text("“Adopt”")
    dialog.get_by_label("Adopt").check()
    press(dialog, "Deploy")
    until(lambda: flow.rows("@theirs") == [(2,)])


def test_a_backfill_at_its_limit_resumes_only_with_a_higher_one(priced, page, dialog, sign_in):
    pipe = priced(3)
    pipe.apply(enable=False)
    # Enabling with so low a limit would be refused at once, by the estimate.
    with pipe.db.transaction() as tx:
        backfills.set_first_load_terms(tx, pipelines.locked(tx, pipe.name), False, 1e-6)
    control.enable(pipe.db, "ann", pipe.name)
    sign_in(at=f"/pipelines/{pipe.name}")
    expect(page.locator("#header")).to_contain_text("“Resume” under “Backfill”")
    assert not re.search(r"--\w|`rowmill", page.locator("#header").inner_text())

    press(page, "Backfill")
    press(dialog, "Resume")
    expect(dialog.locator("input:invalid")).to_have_count(1)
    dialog.get_by_label("New dollar limit").fill("5")
    press(dialog, "Resume")
    expect(dialog.locator(".run").first).to_contain_text("done")
    assert len(pipe.wait().written) == 3


def test_cancel_leaves_a_later_backfill_alone(priced, page, dialog, sign_in):
    pipe = priced(3)
    pipe.apply(enable=False)
    with pipe.db.transaction() as tx:
        backfills.set_first_load_terms(tx, pipelines.locked(tx, pipe.name), False, 1e-6)
    control.enable(pipe.db, "ann", pipe.name)
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, "Backfill")

    def replace_the_backfill(question):
        backfills.cancel(pipe.db, "bob", pipe.name)
        pipe.behave({"fault": "hold"})
        backfills.start(pipe.db, "bob", pipe.name, RowSelection(all=True))
        question.accept()

    page.once("dialog", replace_the_backfill)
    press(dialog, "Cancel backfill")
    expect(page.get_by_text("is not running or paused; nothing was changed")).to_be_visible()
    assert pipe.status.backfill.state == "running"
    pipe.release()


def test_delete_names_what_depends_on_the_pipeline(fleet, page, dialog, sign_in):
    pipe = fleet.pipe(1).run()
    reader = fleet.flow(sql=f"CREATE OR REFRESH TABLE @out AS SELECT id FROM {pipe.target}").apply(enable=False)
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, "Delete")
    expect(dialog).to_contain_text(f"{reader.name} reads public.{pipe.target}")
    press(dialog, "Delete pipeline")
    expect(page.get_by_text(f"{pipe.name} is deleted.")).to_be_visible()
    assert [each.name for each in listing.summaries(fleet.db)] == [reader.name]


def test_scanning_verifying_erasing_and_purging(fleet, page, dialog, sign_in):
    def choose(chore):
        page.keyboard.press("Escape")
        press(page, "More")
        press(page, chore)

    pipe = fleet.pipe(3).run()
    control.disable(fleet.db, "ann", pipe.name)
    pipe.insert(1)
    sign_in(at=f"/pipelines/{pipe.name}")
    choose("Process changes now")
    press(dialog, "Process")
    expect(page.get_by_text("The changes are being processed.")).to_be_visible()
    until(lambda: len(pipe.written) == 4 and pipe.is_at_rest())

    choose("Verify")
    press(dialog, "Verify")
    expect(dialog).to_contain_text("The target has no differences.")

    pipe.sql("DELETE FROM {source} WHERE id = 2")
    choose("Erase a deleted row")
    dialog.get_by_label("Its key").fill("2")
    press(dialog, "Erase")
    expect(dialog.get_by_role("heading", name="Removed")).to_be_visible()
    assert 2 not in pipe.written

    choose("Purge stored answers")
    expect(dialog.get_by_role("heading")).to_have_text("Purge 3 stored answers?")
    press(dialog, "Purge")
    expect(page.get_by_text("Answers purged: 3.")).to_be_visible()


def test_a_token_is_created_shown_once_and_revoked(fleet, page, dialog, sign_in):
    name = f"ann.{fleet.pipe().name}"
    sign_in(at="/tokens")
    press(page, "Create token")
    dialog.get_by_label("Name").fill(name)
    press(dialog, "Create")
    headers = {"authorization": f"Bearer {dialog.locator('pre').inner_text()}"}
    assert page.request.get(f"{fleet.address}/api/v1/pipelines", headers=headers).status == 200
    press(dialog, "Close")
    expect(page.locator("#new-token")).to_have_count(0)

    page.once("dialog", lambda question: question.accept())
    press(page.get_by_role("row", name=name), "Revoke")
    expect(page.get_by_role("row", name=name)).to_have_count(0)
    assert page.request.get(f"{fleet.address}/api/v1/pipelines", headers=headers).status == 401
