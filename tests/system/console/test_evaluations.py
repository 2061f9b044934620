"""The Evaluations tab."""

import pytest
from playwright.sync_api import expect

from tests.system.console.pages import check_screen, press

pytestmark = pytest.mark.system

LABELS = ["billing", "bug", "other"]


def test_variants_are_priced_run_and_compared_side_by_side(priced, page, sign_in):
    pipe = priced(
        columns="id bigint PRIMARY KEY, body text, label text",
        transform={"outputs": [{"column": "topic", "values": LABELS}]},
    )
    pipe.sql(
        "INSERT INTO {source} SELECT n, 'say ' || (%s::text[])[1 + n / 10] || n, (%s::text[])[1 + n / 12]"
        " FROM generate_series(0, 29) n",
        LABELS,
        LABELS,
    )
    rules = [("Lazy", "other"), *((f"say {label}", label) for label in LABELS)]
    pipe.behave(answers=[{"contains": text, "fields": {"topic": label}} for text, label in rules])
    pipe.apply(enable=False)
    sign_in(at=f"/pipelines/{pipe.name}/evaluations")

    page.get_by_label("True value of topic").fill("lable")
    press(page, "See the price")
    expect(page.locator("#evaluation-problem")).to_contain_text("did you mean 'label'")
    page.get_by_label("True value of topic").fill("label")
    press(page, "See the price")
    expect(page.get_by_role("button", name="Start evaluation")).to_be_visible()
    press(page, "Add a variant")
    page.get_by_label("Prompt of the variant").fill("Lazy {{id}}")
    press(page, "See the price")
    expect(page.locator("#evaluation-price dd")).to_contain_text(["30 calls, about $", "30 calls, about $"])
    assert pipe.calls == 0
    check_screen(page, "evaluation-form")

    press(page, "Start evaluation")
    variants = page.locator(".variant")
    expect(variants.locator(".figure")).to_have_text(["80.0% right", "20.0% right"])
    expect(page.locator("#evaluation-result")).to_contain_text("-60.0 points, significant")
    cells = variants.first.locator("td.hit, td.miss")
    expect(cells).to_have_text(["10", "2", "0", "0", "8", "4", "0", "0", "6"])
    expect(page.locator("#evaluations tbody tr")).to_have_count(2)
    check_screen(page, "evaluation")
    variants.first.locator(".wrong-keys button").first.click()
    expect(page.get_by_role("region", name="Inputs")).to_contain_text("say ")

    sign_in("viewer", at=f"/pipelines/{pipe.name}/evaluations")
    expect(page.get_by_text("New evaluation")).to_have_count(0)
    for box in page.get_by_role("checkbox").all():
        box.check()
    press(page, "Compare the ticked results")
    expect(cells).to_have_text(["10", "2", "0", "0", "8", "4", "0", "0", "6"])
    expect(variants).to_have_count(2)
