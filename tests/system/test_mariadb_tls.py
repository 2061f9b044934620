"""The TLS options of a MySQL URL, against a MariaDB with certificates of its own."""

import subprocess
from contextlib import closing
from tempfile import TemporaryFile

import pytest

from registry.connectors.mysql import MySql
from registry.declarations.workflows import RunLimits
from registry.errors import RowmillError, Unreachable
from registry.runs.run_limiter import RunLimiter
from registry.settings.model import Connection
from tests.harness.sites import free_ports
from tests.system.mariadb import running_mariadb
from tests.system.programs import debian

pytestmark = pytest.mark.system

CIPHER = "SELECT variable_value FROM information_schema.session_status WHERE variable_name = 'SSL_CIPHER'"


def make_certificate(folder, name, *options):
    command = f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem"
    subprocess.run([debian("openssl"), *command.split(), *options], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its port, and the folder of the certificates. Its own names 127.0.0.1, and not localhost."""
    folder, (port,) = tmp_path_factory.mktemp("tls"), free_ports(1)
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make_certificate(folder, "ca")
    make_certificate(folder, "other")
    make_certificate(folder, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make_certificate(folder, "client", *signed)
    tls = [f"--ssl-ca={folder}/ca.pem", f"--ssl-cert={folder}/server.pem", f"--ssl-key={folder}/server.key"]
    with running_mariadb(folder, f"--port={port}", "--bind-address=127.0.0.1", "--skip-name-resolve", *tls) as maria:
        maria("CREATE USER reader@'127.0.0.1'")
        maria("CREATE USER certified@'127.0.0.1' REQUIRE X509")
        yield port, folder


@pytest.fixture
def is_encrypted(server, site):
    def connect(login, options):
        port, folder = server
        settings = Connection.parse({"url": f"mysql://{login}:{port}/test?{options.replace('~', str(folder))}"})
        remote = MySql("shop", settings, site.db, RunLimiter(site.settings, RunLimits()), False)
        with closing(remote), TemporaryFile() as file:
            remote.extract(CIPHER, file)
            return file.tell() > len("\n")

    return connect


@pytest.mark.parametrize(
    ("login", "options", "expected"),
    [
        ("reader@127.0.0.1", "ssl-mode=DISABLED", False),
        ("reader@127.0.0.1", "connect_timeout=3&charset=utf8mb4", True),
        ("reader@localhost", "sslMode=required", True),
        ("reader@localhost", "ssl-mode=VERIFY_CA&ssl-ca=~/ca.pem", True),
        ("reader@127.0.0.1", "ssl_ca=~/ca.pem", True),
        ("certified@127.0.0.1", "ssl_ca=~/ca.pem&ssl_cert=~/client.pem&ssl_key=~/client.key", True),
    ],
)
def test_an_option_is_honoured(is_encrypted, login, options, expected):
    assert is_encrypted(login, options) is expected


@pytest.mark.parametrize(
    ("login", "options", "message"),
    [
        ("reader@127.0.0.1", "ssl-mode=VERIFY_IDENTITY", "certificate verify failed"),
        ("reader@127.0.0.1", "ssl-mode=REQUIRED&ssl-ca=~/other.pem", "certificate verify failed"),
        ("reader@localhost", "ssl_ca=~/ca.pem", "Hostname mismatch"),
        ("certified@127.0.0.1", "ssl_ca=~/ca.pem", "Access denied"),
        ("reader@127.0.0.1", "ssl_ca=~/missing.pem", "its ssl_ca cannot be used: No such file"),
        ("reader@127.0.0.1", "ssl_cert=~/client.pem&ssl_key=~/other.key", "its ssl_cert or ssl_key cannot be used"),
        ("reader@127.0.0.1", "ssl_cipher=none-such", "its ssl_cipher cannot be used"),
    ],
)
def test_a_connection_that_fails_its_checks_is_refused_for_good(is_encrypted, login, options, message):
    with pytest.raises(RowmillError, match=message) as caught:
        is_encrypted(login, options)
    assert not isinstance(caught.value, Unreachable)
