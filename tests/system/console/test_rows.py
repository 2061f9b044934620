"""Reviewing answers in the Rows, Groups and Search tabs."""

import re

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from registry.operations import correcting, row_counts, row_filters, row_pages
from rowmill.api.app import add_api_and_console
from tests.fleet.sql_transforms.sales import Sales
from tests.harness import until
from tests.system.console.pages import MARKUP, check_screen, press

pytestmark = pytest.mark.system

MOODS = ["negative", "neutral", "positive"]
OUTPUTS = [
    {"column": "summary", "nullable": True},
    {"column": "mood", "values": MOODS},
    {"column": "urgent", "type": "boolean"},
    {"column": "score", "type": "integer", "max": 10},
]
LONG = "The parcel has not come, and nobody answers. " * 70 + "THE END"


def tickets(fleet, rows, **transform):
    """Every third ticket is negative, and the others are positive."""
    pipe = fleet.pipe(transform={"outputs": OUTPUTS} | transform)
    pipe.insert(
        rows, "CASE WHEN mod(id, 3) = 0 THEN 'My parcel is late again, ' ELSE 'Thanks for the help, ' END || id"
    )
    pipe.behave(
        answers=[
            {"contains": "parcel", "fields": {"summary": "Late", "mood": "negative", "urgent": True, "score": 9}},
            {"contains": "Thanks", "fields": {"summary": "Glad", "mood": "positive", "urgent": False, "score": 2}},
        ]
    )
    return pipe


def keys_of(page):
    return page.locator("#row-table [data-row]")


def texts(numbers):
    return [str(number) for number in numbers]


def test_a_reviewer_searches_filters_sorts_and_pages(fleet, page, sign_in):
    pipe = tickets(fleet, 120).run()
    sign_in("reviewer", at=f"/pipelines/{pipe.name}/rows")
    total = page.get_by_role("region", name="Total")
    expect(keys_of(page)).to_have_text(texts(range(120, 70, -1)))
    expect(total.locator(".figure")).to_have_text("120")
    expect(total).to_contain_text("Sum of score520")

    page.get_by_role("link", name="Next page").click()
    page.wait_for_url(re.compile("after="))
    expect(keys_of(page)).to_have_text(texts(range(70, 20, -1)))
    page.get_by_role("link", name="Previous page").click()
    expect(keys_of(page)).to_have_text(texts(range(120, 70, -1)))
    expect(page.get_by_role("link", name="Previous page")).to_have_count(0)
    page.get_by_role("link", name="score", exact=True).click()
    expect(keys_of(page)).to_have_text(texts([*range(120, 0, -3), 119, 118, 116, 115, 113, 112, 110, 109, 107, 106]))

    page.get_by_role("link", name=re.compile(r"negative\s+40\s+33.3%")).click()
    expect(total.locator(".figure")).to_have_text("40")
    page.keyboard.press("/")
    page.keyboard.type("AGAIN, 1\n")
    expect(keys_of(page)).to_have_text(texts([120, 117, 114, 111, 108, 105, 102, 18, 15, 12]))
    page.get_by_label("Column to filter").select_option("id")
    page.get_by_label("Test").select_option("below")
    page.get_by_label("Value").fill("many")
    press(page, "Find")
    expect(page.locator("#row-table")).to_contain_text("invalid input syntax")
    page.get_by_role("link", name="Remove the filter id<many").click()
    expect(keys_of(page)).to_have_count(10)


def test_a_reviewer_corrects_by_keyboard_clears_and_redoes(fleet, page, sign_in):
    pipe, drawer = tickets(fleet, 6).run(), page.locator("dialog[open]")
    sign_in("reviewer", at=f"/pipelines/{pipe.name}/rows")
    expect(keys_of(page)).to_have_count(6)

    def corrections():
        return {(each.key, each.column): each.value for each in correcting.page(pipe.db, pipe.name)}

    # Nothing waits between the keys, and each must still reach its own row.
    for key in "j", "Enter", "2", "j", "1", "o", "1":
        page.keyboard.press(key)
    expect(drawer.get_by_role("status").first).to_have_text("Saved urgent.")
    assert corrections() == {(6, "mood"): "neutral", (5, "mood"): "negative", (5, "urgent"): True}
    page.keyboard.press("u")
    expect(drawer).to_contain_text("Cleared the correction of urgent.")
    assert pipe.value("SELECT urgent FROM {target} WHERE id = 5") is False

    drawer.get_by_label("summary", exact=True).fill(MARKUP)
    drawer.get_by_label("score", exact=True).fill("11")
    press(drawer, "Save score")
    expect(drawer.locator("#row-message.problem")).to_contain_text("score")
    drawer.get_by_label("score", exact=True).fill("7")
    page.keyboard.press("Enter")
    expect(drawer).to_contain_text("Saved score.")
    expect(drawer.get_by_label("summary", exact=True)).to_have_value(MARKUP)
    press(drawer, "Save summary")
    expect(drawer).to_contain_text("Saved summary.")
    assert pipe.sql("SELECT summary, score FROM {target} WHERE id = 5") == [(MARKUP, 7)]
    check_screen(page, "row")
    press(drawer, "Set summary to null")
    until(lambda: corrections()[5, "summary"] is None)

    press(drawer, "Redo")
    until(lambda: pipe.calls == 7)
    expect(drawer.locator(".row-state")).to_contain_text("up to date")
    page.keyboard.press("Escape")
    expect(page.locator("#row-table tr").filter(has_text="corrected")).to_have_count(2)
    expect(page.locator('[data-row="5"]')).to_be_focused()
    page.get_by_label("Mark").select_option("corrected")
    expect(keys_of(page)).to_have_text(["6", "5"])


def test_changes_made_while_a_save_is_under_way_are_saved_once_each(fleet, page, sign_in):
    pipe, drawer, saves = tickets(fleet, 1).run(), page.locator("dialog[open]"), []
    sign_in("reviewer", at=f"/pipelines/{pipe.name}/rows")
    keys_of(page).click()

    def hold_the_first(route):
        saves.append(route)
        if len(saves) > 1:
            route.continue_()

    page.route("**/corrections", hold_the_first)
    drawer.get_by_role("button", name="neutral").dblclick()
    drawer.get_by_label("score", exact=True).fill("7")
    drawer.get_by_role("button", name="Save score").dblclick()
    press(drawer, "Set summary to null")
    saves[0].continue_()

    expect(drawer).to_contain_text("Saved summary.")
    assert pipe.sql("SELECT mood, score, summary FROM {target}") == [("neutral", 7, None)]
    assert len(saves) == 3


def test_rows_are_marked_kept_current_and_opened_whole(fleet, page, sign_in):
    pipe = tickets(fleet, 8, fallback=["sim/another"])
    pipe.sql("UPDATE {source} SET body = %s WHERE id = 8", LONG)
    pipe.run().behave({"contains": "broken", "fault": "garbled"})
    correcting.correct(pipe.db, "ann", pipe.name, 4, {"mood": "neutral"})
    pipe.sql("UPDATE {source} SET body = 'broken' WHERE id = 7")
    pipe.wait().sql("UPDATE {target} SET _answered_by = CASE id WHEN 6 THEN 'sim/another' WHEN 5 THEN 'student' END")
    sign_in("reviewer", at=f"/pipelines/{pipe.name}/rows")
    for key, mark in (8, "shortened"), (7, "stale: failed"), (6, "fallback"), (5, "student"), (4, "corrected"):
        expect(page.locator(f'tr[data-key="{key}"]')).to_contain_text(mark)
    expect(page.get_by_role("region", name="Distribution of mood")).to_be_visible()
    check_screen(page, "rows")

    pipe.sql("DELETE FROM {source} WHERE id = 1")
    expect(keys_of(page)).to_have_count(7)
    page.get_by_role("cell", name="nobody answers").click()
    expect(page.get_by_role("region", name="Inputs")).to_contain_text(LONG)


def test_a_large_target_says_what_is_estimated_or_cut_short(fleet, page, sign_in, monkeypatch):
    pipe = tickets(fleet, 70).run()
    pipe.sql("ANALYZE {target}")
    # A server in this process draws the parts, so that its limits can be made small.
    limits = [(row_filters, "CHEAP_COST", -1), (row_counts, "SAMPLED_ROWS", 69)]
    limits += [(row_pages, "QUICK_SECONDS", 0), (row_pages, "FIRST_WINDOW", 9), (row_pages, "SORTED_ROWS", 5)]
    for limit in limits:
        monkeypatch.setattr(*limit)
    headers = {"authorization": f"Bearer {fleet.token('reviewer')}"}
    server = TestClient(add_api_and_console(FastAPI(), fleet.db), headers=headers)

    def draw(route):
        route.fulfill(body=server.get(route.request.url).text, content_type="text/html")

    page.route(re.compile("/parts/row"), draw)
    sign_in("reviewer", at=f"/pipelines/{pipe.name}/rows?search=again, 3")
    expect(page.locator("#row-table")).to_contain_text("The search stopped after 9 rows.")
    page.get_by_role("link", name="Search on").click()
    expect(keys_of(page)).to_have_text(["39", "36", "33", "30", "3"])

    page.get_by_role("link", name="Show all rows").click()
    page.wait_for_url(re.compile(r"/rows\??$"))
    page.get_by_role("link", name="score", exact=True).click()
    expect(page.locator("#row-table")).to_contain_text("Only the 5 rows with the highest keys are sorted")
    expect(page.get_by_role("region", name="Total")).to_contain_text("Estimated from a sample")
    check_screen(page, "large-target")
    page.get_by_role("link", name="Sort all rows").click()
    expect(keys_of(page)).to_have_count(50)
    page.get_by_role("link", name="Count exactly").click()
    expect(page.get_by_role("region", name="Total").locator(".figure")).to_have_text("70")


def test_a_group_is_found_by_its_key_with_its_state_result_and_conversation(fleet, page, sign_in):
    pipe = fleet.pipe(
        columns="id bigint PRIMARY KEY, chat text, kind text DEFAULT 'message', speaker text, body text",
        filter="kind = 'message'",
        trigger={"kind": "group", "group_by": "chat", "ready_when": {"signal": "kind = 'end'"}},
        transform={
            "prompt": "{{members}}",
            "inputs": {"speaker": {"column": "speaker"}, "text": {"column": "body"}},
            "outputs": [{"column": "summary"}, {"column": "outcome", "values": ["resolved", "open"]}],
        },
    )
    answer = {"contains": "Line", "fields": {"summary": "Wants a refund", "outcome": "open"}}
    pipe.behave({"contains": "broken", "fault": "garbled"}, answers=[answer])
    pipe.sql(
        "INSERT INTO {source} (id, chat, speaker, body)"
        " SELECT n, 'ann/1', (ARRAY['agent', 'customer'])[1 + mod(n, 2)], 'Line ' || n FROM generate_series(1, 5) n"
    )
    pipe.sql("INSERT INTO {source} (id, chat, body) VALUES (6, 'bob', 'broken')")
    pipe.sql("INSERT INTO {source} (id, chat, kind) VALUES (7, 'ann/1', 'end'), (8, 'bob', 'end')")
    pipe.run()
    drawer = page.locator("dialog[open]")

    sign_in("operator", at=f"/pipelines/{pipe.name}/groups")
    expect(page.locator("#groups .chip")).to_have_text(["up to date", "failed"])
    press(page, "ann/1")
    expect(drawer).to_contain_text("Only a reviewer or an admin may see its result.")

    sign_in(at=f"/pipelines/{pipe.name}/groups")
    check_screen(page, "groups")
    page.get_by_label("Group key").fill("ann")
    press(page, "Find")
    expect(page.locator("#groups .chip")).to_have_text(["up to date"])
    press(page, "ann/1")
    expect(drawer.get_by_role("region", name="Result")).to_contain_text("Wants a refund")
    check_screen(page, "group")
    drawer.get_by_role("link", name="See its members").click()
    expect(drawer.locator(".conversation li")).to_contain_text([f"Line {n}" for n in range(1, 6)])
    check_screen(page, "conversation")
    page.keyboard.press("Escape")
    expect(page.locator(".member-line")).to_have_text(["customer: Line 3", "agent: Line 4", "customer: Line 5"])
    check_screen(page, "group-rows")

    page.goto(f"{fleet.address}/pipelines/{pipe.name}/rows?open=bob")
    expect(drawer).to_contain_text("It failed.")
    drawer.get_by_label("summary").fill("Nothing to do")
    drawer.get_by_label("outcome").fill("resolved")
    press(drawer, "Save the result")
    expect(drawer).to_contain_text("Saved summary, outcome.")
    assert pipe.value("SELECT outcome FROM {target} WHERE chat = 'bob'") == "resolved"


def test_a_rollup_s_row_opens_and_offers_no_correction(fleet, page, sign_in):
    pipe = Sales(fleet)
    pipe.sql("INSERT INTO {source} (id, shop, amount, at) VALUES (1, 'north', 1500, '2025-01-01Z'), (2, NULL, 2, NULL)")
    pipe.run()
    sign_in("reviewer", at=f"/pipelines/{pipe.name}/rows?sort=total")
    expect(page.get_by_role("region", name="Total")).to_contain_text("1,502")
    expect(keys_of(page)).to_have_text([re.compile("2025-01-01"), "null"])
    press(page, "null")
    expect(page.locator("dialog[open] .output").last).to_contain_text(re.compile(r"sum\(", re.IGNORECASE))
    expect(page.locator("dialog[open] #row-body button")).to_have_count(0)


def test_a_search_runs_once_and_its_passages_open_their_rows(fleet, page, sign_in):
    pipe = fleet.embeddings(3).run()
    address = f"/pipelines/{pipe.name}/search"
    sign_in("reviewer", at=address)
    expect(page.get_by_label("Condition")).to_have_count(0)
    page.get_by_label("Text", exact=True).fill("row 2")
    page.keyboard.press("Enter")
    expect(page.locator(".matches li").first).to_contain_text("row 2")
    check_screen(page, "search")
    page.reload()
    page.locator(".matches li").first.get_by_role("button").click()
    expect(page.get_by_role("region", name="Inputs")).to_contain_text("row 2")

    page.goto(f"{fleet.address}/pipelines/{pipe.name}/rows?search=row+3")
    expect(keys_of(page)).to_have_text(["3"])


def test_a_letter_sets_a_label_beyond_the_ninth(fleet, page, sign_in):
    teams = [f"team {number}" for number in range(1, 31)]
    pipe = fleet.pipe(2, transform={"outputs": [{"column": "team", "values": teams}]})
    pipe.behave(answers=[{"contains": "row", "fields": {"team": teams[0]}}])
    pipe.run()
    sign_in("reviewer", at=f"/pipelines/{pipe.name}/rows")
    expect(keys_of(page)).to_have_count(2)
    for key in "j", "Enter", "a", "j", "z":
        page.keyboard.press(key)
    until(lambda: pipe.sql("SELECT id, team FROM {target} ORDER BY id") == [(1, "team 30"), (2, "team 10")])
    check_screen(page, "row-with-many-labels")
