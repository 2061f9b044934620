"""Training on workers of its own: its queue, its limits, and a worker's death."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from registry.operations import running
from tests.harness import step, until
from tests.harness.pipes import ACTOR
from tests.harness.sites import ROWMILL
from tests.harness.training import CUSTOMERS, READ, SPLIT, TRAIN

pytestmark = pytest.mark.system

# Unlike training, fine-tuning never stops early, so it takes as long as its epochs say.
ENDLESS = {"name": "tune", "type": "fine_tune", "input": "parts", "model": "fit", "epochs": 100_000}


def worker(site, queue):
    process = site.spawn(*ROWMILL, "worker", "--processes", "1", "--queues", queue)
    site.await_heartbeats(process)
    return process


def await_message(job, run_id, name, text):
    def message():
        return next((each.message for each in job.show(run_id).steps if each.name == name), None) or ""

    until(lambda: text in message(), 90, lambda: job.show(run_id))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_training_has_its_own_workers_and_a_killed_one_leaves_nothing_behind(new_site):
    site = new_site(lease_seconds=4)
    site.beat()
    default = worker(site, "default")
    job = site.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, ENDLESS]).apply()
    run_id = job.start()
    await_message(job, run_id, "fit", "no worker takes the queue training")
    trainer = worker(site, "training")
    await_message(job, run_id, "tune", "learning churned: epoch")
    assert psutil.Process(default.pid).children() == []

    pipe = site.pipe().run()
    pipe.insert(20)
    pipe.wait()
    pipe.assert_exact()
    assert step(job.show(run_id), "tune").state == "running"

    children = psutil.Process(trainer.pid).children()
    (folder,) = [Path(word) for child in children for word in child.cmdline() if "/rowmill-" in word]
    assert list(folder.glob("rows_*"))
    trainer.kill()
    until(lambda: not any(map(is_alive, children)))
    assert not folder.exists()
    stored = "SELECT DISTINCT version FROM rowmill.artifacts a FULL JOIN rowmill.artifact_files ON artifact_id = a.id"
    assert site.sql(stored) == [(1,)]

    await_message(job, run_id, "tune", "no worker takes the queue training")
    trainer = worker(site, "training")
    await_message(job, run_id, "tune", "learning churned: epoch")
    children = psutil.Process(trainer.pid).children()
    running.cancel(site.db, ACTOR, run_id)
    job.ended(run_id, "cancelled")
    assert (site.sql(stored), any(map(is_alive, children))) == ([(1,)], False)


def test_the_limits_of_memory_and_time_are_named(new_site):
    site = new_site(max_training_bytes=500_000_000, max_training_seconds=1, training_threads=1)
    site.start()
    columns = ", ".join(f"true AS x{n}" for n in range(800))
    many = {
        "name": "parts",
        "type": "query",
        "sql": f"SELECT {columns}, true AS churned FROM generate_series(1, 40000)",
    }
    job = site.flow(CUSTOMERS, steps=[many, TRAIN]).apply()
    refusal = "needs at least 512,640,000 bytes of memory, and the setting max_training_bytes is 500,000,000"
    assert refusal in job.run("failed").message
    forest = TRAIN | {"algorithm": "random_forest", "trees": 100_000}
    message = job.edit(steps=[READ, SPLIT, forest]).apply().run("failed").message
    assert message == "fit: it did not finish within 1 s, which is the setting max_training_seconds"


def test_a_subprocess_that_runs_out_of_memory_fails_only_its_step(new_site):
    site = new_site(max_training_bytes=500_000_000, training_threads=1)
    site.start()
    job = site.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN | {"algorithm": "neural_network", "layers": [10_000] * 3}])
    assert "needs more memory, and the setting max_training_bytes is 500,000,000" in job.apply().run("failed").message
    job.edit(steps=[READ, SPLIT, TRAIN]).apply().run()
