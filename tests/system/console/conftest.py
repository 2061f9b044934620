"""One browser for all of the console's tests, and a page with its own cookies and storage for each test."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.system.console.pages import DESKTOP
from tests.system.programs import debian


# Playwright occupies the thread's event loop, so it must end before tests outside this package start.
@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=debian("chromium"))
        yield launched
        launched.close()


@pytest.fixture
def new_page(browser):
    """Opens pages that share nothing. A script's error, a broken policy or a request to another host fails the test."""
    contexts, faults = [], []

    def check_host(request):
        if not request.url.startswith(("http://127.0.0.1:", "https://127.0.0.1:")):
            faults.append(request.url)

    def open_page(**options):
        contexts.append(browser.new_context(**{"viewport": DESKTOP, "timezone_id": "UTC"} | options))
        opened = contexts[-1].new_page()
        opened.on("pageerror", lambda error: faults.append(str(error)))
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        opened.on("request", check_host)
        return opened

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def sign_in(fleet, page):
    """Signs in to the shared fleet's console, and opens the path `at`."""

    def enter(role="admin", *, at="/"):
        page.request.post(f"{fleet.address}/sign-in", form={"token": fleet.token(role)}, max_redirects=0)
        assert page.goto(fleet.address + at).ok
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()

    return enter
