"""Corrections are made and cleared between edits, backfills, rollbacks and killed workers. None is lost."""

import random
from contextlib import suppress

import pytest

from registry.errors import NotFound, RowmillError
from registry.operations import applying, correcting
from rowmill.launch.processes import kill_group
from tests.harness import until

KEYS, STEPS = 25, 400


class Run:
    """Does random steps, and remembers the corrections that must hold at the end."""

    def __init__(self, site, seed):
        self.site, self.pick = site, random.Random(seed)
        self.workers = site.start(workers=2)[:2]
        self.pipe = site.pipe(KEYS, filter="note IS NULL", advanced={"rows_per_scan": 7, "rows_per_call": seed + 1})
        self.pipe.behave({"share": 0.03, "status": 500}, latency_ms=10, sigma=1)
        self.pipe.run()
        self.expected = {}

    def correct(self, key, step):
        with suppress(NotFound):  # The row is filtered out.
            correcting.correct(self.pipe.db, "test", self.pipe.name, key, {"echo": f"corrected {step}"})
            self.expected[key] = f"corrected {step}"

    def update_target(self, key, step):
        with self.site.connect() as person:
            update = self.pipe.fill("UPDATE {target} SET echo = %s WHERE id = %s")
            is_updated = person.execute(update, (f"updated {step}", key)).rowcount
            # A worker that wants the row meanwhile must wait for it.
            person.execute("SELECT pg_sleep(%s)", (self.pick.choice([0, 0, 0.06]),))
            if self.pick.random() < 0.2:
                person.rollback()
            elif is_updated:
                self.expected[key] = f"updated {step}"

    def clear(self, key, _):
        if self.expected.pop(key, None):
            correcting.clear(self.pipe.db, "test", self.pipe.name, key)

    def edit(self, key, step):
        self.pipe.sql(f"UPDATE {{source}} SET body = 'text {step} ' || id WHERE id BETWEEN {key} AND {key + 8}")

    def hide_or_show(self, key, _):
        self.pipe.sql(f"UPDATE {{source}} SET note = {self.pick.choice(['NULL', 'NULL', 'id'])} WHERE id = {key}")

    def delete_from_target(self, key, _):
        self.pipe.sql(f"DELETE FROM {{target}} WHERE id = {key}")

    def backfill(self, *_):
        with suppress(RowmillError):  # Another backfill is running.
            self.pipe.backfill(force=True)

    def deploy_and_roll_back(self, _, step):
        self.pipe.edit(description=f"step {step}").apply()
        applying.rollback(self.pipe.db, "test", self.pipe.name, 1)

    def kill_a_worker(self):
        kill_group(self.workers.pop(0))
        self.workers.append(self.site.worker())
        self.site.await_heartbeats(*self.workers)


@pytest.mark.system
@pytest.mark.parametrize("seed", range(2))
def test_no_correction_is_lost_and_none_is_made_up(new_site, seed):
    run = Run(new_site(), seed)
    pipe, pick = run.pipe, run.pick
    weights = {
        run.edit: 8,
        run.correct: 3,
        run.update_target: 4,
        run.clear: 4,
        run.hide_or_show: 2,
        run.delete_from_target: 1,
        run.backfill: 0.5,
        run.deploy_and_roll_back: 0.2,
    }
    for step in range(1, STEPS):
        (action,) = pick.choices(list(weights), list(weights.values()))
        action(pick.randint(1, KEYS), step)
        if step % (STEPS // 3) == 100:
            run.edit(1, step)
            until(lambda: pipe.value("SELECT count(*) FROM rowmill.claims") or pipe.is_at_rest())
            run.kill_a_worker()

    pipe.sql("UPDATE {source} SET note = NULL")
    assert pipe.wait(120).letters == []
    bodies = dict(pipe.sql("SELECT id, body FROM {source}"))
    assert len(run.expected) > 5
    assert pipe.written == bodies | run.expected
    assert {each.key: each.value for each in correcting.page(pipe.db, pipe.name)} == run.expected
    for key in run.expected:
        correcting.clear(pipe.db, "test", pipe.name, key)
    pipe.wait().assert_exact()
