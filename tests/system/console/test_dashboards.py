"""Dashboards."""

import pytest
from playwright.sync_api import expect

from tests.harness.flows import step
from tests.system.console.pages import check_screen

pytestmark = pytest.mark.system

DAYS = "SELECT * FROM (VALUES (date '2025-01-01', 1200), ('2025-01-02', 3400), ('2025-01-21', 2500)) v (day, tickets)"
PANELS = [
    {"title": "Revenue", "chart": "number", "sql": "SELECT 1234567.8912 AS revenue"},
    {"title": "Share", "chart": "number", "sql": "SELECT 1.0 / n AS share FROM @divisor"},
    {
        "title": "Shops",
        "chart": "bar",
        "sql": "SELECT 'Shop ' || n AS shop, 900 * n - 2000 FROM generate_series(1, 12) n",
    },
    {"title": "Days", "chart": "line", "sql": DAYS},
    {"title": "First day", "chart": "line", "sql": f"{DAYS} LIMIT 1"},
    {"title": "Years", "sql": "SELECT 2025 AS year, '01234' AS area, 98765.4321 AS total"},
]


def test_panels_are_labelled_and_a_failure_names_its_panel(fleet, page, sign_in):
    board = {"name": "board", "type": "dashboard", "dashboard": "@board", "panels": PANELS}
    job = fleet.flow("CREATE TABLE @divisor AS SELECT 3 AS n", steps=[board]).apply()
    job.run()
    sign_in("operator", at=f"/dashboards/{job.fill('@board')}")

    def panel(title):
        return page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True))

    expect(page.locator(".figure")).to_have_text(["1,234,567.89", "0.3333"])
    expect(panel("Shops").locator("th")).to_have_text([f"Shop {n}" for n in range(1, 13)])
    expect(panel("Shops").locator("tr").last).to_contain_text("8,800")
    expect(panel("Years").locator("td")).to_have_text(["2025", "01234", "98,765.43"])
    expect(panel("Days").locator(".x-tick")).to_have_text(["Jan 6", "Jan 13", "Jan 20"])
    assert [dot.get_attribute("cx") for dot in panel("Days").locator(".dot").all()] == ["0.0%", "5.0%", "100.0%"]
    expect(panel("First day").locator(".dot")).to_be_visible()

    job.sql("UPDATE @divisor SET n = 0")
    assert "the panel 'Share': " in step(job.run(expect="failed"), "board").message
    failure = page.get_by_role("alert").filter(has_text="the panel 'Share'")
    expect(failure).to_contain_text("division by zero")
    check_screen(page, "dashboard")
    job.sql("UPDATE @divisor SET n = 2")
    job.run()
    expect(failure).to_have_count(0)
    page.get_by_role("link", name="Dashboards").click()
    expect(page.get_by_role("link", name=job.fill("@board"))).to_be_visible()
    check_screen(page, "dashboards")
