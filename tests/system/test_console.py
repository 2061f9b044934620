"""The console in a real browser."""

import pytest
from playwright.sync_api import expect

from registry.operations import versions

pytestmark = pytest.mark.system

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def press(where, name):
    where.get_by_role("button", name=name, exact=True).first.click()


def open_tab(page, name):
    page.get_by_role("navigation", name="Tabs").get_by_role("link", name=name).click()


def test_from_signing_in_to_a_backfill(fleet, priced, page, sign_in):
    pipe, dialog = priced(30), page.locator("dialog[open]")
    pipe.sql("UPDATE {source} SET body = %s WHERE id = 30", MARKUP)
    sign_in()

    press(page, "Create pipeline")
    for label, value in ("Name", pipe.name), ("Source", pipe.source), ("Target", pipe.target):
        dialog.get_by_label(label).first.fill(value)
    press(dialog, "Create")
    page.get_by_label("Runs on").select_option("change")
    page.get_by_label("Model", exact=True).fill(f"sim/{pipe.model}")
    page.get_by_label("Prompt", exact=True).fill("{{body}}")
    press(page, "Add to Outputs")
    page.get_by_label("Target column").fill("echo")
    press(page, "Enable pipeline")
    expect(page.get_by_text("Save or discard your changes first")).to_be_visible()
    press(page, "Save")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    assert versions.show(fleet.db, pipe.name) == pipe.declaration | {"generation": 2}

    open_tab(page, "Preview")
    press(page, "Run preview")
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    assert pipe.calls == 0

    pipe.behave({"fault": "quota"})
    press(page, "Enable pipeline")
    expect(dialog.get_by_label("Estimate")).to_contain_text("$")
    press(dialog, "Enable")
    expect(page.get_by_role("alert").filter(has_text="Paused by the breaker")).to_be_visible()
    press(page, "Resume")
    pipe.behave({"contains": "bold", "answer": MARKUP})

    open_tab(page, "Runtime")
    press(page.locator("#letters"), "30")
    expect(dialog.locator("pre").last).to_have_text(MARKUP)
    page.keyboard.press("Escape")
    pipe.behave()
    press(page, "Retry all")
    expect(page.get_by_text("No row has failed")).to_be_visible()
    pipe.wait().assert_exact()
    open_tab(page, "Rows")
    expect(page.get_by_role("cell", name=MARKUP)).to_have_count(2)
    assert page.locator("main img, td b").count() == 0

    open_tab(page, "Properties")
    page.get_by_label("Prompt", exact=True).fill("{{body}}!")
    press(page, "Save")
    press(page, "Deploy")
    expect(dialog).to_contain_text("makes 30 rows stale")
    press(dialog, "Deploy")
    expect(page.get_by_text("deployed generation 3")).to_be_visible()
    press(page, "Backfill")
    dialog.get_by_label("At most, rows").fill("20")
    page.keyboard.press("Tab")
    expect(dialog.get_by_label("Estimate")).to_contain_text("Calls20")
    press(dialog, "Start backfill")
    expect(dialog.locator(".run").filter(has_text="Stale rows")).to_contain_text("done")
    assert sum(text.endswith("!") for text in pipe.written.values()) == 20


def test_the_editor_names_problems_and_keeps_what_the_form_does_not_show(fleet, page, sign_in):
    pipe = fleet.pipe(advanced={"max_group_characters": 5000}, budget="unlimited")
    pipe.apply(enable=False)
    sign_in()
    page.get_by_role("link", name=pipe.name, exact=True).click()
    page.get_by_text("Advanced").click()
    page.get_by_label("Sample fraction").fill("7")
    press(page, "Save")
    expect(page.locator("label.wrong")).to_contain_text("Sample fraction")
    page.get_by_label("Sample fraction").fill("0.5")

    page.get_by_label("JSON editor").check()
    editor = page.get_by_label("The declaration as JSON")
    text = editor.input_value()
    editor.fill(text[:-1])
    press(page, "Save")
    expect(page.locator(".savebar .problem")).to_contain_text("JSON")
    editor.fill(text)
    press(page, "Save")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    expected = pipe.edit(advanced={"max_group_characters": 5000, "sample_fraction": 0.5}).declaration
    assert versions.show(fleet.db, pipe.name) == expected | {"generation": 2}

    versions.update(fleet.db, "ann", pipe.name, {"description": "meanwhile"})
    editor.fill(text.replace("0.5", "0.25"))
    press(page, "Save")
    expect(page.locator(".savebar .problem")).to_contain_text("generation 3 has been saved since")


def test_a_viewer_sorts_and_filters_the_grid_and_changes_nothing(fleet, page, sign_in):
    pipes = [fleet.pipe(description="wanted here") for _ in range(3)]
    for pipe in [*pipes, fleet.pipe()]:
        pipe.apply(enable=False)
    sign_in("viewer")
    page.keyboard.press("/")
    page.keyboard.type("wanted here")
    names = page.locator("#pipelines tr:visible a")
    expect(names).to_have_text([pipe.name for pipe in pipes])
    press(page, "Name ↑")
    expect(names).to_have_text([pipe.name for pipe in reversed(pipes)])
    press(page, "Columns")
    page.get_by_label("Target", exact=True).check()
    expect(page.get_by_role("cell", name=pipes[0].target, exact=True)).to_be_visible()

    page.keyboard.press("Escape")
    names.first.click()
    expect(page.get_by_role("navigation", name="Tabs").get_by_role("link")).to_have_text(["Properties", "Audit"])
    expect(page.get_by_label("Prompt", exact=True)).to_be_disabled()
    expect(page.locator("#header button")).to_have_count(0)
