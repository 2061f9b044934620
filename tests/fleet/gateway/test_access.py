"""Who may do what."""

import re

import pytest

from registry.operations import audit_trail, tokens
from rowmill.console import ROUTERS
from rowmill.gateway.routes import PREFIX, ROUTES

# Written out here, so that a slip in the table of routes cannot pass.
VIEWERS = {
    "pipelines",
    "show",
    "summary",
    "history",
    "lineage",
    "audit",
    "audit_of",
    "jobs",
    "show_job",
    "evaluations",
    "templates",
}
OPERATORS = VIEWERS | set(
    """statuses status estimate trends spend fleet doctor wait_step resume resume_all dead_letters dead_letter
    requeue backfills groups group runs runs_of runs_of_job show_run cancel_run
    notifications dashboards dashboard datasets call_models model_versions show_model""".split()  # noqa: SIM905
)
REVIEWERS = VIEWERS | {"rows", "search", "explain", "redo", "corrections", "correct", "clear_correction", "evaluate"}
REVIEWERS |= {"offending_rows", "target_layout", "find_rows", "count_rows", "group_members"}
OPEN_PAGES = {
    "/pipelines/{name}/parts/saved-since",
    "/",
    "/lineage",
    "/audit",
    "/pipelines/{name}",
    "/pipelines/{name}/audit",
    "/pipelines/{name}/parts/header",
    "/pipelines/{name}/parts/generation",
    "/pipelines/{name}/evaluations",
}
REVIEWERS_PAGES = ("/rows", "/row", "/row-counts", "/search")
ADMINS_PAGES = (*REVIEWERS_PAGES, "/new", "/preview", "/tables", "/export")
ADMINS_PAGES += ("/enable", "/deploy", "/run", "/delete", "/purge", "/tokens")
PAGES = [route.path for router in ROUTERS for route in router.routes if "GET" in route.methods]


def filled(path, name="nobody"):
    return re.sub(r"\{\w+(:int)?\}", "1", path.replace("{name}", name))


@pytest.mark.parametrize("role", [None, "viewer", "operator", "reviewer", "admin"])
def test_every_route_admits_exactly_its_roles(http, role):
    caller = http(role)
    every = {route.name for route in ROUTES}
    allowed = {None: set(), "viewer": VIEWERS, "operator": OPERATORS, "reviewer": REVIEWERS, "admin": every}[role]
    for route in ROUTES:
        response = caller.request(route.method, PREFIX + filled(route.path))
        if route.name in allowed:
            # This fleet has nobody to send a test message to.
            assert response.status_code in ((409,) if route.name == "test_notifications" else (200, 404, 422)), route
        else:
            assert response.status_code == (403 if role else 401), route
        assert response.is_success or response.json()["error"].keys() == {"code", "message", "problems"}


def test_the_document_lists_no_route_that_the_table_lacks(http):
    paths = http().get("/openapi.json").json()["paths"]
    assert {each["operationId"] for methods in paths.values() for each in methods.values()} == {r.name for r in ROUTES}


def test_only_health_and_the_sign_in_page_answer_without_a_token(http):
    visitor = http(None)
    assert [visitor.get(path).status_code for path in ("/healthz", "/readyz", "/sign-in", "/assets/console.css")] == [
        200
    ] * 4
    for path in [*map(filled, PAGES), "/openapi.json", "/metrics", "/docs", "/anything"]:
        response, form = visitor.get(path), "/sign-in" if path == "/" else f"/sign-in?next={path}"
        assert (response.status_code, response.headers["location"]) == (303, form)
    assert visitor.get("/assets/%2e%2e/templates/base.html").status_code == 404


@pytest.mark.parametrize("role", ["viewer", "operator", "reviewer", "admin"])
def test_pages_show_rows_only_to_those_who_may_see_them(fleet, http, role):
    pipe, caller = fleet.pipe(), http(role)
    pipe.insert(2, "'confidential ' || id")
    pipe.behave({"contains": "confidential 2", "answer": "confidential prose"})
    (letter,) = pipe.run().letters
    seen = {}
    for path in PAGES:
        response = caller.get(
            filled(path, pipe.name), params={"since": 1, "until": 1, "id": letter.id, "key": "1", "generation": 1}
        )
        is_refused = path not in OPEN_PAGES if role == "viewer" else role == "operator" and path.endswith(ADMINS_PAGES)
        if role == "reviewer":
            is_refused = path not in OPEN_PAGES and not path.endswith(REVIEWERS_PAGES)
        assert (response.status_code == 403) == is_refused, path
        assert response.status_code < 500
        seen[path.rpartition("/")[2]] = "confidential" in response.text
    for part in "preview", "try":
        response = caller.post(f"/pipelines/{pipe.name}/parts/{part}", json={})
        assert response.status_code == (200 if role == "admin" else 403), part
        seen[part] = "confidential" in response.text
    rows = {"rows", "row"}
    everything = {"letter", "preview", "try", *rows}
    expected = {"viewer": set(), "operator": {"letter"}, "reviewer": rows, "admin": everything}[role]
    assert {page for page, shows in seen.items() if shows} - (set() if role == "viewer" else {"runtime"}) == expected


def test_a_token_is_stored_hashed_named_in_the_audit_trail_and_ends_when_revoked(fleet, http):
    pipe, caller = fleet.pipe(), http(None)
    token = fleet.cli("token", "create", f"ann.{pipe.name}", "--role", "admin").stdout.strip()
    assert token[3:] not in fleet.value("SELECT string_agg(t::text, '') FROM rowmill.tokens t")
    assert caller.post("/sign-in", data={"token": token}).status_code == 303
    caller.put(f"{PREFIX}/pipelines/{pipe.name}", json=pipe.declaration, headers={"authorization": f"Bearer {token}"})
    assert audit_trail.trail(fleet.db, pipe.name)[0].actor == f"token:ann.{pipe.name}"
    assert caller.get("/").status_code == 200

    tokens.revoke(fleet.db, "test", f"ann.{pipe.name}")
    assert caller.get(f"{PREFIX}/pipelines", headers={"authorization": f"Bearer {token}"}).status_code == 401
    assert caller.get("/").status_code == 303
    assert token not in fleet.log.read_text()


def test_a_session_needs_its_csrf_token_to_change_anything(fleet, http):
    browser, pipe = http(None), fleet.pipe()
    signed_in = browser.post("/sign-in", data={"token": fleet.token()})
    assert {"httponly", "samesite=lax"} <= set(signed_in.headers["set-cookie"].lower().split("; "))
    home = browser.get("/")
    assert "default-src 'none'" in home.headers["content-security-policy"]
    csrf = re.search(r'name="csrf-token" content="(\w+)"', home.text)[1]
    for sent, status in (None, 403), ("0" * 64, 403), (csrf, 201):
        headers = {"x-csrf-token": sent} if sent else {}
        assert browser.post(f"{PREFIX}/pipelines", json=pipe.declaration, headers=headers).status_code == status

    cookies = dict(browser.cookies)
    browser.post("/sign-out", headers={"x-csrf-token": csrf})
    browser.cookies = cookies
    assert browser.get("/").status_code == 303
    assert (
        browser.post("/sign-in", data={"token": fleet.token()}, headers={"sec-fetch-site": "cross-site"}).status_code
        == 403
    )


def test_only_the_token_of_a_link_works_in_an_address_and_only_while_it_lasts(fleet, http):
    browser = http(None)
    assert browser.get("/sign-in", params={"token": fleet.token()}).status_code == 401
    with tokens.for_link(fleet.db, "someone") as token:
        assert browser.get("/sign-in", params={"token": token}, follow_redirects=True).url.path == "/"
    assert browser.get("/").status_code == 303
