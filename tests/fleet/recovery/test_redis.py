"""Redis behind Sentinel, TLS, an ACL or an address that moves, and the forms of its URL."""

import re
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import redis

from registry.errors import RowmillError
from registry.settings import redis_urls
from rowmill.launch.embedded.server import HOST
from tests.harness import until
from tests.harness.replicas import (
    REDIS_PASSWORD,
    SENTINEL_PASSWORD,
    SERVICE,
    ConfiguredRedis,
    MovableAddress,
    SentinelGroup,
    port_of,
    start_sentinel,
)
from tests.harness.sites import ROWMILL


@pytest.fixture
def exits():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def site_on(exits, servers, new_site):
    """Makes an installation whose Redis has this URL."""
    return lambda url: new_site(servers=replace(servers, redis=SimpleNamespace(url=url)), lease_seconds=4)


def troubles(site):
    return {member.role: member.trouble for member in site.members() if member.alive}


def doctor_on_redis(site, code):
    return next(each["message"] for each in site.json("doctor", code=code) if each["subject"] == "redis")


def documented_acl():
    manual = (Path(__file__).parents[3] / "docs/redis.md").read_text()
    return re.search(r"^ACL SETUSER .*$", manual, re.MULTILINE)[0].split()


@pytest.mark.system
def test_a_user_with_the_documented_acl_works_and_each_missing_permission_is_named(exits, site_on, tmp_path):
    server = exits.enter_context(ConfiguredRedis(tmp_path / "redis", "timeout 1"))
    admin = exits.enter_context(server.client())
    admin.execute_command(*documented_acl(), "-evalsha")
    site = site_on(f"redis://rowmill:choose-one@{HOST}:{port_of(server)}?db=1&client_name=fleet")
    site.start()
    pipe = site.pipe(3)
    pipe.apply()

    until(lambda: all("+evalsha" in (trouble or "") for trouble in troubles(site).values()))
    assert "+evalsha" in site.log.read_text()
    assert "+evalsha" in site.cli("health", code=1).stderr
    assert pipe.status.status == "not_running"

    admin.execute_command("ACL", "SETUSER", "rowmill", "+evalsha")
    pipe.wait().assert_exact()
    until(lambda: troubles(site) == {"worker": None, "beat": None})
    assert {entry["object"] for entry in admin.acl_log() if not entry["object"].startswith("client")} == {"evalsha"}
    assert admin.info("keyspace").keys() == {"db1"}

    admin.execute_command("ACL", "SETUSER", "rowmill", "-time", "-brpop", "-exec")
    assert doctor_on_redis(site, code=1).endswith("+brpop +exec +time")
    admin.select(1)
    until(lambda: len(admin.keys("*:check:*")) == 1)
    site.stop(*site.processes)
    assert "+brpop" in site.cli("health", code=1).stderr
    admin.execute_command(*documented_acl(), "resetkeys")
    assert doctor_on_redis(site, code=1).endswith("~rowmill:*")


@pytest.mark.system
def test_the_fleet_follows_its_address_from_a_primary_that_has_become_a_replica(exits, site_on, tmp_path):
    old, new = (exits.enter_context(ConfiguredRedis(tmp_path / name)) for name in ("old", "new"))
    address = exits.enter_context(MovableAddress(old))
    site = site_on(address.in_place_of(old.url))
    site.start()
    site.serve()
    pipe = site.pipe(3).run()

    with old.client() as client:
        client.replicaof(HOST, port_of(new))
    until(lambda: all("replica" in (trouble or "") for trouble in troubles(site).values()))
    for role in "worker", "beat":
        assert "replica" in site.cli("health", role, code=1).stderr
    assert httpx.get(f"{site.address}/readyz").json()["redis"] == "failing"
    assert "replica" in doctor_on_redis(site, code=1)
    pipe.insert(3)

    address.server = new
    pipe.wait().assert_exact()
    until(lambda: troubles(site) == {"worker": None, "beat": None})
    assert httpx.get(f"{site.address}/readyz").status_code == 200
    assert "traceback" not in site.log.read_text()


@pytest.mark.system
def test_the_fleet_follows_sentinel_through_two_failovers(exits, site_on, tmp_path):
    group = exits.enter_context(SentinelGroup(tmp_path / "group"))
    site = site_on(group.url)
    site.start(workers=2)
    pipe = site.pipe(3).run()
    for _ in range(2):
        group.crash()
        pipe.insert(3)
        group.promote_replica()
        pipe.wait().assert_exact()
    assert pipe.calls == 9

    site.env["ROWMILL_REDIS_URL"] = group.url.replace(f"/{SERVICE}/", "/other/")
    assert "knows a working primary for 'other'" in doctor_on_redis(site, code=1)


@pytest.mark.system
def test_the_fleet_works_through_a_unix_socket(exits, site_on, tmp_path):
    # The path of a socket must be short.
    path = Path(exits.enter_context(tempfile.TemporaryDirectory())) / "redis.sock"
    exits.enter_context(ConfiguredRedis(tmp_path / "redis", f"unixsocket {path}"))
    site = site_on(f"unix://:{REDIS_PASSWORD}@{path}?db=2")
    site.start()
    site.pipe(3).run().assert_exact()


def tls_lines(folder, name):
    """For a server whose certificate signs itself, and is valid for this name."""
    folder.mkdir()
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    options = ["-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test", "-addext", f"subjectAltName={name}"]
    subprocess.run(["openssl", "req", *options, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    files = [f"tls-cert-file {certificate}", f"tls-key-file {key}", f"tls-ca-cert-file {certificate}"]
    return certificate, ["port 0", "tls-port {port}", "tls-auth-clients no", "tls-replication yes", *files]


@pytest.mark.system
@pytest.mark.parametrize("through_sentinel", [False, True])
def test_the_fleet_works_over_tls_with_a_private_ca(exits, site_on, tmp_path, through_sentinel):
    certificate, lines = tls_lines(tmp_path / "tls", f"IP:{HOST}")
    server = exits.enter_context(ConfiguredRedis(tmp_path / "redis", *lines))
    url = f"rediss://:{REDIS_PASSWORD}@{HOST}:{port_of(server)}/0?"
    if through_sentinel:
        sentinel = start_sentinel(exits, tmp_path / "sentinel", server, *lines)
        address = f":{REDIS_PASSWORD}@{HOST}:{port_of(sentinel)}"
        url = f"rediss+sentinel://{address}/{SERVICE}?sentinel_password={SENTINEL_PASSWORD}&"
    site = site_on(f"{url}ssl_ca_certs={certificate}")
    site.start()
    site.pipe(3).run().assert_exact()

    site.env["ROWMILL_REDIS_URL"] = url
    assert "ssl_ca_certs" in doctor_on_redis(site, code=1)


@pytest.mark.system
@pytest.mark.parametrize(("name", "is_trusted"), [(f"IP:{HOST}", False), ("DNS:elsewhere.invalid", True)])
def test_no_connection_accepts_an_untrusted_certificate_or_another_hosts(exits, site_on, tmp_path, name, is_trusted):
    certificate, lines = tls_lines(tmp_path / "tls", name)
    server = exits.enter_context(ConfiguredRedis(tmp_path / "redis", *lines))
    url = server.url.replace("redis://", "rediss://")
    site = site_on(f"{url}?ssl_ca_certs={certificate}" if is_trusted else url)
    site.pipe(3).apply()
    # Unlike `rowmill worker`, these start without a look at Redis.
    celery = [*ROWMILL[:2], "celery", "-A"]
    worker = site.spawn(*celery, "workers", "worker")
    site.spawn(*celery, "beat", "beat")

    def has_refused():
        logged = site.log.read_text().splitlines()
        return any(f'"pid": {worker.pid}' in line and "certificate verify failed" in line for line in logged)

    until(lambda: has_refused() and "certificate verify failed" in (troubles(site).get("beat") or ""), 60)
    with redis.Redis.from_url(url, ssl_cert_reqs="none") as client:
        assert client.dbsize() == 0


def test_each_form_of_the_url_is_read():
    plain = redis_urls.parse("redis://me:p%40ss@[::1]:7000/2?db=3&socket_timeout=1.5")
    assert (plain.hosts, plain.service, plain.uses_tls) == ([("::1", 7000)], None, False)
    assert plain.options.items() >= {"username": "me", "password": "p@ss", "db": 3, "socket_timeout": 1.5}.items()
    assert "p@ss" not in repr(plain)

    watched = redis_urls.parse("rediss+sentinel://:one@a,b:5000/main/4?sentinel_password=two")
    assert (watched.hosts, watched.service, watched.options["db"]) == ([("a", 26379), ("b", 5000)], "main", 4)
    assert (watched.options["password"], watched.sentinel_options["password"]) == ("one", "two")
    for options in watched.options, watched.sentinel_options:
        assert (options["ssl_cert_reqs"], options["ssl_check_hostname"]) == ("required", True)

    assert redis_urls.parse("rediss://host?ssl_cert_reqs=CERT_NONE").options["ssl_cert_reqs"] == "none"
    assert redis_urls.parse("unix:///run/redis.sock?db=1").options["path"] == "/run/redis.sock"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:hunter2/x@host", "percent-encode"),
        ("redis://:hunter2#x@host", "percent-encode"),
        ("redis://:hunter2@host/first", "should look like redis://"),
        ("redis://:hunter2@a,b/0", "redis+sentinel://"),
        ("redis+sentinel://:hunter2@host", "/service/0"),
        ("redis://host?db=hunter2", "db should be a whole number"),
        ("redis://host?hunter2=1", "unknown option; the options are db"),
        ("rediss://host?ssl_ca_cert=x", "did you mean 'ssl_ca_certs'"),
        ("rediss://host?ssl_ca_certs=/no/such/file", "a path that exists"),
        ("redis://host?ssl_cert_reqs=required", "needs TLS"),
        ("redis://host?sentinel_password=hunter2", "needs a URL that starts with redis+sentinel://"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, message):
    with pytest.raises(RowmillError) as caught:
        redis_urls.parse(url)
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)
