"""Mail with STARTTLS, a login and greylisting, and a download over HTTPS, against servers on loopback."""

import pytest
from aiosmtpd.smtp import AuthResult

from registry.errors import RowmillError
from registry.notifications import mail
from registry.operations import notifying
from registry.settings.notifications import Smtp
from tests.harness import Site, step, until
from tests.harness.network import Authority

pytestmark = [pytest.mark.system, pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")]

PASSWORD = "mail-password"
ANN, BOB, EVE = (f"{name}@secure.example.org" for name in ("ann", "bob", "eve"))
GREYLISTED = "450 4.2.0 Greylisted, try again later"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def smtp(outside, authority):
    """The settings of a server that takes nothing before STARTTLS and a login."""

    def authenticate(server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"rowmill", PASSWORD.encode()), handled=False)

    options = {"require_starttls": True, "auth_required": True, "authenticator": authenticate}
    with outside.mail_server(tls_context=authority.context, **options) as port:
        login = {"user": "rowmill", "password_env": "SMTP_PASSWORD"}
        yield {
            "host": "localhost",
            "port": port,
            "sender": "rowmill@example.org",
            "recipients": [ANN, BOB, EVE],
        } | login


@pytest.fixture(scope="module")
def running(servers, smtp, authority, tmp_path_factory):
    env = {"SSL_CERT_FILE": authority.file, "SMTP_PASSWORD": PASSWORD}
    settings = {"smtp": smtp, "fetch_allow": ["127.0.0.1/32", "::1/128"], "notify_seconds": 0.05, "retry_seconds": 0.2}
    with Site(servers, tmp_path_factory.mktemp("secure"), env=env, **settings) as site:
        site.start()
        yield site
        assert site.crashes() == []
        assert PASSWORD not in site.log.read_text()


def emailing(site, *to):
    return site.flow(steps=[{"name": "mail", "type": "email", "to": to}]).apply()


def test_a_greylisted_email_is_sent_again_only_to_those_who_lack_it(running, outside):
    outside.mishaps[ANN] += [GREYLISTED]
    outside.mishaps[BOB] += [GREYLISTED] * 2
    job = emailing(running, ANN, BOB)
    job.run()
    assert [each["Delivered-To"] for each in outside.mails_about(job)] == [ANN, BOB]


def test_a_recipient_that_is_refused_for_good_is_not_tried_again(running, outside):
    outside.mishaps[EVE] += ["550 5.1.1 No such user"] * 2
    assert step(emailing(running, ANN, EVE).run("with_warnings"), "mail").message == f"the server refused {EVE}"
    assert emailing(running, EVE).run("failed").message.endswith("answers 550: 5.1.1 No such user")


def test_a_greylisted_notification_is_sent_again(running, outside):
    outside.mishaps[BOB] += [GREYLISTED] * 2
    job = running.flow(steps=[{"name": "it", "type": "stop", "outcome": "failed", "message": "too few"}], notify=[BOB])
    job.apply().run("failed")
    (sent,) = until(lambda: [each for each in notifying.recent(running.db) if each.state == "delivered"], 60)
    (received,) = outside.mails_about(job)
    assert (sent.attempts, "Cause: it: too few" in received.get_content()) == (3, True)


@pytest.mark.parametrize(
    ("changes", "variables", "problem"),
    [
        ({}, {"SMTP_PASSWORD": "wrong"}, "refuses the login; check user and password_env"),
        ({}, {"SSL_CERT_FILE": ""}, "its certificate is not trusted"),
        ({"host": "127.0.0.1"}, {}, "its certificate is for another host name"),
        ({"security": "none"}, {}, "check security and user"),
        ({"security": "tls"}, {}, "check port and security"),
    ],
)
def test_a_mail_server_that_cannot_be_used_safely_gets_nothing(
    smtp, authority, monkeypatch, changes, variables, problem
):
    for name, value in ({"SSL_CERT_FILE": authority.file, "SMTP_PASSWORD": PASSWORD} | variables).items():
        monkeypatch.setenv(name, value)
    server = Smtp.parse(smtp | changes)
    with pytest.raises(RowmillError, match=problem):
        mail.send(server, mail.compose(server, [ANN], "subject", "body", "id"), [ANN])


def test_a_fetch_over_https_checks_the_certificate(running, outside, authority):
    outside.publish("/secure.csv", "id\n1\n2\n")
    with authority.in_front_of(outside.url) as address:
        job = running.flow(steps=[{"name": "file", "type": "fetch", "url": f"{address}/secure.csv"}]).apply()
        assert step(job.run(), "file").figures["rows"] == 2
        job.declaration["steps"][0]["url"] = f"{address.replace('localhost', '127.0.0.1')}/secure.csv"
        assert "its certificate is for another host name" in job.apply().run("failed").message
