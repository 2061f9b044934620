"""The form keeps what is typed, and shows each problem where it is."""

import json

import pytest
from playwright.sync_api import expect

from tests.system.console.editing import code, field, marked_lines, open_draft, save, saved
from tests.system.console.pages import check_screen, press

pytestmark = pytest.mark.system


def test_a_validate_step_keeps_its_unique_columns_and_an_unknown_pipeline_is_marked(fleet, page, sign_in):
    steps = [{"name": "rows", "type": "read", "table": "items"}, {"name": "sound", "type": "validate", "input": "rows"}]
    job = fleet.flow(steps=[*steps, {"name": "next", "type": "pipeline", "pipeline": "@nothing"}])
    open_draft(fleet, sign_in, job.written)
    expect(field(page, "steps.2").locator(".problem")).to_contain_text(job.fill("@nothing"))
    expect(page.get_by_text("no problems")).to_have_count(0)

    for number, columns in enumerate(["sku", 'shop, "size, colour"']):
        press(page, "Add to Unique")
        field(page, f"steps.1.unique.{number}").get_by_role("textbox").fill(columns)
    press(page, "Add to Rules")
    code(page, "SQL condition").fill('"In stock"')
    check_screen(page, "job-form")
    press(field(page, "steps.2"), "Remove")
    expect(page.get_by_text("no problems")).to_be_visible()
    save(page)
    rules = {"unique": [["sku"], ["shop", "size, colour"]], "rules": ['"In stock"']}
    assert saved(fleet, job.name)["steps"] == [steps[0], steps[1] | rules]


def test_inputs_outlast_remove_and_add_and_a_repeated_name_is_refused(fleet, page, sign_in):
    pipe = fleet.pipe(transform={"inputs": {"item_1": {"column": "id"}, "item_2": {"column": "note"}}})
    open_draft(fleet, sign_in, pipe.declaration)
    inputs = field(page, "transform.inputs")
    press(inputs, "Remove")
    press(inputs, "Add to Inputs")
    page.keyboard.type("item_2")
    inputs.get_by_label("Column", exact=True).last.fill("body")
    press(page, "Save")
    expect(inputs.locator(".problem")).to_contain_text('"item_2" is used twice')

    page.reload()
    inputs.get_by_label("Name").last.fill("7")
    save(page)
    kept = saved(fleet, pipe.name)["transform"]["inputs"]
    assert list(kept.items()) == [("item_2", {"column": "note"}), ("7", {"column": "body"})]


def test_an_allowed_value_may_hold_a_comma_and_be_given_a_meaning(fleet, page, sign_in):
    pipe = fleet.pipe()
    open_draft(fleet, sign_in, pipe.declaration)
    page.get_by_label("Allowed values").fill("Yes, gladly\n3\n1")
    save(page)
    assert saved(fleet, pipe.name)["transform"]["outputs"][0]["values"] == ["Yes, gladly", "3", "1"]
    check_screen(page, "enrich-form")

    press(page, "Give each a meaning")
    page.get_by_label("What it means").last.fill("Worst")
    save(page, 3)
    values = saved(fleet, pipe.name)["transform"]["outputs"][0]["values"]
    assert list(values.items()) == [("Yes, gladly", None), ("3", None), ("1", "Worst")]


def test_shorthand_in_the_json_editor_is_written_out_for_the_form(fleet, page, sign_in):
    pipe = fleet.pipe(trigger={"cron": "daily"})
    open_draft(fleet, sign_in, pipe.declaration)
    switch, tabs = page.get_by_label("JSON editor"), page.get_by_role("navigation", name="Tabs")
    switch.check()
    expect(tabs).to_be_hidden()
    editor = code(page, "The declaration as JSON")
    shorthand = pipe.declaration | {"trigger": "change", "write_back": "echo"}

    editor.fill('{\n"name": "x"\n"kind": "enrich"}')
    expect(marked_lines(editor)).to_have_text('"kind": "enrich"}')
    editor.fill(json.dumps(shorthand | {"descripton": "typo"}, indent=2))
    expect(marked_lines(editor)).to_contain_text('"descripton"')
    check_screen(page, "json-editor")
    switch.click()
    expect(page.get_by_text("The form cannot show this")).to_be_visible()
    expect(switch).to_be_checked()

    editor.fill(json.dumps(shorthand))
    switch.click()
    expect(page.get_by_label("Runs on")).to_have_value("change")
    expect(page.get_by_label("Write back")).to_have_value("echo")
    expect(tabs).to_be_visible()


def test_unfinished_json_outlasts_a_redraw_and_a_declined_change_loses_nothing(fleet, page, sign_in):
    pipe = fleet.pipe()
    open_draft(fleet, sign_in, pipe.declaration)
    code(page, "Model parameters").fill('{"seed": 12345678901234567890')
    press(page, "Add to Lookups")
    press(field(page, "lookups"), "Remove")
    expect(field(page, "transform.params").locator(".problem")).to_contain_text("not valid JSON")
    code(page, "Model parameters").press("Control+End")
    page.keyboard.type("}")

    questions = []
    page.once("dialog", lambda question: (questions.append(question.message), question.dismiss()))
    page.get_by_label("Type", exact=True).select_option("sql")
    save(page)
    assert questions == ["This discards what you wrote in: Model, Prompt, Model parameters. Go on?"]
    assert saved(fleet, pipe.name) == pipe.edit(transform={"params": {"seed": 12345678901234567890}}).declaration


def test_a_bad_cron_source_model_or_column_is_marked_at_its_field(fleet, page, sign_in):
    pipe = fleet.pipe(trigger={"cron": "30 2 * * *", "timezone": "Asia/Tokyo"})
    open_draft(fleet, sign_in, pipe.declaration)
    firings = page.locator("details .firings")
    expect(firings).to_contain_text("Next firings, in Asia/Tokyo")
    expect(firings.get_by_role("listitem")).to_contain_text(["02:30:00 JST"] * 5)

    for path, wrong, right, message in [
        ("trigger.cron", "0 24 * * *", "daily", "the hour field"),
        ("source", "no_such_table", pipe.source, "no_such_table"),
        ("transform.model", "nobody/model", f"sim/{pipe.model}", "nobody"),
        ("time_column", "create_at", "", "did you mean 'created_at'"),
    ]:
        control = field(page, path).locator("input")
        control.fill(wrong)
        expect(field(page, path).locator(".problem")).to_contain_text(message)
        expect(control).to_have_attribute("aria-invalid", "true")
        expect(page.get_by_text("no problems")).to_be_hidden()
        control.fill(right)

    code(page, "Prompt").fill("First line\n{{bodi}}")
    expect(marked_lines(code(page, "Prompt"))).to_have_text("{{bodi}}")
    check_screen(page, "enrich-problems")
    press(page, "1 problem")
    expect(code(page, "Prompt")).to_be_focused()


def test_an_enrichments_column_is_offered_and_a_group_trigger_is_prefilled(fleet, page, sign_in):
    upstream = fleet.pipe(columns="id bigint PRIMARY KEY, body text, chat_id int").run()
    reader = fleet.pipe(columns=None, source=upstream.source)
    open_draft(fleet, sign_in, reader.declaration)
    press(page, "Add to Inputs")
    suggestions = page.get_by_label("Column", exact=True).get_attribute("list")
    expect(page.locator(f'#{suggestions} [value="{upstream.target}.echo"]')).to_have_count(1)
    press(field(page, "transform.inputs"), "Remove")

    prompt = code(page, "Prompt")
    prompt.fill("")
    prompt.press_sequentially("{{ech")
    expect(page.get_by_role("option", name=f"{upstream.target}.echo")).to_be_visible()
    prompt.press("Tab")
    expect(prompt).to_have_text("{{" + upstream.target + ".echo}}")
    expect(page.get_by_text("no problems")).to_be_visible()

    page.get_by_label("Runs on").select_option("group")
    expect(page.get_by_label("Group by")).to_have_value("chat_id")


def test_sql_is_marked_on_its_line_completed_from_its_own_tables_and_its_failure_is_named(fleet, page, sign_in):
    flow = fleet.flow("CREATE TABLE @orders (customer int, amount int); INSERT INTO @orders VALUES (1, 0)")
    first = "CREATE OR REFRESH SOURCE VIEW shares AS SELECT customer, 100 / amount AS percentage FROM @orders;"
    second = "CREATE OR REFRESH TABLE @out KEY (custmer) AS SELECT * FROM shares s"
    open_draft(fleet, sign_in, flow.edit(sql=f"{first}\n{second}").written)
    editor = code(page, "SQL")
    expect(marked_lines(editor)).to_have_text(flow.fill(second))
    expect(page.get_by_text("no problems")).to_have_count(0)
    check_screen(page, "sql-form")

    editor.fill(flow.fill(f"{first}\n{second.replace('custmer', 'customer')}"))
    editor.press_sequentially(" WHERE s.perc")
    expect(page.get_by_role("option", name="percentage")).to_have_count(1)
    editor.press("Tab")
    editor.press_sequentially(" > 0")
    expect(editor).to_contain_text("WHERE s.percentage > 0")
    expect(page.get_by_text("no problems")).to_be_visible()
    press(page, "Preview")
    expect(page.locator("#samples")).to_contain_text("division by zero")


def test_a_viewer_sees_the_next_firings_and_cannot_type(fleet, page, sign_in):
    pipe = fleet.pipe(trigger={"cron": "0 9 * * *", "timezone": "Asia/Tokyo"})
    pipe.apply(enable=False)
    sign_in("viewer", at=f"/pipelines/{pipe.name}")
    expect(page.locator(".firings li")).to_contain_text(["09:00:00 JST"] * 5)
    code(page, "Prompt").press("x")
    expect(code(page, "Prompt")).to_have_text("{{body}}")
    check_screen(page, "viewer-form")


def test_a_problem_names_the_consoles_control_and_no_option(fleet, page, sign_in):
    flow = fleet.flow("CREATE TABLE @mine (id int)").edit(sql="CREATE OR REFRESH TABLE @mine AS SELECT 1 AS id")
    open_draft(fleet, sign_in, flow.written)
    expect(field(page, "sql").locator(".problem")).to_contain_text("“Adopt”")
    expect(page.locator("#editor")).not_to_contain_text("--adopt")
