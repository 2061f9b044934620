"""A split keeps its shares, and later rows move no earlier row."""

import random
from hashlib import md5

import pytest

from tests.harness import step
from tests.harness.training import CUSTOMERS, READ, SPLIT, keep

GROW = "INSERT INTO @customers SELECT n, n, 'pro', '', n %% 4 = 0 FROM unnest(%s::int[]) n ON CONFLICT DO NOTHING"


def splitting(fleet, *later, **fields):
    return fleet.flow(CUSTOMERS, steps=[READ, SPLIT | {"validation": 0.1} | fields, keep("parts"), *later]).apply()


def partitions(job, expect="succeeded"):
    job.run(expect)
    return dict(job.sql("SELECT id, split FROM @kept"))


def test_a_row_goes_where_the_hash_of_the_seed_and_its_primary_key_says(fleet):
    job = splitting(fleet)
    shares = {n: int(md5(f"7:({n})".encode()).hexdigest()[:8], 16) / 2**32 for n in range(1, 201)}
    expected = {n: "test" if share < 0.2 else "validation" if share < 0.3 else "train" for n, share in shares.items()}
    assert partitions(job) == expected
    job.sql("UPDATE @customers SET age = age + 1")
    assert partitions(job) == expected


@pytest.mark.system
def test_strata_get_exact_shares_and_keep_their_rows_also_after_a_failed_run(fleet):
    job = splitting(fleet, {"name": "end", "type": "stop", "outcome": "failed", "message": "no"}, stratify="churned")
    before, chance = partitions(job, "failed"), random.Random(1)
    counts = "SELECT churned, split, count(*) FROM @kept GROUP BY 1, 2 ORDER BY 1, 2"
    assert [rows for *_, rows in job.sql(counts)] == [30, 105, 15, 10, 35, 5]
    for _ in range(3):
        job.sql(GROW, chance.sample(range(-500, 500), 150))
        after = partitions(job, "failed")
        assert before.items() < after.items()
        before = after
    for tests, rows in job.sql("SELECT count(*) FILTER (WHERE split = 'test'), count(*) FROM @kept GROUP BY churned"):
        assert abs(tests - 0.2 * rows) <= 0.5


@pytest.mark.system
@pytest.mark.parametrize("stratify", [[], ["plan"]])
def test_a_group_stays_together(fleet, stratify):
    job = splitting(fleet, group="age", stratify=stratify)
    assert len(set(partitions(job).values())) == 3
    assert job.sql("SELECT age FROM @kept GROUP BY age HAVING count(DISTINCT split) > 1") == []


@pytest.mark.system
def test_a_split_by_time_holds_out_the_latest_rows_and_keeps_its_boundaries(fleet):
    job = splitting(fleet, time="id")
    spans = "SELECT split, min(id), max(id) FROM @kept GROUP BY 1 ORDER BY 2"
    job.run()
    assert job.sql(spans) == [("train", 1, 140), ("validation", 141, 160), ("test", 161, 200)]
    job.sql(GROW, list(range(201, 301)))
    job.run()
    assert job.sql(spans) == [("train", 1, 140), ("validation", 141, 160), ("test", 161, 300)]
    job.edit(steps=[READ, SPLIT | {"time": "age", "rolling": True}]).apply().sql("UPDATE @customers SET age = id")
    assert step(job.run(), "parts").figures["train_rows"] == 240
    job.sql("UPDATE @customers SET age = NULL WHERE id = 1")
    assert "age is NULL in 1 row" in job.run("failed").message
