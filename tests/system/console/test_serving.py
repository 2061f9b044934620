"""The console's dialog for templates and its form for predictions, in a real browser."""

import pytest
from playwright.sync_api import expect

from registry.operations import versions
from tests.system.console.pages import press

pytestmark = pytest.mark.system


def test_a_template_creates_a_job(fleet, page, sign_in):
    sign_in()
    press(page, "From a template")
    dialog = page.get_by_role("dialog")
    dialog.locator("[name=template]").select_option("retrain_with_a_gate")
    dialog.locator("[name=name]").fill("from_a_template")
    for field, value in {"table": "people", "label": "left", "conditions": "accuracy >= 0.9"}.items():
        dialog.locator(f"[name='values.{field}']:enabled").fill(value)
    dialog.get_by_role("button", name="Create").click()
    page.wait_for_url("**/pipelines/from_a_template*")
    steps = versions.show(fleet.db, "from_a_template")["steps"]
    assert (steps[0]["table"], steps[-1]["type"]) == ("people", "package")


def test_the_editor_declares_predictions(fleet, page, sign_in):
    pipe = fleet.pipe()
    pipe.apply(enable=False)
    sign_in()
    page.get_by_role("link", name=pipe.name, exact=True).click()
    page.once("dialog", lambda question: question.accept())
    page.get_by_label("Type", exact=True).select_option("predict")
    page.get_by_label("Trained model").fill("churn@3")
    page.get_by_label("or that of the class").fill("true")
    press(page, "Save")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    outputs = [{"column": "echo", "probability_of": "true"}]
    assert versions.show(fleet.db, pipe.name)["transform"] == {
        "type": "predict",
        "model": "churn@3",
        "outputs": outputs,
    }
