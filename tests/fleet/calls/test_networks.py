"""Providers and downloads behind a private certificate authority and a proxy."""

import os
import socket
from ipaddress import ip_network

import pytest

from registry.connectors import downloads
from registry.errors import RowmillError
from tests.fleet.calls.test_batches import load
from tests.harness.network import Authority, Proxy

LOOPBACK = [ip_network("127.0.0.1/32"), ip_network("::1/128")]


@pytest.fixture(autouse=True)
def _plain_network(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def proxy():
    with Proxy.running() as running:
        yield running


@pytest.fixture
def secure_site(servers, authority, new_site):
    with authority.in_front_of(servers.sim.url) as url:
        providers = {
            "sim": {"base_url": f"{url}/v1"},
            "misnamed": {"base_url": f"{url}/v1".replace("localhost", "127.0.0.1")},
            "plain": {},
        }
        yield new_site(providers=providers)


def pause_reason(pipe):
    pipe.apply()
    with pytest.raises(RowmillError, match="paused"):
        pipe.wait()
    assert (pipe.status.breaker.cause, pipe.letters, pipe.calls, pipe.status.spend_today.calls) == ("setup", [], 0, 0)
    return pipe.status.breaker.reason


@pytest.mark.system
def test_an_untrusted_certificate_is_named_and_the_rows_go_on_once_it_is_trusted(secure_site, authority):
    worker, _ = secure_site.start()
    pipe = secure_site.pipe(5)
    assert "certificate is not trusted; set SSL_CERT_FILE" in pause_reason(pipe)
    worker.terminate()
    worker.wait()
    secure_site.start(beats=0, env={"SSL_CERT_FILE": authority.file})
    secure_site.cli("resume", pipe.name)
    pipe.wait().assert_exact()
    assert "certificate is for another host name" in pause_reason(secure_site.pipe(1, provider="misnamed"))


@pytest.mark.system
def test_live_calls_and_batches_go_through_the_proxy(secure_site, authority, proxy):
    secure_site.start(env={"SSL_CERT_FILE": authority.file, "HTTPS_PROXY": proxy.url})
    secure_site.pipe(5).run().assert_exact()
    assert {method for method, _ in proxy.requests} == {"CONNECT"}
    proxy.requests.clear()
    batched = load(secure_site.pipe(5)).wait()
    assert (len(batched.written), batched.stats["batched"], bool(proxy.requests)) == (5, 5, True)


@pytest.mark.system
def test_a_proxy_that_wants_a_password_is_named(secure_site, authority, proxy):
    wrong = proxy.url.replace("proxy-secret", "wrong-secret")
    secure_site.start(env={"SSL_CERT_FILE": authority.file, "HTTPS_PROXY": wrong, "HTTP_PROXY": wrong})
    for provider in "sim", "plain":
        assert "the proxy wants a valid user name and password" in pause_reason(secure_site.pipe(2, provider=provider))
    assert "wrong-secret" not in secure_site.log.read_text()


@pytest.fixture
def secure_page(outside, authority):
    outside.publish("/secured.csv", "a\n1\n")
    with authority.in_front_of(outside.url) as url:
        yield f"{url}/secured.csv"


def fetch(url, allowed=LOOPBACK):
    with downloads.get(url, {}, allowed) as response:
        return response.read()


def test_a_download_trusts_the_authority_in_ssl_cert_file(secure_page, authority, monkeypatch):
    with pytest.raises(RowmillError, match="set SSL_CERT_FILE"):
        fetch(secure_page)
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with pytest.raises(RowmillError, match="SSL_CERT_FILE does not name a readable file"):
        fetch(secure_page)
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    assert fetch(secure_page) == b"a\n1\n"


def test_a_download_goes_through_the_proxy_unless_no_proxy_excludes_it(secure_page, authority, proxy, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    monkeypatch.setenv("HTTPS_PROXY", proxy.anonymous_url)
    with pytest.raises(RowmillError, match="HTTP 407"):
        fetch(secure_page)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    with pytest.raises(RowmillError, match="private or link-local"):
        fetch(secure_page, [])
    assert (fetch(secure_page), len(proxy.requests)) == (b"a\n1\n", 1)
    monkeypatch.setenv("NO_PROXY", "localhost")
    assert (fetch(secure_page), len(proxy.requests)) == (b"a\n1\n", 1)


def test_a_name_that_only_the_proxy_can_resolve_is_downloaded(secure_page, authority, proxy, monkeypatch):
    resolve = socket.getaddrinfo

    def resolve_own_addresses(host, *arguments, **options):
        if host != "127.0.0.1":
            raise socket.gaierror
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_own_addresses)
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    assert fetch(secure_page.replace("localhost", "files.test"), []) == b"a\n1\n"
