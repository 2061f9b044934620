"""The console shows what a student has saved, and what it would save in a backfill."""

import re

import pytest
from playwright.sync_api import expect

from tests.harness.topics import topic_pipe
from tests.system.console.pages import check_screen, press

pytestmark = pytest.mark.system


def test_runtime_shows_the_students_work_and_a_backfills_price_its_forecast(fleet, page, sign_in):
    pipe = topic_pipe(fleet, 2000).run()
    found = pipe.await_phase("serving")
    sign_in(at=f"/pipelines/{pipe.name}/runtime")
    card = page.locator('[data-key="Distillation"]')
    expect(card.locator(".figure")).to_have_text(f"{len(pipe.by_student) / 2000:.0%} by the student")
    expect(card).to_contain_text(
        re.compile(rf"Its lower bound\s*9\d\.\d%.*Calls saved, up to\s*{found.calls_saved:,}", re.S)
    )
    check_screen(page, "distillation")

    pipe.edit(transform={"prompt": "Name the topic: {{body}}"}).run()
    page.reload()
    expect(page.locator(".banner", has_text="Distillation.")).to_contain_text("No student is certified")
    press(page, "Backfill")
    price = page.get_by_label("Estimate")
    expect(price).to_contain_text("(declared)", timeout=150_000)
    expect(price).to_contain_text("without distillation")
    check_screen(page, "distillation-forecast")
