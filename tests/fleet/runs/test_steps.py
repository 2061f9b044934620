"""What each kind of step does."""

import hmac
import json
from base64 import b64decode, b64encode
from datetime import date
from decimal import Decimal
from hashlib import sha256
from ipaddress import ip_address

import pytest

from registry.connectors.downloads import is_permitted
from registry.errors import RowmillError
from registry.kinds.job.steps.check import holds
from registry.operations import dashboards, running
from tests.harness import states, step, until
from tests.harness.outside import RECIPIENT, SECRET

ITEMS = """
CREATE TABLE @items (id int, name text, price numeric);
INSERT INTO @items VALUES (1, 'pen', 1.50), (2, '=ink', 20), (3, NULL, 300)
"""
READ = {"name": "items", "type": "read", "table": "@items"}


@pytest.fixture
def after_reading(fleet):
    """A job whose step `it` takes the rows of a table."""

    def make(type_, *later, **members):
        return fleet.flow(
            ITEMS, steps=[READ, {"name": "it", "type": type_, "input": "items"} | members, *later]
        ).apply()

    return make


@pytest.mark.parametrize(
    ("found", "comparison", "value", "expected"),
    [
        ("10.0", "is", "10", True),
        ("ok", "is", "OK", False),
        (None, "is_not", "1", True),
        ("10", "more_than", "9", True),
        ("2025-01-02", "at_least", "2025-01-02", True),
        ("-1", "less_than", "0", True),
        (None, "at_most", "0", False),
        ("", "empty", "", True),
        ("0", "not_empty", "", True),
    ],
)
def test_the_comparisons(found, comparison, value, expected):
    assert holds(found, comparison, value) is expected


def test_a_check_answers_for_later_steps(after_reading):
    later = [
        {"name": f"on_{each}", "type": "wait", "duration": "1s", "depends_on": {"it": each}} for each in ("yes", "no")
    ]
    run = after_reading("check", *later, sql="SELECT max(price) FROM data", comparison="more_than", value=100).run()
    assert (step(run, "it").figures["found"], states(run)["on_yes"], states(run)["on_no"]) == (
        "300",
        "succeeded",
        "skipped",
    )


@pytest.mark.parametrize(("on_failure", "expect"), [("fail", "failed"), ("warn", "with_warnings")])
def test_validate_names_each_broken_rule(after_reading, on_failure, expect):
    keep = {"name": "keep", "type": "upsert", "input": "it", "table": "@kept", "key": "id"}
    rules = {"not_null": ["name"], "unique": ["id"], "ranges": {"price": {"max": 100}}, "rules": ["name LIKE 'p%'"]}
    job = after_reading("validate", keep, on_failure=on_failure, min_rows=5, **rules)
    run = job.run(expect)
    assert run.message == (
        "it: name is null in 1 row; price is above 100 in 1 row; name LIKE 'p%' is false in 1 row;"
        " it has 3 rows, and min_rows is 5"
    )
    assert states(run)["keep"] == ("skipped" if expect == "failed" else "succeeded")
    job.sql("INSERT INTO @items VALUES (1, 'pad', 1)")
    assert "id repeats in 1 row" in step(job.run("failed"), "it").message


def test_new_rows_are_those_since_the_last_successful_run(after_reading):
    share = {"name": "share", "type": "query", "input": "it", "sql": "SELECT id, 1 / price AS share FROM data"}
    job = after_reading("new_rows", share, key="id")
    assert step(job.run(), "share").figures["rows"] == 3
    assert step(job.run(), "share").message == "it gave no rows"
    job.sql("INSERT INTO @items VALUES (0, 'late', 0); DELETE FROM @items WHERE id = 1")
    job.run("failed")
    job.sql("UPDATE @items SET price = 1")
    assert step(job.run(), "share").figures["rows"] == 1
    assert step(job.run(full_refresh=True), "share").figures["rows"] == 3
    until(
        lambda: job.value("SELECT count(*) FROM rowmill.datasets WHERE run_id = ANY(%s)", [r.id for r in job.runs]) == 2
    )


def test_only_a_deterministic_query_reuses_its_result(after_reading):
    others = {"clock": "SELECT now() FROM data", "dice": "SELECT random() FROM data", "live": "SELECT * FROM @items"}
    later = [{"name": name, "type": "query", "input": "items", "sql": sql} for name, sql in others.items()]
    job = after_reading("query", *later, sql="SELECT round(sum(price)) AS total FROM data")

    def reused():
        return [each.name for each in job.run().steps if each.figures.get("reused")]

    assert (reused(), reused(), reused()) == ([], ["it"], ["it"])
    job.sql("UPDATE @items SET price = 1 WHERE id = 1")
    assert reused() == []


def test_sql_changes_rows_all_or_none_and_only_where_it_may(fleet):
    keep = {"name": "keep", "type": "upsert", "input": "items", "table": "@kept", "key": "id"}
    change = "DELETE FROM @kept WHERE name IS NULL; UPDATE @items SET price = price * {{ vars.factor }}::int"
    job = fleet.flow(
        ITEMS, vars={"factor": "2"}, steps=[READ, keep, {"name": "it", "type": "sql", "sql": change}]
    ).apply()
    message = job.run("failed").message
    assert "statement 2: permission denied" in message
    assert len(job.rows("@kept")) == 3
    job.sql(f"GRANT UPDATE ON @items TO {message.rpartition(' ')[2]}")
    assert step(job.run(), "it").figures["rows_written"] == 4
    assert (len(job.rows("@kept")), job.value("SELECT max(price) FROM @items")) == (2, 600)


def test_a_dashboard_keeps_its_answers(after_reading):
    panels = [{"title": "Prices", "chart": "bar", "sql": "SELECT name, price FROM data ORDER BY id"}]
    job = after_reading("dashboard", dashboard="@board", panels=panels)
    job.run()
    job.sql("ALTER TABLE @items DROP price")
    assert 'column "price" does not exist' in job.run("failed").message
    (panel,) = dashboards.show(job.db, job.fill("@board")).panels
    assert panel.rows == [["pen", "1.50"], ["=ink", "20"], [None, "300"]]


def test_an_email_has_its_placeholders_and_an_attachment(after_reading, outside):
    subject = "{{job.name}} {{ run.status }}: {{ step.items.rows_read }} rows{{ run.note }}"
    job = after_reading(
        "email", to=RECIPIENT, subject=subject.removesuffix("{{ run.note }}"), attach="SELECT * FROM data"
    )
    job.declaration["steps"][1]["subject"] = subject
    run = job.edit(parameters={"note": None}).apply().run(note="\r\nBcc: other@example.org")
    (mail,) = outside.mails_about(job)
    assert (mail["Subject"], mail["Bcc"]) == (f"{job.name} succeeded: 3 rows Bcc: other@example.org", None)
    assert f"/runs/{run.id}" in mail.get_body().get_content()
    assert next(mail.iter_attachments()).get_content().split() == [
        "id,name,price",
        "1,pen,1.50",
        "2,'=ink,20",
        "3,,300",
    ]
    with pytest.raises(RowmillError, match="not among the recipients"):
        after_reading("email", to="other@example.org")


def test_a_webhook_is_signed_and_retried_under_one_key(fleet, outside):
    hook = {"name": "page", "type": "webhook", "endpoint": "pager"}
    job = fleet.flow(ITEMS, steps=[READ, hook]).apply()
    assert states(job.run())["page"] == "skipped"
    job.sql("DROP TABLE @items")
    outside.mishaps["/pager"] += [503, 429]
    assert states(job.run("failed"))["page"] == "succeeded"

    *failed, (_, headers, body) = outside.hooks_about(job)
    assert [each.headers["idempotency-key"] for each in failed] == [headers["idempotency-key"]] * 2
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"] == f"v1,{b64encode(hmac.digest(b64decode(SECRET[6:]), signed, 'sha256')).decode()}"
    )
    assert (json.loads(body)["status"], json.loads(body)["steps"]) == ("failed", {"items": "failed"})


def test_a_file_is_saved_inside_the_folder_and_never_over_another(after_reading, outside, tmp_path):
    job = after_reading("save", path="@out/items.csv")
    path = outside.folder / job.fill("@out/items.csv")
    assert step(job.run(), "it").figures["size"] == len(before := path.read_bytes())
    job.sql("DELETE FROM @items WHERE id = 1")
    assert ("exists already" in job.run("failed").message, path.read_bytes()) == (True, before)

    job.declaration["steps"][1] |= {"overwrite": True, "path": "{{ run.folder }}/items.csv"}
    job.edit(parameters={"folder": "@out"}).apply().run()
    assert b"pen" not in path.read_bytes()
    (path.parent / "link").symlink_to(tmp_path)
    for folder in "..", str(tmp_path), job.fill("@out/link"):
        assert "not inside export_folder" in job.run("failed", folder=folder).message


@pytest.mark.parametrize(("mode", "count"), [("merge", 4), ("overwrite", 3), ("append", 7)])
def test_rows_are_written_to_a_connection_that_allows_it(after_reading, outside, mode, count):
    job = after_reading("write", connection="depot", table="@copy", mode=mode, key=["id"] if mode == "merge" else [])
    key = "PRIMARY KEY" if mode == "merge" else ""
    outside.sql(job.fill(f"CREATE TABLE @copy (id int {key}, name text, price numeric); INSERT INTO @copy VALUES (9)"))
    job.run(), job.run()
    found = outside.sql(job.fill("SELECT * FROM @copy ORDER BY id"))
    assert (len(found), found[0]) == (count, (1, "pen", Decimal("1.50")))
    with pytest.raises(RowmillError, match="read-only"):
        after_reading("write", connection="shop", table="t", key="id")


def test_a_fetch_follows_redirects_only_to_addresses_that_are_allowed(fleet, outside):
    url = outside.publish("/ids.csv", "id\n1\n")
    fetch = {"name": "it", "type": "fetch", "url": f"{outside.url}/moved.csv"}
    job = fleet.flow(steps=[fetch]).apply()
    outside.pages["/moved.csv"], outside.mishaps["/ids.csv"] = (302, {"location": url}), [503]
    assert step(job.run(), "it").figures["rows"] == 1

    with outside.also_at("127.0.0.2") as elsewhere:
        outside.pages["/moved.csv"], outside.requests[:] = (302, {"location": f"{elsewhere}/ids.csv"}), []
        assert "127.0.0.2, a private or link-local address" in job.run("failed").message
    assert [request.path for request in outside.requests] == ["/moved.csv"]


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "fe80::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ],
)
def test_no_private_address_is_permitted_by_default(address):
    assert not is_permitted(ip_address(address), [])
    assert is_permitted(ip_address("8.8.8.8"), [])


CODE = {
    "good": (
        "def main(items):\n    print('hello')\n    return ({'id': r['id'], 'gross': r['price'] * 2} for r in items)"
    ),
    "nosy": "import os\ndef main(items):\n    raise ValueError([n for n in os.environ if 'ROWMILL' in n])",
    "greedy": "def main(items):\n    return [{'n': len(bytearray(500_000_000))}]",
    "endless": "import time\ndef main(items):\n    time.sleep(100)",
}


@pytest.mark.system
def test_python_runs_only_if_trusted_within_limits_and_never_twice(new_site):
    site = new_site(
        trusted_code=[sha256(code.encode()).hexdigest() for code in CODE.values()], max_code_bytes=200_000_000
    )
    worker, _ = site.start()

    def job_of(code):
        python = {"name": "it", "type": "python", "code": code, "inputs": {"items": "items"}}
        keep = {"name": "keep", "type": "upsert", "input": "it", "table": "@gross", "key": "id"}
        return site.flow(ITEMS, steps=[READ, python, keep]).apply()

    with pytest.raises(RowmillError, match="not trusted"):
        job_of(CODE["good"] + " ")
    assert step((job := job_of(CODE["good"])).run(), "it").log[0].endswith("hello")
    assert job.rows("@gross")[0] == (1, Decimal("3.00"))
    assert job_of(CODE["nosy"]).run("failed").message.endswith("ValueError: []")
    assert job_of(CODE["greedy"]).run("failed").message.endswith("MemoryError")

    job = job_of(CODE["endless"])

    def begun():
        run_id = job.start()
        until(lambda: site.value("SELECT count(*) FROM rowmill.steps WHERE run_id = %s AND note ? 'began'", run_id))
        return run_id

    job.ended(running.cancel(site.db, "test", begun()).id, "cancelled")
    run_id = begun()
    worker.kill()
    site.sql("UPDATE rowmill.leases SET expires_at = now() - interval '1 hour'")
    site.worker()
    assert "never run a second time" in job.ended(run_id, "failed").message


def test_a_feed_builds_up_a_table_whatever_types_each_file_suggests(fleet, outside):
    fetch = {"name": "file", "type": "fetch", "url": f"{outside.url}/@feed.csv"}
    job = fleet.flow(
        steps=[fetch, {"name": "keep", "type": "upsert", "input": "file", "table": "@feed", "key": "id"}]
    ).apply()
    for row in "1,5,01234,2025-01-31", "2,5.5,99999,":
        outside.publish(job.fill("/@feed.csv"), f"id,price,zip,day\n{row}\n")
        job.run()
    job.run(full_refresh=True)
    assert job.rows("@feed") == [(1, 5, "01234", date(2025, 1, 31)), (2, Decimal("5.5"), "99999", None)]


def test_a_change_to_either_of_two_joined_files_gets_through(fleet, outside):
    steps = [{"name": name, "type": "fetch", "url": f"{outside.url}/@{name}.csv"} for name in "ab"]
    steps += [
        {"name": "sound", "type": "validate", "input": "b"},
        {"name": "both", "type": "query", "inputs": {"a": "a", "b": "sound"}, "sql": "SELECT * FROM a NATURAL JOIN b;"},
        {"name": "keep", "type": "upsert", "input": "both", "table": "@both", "key": "id"},
    ]
    job = fleet.flow(steps=steps).apply()
    for a, b in (10, 20), (11, 20), (11, 21):
        outside.publish(job.fill("/@a.csv"), f"id,a\n1,{a}\n"), outside.publish(job.fill("/@b.csv"), f"id,b\n1,{b}\n")
        job.run()
        assert job.rows("@both") == [(1, a, b)]


@pytest.mark.system
def test_a_job_that_passes_a_limit_still_raises_its_alarm(fleet, outside):
    steps = [
        {"name": "none", "type": "query", "sql": "SELECT 1 WHERE false"},
        {"name": "halt", "type": "stop", "input": "none"},
        {"name": "slow", "type": "query", "sql": "SELECT pg_sleep(100)::text"},
        {"name": "tidy", "type": "query", "sql": "SELECT 1", "when": "always"},
        {"name": "page", "type": "webhook", "endpoint": "pager"},
    ]
    run = (job := fleet.flow(limits={"seconds": 3}, steps=steps)).apply().run("failed")
    assert (run.message, len(outside.hooks_about(job))) == ("slow: it passed its limit of 3 seconds", 1)
    assert [name for name, state in states(run).items() if state == "skipped"] == ["halt", "tidy"]
