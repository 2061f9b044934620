"""Declaring a lookup in the console's form, in a real browser."""

import pytest
from playwright.sync_api import expect

from registry.operations import versions

pytestmark = pytest.mark.system


def test_a_lookup_is_added_in_the_form(fleet, page, sign_in):
    pipe = fleet.pipe()
    pipe.apply(enable=False)
    sign_in()
    page.get_by_role("link", name=pipe.name, exact=True).click()
    page.get_by_role("button", name="Add to Lookups").click()
    page.get_by_role("button", name="Add to Joined on").click()
    page.get_by_label("Name", exact=True).fill("parent")
    page.get_by_label("Its column").fill("id")
    page.get_by_label("Table", exact=True).fill(pipe.source)
    page.get_by_label("Given by").fill("id")
    page.get_by_role("button", name="Save", exact=True).first.click()
    expect(page.get_by_text("Saved as generation 2")).to_be_visible()
    assert versions.show(fleet.db, pipe.name)["lookups"] == {"parent": {"table": pipe.source, "on": {"id": "id"}}}
