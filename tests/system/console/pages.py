"""What the console's tests do to a page, and what they require of every page."""

import os
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe

DESKTOP = {"width": 1360, "height": 900}
PHONE = {"width": 390, "height": 844}
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def press(where, name):
    where.get_by_role("button", name=name, exact=True).first.click()


def open_tab(page, name):
    page.get_by_role("navigation", name="Tabs").get_by_role("link", name=name).click()
    page.wait_for_load_state()


def assert_accessible(page):
    """axe-core finds no violation, in light or in dark."""
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        found = Axe().run(page)
        assert found.violations_count == 0, f"{page.url} in {scheme}: {found.generate_report()}"


def assert_fits_a_phone(page):
    """At 390 px neither the page nor an open dialog scrolls sideways."""
    page.set_viewport_size(PHONE)
    too_wide = page.evaluate(
        """[document.documentElement, ...document.querySelectorAll("dialog[open]")]
            .filter((box) => box.scrollWidth > box.clientWidth)
            .map((box) => `${box.id || "the page"} is ${box.scrollWidth} px wide`)"""
    )
    page.set_viewport_size(DESKTOP)
    assert too_wide == [], f"{page.url}: {too_wide}"


def check_screen(page, name):
    """Make both checks. If SCREENSHOTS names a folder, first save the screen there at both widths."""
    if folder := os.environ.get("SCREENSHOTS"):
        for device, size in ("phone", PHONE), ("desktop", DESKTOP):
            page.set_viewport_size(size)
            page.screenshot(path=Path(folder, f"{name}-{device}.png"), full_page=True)
    assert_fits_a_phone(page)
    assert_accessible(page)


def failing(fleet, rows):
    """A pipeline all of whose rows are dead letters."""
    pipe = fleet.pipe(rows)
    pipe.behave({"fault": "refusal"})
    return pipe.run()
