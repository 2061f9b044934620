"""An edit outlasts the saves of others, the end of its session, a reload and the deletion of its pipeline."""

import pytest
from playwright.sync_api import expect

from registry.operations import removal, versions
from tests.system.console.editing import code, open_draft, save, saved
from tests.system.console.pages import check_screen, open_tab, press

pytestmark = pytest.mark.system


def test_a_conflict_shows_what_changed_and_both_edits_can_be_kept(fleet, page, sign_in):
    pipe = fleet.pipe()
    open_draft(fleet, sign_in, pipe.declaration)
    code(page, "Prompt").fill("Mine: {{body}}")
    page.get_by_label("Column type").fill("varchar")
    outputs = [{"column": "first"}, {"column": "echo"}]
    theirs = {"description": "By Ann", "transform": {"prompt": "Hers: {{body}}", "outputs": outputs}}
    versions.update(fleet.db, "ann", pipe.name, theirs)

    press(page, "Save")
    conflict = page.locator("#conflict")
    expect(conflict).to_contain_text("Generation 2, saved by ann")
    expect(conflict).to_contain_text("By Ann")
    expect(conflict).to_contain_text("You changed transform.prompt too")
    check_screen(page, "conflict")

    page.reload()
    press(conflict, "Keep both edits")
    save(page, 3)
    both = {"prompt": "Mine: {{body}}", "outputs": [{"column": "first"}, {"column": "echo", "type": "varchar"}]}
    assert saved(fleet, pipe.name) == pipe.edit(description="By Ann", transform=both).declaration


def test_a_form_without_edits_follows_other_saves_and_an_edit_can_be_given_up(fleet, page, sign_in):
    pipe = fleet.pipe()
    open_draft(fleet, sign_in, pipe.declaration)
    description = page.get_by_label("Description")
    versions.update(fleet.db, "ann", pipe.name, {"description": "First"})
    expect(description).to_have_value("First")

    description.fill("Mine")
    versions.update(fleet.db, "ann", pipe.name, {"description": "Second"})
    press(page, "Discard my edit")
    expect(description).to_have_value("Second")
    description.fill("Third")
    save(page, 4)


def test_a_double_click_on_save_saves_once(fleet, page, sign_in):
    pipe, saves = fleet.pipe(), []
    open_draft(fleet, sign_in, pipe.declaration)
    page.on("request", lambda request: request.method == "PUT" and saves.append(request))
    page.get_by_label("Description").fill("Once")
    page.get_by_role("button", name="Save", exact=True).dblclick()
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    expect(page.locator("#conflict")).to_be_hidden()
    assert len(saves) == 1


def test_an_edit_is_saved_after_signing_in_again(fleet, page, sign_in):
    pipe = fleet.pipe()
    open_draft(fleet, sign_in, pipe.declaration)
    page.get_by_label("Description").fill("Typed before")
    expect(page.get_by_text("no problems")).to_be_visible()
    page.context.clear_cookies()

    press(page, "Save")
    page.get_by_label("Access token").fill(fleet.token("admin"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    assert saved(fleet, pipe.name)["description"] == "Typed before"


def test_the_edit_of_a_deleted_pipeline_can_be_saved_as_a_new_one(fleet, page, sign_in):
    pipe = fleet.pipe()
    open_draft(fleet, sign_in, pipe.declaration)
    page.get_by_label("Description").fill("Worth keeping")
    removal.delete(fleet.db, "ann", pipe.name)
    press(page, "Save")
    press(page, "Save as a new pipeline")
    expect(page.get_by_text("Saved as a new pipeline")).to_be_visible()
    assert saved(fleet, pipe.name)["description"] == "Worth keeping"


def test_preview_warns_of_an_unsaved_edit_and_a_draft_is_tried_beside_the_stored_values(fleet, page, sign_in):
    pipe = fleet.pipe()
    pipe.insert(3)
    pipe.run()
    sign_in(at=f"/pipelines/{pipe.name}")
    code(page, "Prompt").fill("{{body}}!")
    open_tab(page, "Preview")
    expect(page.get_by_text("You have unsaved edits")).to_be_visible()
    press(page, "Run preview")
    expect(page.get_by_role("cell", name="row 3")).to_be_visible()

    page.get_by_role("link", name="Return to them").click()
    save(page)
    open_tab(page, "Preview")
    expect(page.get_by_text("This result is of an earlier generation")).to_be_visible()
    expect(page.get_by_text("You have unsaved edits")).to_be_hidden()

    page.get_by_role("combobox", name="Rows").select_option("where")
    page.get_by_label("SQL condition").fill("id < 3")
    page.get_by_role("button", name="Try the rows").dblclick()
    expect(page.get_by_text("2 of 2 would change")).to_be_visible()
    newest = page.locator("#trial tbody tr").first.get_by_role("cell")
    expect(newest).to_have_text(["2", "bodyrow 2", "row 2", "row 2! changed"])
    check_screen(page, "preview-and-try")
    assert pipe.calls == 3 + 2
    pipe.assert_exact()


def test_an_edit_does_not_overwrite_a_later_pipeline_of_the_same_name(fleet, page, sign_in):
    pipe = fleet.pipe()
    open_draft(fleet, sign_in, pipe.declaration)
    page.get_by_label("Description").fill("Of the first")
    removal.delete(fleet.db, "ann", pipe.name)
    versions.save(fleet.db, "ann", [pipe.edit(description="Of the second").draft])
    press(page, "Save")
    expect(page.locator("#deleted")).to_be_visible()
    press(page, "Save as a new pipeline")
    expect(page.locator(".savebar")).to_contain_text(f"named {pipe.name} already")
    expect(page.get_by_label("Description")).to_have_value("Of the first")
    assert saved(fleet, pipe.name)["description"] == "Of the second"
