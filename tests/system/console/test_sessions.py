"""Signing in, also behind a proxy that ends TLS."""

import ssl
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from tests.harness.network import Authority
from tests.system.console.pages import press

pytestmark = pytest.mark.system


def enter_token(fleet, where):
    where.get_by_label("Token").fill(fleet.token())
    press(where, "Sign in")


@contextmanager
def tls_proxy(folder, upstream, added_headers):
    """A reverse proxy that takes HTTPS and passes on plain HTTP. Yields its port, and the authority to trust."""

    class Forwarder(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            connection = HTTPConnection(urlsplit(upstream).netloc)
            connection.request(self.command, self.path, body, dict(self.headers) | added_headers)
            reply = connection.getresponse()
            content = reply.read()
            connection.close()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = forward

    authority, context = Authority(folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1], authority
        finally:
            server.shutdown()


def test_signing_in_returns_to_the_link_also_after_a_wrong_token(fleet, page):
    link = f"{fleet.address}/runs?state=failed&started_by=a%26b"
    page.goto(link)
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_be_visible()
    enter_token(fleet, page)
    expect(page).to_have_url(link)
    assert not page.context.cookies()[0]["secure"]


def test_signing_in_leads_to_no_other_site(fleet):
    with httpx.Client(base_url=fleet.address, trust_env=False) as visitor:
        for asked in "https://example.test/", "//example.test", "/\\example.test", "/\t/example.test", "javascript:1":
            reply = visitor.post("/sign-in", params={"next": asked}, data={"token": fleet.token()})
            assert reply.headers["location"] == "/", asked


def test_an_ended_session_is_renewed_without_leaving_the_page(fleet, page, sign_in):
    sign_in()
    press(page, "Create pipeline")
    form, name = page.locator("#create"), fleet.pipe().name
    form.get_by_label("Name").first.fill(name)
    form.get_by_label("Kind").select_option("sql")
    expect(form.locator("#tables")).to_be_attached()
    page.context.clear_cookies()
    expect(page.locator("#not-live")).to_contain_text("Your session has ended.")
    press(form, "Create")
    enter_token(fleet, page.locator("#sign-in-again"))
    page.wait_for_url(f"**/pipelines/{name}")


def test_a_browser_behind_tls_gets_a_secure_cookie_and_can_work(fleet, new_page, tmp_path):
    pipe = fleet.pipe().run()
    with tls_proxy(tmp_path, fleet.address, {}) as (port, _):
        page = new_page(ignore_https_errors=True)
        page.goto(f"https://127.0.0.1:{port}/pipelines/{pipe.name}")
        enter_token(fleet, page)
        page.wait_for_url(f"https://127.0.0.1:{port}/pipelines/{pipe.name}")
        press(page, "Disable pipeline")
        press(page.locator("dialog[open]"), "Disable")
        expect(page.get_by_text("Disabled.", exact=True)).to_be_visible()
        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")

        press(page, "Sign out")
        page.wait_for_url(f"https://127.0.0.1:{port}/sign-in")
        assert page.context.cookies() == []
        page.close()
    assert not pipe.status.enabled


def test_a_trusted_proxy_can_say_that_the_connection_is_secure(fleet, tmp_path):
    with tls_proxy(tmp_path, fleet.address, {"x-forwarded-proto": "https"}) as (port, authority):
        trust = ssl.create_default_context(cafile=authority.file)
        with httpx.Client(verify=trust, trust_env=False) as visitor:
            reply = visitor.post(f"https://localhost:{port}/sign-in", data={"token": fleet.token()})
    assert "secure" in reply.headers["set-cookie"].lower().split("; ")
