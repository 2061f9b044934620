"""Pipelines and job steps that call a Python function, on a fleet whose folder holds the function's package."""

import shutil
from decimal import Decimal
from pathlib import Path

import psutil
import pytest
import yaml

from registry.errors import RowmillError
from registry.operations import dead_letters, preview, trying, verify
from tests.harness import Site
from tests.harness.waits import until

EXAMPLE = Path(__file__).parents[3] / "examples/python"
FUNCTIONS = """
import asyncio, os, time
from os import system as imported
from pathlib import Path

alias = imported

def note(name, body):
    with open(f"{name}.calls", "a") as file:
        file.write(f"{body}\\n")
    return Path(f"{name}.calls").read_text().splitlines().count(str(body))

def echo(body):
    return {"echo": body or "", "ignored": object()}

def counted(body, note_in):
    note(note_in, body)
    return {"echo": repr(body)}

def describe(**inputs):
    return {"echo": repr(inputs)}

def faulty(body, note_in):
    if body == "raise":
        return {"echo": {}["absent"]}
    if body == "flaky" and note(note_in, body) < 3:
        raise RuntimeError("the client gave up") from ConnectionResetError()
    if body == "crash":
        os.abort()
    if body == "exit":
        raise SystemExit(3)
    if body == "hang":
        time.sleep(600)
    if body == "grow":
        bytearray(2**30)
    return {"other": 1} if body == "invalid" else {"echo": body}

running = 0

async def together(body):
    global running
    running += 1
    try:
        await asyncio.sleep(600 if body == "hang" else 0.3)
        return {"echo": str(running)}
    finally:
        running -= 1

async def doubled(rows):
    for row in rows:
        yield {"id": row["id"], "twice": row["price"] * 2}

def words(body, shop):
    return {"echo": f"{shop}: {body}", "python_words": [{"word": word} for word in body.split()]}

def measured(body):
    return {"echo": body, "facts": {"length": len(body)}}

def timed(body):
    return {"echo": repr(time.time())}

def weekday(day):
    return {"weekday": day.strftime("%A")}
"""


@pytest.fixture(scope="module")
def fleet(servers, tmp_path_factory):
    settings = {"function_seconds": 2, "max_code_bytes": 500_000_000, "local_processes": 2}
    with Site(servers, tmp_path_factory.mktemp("python"), python_packages=["app", "scoring"], **settings) as site:
        (site.folder / "app").mkdir()
        (site.folder / "app/rows.py").write_text(FUNCTIONS)
        site.start()
        yield site
        assert [process.poll() for process in site.processes] == [None, None]
        assert site.crashes() == []


def calling(site, function, rows=0, *, inputs=("body",), notes=False, **fields):
    """Return a pipeline over `app.rows`, unless the function names a module. With `notes`, it passes `note_in`."""
    pipe = site.pipe(rows, **fields)
    bound = {name: {"column": name} for name in inputs} | ({"note_in": {"jsonata": f"'{pipe.name}'"}} if notes else {})
    function = function if ":" in function else f"app.rows:{function}"
    return pipe.edit(transform={"type": "python", "model": None, "prompt": None, "function": function, "inputs": bound})


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def calls(pipe):
    return (pipe.site.folder / f"{pipe.name}.calls").read_text().splitlines()


def test_a_function_follows_its_source_and_is_called_once_for_equal_inputs(fleet):
    pipe = calling(fleet, "counted", notes=True)
    pipe.insert(300, "'row ' || id % 100")
    assert len(calls(pipe.run())) == 100
    pipe.sql("UPDATE {source} SET note = 'no input'")
    pipe.sql("UPDATE {source} SET body = CASE id WHEN 1 THEN '' WHEN 3 THEN 'row 7' END WHERE id <= 3")
    pipe.sql("DELETE FROM {source} WHERE id > 4")
    assert pipe.wait().written == {1: "''", 2: "None", 3: "'row 7'", 4: "'row 4'"}
    assert sorted(calls(pipe)[100:]) == ["", "None"]
    assert verify.verify(fleet.db, "test", pipe.name).examples == []
    assert pipe.status.spend_today.calls == 102


@pytest.mark.system
def test_arguments_have_their_columns_types(fleet):
    columns = "id int PRIMARY KEY, n numeric, f float8, t timestamptz, d date[], j json, b bytea"
    pipe = calling(fleet, "describe", inputs="nftdjb", columns=columns)
    pipe.sql(
        "INSERT INTO {source} VALUES (1, 1.50, 2, '2025-01-31 12:00Z', '{2025-02-01}', E'{\"a\":\\n0.5}', 'hi'),"
        " (2, 0, 0, 'infinity', NULL, NULL, NULL)"
    )
    assert pipe.run().written[1] == (
        "{'n': Decimal('1.50'), 'f': 2.0, 't': datetime.datetime(2025, 1, 31, 12, 0, tzinfo=datetime.timezone.utc),"
        " 'd': [datetime.date(2025, 2, 1)], 'j': {'a': 0.5}, 'b': b'hi'}"
    )
    assert [(letter.key, "the input t" in letter.error) for letter in pipe.letters] == [(2, True)]


@pytest.mark.system
def test_each_kind_of_failure_costs_only_its_own_row(fleet):
    pipe = calling(fleet, "faulty", 100, notes=True).run()
    bodies = ["raise", "flaky", "crash", "exit", "hang", "grow", "invalid"]
    pipe.insert(700, f"CASE WHEN id % 100 = 0 THEN (ARRAY{bodies})[id / 100 - 1] ELSE 'row ' || id END")
    pipe.wait(120).assert_exact("body = 'flaky' OR body LIKE 'row%'")
    letters = {bodies[letter.key // 100 - 2]: letter for letter in pipe.letters}
    expected = {
        "raise": "KeyError: 'absent'",
        "crash": "ended by a signal",
        "exit": "SystemExit: 3",
        "hang": "time.sleep(600)",
        "grow": "max_code_bytes",
        "invalid": "echo is missing",
    }
    assert {body: text for body, text in expected.items() if text not in letters[body].error} == {}
    assert 'rows.py", line' in letters["raise"].error
    assert (letters["raise"].stage, letters["invalid"].stage) == ("call", "validate")
    assert "absent" not in fleet.log.read_text()


@pytest.mark.system
def test_an_asynchronous_function_runs_many_calls_at_once_within_its_limits(fleet):
    free = calling(fleet, "together", 200).run()
    assert max(map(int, free.written.values())) > 8
    limited = calling(fleet, "together", advanced={"max_concurrency": 3})
    limited.insert(12, "'other ' || id")
    limited.insert(1, "'hang'")
    assert max(map(int, limited.run().written.values())) <= 3
    assert ["did not return within 2 s" in letter.error for letter in limited.letters] == [True]


@pytest.mark.system
def test_a_rate_limit_counts_each_call_of_the_function(fleet):
    moments = sorted(map(float, calling(fleet, "timed", 60, advanced={"rate_rpm": 1200}).run().written.values()))
    # At 20 calls a second, with a second's worth at once, the calls cannot all start within less than 2 s.
    assert len(moments) == 60
    assert moments[-1] - moments[0] > 1


@pytest.mark.system
def test_a_function_reads_lookups_and_fills_a_child_table(fleet):
    fleet.sql("CREATE TABLE shops (id int PRIMARY KEY, name text); INSERT INTO shops VALUES (1, 'north')")
    columns = "id int PRIMARY KEY, body text, shop_id int REFERENCES shops"
    pipe = calling(fleet, "words", columns=columns, lookups={"shop": {"table": "shops"}})
    inputs = {"body": {"column": "body"}, "shop": {"column": "shop.name"}}
    outputs = [{"column": "echo"}, {"table": "python_words", "outputs": [{"column": "word"}]}]
    pipe.edit(transform={"inputs": inputs, "outputs": outputs})
    pipe.sql("INSERT INTO {source} VALUES (1, 'a b', 1), (2, 'c', NULL)")
    pipe.run().sql("UPDATE shops SET name = 'south'")
    assert pipe.wait().written == {1: "south: a b", 2: "None: c"}
    assert pipe.sql("SELECT id, position, word FROM python_words ORDER BY 3") == [(1, 1, "a"), (1, 2, "b"), (2, 1, "c")]


@pytest.mark.system
def test_a_result_is_checked_by_its_schema_and_written_back(fleet):
    pipe = calling(fleet, "measured", 10, columns="id int PRIMARY KEY, body text, facts jsonb", write_back=["facts"])
    schema = {"type": "object", "properties": {"length": {"type": "integer", "maximum": 5}}}
    pipe.edit(transform={"outputs": [{"column": "facts", "schema": schema}]}).run()
    assert pipe.sql("SELECT id, facts FROM {source} WHERE id > 8 ORDER BY 1") == [(9, {"length": 5}), (10, None)]
    assert "at length, 6 is greater than the maximum of 5" in pipe.letters[0].error


@pytest.mark.system
def test_no_row_is_lost_and_no_process_is_left_when_a_worker_or_its_subprocesses_are_killed(new_site):
    site = new_site(python_packages=["app"])
    (site.folder / "app.py").write_text("import time\ndef run(body):\n    time.sleep(0.002)\n    return {'echo': body}")
    worker, _ = site.start()
    pipe = calling(site, "app:run", 3000)
    pipe.apply()

    until(lambda: pipe.written)
    next(child for child in psutil.Process(worker.pid).children() if "-P" in child.cmdline()).kill()
    pipe.sql("UPDATE {source} SET body = 'edited ' || id WHERE id % 7 = 0")
    before = len(pipe.written)
    until(lambda: len(pipe.written) > before)
    children = psutil.Process(worker.pid).children()
    worker.kill()
    until(lambda: all(map(has_ended, children)))
    site.worker()
    pipe.wait().assert_exact()
    assert pipe.letters == []


@pytest.mark.system
def test_a_budget_counts_each_call_of_the_function(fleet):
    pipe = calling(fleet, "counted", 500, notes=True, budget={"calls": 200, "backfill_share": 1})
    pipe.apply()
    with pytest.raises(RowmillError, match="budget"):
        pipe.wait()
    assert len(calls(pipe)) == 200


@pytest.mark.system
def test_changed_code_is_used_without_a_restart_and_a_new_version_makes_rows_stale(fleet):
    def deploy(code):
        (fleet.folder / "app/edited.py").write_text(code)

    deploy("import absent_library\ndef run(body): ...")
    pipe = calling(fleet, "app.edited:run", 3)
    pipe.apply()
    with pytest.raises(RowmillError, match="No module named 'absent_library'"):
        pipe.wait()
    deploy("def run(body):\n    return {'echo': f'old {1 / (int(body[-1]) - 3)}'}")
    until(pipe.is_at_rest)
    assert [letter.key for letter in pipe.wait().letters] == [3]

    deploy("def run(body):\n    return {'echo': 'new'}")
    until(lambda: trying.try_rows(fleet.db, "test", pipe.name).changed == 2)
    fleet.cli("dlq", "requeue", pipe.name, "--all")
    assert pipe.wait().written == {1: "old -0.5", 2: "old -1.0", 3: "new"}

    pipe.edit(transform={"version": 2}).apply()
    assert pipe.wait().written[1] == "old -0.5"
    assert pipe.estimate(stale=True).calls == 3
    pipe.backfill(stale=True)
    assert set(pipe.wait().written.values()) == {"new"}


@pytest.mark.system
def test_the_breaker_stops_a_function_that_fails_for_every_row(fleet):
    pipe = calling(fleet, "faulty", notes=True)
    pipe.edit(transform={"outputs": [{"column": "echo", "type": "integer"}]}).insert(50_000)
    pipe.apply()
    with pytest.raises(RowmillError, match="of recent rows failed"):
        pipe.wait()
    assert 0 < len(dead_letters.page(fleet.db, pipe.name, dead_letters.DeadLetterFilter(), limit=10_000)) < 5000
    fleet.cli("disable", pipe.name)


@pytest.mark.system
def test_a_worker_refuses_a_function_from_an_unlisted_package(fleet):
    pipe = calling(fleet, "alias", 1)
    pipe.apply()
    with pytest.raises(RowmillError, match="alias comes from posix"):
        pipe.wait()
    fleet.cli("disable", pipe.name)


@pytest.mark.system
def test_the_example_works_through_the_command_line(fleet):
    shutil.copytree(EXAMPLE / "scoring", fleet.folder / "scoring")
    fleet.sql((EXAMPLE / "schema.sql").read_text())
    declaration, path = (EXAMPLE / "lead_scores.yaml").read_text(), fleet.folder / "leads.yaml"
    path.write_text(declaration.replace(":score", ":scores"))
    (line,) = fleet.cli("apply", path.name, code=1).stderr.splitlines()
    assert "leads.yaml:8" in line
    assert "has no function scores" in line

    path.write_text(declaration)
    fleet.cli("apply", path)
    shown = preview.preview(fleet.db, "lead_scores").rows
    assert {"id": 2, "email": "someone@gmail.com", "seats": 1, "budget": None} in shown
    assert fleet.json("estimate", "lead_scores")["calls"] == 4
    tried = {row["key"]: row for row in fleet.json("try", "lead_scores")["rows"]}
    assert (tried[1]["inputs"]["seats"], tried[1]["tried"]["tier"]) == (120, "hot")
    assert "runs on the workers" in fleet.cli("enable", "lead_scores", "--batch", code=1).stderr
    fleet.cli("enable", "lead_scores")
    fleet.cli("wait", "lead_scores")
    assert fleet.sql("SELECT score, tier FROM lead_scores ORDER BY id") == [(100, "hot"), (1, "cold"), (30, "warm")]
    (letter,) = fleet.json("dlq", "list", "lead_scores")
    assert "raise ValueError" in fleet.cli("dlq", "show", "lead_scores", letter["id"]).stdout

    explained = fleet.json("explain", "lead_scores", 1)
    assert (explained["request"]["seats"], explained["answer"]["tier"]) == (120, "hot")

    edited = yaml.safe_load(declaration)
    edited["transform"]["version"] = 2
    path.write_text(yaml.safe_dump(edited))
    assert "stale" in fleet.cli("diff", path).stdout


@pytest.mark.system
def test_a_job_step_calls_a_function_once_or_for_each_row(fleet):
    steps = [
        {"name": "items", "type": "read", "table": "@items"},
        {"name": "days", "type": "python", "function": "app.rows:weekday", "input": "items"},
        {"name": "sums", "type": "python", "function": "app.rows:doubled", "inputs": {"rows": "items"}},
        {"name": "keep_days", "type": "upsert", "input": "days", "table": "@days", "key": "id"},
        {"name": "keep_sums", "type": "upsert", "input": "sums", "table": "@sums", "key": "id"},
    ]
    tables = "CREATE TABLE @items AS SELECT 1 AS id, 1.25 AS price, date '2025-01-31' AS day"
    job = fleet.flow(tables, steps=steps).apply()
    job.run()
    assert job.sql("SELECT weekday, twice FROM @days JOIN @sums USING (id)") == [("Friday", Decimal("2.50"))]
    with pytest.raises(RowmillError, match="python_packages does not list"):
        fleet.flow(steps=[{"name": "it", "type": "python", "function": "os:getcwd"}]).apply()
