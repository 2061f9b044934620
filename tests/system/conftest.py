import pytest
from playwright.sync_api import expect, sync_playwright

from tests.system.programs import debian


@pytest.fixture
def page():
    """A page of Debian's Chromium. A script's error, a broken policy or a request to another host fails the test."""
    faults = []
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=debian("chromium"))
        opened = browser.new_page(viewport={"width": 1360, "height": 900})
        opened.on("pageerror", lambda error: faults.append(str(error)))
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        opened.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield opened
        browser.close()
    assert faults == []


@pytest.fixture
def sign_in(fleet, page):
    def enter(role="admin"):
        page.goto(fleet.address)
        page.get_by_label("Token").fill(fleet.token(role))
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Pipelines")).to_be_visible()
        page.wait_for_load_state()

    return enter
