"""The rows that a drifted student answered in a backfill are redone on that backfill's terms."""

import pytest

from registry.operations import backfills
from tests.harness import until
from tests.harness.pipes import ACTOR
from tests.harness.reviews import review, review_lease
from tests.harness.topics import SECONDS, TOPICS, keywords, topic_pipe

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


def add_history(pipe, rows):
    """Add rows that no change has marked, and return their ids."""
    first = max(pipe.expected) + 1
    texts = dict(enumerate(pipe.texts(rows), first))
    pipe.expected |= {id_: pipe.topic_of(text) for id_, text in texts.items()}
    with pipe.db.transaction() as tx:
        statement = pipe.fill(
            "INSERT INTO {source} (id, body) SELECT * FROM unnest(%(ids)s::bigint[], %(texts)s::text[])"
        )
        tx.run(statement, ids=list(texts), texts=list(texts.values()))
        tx.run(
            "DELETE FROM rowmill.changes WHERE pipeline_id = (SELECT id FROM rowmill.pipelines WHERE name = %(name)s)",
            name=pipe.name,
        )
    return list(texts)


@pytest.mark.parametrize(("state", "model"), [("running", 2), ("done", 3), ("cancelled", 4)])
def test_redone_rows_keep_to_the_limit_and_the_batches_of_their_backfill(fleet, state, model):
    pipe = topic_pipe(fleet, 1500, model=f"priced_topics{model}").run()
    if not pipe.distillation.student:
        pipe.stream_until_a_student_answers()
    with review_lease(pipe) as lease:
        following = dict(zip(TOPICS, TOPICS[1:] + TOPICS[:1], strict=True))
        pipe.teach({word: following[topic] for word, topic in keywords().items()})
        ids, calls = add_history(pipe, 500), pipe.calls
        # A backfill with a limit of rows has no rounds, so the serving student answers it.
        run = pipe.backfill(limit=500, max_usd=100, batch=True).id
        assert pipe.wait().differing_share(ids) > 0.1
        until(lambda: pipe.value("SELECT state = 'done' FROM rowmill.backfills WHERE id = %s", run), SECONDS)
        # As if it had spent all that it may. A running backfill has rows left, which here wait for ever.
        pipe.sql(
            f"""UPDATE rowmill.backfills SET max_nanodollars = 1, state = '{state}',
                finished_at = CASE WHEN '{state}' <> 'running' THEN finished_at END WHERE id = {run};
            INSERT INTO rowmill.pending (pipeline_id, grain, live, backfill_id, not_before)
            SELECT pipeline_id, '0', false, id, 'infinity' FROM rowmill.backfills
            WHERE id = {run} AND state = 'running'"""
        )
        batched, by_student = pipe.stats["batched"], pipe.by_student
        assert review(pipe, lease).phase == "stood_down"
        until(lambda: pipe.status.backfill.state == "paused", SECONDS, lambda: pipe.status)
        backfill = pipe.status.backfill
        assert (backfill.id == run, "which was cancelled" in backfill.reason) == (
            state == "running",
            state == "cancelled",
        )
        assert (pipe.calls, pipe.stats["batched"], pipe.by_student) == (calls, batched, by_student)

        pipe.sql("DELETE FROM rowmill.pending WHERE backfill_id = %s AND grain = '0'", run)
        backfills.resume(pipe.db, ACTOR, pipe.name, max_usd=100)
        assert (pipe.wait().differing_share(ids), pipe.calls) == (0, calls)
