"""The console's form for a Python function, in a real browser."""

import pytest
from playwright.sync_api import expect

from registry.operations import versions
from tests.system.console.pages import press

pytestmark = pytest.mark.system


def test_the_editor_declares_a_python_function(fleet, page, sign_in):
    pipe = fleet.pipe(budget={"calls": 5})
    pipe.edit(transform={"inputs": {"body": {"column": "body"}}}).apply(enable=False)
    sign_in()
    page.get_by_role("link", name=pipe.name, exact=True).click()
    page.once("dialog", lambda question: question.accept())
    page.get_by_label("Type", exact=True).select_option("python")
    page.get_by_label("Function", exact=True).fill("scoring.rules:score")
    page.get_by_label("Version", exact=True).fill("2")
    expect(page.get_by_label("Calls a day")).to_have_value("5")
    page.get_by_label("Calls a day").fill("7")
    press(page, "Save")
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    python = {"type": "python", "function": "scoring.rules:score", "version": "2", "model": None, "prompt": None}
    expected = pipe.edit(transform=python, budget={"calls": 7}).declaration
    assert versions.show(fleet.db, pipe.name) == expected | {"generation": 2}
