"""The API and its client."""

import ast
import json
import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from rowmill import ApiError
from rowmill.api import client_source
from rowmill.gateway.routes import PREFIX
from tests.harness import until

ROOT = Path(__file__).parents[3]


def test_the_client_is_as_make_client_writes_it():
    for name, source in client_source.sources().items():
        assert ast.dump(ast.parse((ROOT / "rowmill/client" / name).read_text())) == ast.dump(ast.parse(source))


def test_a_save_is_refused_when_its_etag_is_no_longer_the_working_one(fleet, http):
    caller, pipe = http(), fleet.pipe()
    address = f"{PREFIX}/pipelines/{pipe.name}"
    assert [caller.post(f"{PREFIX}/pipelines", json=pipe.declaration).status_code for _ in range(2)] == [201, 409]
    tag = caller.get(address).headers["etag"]
    first = caller.put(address, json=pipe.edit(filter="id > 1").declaration, headers={"if-match": tag})
    assert (first.status_code, first.headers["etag"]) == (200, '"2"')
    for late in (
        caller.put(address, json=pipe.declaration, headers={"if-match": tag}),
        caller.patch(address, json={"filter": None}, headers={"if-match": tag}),
    ):
        assert (late.status_code, late.json()["error"]["code"]) == (412, "outdated")
    assert caller.patch(address, json={"filter": None, "transform": {"prompt": "{{note}}"}}).json()["generation"] == 3
    assert caller.get(address).json() == pipe.edit(filter=None, transform={"prompt": "{{note}}"}).declaration | {
        "generation": 3
    }


def test_problems_come_with_their_places(fleet, client):
    pipe = fleet.pipe(filter="nothing > 1")
    with pytest.raises(ApiError) as refusal:
        client.apply([pipe.declaration])
    assert (refusal.value.status, refusal.value.code) == (422, "invalid")
    assert [(each["pipeline"], each["at"]) for each in refusal.value.problems] == [(pipe.name, ["filter"])]
    with pytest.raises(ApiError, match="did you mean 'filter'"):
        client.create(pipe.declaration | {"filtr": "true"})


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b" " * 5_000_000, 413),
        (b"[" * 1_000_000, 413),
        (b'{"a":' * 40 + b"1" + b"}" * 40, 413),
        (b"{", 422),
        (b'{"name": "\\u0000"}', 422),
        (b'{"name": "\\ud800"}', 422),
        (b"\xff", 422),
        (b"[]", 422),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_body_that_is_too_large_too_deep_or_no_json_is_refused(http, body, status):
    response = http().post(f"{PREFIX}/pipelines", content=body)
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_a_body_of_no_stated_length_is_cut_off_too(http):
    assert http().post(f"{PREFIX}/apply", content=(b" " * 1_000_000 for _ in range(5))).status_code == 413


def test_lists_come_in_pages_that_miss_and_repeat_nothing(fleet, http, client):
    pipe, caller = fleet.pipe(24), http()
    pipe.behave({"contains": "row 2", "fault": "refusal"})
    pipe.run()
    for what, member, expected in ("dead-letters", "key", [2, *range(20, 25)]), ("rows", "key", None):
        address, found = f"{PREFIX}/pipelines/{pipe.name}/{what}?limit=4", []
        while address:
            response = caller.get(address)
            found += [each[member] for each in response.json()]
            address = response.links.get("next", {}).get("url")
        assert (
            sorted(found) == expected
            if expected
            else [int(key["id"]) for key in found] == sorted(pipe.written, reverse=True)
        )
    assert len(list(client.every(client.dead_letters, pipe.name))) == 6


def test_a_pipelines_life_through_the_client(priced, client):
    pipe = priced(10)
    pipe.behave({"contains": "row 3", "fault": "refusal"})
    client.create(pipe.declaration)
    assert client.preview(pipe.name).rows[0]["body"] == "row 10"
    assert client.estimate(pipe.name).calls == 10
    client.enable(pipe.name, max_usd=1)
    assert client.wait(pipe.name, 60).dead_letters == 1
    pipe.behave()
    assert client.requeue(pipe.name, search="refus").requeued == 1
    client.wait(pipe.name, 60)
    (row,) = client.rows(pipe.name, limit=1)
    assert (row.key, row.source, row.target, row.is_stale) == (
        {"id": "10"},
        {"body": "row 10"},
        {"echo": "row 10"},
        False,
    )
    run = client.start_backfill(pipe.name, first_day=date(2020, 1, 1), last_day=date(2020, 1, 2))
    assert client.backfills(pipe.name)[0].id == run.id
    assert until(lambda: sum(point.rows_per_second for point in client.trends(name=pipe.name, minutes=5)) > 1.9)
    assert sum(point.usd for point in client.trends(name=pipe.name)) == pytest.approx(pipe.bill(), rel=0.01)
    client.disable(pipe.name)
    with pytest.raises(ApiError, match="is disabled"):
        client.wait(pipe.name)


@pytest.mark.system
def test_the_command_line_needs_no_database_login(fleet):
    pipe = fleet.pipe(3, filter="nothing")
    env = {
        "ROWMILL_URL": fleet.address,
        "ROWMILL_TOKEN": fleet.token(),
        "ROWMILL_DATABASE_URL": "",
        "ROWMILL_REDIS_URL": "",
    }
    file = fleet.folder / f"{pipe.name}.json"
    file.write_text(json.dumps(pipe.declaration, indent=1))
    assert re.search(rf"{file.name}:\d+: filter", fleet.cli("apply", file, env=env, code=1).stderr)
    file.write_text(json.dumps(pipe.edit(filter=None).declaration))
    assert "adds 3 rows" in fleet.cli("apply", file, "--enable", env=env).stdout
    assert fleet.json("wait", pipe.name, env=env)["progress"]["rows_written"] == 3
    assert (
        fleet.json("backfill", "start", pipe.name, "--from", "yesterday", "--to", "today", "--wait", env=env)["state"]
        == "done"
    )
    assert (
        "needs the role operator"
        in fleet.cli("status", env=env | {"ROWMILL_TOKEN": fleet.token("viewer")}, code=1).stderr
    )


@pytest.mark.system
def test_the_example_scripts_run(fleet, priced):
    def script(name, *arguments):
        env = fleet.env | {"ROWMILL_URL": fleet.address, "ROWMILL_TOKEN": fleet.token()}
        command = [sys.executable, ROOT / "examples/scripts" / name, *arguments]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    pipe = priced(4)
    pipe.behave({"contains": "row 1", "fault": "refusal"}, {"contains": "row 2", "fault": "length"})
    pipe.run().behave()
    assert "1 requeued; 1 dead letters are left" in script("requeue_by_error.py", pipe.name, "refus")
    pipe.edit(transform={"prompt": "{{body}}!"}).apply()
    assert "3 rows" in script("backfill_and_wait.py", pipe.name, "--max-usd", "1")
    assert pipe.name in script("report_spend.py")
