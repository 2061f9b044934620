"""A page stays current without disturbing its user, or says that it is not live."""

import pytest
from playwright.sync_api import expect

from registry.operations import dead_letters, removal, versions
from tests.harness import until
from tests.system.console.pages import failing, press

pytestmark = pytest.mark.system

REFRESH = 'import("/assets/live.js").then((live) => live.refresh())'


def test_the_audit_trail_and_the_lineage_follow_changes(fleet, page, sign_in):
    for address in "/audit", "/lineage":
        sign_in(at=address)
        pipe = fleet.pipe()
        pipe.apply(enable=False)
        page.evaluate(REFRESH)
        expect(page.locator(f'main a[href="/pipelines/{pipe.name}"]').first).to_be_visible()


def test_a_page_says_while_the_server_does_not_answer(fleet, page, sign_in):
    sign_in(at="/fleet")
    unanswered, notice = [], page.get_by_role("alert").filter(has_text="This page is not live")
    page.route("**/fleet", lambda request: unanswered.append(request))
    expect(notice).to_contain_text("Rowmill does not answer")
    expect(notice).to_contain_text("UTC")
    page.unroute_all()
    page.evaluate(REFRESH)
    expect(notice).to_be_hidden()


def test_the_page_of_a_deleted_pipeline_says_so_also_when_its_name_is_used_again(fleet, page, sign_in):
    pipe = fleet.pipe()
    pipe.apply(enable=False)
    sign_in(at=f"/pipelines/{pipe.name}")
    removal.delete(fleet.db, "ann", pipe.name)
    page.evaluate(REFRESH)
    expect(page.locator("#not-live")).to_contain_text("has been deleted.")
    expect(page.get_by_role("button", name="Enable pipeline")).to_be_hidden()
    versions.save(fleet.db, "ann", [pipe.draft])
    page.evaluate(REFRESH)
    expect(page.locator("#not-live")).to_contain_text("its name is in use again")


def test_a_refresh_keeps_the_focus_the_scroll_position_and_the_filters(fleet, page, sign_in):
    pipe = failing(fleet, 4)
    newest, focused, *_ = pipe.letters
    page.set_viewport_size({"width": 390, "height": 500})
    sign_in(at=f"/pipelines/{pipe.name}/runtime?path=backfill")
    page.get_by_label("Search the failures").fill("half typed")
    retry = page.locator(f'#letters [data-key="{focused.id}"]').get_by_role("button", name="Retry")
    retry.focus()
    scroll_left = 'document.querySelector("#letters .scroll").scrollLeft'
    before = page.evaluate(scroll_left)

    dead_letters.discard(fleet.db, "ann", pipe.name, dead_letters.DeadLetterFilter(ids=[newest.id]))
    page.evaluate(REFRESH)
    expect(page.locator("#letters tbody tr")).to_have_count(3)
    expect(retry).to_be_focused()
    expect(page.get_by_label("Search the failures")).to_have_value("half typed")
    assert page.evaluate(scroll_left) == before > 0
    assert page.evaluate("scrollY") > 0

    page.get_by_role("link", name="Hour").click()
    expect(page.get_by_label("Path")).to_have_value("backfill")


def test_a_refresh_during_a_click_does_not_swallow_it(fleet, page, sign_in):
    above, pipe = fleet.pipe(), fleet.pipe()
    above.edit(name="a_first")
    pipe.apply(enable=False)
    sign_in()
    page.get_by_role("link", name=pipe.name).hover()
    page.mouse.down()
    above.apply(enable=False)
    with page.expect_response(f"{fleet.address}/") as refreshed:
        page.evaluate(f"void {REFRESH}")
    refreshed.value.finished()
    page.evaluate("new Promise((resolve) => requestIdleCallback(resolve))")
    page.mouse.up()
    page.wait_for_url(f"**/pipelines/{pipe.name}")


def test_the_price_of_a_backfill_is_worked_out_again_when_one_ends(fleet, page, sign_in):
    pipe, drawer = fleet.pipe(6).run(), page.locator("dialog[open]")
    pipe.edit(transform={"prompt": "{{body}}!"}).run()
    sign_in(at=f"/pipelines/{pipe.name}")
    press(page, "Backfill")
    expect(drawer.get_by_label("Estimate")).to_contain_text("Rows6")
    pipe.behave({"contains": "row 6", "fault": "hold"})
    press(drawer, "Start backfill")
    until(lambda: sum(text.endswith("!") for text in pipe.written.values()) == 5)
    page.once("dialog", lambda question: question.accept())
    press(drawer, "Cancel backfill")
    expect(drawer.get_by_text("The backfill is cancelled.")).to_be_visible()
    expect(drawer.get_by_label("Estimate")).to_contain_text("Rows1")
    pipe.release()
