"""After any seeded series of changes, faults and edits, the target equals a recomputation and has no orphan."""

import random

import pytest

from registry.operations import verify
from tests.harness.embeddings import document


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.system) for seed in (2, 3, 4))])
def test_the_target_equals_a_recomputation(fleet, seed):
    chance = random.Random(seed)
    split = {"max_characters": 200, "overlap": 30 * (seed % 2)}
    pipe = fleet.embeddings(transform={"split": split, "dimensions": 8}, filter="note IS NULL")
    pipe.behave({"share": 0.05, "status": 500}, latency_ms=10, record=True)
    pipe.apply()

    def text():
        return document(chance.choices(range(60), k=chance.choice([0, 1, 2, 5, 12])))

    def some_id():
        return chance.randrange(12)

    def commit_late():
        with fleet.connect() as late:
            late.execute(pipe.fill("INSERT INTO {source} VALUES (%s, %s) ON CONFLICT DO NOTHING"), [99, text()])
            pipe.put(some_id(), text())

    changes = {
        lambda: pipe.put(some_id(), text()): 40,
        lambda: pipe.sql("UPDATE {source} SET body = %s || E'\n\n' || body WHERE id = %s", text(), some_id()): 15,
        lambda: pipe.sql("DELETE FROM {source} WHERE id = %s", some_id()): 8,
        lambda: pipe.sql("UPDATE {source} SET id = id + 1000 * %s WHERE id = %s", chance.getrandbits(40), some_id()): 4,
        lambda: pipe.sql("UPDATE {source} SET note = %s WHERE id = %s", chance.choice([None, "out"]), some_id()): 8,
        lambda: pipe.sql("TRUNCATE {source}"): 1,
        lambda: pipe.edit(transform={"dimensions": chance.choice([8, 12, 16])}).apply(): 2,
        lambda: pipe.wait(): 3,
        commit_late: 3,
    }
    for change in chance.choices(list(changes), list(changes.values()), k=120):
        change()
    pipe.wait().assert_exact("note IS NULL")
    assert (pipe.letters, pipe.bought_twice) == ([], [])
    assert verify.verify(fleet.db, "test", pipe.name).differences == 0
