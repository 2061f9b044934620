"""The step `export_fine_tune` writes each example once, and never pairs a request with another request's answer."""

import json
from zipfile import ZipFile

import pytest

from registry.errors import RowmillError
from registry.operations import correcting
from tests.harness import step, until

EXPORT = {"name": "it", "type": "export_fine_tune", "base_model": "org/model", "path": "@bundle"}
PAIRS = """
CREATE TABLE @pairs AS SELECT 'question ' || n AS q, 'answer ' || n AS a FROM generate_series(1, 200) n;
INSERT INTO @pairs VALUES (NULL, 'a'), ('q', ''), (E'{{ run.id }} "\\n', '</script>')
"""


def conversations(folder, *partitions):
    lines = [line for name in partitions for line in (folder / f"{name}.jsonl").read_text().splitlines()]
    return [tuple(message["content"] for message in json.loads(line)["messages"]) for line in lines]


def of_rows(fleet, tables=PAIRS, **members):
    export = EXPORT | {"input": "pairs", "prompt": "q", "completion": "a"} | members
    return fleet.flow(tables, steps=[{"name": "pairs", "type": "read", "table": "@pairs"}, export]).apply()


def test_rows_become_conversations_and_new_rows_move_no_old_one(fleet, outside):
    job = of_rows(fleet, system="Be brief.", overwrite=True, rank=4)
    folder, figures = outside.folder / job.fill("@bundle"), step(job.run(), "it").figures
    train, held_out = conversations(folder, "train"), conversations(folder, "validation")
    assert (figures["train"], figures["validation"], figures["left_out"]) == (len(train), len(held_out), 2)
    assert len(train) + len(held_out) == 201 and 8 <= len(held_out) <= 35
    assert ("Be brief.", '{{ run.id }} "\n', "</script>") in train + held_out
    assert figures["size"] == sum(file.stat().st_size for file in folder.iterdir())
    assert json.loads((folder / "config.json").read_text())["rank"] == 4
    compile((folder / "train.py").read_text(), "train.py", "exec")

    job.sql("INSERT INTO @pairs SELECT 'new ' || n, 'a' FROM generate_series(1, 50) n")
    job.run()
    assert [each for each in conversations(folder, "validation") if "new" not in each[1]] == held_out


@pytest.mark.system
def test_an_archive_keeps_the_partitions_of_a_split_and_replaces_no_other(fleet, outside):
    tables = """CREATE TABLE @pairs (q text, a text, split text);
        INSERT INTO @pairs VALUES ('1', 'a', 'train'), ('2', 'b', 'validation'), ('3', 'c', 'test')"""
    job = of_rows(fleet, tables, path="@bundle.zip")
    job.run()
    with ZipFile(outside.folder / job.fill("@bundle.zip")) as archive:
        asked = [json.loads(archive.read(f"{name}.jsonl"))["messages"][0] for name in ("train", "validation", "test")]
    assert [message["content"] for message in asked] == ["1", "2", "3"]
    job.run()
    job.sql("UPDATE @pairs SET a = 'z'")
    assert "exists already" in job.run("failed").message
    job.sql("DELETE FROM @pairs WHERE split = 'train'")
    assert "no example to train on" in job.run("failed").message


def test_an_enrichment_gives_its_answers_with_their_corrections(fleet, outside):
    pipe = fleet.pipe(5, transform={"prompt": "Say {{body}}"})
    pipe.sql("INSERT INTO {source} (id, body) VALUES (6, 'row 1')")
    pipe.run()
    correcting.correct(pipe.db, "ann", pipe.name, 6, {"echo": "one"})
    pipe.sql("UPDATE {target} SET echo = 'two' WHERE id = 2; UPDATE {target} SET echo = 'three' WHERE id = 3")
    pipe.sql("UPDATE {source} SET body = 'changed' WHERE id = 3; DELETE FROM {source} WHERE id = 4")
    calls = pipe.wait().calls
    job = fleet.flow(steps=[EXPORT | {"pipeline": pipe.name, "validation": 0, "overwrite": True}]).apply()
    folder, figures = outside.folder / job.fill("@bundle"), step(job.run(), "it").figures

    def answers():
        return {request: json.loads(answer)["echo"] for request, answer in conversations(folder, "train")}

    assert answers() == {"Say row 1": "one", "Say row 2": "two", "Say row 5": "Say row 5"}
    assert (figures["corrected"], figures["left_out"], pipe.calls) == (2, 2, calls)

    pipe.edit(transform={"prompt": "Repeat {{body}}"}).apply()
    job.run()
    assert answers() == {"Repeat row 1": "one", "Repeat row 2": "two"}


@pytest.mark.system
def test_a_group_is_one_example(fleet, outside):
    pipe = fleet.pipe(
        2,
        columns="id bigint PRIMARY KEY, body text, chat int DEFAULT 7, created_at timestamptz DEFAULT now()",
        trigger={"kind": "group", "group_by": "chat", "ready_when": {"idle": "0.05s"}},
        transform={"prompt": "{{members}}", "inputs": {"body": {"column": "body"}}},
    ).run()
    until(pipe.is_at_rest)
    job = fleet.flow(steps=[EXPORT | {"pipeline": pipe.name, "validation": 0}]).apply()
    job.run()
    ((request, answer),) = conversations(outside.folder / job.fill("@bundle"), "train")
    assert json.loads(answer) == {"echo": request} and "row 2" in request


def test_what_cannot_be_exported_is_refused_when_applied(fleet):
    in_sql = {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "n", "expression": "id"}]}
    pipe = fleet.pipe(transform=in_sql)
    pipe.apply(enable=False)
    for members, message in [
        ({}, "needs either input"),
        ({"pipeline": pipe.name}, "asks no chat model"),
        ({"pipeline": pipe.name, "prompt": "q"}, "have no meaning"),
        ({"pipeline": pipe.name, "path": "../out"}, "not inside export_folder"),
    ]:
        with pytest.raises(RowmillError, match=message):
            fleet.flow(steps=[EXPORT | members]).apply()
