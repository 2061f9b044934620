"""Keys that the source's index holds and the queue's index does not."""

import pytest

from registry.operations import dead_letters, verify
from tests.harness import until


def noise(length, seed=0):
    """SQL for a text that does not compress."""
    return f"(SELECT left(string_agg(md5((n + {seed} * 1000)::text), ''), {length}) FROM generate_series(1, 400) n)"


KEYS = {
    "text": ("id text", "id", [noise(2690), noise(2690, 1), "'short'"]),
    "compressible": ("id text", "id", ["repeat('ab', 40000)", "repeat('ab', 40001)", "'short'"]),
    "bytea": ("id bytea", "id", [f"decode({noise(5000)}, 'hex')", f"decode({noise(5000, 1)}, 'hex')", "'short'"]),
    "two columns": ("n int DEFAULT 1, id text", "n, id", [noise(2685), noise(2685, 1), "'short'"]),
    "like a shortened key": (
        "id text",
        "id",
        [noise(2690), f"left({noise(2690)}, 60) || ' ' || md5({noise(2690)}) || ' [too long]'", "'short'"],
    ),
}
SQL_TRANSFORM = {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "echo", "expression": "body"}]}


def insert(pipe, key, body):
    pipe.sql(f"INSERT INTO {{source}} (id, body) SELECT {key}, '{body}'")


def follow_every_kind_of_write(pipe, keys):
    insert(pipe, keys[0], "loaded")
    pipe.run().assert_exact()
    insert(pipe, keys[1], "inserted")
    insert(pipe, keys[2], "neighbour")
    pipe.wait().assert_exact()
    pipe.sql("UPDATE {source} SET body = 'edited' WHERE body = 'inserted'; DELETE FROM {source} WHERE body = 'loaded'")
    assert sorted(pipe.wait().written.values()) == ["edited", "neighbour"]
    assert verify.verify(pipe.db, "test", pipe.name).differences == 0
    assert pipe.letters == []


@pytest.mark.parametrize("columns, primary_key, keys", KEYS.values(), ids=KEYS)
def test_a_row_with_a_long_key_is_written_updated_and_removed(fleet, columns, primary_key, keys):
    pipe = fleet.pipe(columns=f"{columns}, body text, PRIMARY KEY ({primary_key})")
    follow_every_kind_of_write(pipe, keys)
    assert pipe.calls == 4


@pytest.mark.parametrize(
    "members", [{"transform": SQL_TRANSFORM}, {"capture": {"cursor": "at"}}], ids=["sql", "cursor"]
)
def test_long_keys_work_with_sql_and_with_a_cursor(fleet, members):
    pipe = fleet.pipe(columns="id text PRIMARY KEY, body text, at timestamptz DEFAULT now()", **members)
    follow_every_kind_of_write(pipe, KEYS["text"][2])


def test_a_failed_row_with_a_long_key_is_listed_and_requeued(fleet):
    pipe = fleet.pipe(columns="n int DEFAULT 1, id text, body text, PRIMARY KEY (n, id)")
    pipe.behave({"fault": "refusal"})
    insert(pipe, noise(2685), "refused")
    (letter,) = pipe.run().letters
    assert letter.key.startswith('["1", "c4ca')
    pipe.behave()
    dead_letters.requeue(pipe.db, "test", pipe.name, dead_letters.DeadLetterFilter(all=True))
    pipe.wait().assert_exact()


def test_a_group_with_a_key_that_is_too_long_costs_no_call_and_its_letter_goes_with_it(fleet):
    pipe = fleet.pipe(
        columns="id serial PRIMARY KEY, chat bytea, body text",
        trigger={"kind": "group", "group_by": "chat", "ready_when": {"signal": "true"}},
        transform={"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}},
    ).run()
    pipe.sql(f"INSERT INTO {{source}} (chat, body) VALUES (decode({noise(9000)}, 'hex'), 'long'), ('short', 'fine')")
    assert [letter.error for letter in pipe.wait().letters] == ["its key is longer than 2,688 bytes"]
    assert pipe.calls == 1
    pipe.sql("DELETE FROM {source} WHERE body = 'long'")
    until(lambda: not pipe.letters)
