"""People hear when trouble starts and when it ends, and never see a row."""

import json
import threading
import time
from itertools import count

import httpx
import pytest

from beat.trouble_checks import TroubleChecks
from registry.errors import RowmillError
from registry.notifications import outbox
from registry.operations import control, doctor, notifying, removal, troubles
from registry.state import pipeline_updates, pipelines
from rowmill.metrics import exposition
from tests.harness import Site, until
from tests.harness.outside import RECIPIENT
from tests.harness.topics import RARE, keywords, topic_pipe

pytestmark = pytest.mark.system

_numbers = count(1)
QUICK = {"notify_seconds": 0.05}


class Channel:
    """An endpoint that no other test uses."""

    def __init__(self, outside, format_="standard"):
        self._outside, self.path = outside, f"/channel{next(_numbers)}"
        self.settings = {"url": outside.url + self.path, "format": format_}

    @property
    def requests(self):
        return [request for request in self._outside.requests if request.path == self.path]

    def about(self, pipeline):
        """The events of one pipeline. A message that is sent again counts once."""
        messages = {request.headers["webhook-id"]: json.loads(request.body) for request in self.requests}
        return [event for each in messages.values() for event in each["events"] if event["pipeline"] == pipeline.name]

    def hears(self, pipeline, number):
        until(lambda: len(self.about(pipeline)) >= number, 60, lambda: (self.requests, pipeline.site.log.read_text()))
        return self.about(pipeline)[number - 1]

    def mentions(self, text):
        return [request.body for request in self.requests if text.encode() in request.body]


@pytest.fixture(scope="module")
def channels(outside):
    formats = {"ops": "standard", "team": "standard", "slack": "slack", "teams": "teams", "gone": "slack"}
    return {name: Channel(outside, format_) for name, format_ in formats.items()}


@pytest.fixture(scope="module")
def running(servers, outside, channels, tmp_path_factory):
    endpoints = {name: channel.settings for name, channel in channels.items()}
    endpoints["slack"] = {"url_env": "SLACK_WEBHOOK", "format": "slack"}
    settings = outside.settings | QUICK | {"endpoints": endpoints, "notify": ["ops"], "stall_seconds": 600}
    settings["env"] = {"SLACK_WEBHOOK": channels["slack"].settings["url"]}
    with Site(servers, tmp_path_factory.mktemp("notifying"), **settings) as site:
        site.start()
        site.serve()
        until(lambda: site.sql("SELECT url FROM rowmill.console"))
        yield site
        assert site.crashes() == []


@pytest.fixture
def ops(channels):
    return channels["ops"]


def test_a_pause_and_its_end_are_told_with_a_link_that_works_and_without_the_prompt(running, ops):
    pipe = running.pipe()
    pipe.insert(3, "'confidential ' || id")
    pipe.behave({"status": 401})
    pipe.apply()
    started = ops.hears(pipe, 1)
    assert (started["type"], started["kind"]) == ("trouble.started", "paused")
    assert "refuses the API key" in started["cause"]
    assert "key" in started["fix"]
    assert started["url"].startswith(running.address)
    page = httpx.get(started["url"], headers={"authorization": f"Bearer {running.token()}"}, timeout=60)
    assert (page.status_code, pipe.name in page.text) == (200, True)

    pipe.behave()
    assert ops.hears(pipe, 2)["summary"] == "has recovered"
    assert ops.mentions("confidential") == []


def test_a_hold_goes_to_the_declarations_own_recipients_in_each_format(running, channels, outside):
    pipe = running.pipe(2).run()
    calls = pipe.calls
    pipe.edit(notify=["team", "slack", "teams", RECIPIENT]).run()
    pipe.backfill(stale=True)
    pipe.wait()
    assert pipe.calls == calls
    assert pipe.value("SELECT question_generation FROM rowmill.pipelines WHERE name = %s", pipe.name) in (None, 1)

    pipe.sql("ALTER TABLE {source} RENAME body TO text")
    assert "body" in channels["team"].hears(pipe, 1)["cause"]
    for name in "slack", "teams":
        until(lambda: channels[name].mentions(f"{pipe.name} is held"))  # noqa: B023
    (mail,) = until(lambda: outside.mails_about(pipe))
    assert (mail["Subject"], "Fix: " in mail.get_content()) == (f"{pipe.name} is held", True)

    removal.delete(running.db, "test", pipe.name)
    assert channels["team"].hears(pipe, 2)["summary"] == "was deleted"
    assert channels["ops"].about(pipe) == []


def test_a_student_that_stands_down_is_told_and_shown(running, ops):
    pipe = topic_pipe(running, 2000).run()
    pipe.await_phase("serving")
    pipe.teach(dict.fromkeys(keywords(), RARE))
    # Enough for the audits to notice, and too few to certify the next student.
    pipe.insert(400)
    started = ops.hears(pipe, 1)
    assert (started["kind"], started["summary"]) == ("stood_down", "has stood its student down")
    status = pipe.wait().status
    assert (status.health.state, status.distillation.agreement) == ("stood_down", None)
    assert status.notices[0].message.startswith("the student stood down: ")
    assert f'rowmill_distillation_phase{{phase="stood_down",pipeline="{pipe.name}"}} 1.0' in exposition(running.db)

    pipe.edit(transform={"distill": None}).apply()
    assert ops.hears(pipe, 2)["summary"] == "has recovered"


def test_a_spent_budget_is_told_and_so_is_disabling(running, ops):
    pipe = running.pipe(3, budget={"calls": 1})
    pipe.apply()
    assert ops.hears(pipe, 1)["kind"] == "over_budget"
    control.disable(running.db, "test", pipe.name)
    assert ops.hears(pipe, 2)["summary"] == "was disabled"


def test_a_failed_statement_is_told_without_the_value_that_it_quotes(running, ops):
    pipe = running.pipe()
    pipe.insert(1, "'7'")
    sql = f"INSERT INTO {pipe.target} (total) SELECT sum(body::int) FROM {pipe.source}"
    pipe.declaration = {"name": pipe.name, "kind": "aggregate", "target": pipe.target, "trigger": "change", "sql": sql}
    pipe.run()
    pipe.insert(1, "'confidential'")
    assert "invalid text representation" in ops.hears(pipe, 1)["cause"]
    assert ops.mentions("confidential") == []


@pytest.mark.parametrize(
    ("select", "cause"),
    [
        ("SELECT id, v::int FROM @t", "invalid text representation (SQLSTATE 22P02)"),
        ("SELECT v AS id FROM @t", "2 rows have the same key"),
    ],
)
def test_a_failed_run_is_told_without_the_value_that_it_quotes(running, ops, select, cause):
    tables = "CREATE TABLE @t (id int, v text); INSERT INTO @t VALUES (1, 'confidential'), (2, 'confidential')"
    flow = running.flow(tables, sql=f"CREATE OR REFRESH TABLE @out KEY (id) AS {select}")
    run = flow.deploy("failed")
    assert "confidential" in run.message
    started = ops.hears(flow, 1)
    assert (cause in started["cause"], started["url"]) == (True, f"{running.address}/runs/{run.id}"), started
    flow.run("failed")
    flow.sql("UPDATE @t SET v = id")
    flow.run()
    assert ops.hears(flow, 2)["summary"] == "has recovered"
    assert ops.mentions("confidential") == []


def test_a_jobs_webhook_names_the_error_in_every_format(running, channels):
    hooks = [{"name": name, "type": "webhook", "endpoint": name} for name in ("slack", "teams")]
    steps = [{"name": "count", "type": "query", "sql": "SELECT * FROM @missing"}, *hooks]
    job = running.flow(steps=steps, notify=[]).apply()
    run = job.run("failed")
    for name in "slack", "teams":
        (body,) = channels[name].mentions(job.name)
        assert b"Error: count: " in body
        assert job.fill("@missing").encode() in body
        assert f"{running.address}/runs/{run.id}".encode() in body


def test_an_unknown_recipient_is_refused(running):
    with pytest.raises(RowmillError, match=r"notify\[0\]: no endpoint is named 'taem'; did you mean 'team'"):
        running.pipe(notify=["taem"]).apply()


def test_a_test_message_reports_each_recipient_and_a_failure_is_listed(running, channels, outside):
    assert running.cli("notifications", "test", "slack").stdout == "slack: delivered\n"
    outside.pages[channels["gone"].path] = (410, {}, b"channel_is_archived")
    (failed,) = running.json("notifications", "test", "gone", code=1)
    assert failed["error"] == "the endpoint gone answers HTTP 410 (channel_is_archived)"
    assert failed in running.json("notifications", "list", "--failed")
    running.pipe(notify=["gone"]).apply(enable=False)
    headers = {"authorization": f"Bearer {running.token()}"}
    with httpx.Client(base_url=running.address, headers=headers, timeout=90) as console:
        assert "channel_is_archived" in console.get("/parts/notifications").text
        tested = console.post("/parts/test-notifications", json={}).text
        assert ("delivered" in tested, "channel_is_archived" in tested) == (True, True)
    assert any("gone was not reached" in finding.message for finding in doctor.examine(running.db))


def hold(site, pipes, reason):
    with site.db.transaction() as tx:
        for pipe in pipes:
            pipeline_updates.hold(tx, pipelines.named(tx, pipe.name).id, reason)


def test_many_pipelines_share_one_message_that_outlives_a_killed_beat(new_site, outside):
    channel, has_arrived, may_answer = Channel(outside), threading.Event(), threading.Event()

    def hang():
        has_arrived.set()
        may_answer.wait(120)
        return 204, {}

    settings = {"notify": ["ops"], "endpoints": {"ops": channel.settings}, "lease_seconds": 3, "stall_seconds": 1}
    site = new_site(**settings, **QUICK)
    jobs = [site.flow(steps=[{"name": "it", "type": "stop"}]).apply() for _ in range(20)]
    outside.pages[channel.path], outside.mishaps[channel.path] = hang, [503, 503]
    try:
        (first,) = site.start(workers=0)
        assert has_arrived.wait(60), site.log.read_text()
        first.kill()
    finally:
        may_answer.set()
    site.start(workers=0, beats=2)
    until(lambda: [each.state for each in notifying.recent(site.db)] == ["delivered"], 90, site.log.read_text)
    assert len(channel.requests) >= 3
    assert len({(request.headers["webhook-id"], request.body) for request in channel.requests}) == 1
    assert {len(channel.about(job)) for job in jobs} == {1}
    assert "no worker is running" in channel.about(jobs[0])[0]["cause"]


def test_a_fleet_that_is_down_is_told_although_the_checks_are_slow(new_site, monkeypatch):
    site = new_site(notify=["ops"], endpoints={"ops": {"url_env": "UNUSED"}}, stall_seconds=1, **QUICK)
    site.flow(steps=[{"name": "it", "type": "stop"}]).apply()
    checks, observe = TroubleChecks(site.db), troubles.observe
    monkeypatch.setattr(troubles, "observe", lambda *arguments: time.sleep(0.15) or observe(*arguments))

    def check_at_beats_pace():
        time.sleep(1.5)
        checks.check_for_trouble()
        return notifying.recent(site.db)

    until(check_at_beats_pace)


def test_messages_keep_their_order_and_grow_further_apart(new_site):
    site = new_site(notify=["ops"], endpoints={"ops": {"url_env": "UNUSED"}}, notify_seconds=100)
    jobs = [site.flow(steps=[{"name": "it", "type": "stop"}]).apply() for _ in range(4)]
    checks = TroubleChecks(site.db)

    def sent_after(seconds, *held):
        site.sql("UPDATE rowmill.notifications SET finished_at = finished_at - %s * interval '1 s'", seconds)
        hold(site, held, "a column is gone")
        checks.check_for_trouble()
        with site.db.transaction() as tx:
            due = outbox.claim_due(tx, site.settings)
            for message in due:
                outbox.note_delivered(tx, message)
        return [[event.pipeline for event in message.events] for message in due]

    assert sent_after(0, jobs[0]) == [[jobs[0].name]]
    assert sent_after(0, jobs[1]) == []
    assert sent_after(100, jobs[2]) == [[jobs[1].name, jobs[2].name]]
    assert sent_after(100, jobs[3]) == []
    assert sent_after(100) == [[jobs[3].name]]


def test_a_restored_copy_sends_nothing_of_its_originals(new_site):
    site = new_site(notify=["ops"], endpoints={"ops": {"url_env": "UNUSED"}})
    hold(site, [site.flow(steps=[{"name": "it", "type": "stop"}]).apply()], "a column is gone")
    TroubleChecks(site.db).check_for_trouble()
    assert len(notifying.recent(site.db)) == 1
    site.sql("UPDATE rowmill.home SET database_oid = 0")
    site.cli("list")
    TroubleChecks(site.db).check_for_trouble()
    with site.db.transaction() as tx:
        assert outbox.claim_due(tx, site.settings) == []
