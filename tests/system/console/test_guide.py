"""The guided first pipeline, and the templates for jobs."""

import pytest
from playwright.sync_api import expect

from registry.operations import listing, removal, versions, waiting
from tests.system.console.editing import code, field, save, saved
from tests.system.console.pages import MARKUP, check_screen, press

pytestmark = pytest.mark.system


def pick(page, table):
    page.get_by_label("Table").fill(table)
    press(page, "Continue")


def test_from_picking_a_table_to_an_enabled_pipeline(fleet, priced, page, sign_in):
    pipe = priced(8)
    pipe.sql("UPDATE {source} SET body = %s || ' is what I think of it ' || id", MARKUP)
    sign_in(at="/new")
    pick(page, "no_such_table")
    expect(page.get_by_role("alert").filter(has_text="no_such_table")).to_be_visible()
    check_screen(page, "guide-tables")
    pick(page, pipe.source)

    samples = page.get_by_role("complementary", name="Sample rows")
    expect(samples.get_by_text(MARKUP)).to_have_count(5)
    code(page, "Prompt").fill("Say: ")
    press(samples, "body")
    page.get_by_label("Model", exact=True).fill(f"sim/{pipe.model}")
    press(field(page, "transform.outputs.0"), "Remove")
    page.get_by_label("Target column").fill("echo")
    page.reload()
    expect(code(page, "Prompt")).to_have_text("Say: {{body}}")

    enable = page.get_by_role("button", name="Enable pipeline")
    expect(enable).to_be_disabled()
    press(page, "Save and try")
    expect(page.locator("#trial").get_by_role("cell", name=f"Say: {MARKUP}")).to_have_count(5)
    expect(page.get_by_label("Estimate")).to_contain_text("$")
    expect(enable).to_be_enabled()
    check_screen(page, "guide")

    page.get_by_label("Calls a day").fill("500")
    expect(enable).to_be_disabled()
    press(page, "Save and see the price")
    enable.click()
    name = f"{pipe.source}_labels"
    page.wait_for_url(f"**/pipelines/{name}/runtime")
    waiting.wait(fleet.db, name, 60)
    assert pipe.value(f"SELECT count(*) FROM {name} WHERE echo LIKE 'Say: %%'") == pipe.calls == 8
    assert saved(fleet, name)["budget"] == {"calls": 500}

    page.goto(f"{fleet.address}/new?table={pipe.source}")
    expect(page.get_by_label("Pipeline", exact=True)).to_have_value(f"{name}_2")


def test_a_table_without_text_is_guided_to_a_rollup(fleet, page, sign_in):
    pipe = fleet.pipe(columns="id int PRIMARY KEY, amount int")
    pipe.sql("INSERT INTO {source} VALUES (1, 40), (2, 2)")
    sign_in(at=f"/new?table={pipe.source}")
    press(page, "Save and try")
    expect(page.locator("#trial").get_by_role("cell", name="42")).to_be_visible()
    press(page, "Enable pipeline")
    page.wait_for_url("**/runtime")
    assert listing.summary(fleet.db, f"{pipe.source}_totals").enabled


def test_the_guide_leaves_a_later_pipeline_of_the_same_name_alone(fleet, page, sign_in):
    pipe = fleet.pipe(columns="id int PRIMARY KEY, amount int")
    sign_in(at=f"/new?table={pipe.source}")
    name = page.get_by_label("Pipeline", exact=True).input_value()
    press(page, "Save and see the price")
    expect(page.get_by_role("button", name="Enable pipeline")).to_be_enabled()
    theirs = versions.draft_of(fleet.db, name)
    removal.delete(fleet.db, "ann", name)
    versions.save(fleet.db, "ann", [theirs])

    press(page, "Enable pipeline")
    expect(page.locator("#refusal")).to_contain_text("its name is in use again")
    press(page, "Save and see the price")
    expect(page.locator("#refusal")).to_contain_text("new names to go on")
    assert not listing.summary(fleet.db, name).enabled


def test_a_job_from_a_template_is_edited_in_the_form_and_runs(fleet, page, sign_in):
    job = fleet.flow("CREATE TABLE @orders (id int, total int); INSERT INTO @orders VALUES (1, 5), (2, -5)")
    sign_in()
    press(page, "From a template")
    dialog = page.locator("dialog[open]")
    dialog.locator("[name=template]").select_option("check_a_table")
    dialog.locator("[name=name]").fill(job.name)
    for name, value in {"table": job.fill("@orders"), "key": "id", "rule": "total >= 0"}.items():
        dialog.locator(f"[name='values.{name}']:enabled").fill(value)
    press(dialog, "Create")

    expect(code(page, "SQL condition")).to_have_text("total >= 0")
    page.get_by_label("Runs on").select_option("change")
    page.get_by_label("Changes of").fill(job.fill("@orders"))
    page.get_by_text("Notifications", exact=True).click()
    page.get_by_label("When it is in trouble, tell").select_option("Its own recipients")
    expect(page.get_by_text("no problems")).to_be_visible()
    save(page)
    written = saved(fleet, job.name)
    assert (written["trigger"], written["notify"]) == ({"kind": "change", "tables": [job.fill("@orders")]}, [])

    del written["trigger"]
    assert "total >= 0 is false" in job.edit(**written).apply().run("failed").message
