"""Reviewing a distilled pipeline in the test's own process, so that the test decides what happens when."""

from contextlib import contextmanager

import msgspec

from registry.queue import releases
from registry.state import leases, pipelines
from registry.transforms.distillation import handlers, reviews
from registry.transforms.distillation.messages import TrainingWork
from registry.transforms.registered import per_row_transform_of
from tests.harness import until
from tests.harness.topics import SECONDS


def stored(pipe):
    with pipe.db.transaction() as tx:
        return pipelines.named(tx, pipe.name)


@contextmanager
def review_lease(pipe):
    """Hold the lease under which the pipeline is reviewed, so that no worker reviews it."""
    pipeline_id = stored(pipe).id

    def take():
        with pipe.db.transaction() as tx:
            offers = leases.offer(tx, f"SELECT 'distillation', {pipeline_id}, {pipeline_id}")
            return leases.take(tx, offers[0].id, "test", 3600) if offers else None

    lease = until(take, SECONDS)
    try:
        yield lease
    finally:
        with pipe.db.transaction() as tx:
            releases.end(tx, [lease.id])


def review(pipe, lease, meanwhile=lambda work: None):
    """Do one review, and call `meanwhile` during each piece of training. Returns the pipeline's report."""

    def train(body):
        meanwhile(work := msgspec.msgpack.decode(body, type=TrainingWork))
        return msgspec.msgpack.encode(handlers._result(work))

    pipeline = stored(pipe)
    reviews.review(pipe.db, lease, pipeline.id, per_row_transform_of(pipeline.plan), train)
    found = pipe.distillation
    assert "training failed" not in (found.reason or "")
    return found


def take_rounds(pipe, lease, meanwhile=lambda work: None):
    """Take all the rounds of a load that has just been enabled."""
    pipe.await_phase("choosing")
    until(lambda: review(pipe, lease, meanwhile).phase != "choosing", SECONDS, lambda: pipe.distillation)
