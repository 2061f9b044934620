"""The console in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from registry.operations import versions
from tests.system.console.pages import MARKUP, open_tab, press

pytestmark = pytest.mark.system

CHARTS = ("table", "number", "bar", "line")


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
    press(dialog, "Retry")
    expect(page.get_by_text("There are no failed rows.")).to_be_visible()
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


def test_a_refused_save_names_its_problem_in_the_form_and_in_the_json_editor(fleet, page, sign_in):
    pipe = fleet.pipe(advanced={"max_group_characters": 5000}, budget="unlimited")
    pipe.apply(enable=False)
    sign_in()
    page.get_by_role("link", name=pipe.name, exact=True).click()
    page.get_by_label("Sample fraction").fill("7")
    press(page, "Save")
    expect(page.locator(".field.wrong")).to_contain_text("Sample fraction")
    page.get_by_label("Sample fraction").fill("0.5")

    page.get_by_label("JSON editor").check()
    editor = page.get_by_label("The declaration as JSON")
    text = json.dumps(pipe.edit(advanced={"max_group_characters": 5000, "sample_fraction": 0.5}).declaration)
    editor.fill(text[:-1])
    press(page, "Save")
    expect(page.locator(".savebar .problem")).to_contain_text("JSON")
    editor.fill(text)
    press(page, "Save")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    assert versions.show(fleet.db, pipe.name) == pipe.declaration | {"generation": 2}


def test_the_form_edits_embeddings_and_a_tab_searches_them(fleet, page, sign_in):
    pipe = fleet.embeddings(3).run()
    sign_in()
    page.get_by_role("link", name=pipe.name, exact=True).click()
    page.get_by_label("Characters a passage").fill("500")
    press(page, "Save")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    expected = pipe.edit(transform={"split": {"max_characters": 500}}).declaration
    assert versions.show(fleet.db, pipe.name)["transform"] == expected["transform"]

    page.get_by_role("link", name="Search", exact=True).click()
    page.get_by_label("Text", exact=True).fill("row 2")
    press(page, "Search")
    expect(page.locator(".matches li").first).to_contain_text("row 2")


def test_the_form_edits_structured_outputs_lists_and_write_back(fleet, page, sign_in):
    described = {"column": "mood", "values": {"good": "Glad, or thankful"}}
    pipe = fleet.pipe(transform={"outputs": [described]})
    pipe.apply(enable=False)
    sign_in()
    page.get_by_role("link", name=pipe.name, exact=True).click()
    expect(page.get_by_label("What it means")).to_have_value("Glad, or thankful")
    press(page, "Add to Outputs")
    page.get_by_label("Target column").last.fill("details")
    page.get_by_label("JSON Schema").last.fill('{"type": "boolean"}')
    press(page, "Add to Outputs")
    page.get_by_label("Kept as").last.select_option("Rows")
    page.get_by_label("Child table", exact=True).fill("items")
    press(page, "Add to Columns of the child table")
    page.get_by_label("Child column", exact=True).fill("rank")
    page.get_by_label("Maximum").last.fill("5")
    page.get_by_label("Write back").fill("mood")
    press(page, "Save")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    saved = versions.show(fleet.db, pipe.name)
    assert saved["write_back"] == ["mood"]
    assert saved["transform"]["outputs"] == [
        described,
        {"column": "details", "schema": {"type": "boolean"}},
        {"table": "items", "outputs": [{"column": "rank", "max": 5}]},
    ]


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


def test_writing_previewing_and_running_a_sql_pipeline(fleet, page, sign_in):
    flow, dialog = fleet.flow("CREATE TABLE @notes (id int, remark text)"), page.locator("dialog[open]")
    flow.sql("INSERT INTO @notes VALUES (1, %s)", MARKUP)
    sign_in()
    press(page, "Create pipeline")
    dialog.get_by_label("Name").fill(flow.name)
    dialog.get_by_label("Kind").select_option("sql")
    press(dialog, "Create")

    editor = page.get_by_role("textbox", name="SQL", exact=True)
    editor.fill(
        flow.fill("CREATE OR REFRESH TABLE @out AS\nSELECT {{ run.n }} AS n, t.remark FROM @notes t\nWHERE nope")
    )
    expect(page.locator("#outline")).to_contain_text('sql, line 3: column "nope" does not exist')
    for _ in "nope":
        editor.press("Backspace")
    editor.press_sequentially("t.re")
    expect(page.get_by_role("option", name="remark")).to_be_visible()
    editor.press("Tab")
    editor.press_sequentially(" IS NOT NULL")
    expect(page.locator("#outline")).to_contain_text("no problems")
    expect(page.locator("#outline .node")).to_have_count(2)

    page.get_by_label("run.n").fill("7")
    press(page, "Preview")
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    press(page, "Save")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    press(page, "Enable pipeline")
    press(dialog, "Enable")
    press(page, "Run")
    dialog.get_by_label("run.n").fill("8")
    press(dialog, "Run")
    expect(page.get_by_role("heading", level=1)).to_contain_text("succeeded")
    assert flow.rows("@out") == [("8", MARKUP)]

    page.get_by_role("navigation", name="Sections").get_by_role("link", name="Runs").click()
    expect(page.get_by_role("link", name=flow.name)).to_be_visible()
    page.get_by_label("State").select_option("cancelled")
    press(page, "Filter")
    expect(page.get_by_role("link", name=flow.name)).to_have_count(0)


def test_building_watching_and_stopping_a_job(fleet, page, sign_in):
    panels = [{"title": MARKUP, "chart": chart, "sql": "VALUES ('<b>', -2), ('b', 3), ('c', NULL)"} for chart in CHARTS]
    job = fleet.flow(steps=[{"name": "board", "type": "dashboard", "dashboard": "@board", "panels": panels}]).apply()
    sign_in()
    page.get_by_role("link", name=job.name).click()
    press(page, "Add to Steps")
    added = page.locator('[data-at="steps"] > .item').last
    added.get_by_label("Name").fill("nap")
    added.get_by_label("Type").select_option("wait")
    added.get_by_label("Duration").fill("1h")
    press(added, "Add to Depends on")
    added.get_by_label("Name").last.fill("board")
    added.get_by_label("Value").select_option("always")
    expect(page.locator("#outline .node")).to_have_count(2)
    press(page, "Save")
    press(page, "Deploy")
    press(page.locator("dialog[open]"), "Deploy")
    expect(page.get_by_text("deployed generation 2")).to_be_visible()
    nap = {"name": "nap", "type": "wait", "duration": "1h", "depends_on": {"board": "always"}}
    assert versions.show(fleet.db, job.name)["steps"] == [*job.written["steps"], nap]

    press(page, "Run")
    press(page.locator("dialog[open]"), "Run")
    expect(page.locator(".node.running")).to_contain_text("nap")
    page.once("dialog", lambda question: question.accept())
    press(page, "Stop")
    expect(page.locator(".node.cancelled")).to_contain_text("nap")

    page.get_by_role("link", name="Dashboards").click()
    page.get_by_role("link", name=job.fill("@board")).click()
    expect(page.get_by_role("heading", name=MARKUP)).to_have_count(len(CHARTS))
    expect(page.get_by_role("img", name="<b>: -2, b: 3")).to_be_visible()
    expect(page.locator(".bar-chart th")).to_have_text(["<b>", "b", "c"])
