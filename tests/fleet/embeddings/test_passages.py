"""Keeping passages and their vectors current, and paying for each passage once."""

import pytest

from registry.operations import control, dead_letters, verify
from registry.operations.dead_letters import DeadLetterFilter
from tests.harness import until
from tests.harness.embeddings import EmbeddingPipe, document, paragraph

SPLIT = {"split": {"max_characters": 120}}


def test_rows_share_calls_and_follow_their_source(fleet):
    pipe = fleet.embeddings(600)
    pipe.sql("UPDATE {source} SET body = (ARRAY[NULL, '', ' \n', 'row 5'])[id] WHERE id <= 4")
    pipe.run().assert_exact()
    assert (pipe.texts, pipe.calls <= 4) == (596, True)
    assert (pipe.kept, pipe.value("SELECT count(*) FROM rowmill.answers WHERE pipeline = %s", pipe.name)) == (0, 0)

    pipe.sql("UPDATE {source} SET note = 'unread'; DELETE FROM {source} WHERE id = 6")
    pipe.sql("UPDATE {source} SET body = (ARRAY['new', '', 'row 10'])[id - 6] WHERE id IN (7, 8, 9)")
    pipe.wait().assert_exact()
    assert pipe.texts == 597
    assert verify.verify(fleet.db, "test", pipe.name).differences == 0
    assert [(match.key, round(match.distance, 4)) for match in pipe.search("new", limit=1)] == [(7, 0)]


def test_an_edit_pays_only_for_the_passages_that_changed(fleet):
    pipe = fleet.embeddings(transform=SPLIT)
    pipe.put(1, document(range(40)))
    pipe.run().assert_exact()
    assert pipe.texts == len(pipe.written) == 40

    for numbers, paid in ([*range(20), 99, *range(21, 40)], 41), ([100, *range(40)], 42), ([7, 3, 7], 42):
        pipe.put(1, document(numbers))
        pipe.wait().assert_exact()
        assert pipe.texts == paid
    assert len(pipe.written) == 3


@pytest.mark.system
def test_a_text_that_needs_many_calls_is_written_whole_and_shared_passages_are_bought_once(fleet):
    pipe = fleet.embeddings(transform=SPLIT | {"dimensions": 8})
    pipe.put(1, document(range(1300)))
    for id_ in range(2, 30):
        pipe.put(id_, document([5000 + id_, 7000, 1299]))
    pipe.run().assert_exact()
    assert (pipe.texts, pipe.stats["repeats"], pipe.kept) == (1329, 0, 0)

    pipe.backfill(force=True)
    pipe.wait().assert_exact()
    assert pipe.texts >= 2 * 1329
    assert pipe.letters == []


@pytest.mark.system
def test_a_truncate_and_reload_or_a_damaged_target_costs_only_what_was_lost(fleet):
    pipe = fleet.embeddings(transform=SPLIT)
    pipe.put(1, document(range(5)))
    pipe.run()
    pipe.sql("TRUNCATE {source}")
    assert pipe.wait().written == {}
    pipe.put(2, document(range(5)))
    pipe.wait().assert_exact()
    assert (pipe.texts, pipe.kept) == (5, 0)

    pipe.sql("DELETE FROM {target} WHERE position = 3")
    pipe.wait().assert_exact()
    pipe.sql("UPDATE {target} SET embedding = NULL WHERE position = 4")
    assert verify.verify(fleet.db, "test", pipe.name, repair=True).different == 1
    pipe.wait().assert_exact()
    assert pipe.texts == 7


@pytest.mark.system
def test_vectors_that_cannot_be_written_are_kept(fleet):
    pipe = fleet.embeddings(1).run()
    pipe.sql("ALTER TABLE {target} ADD CONSTRAINT not_nine CHECK (id <> 9)")
    pipe.behave({"fault": "hold"})
    pipe.insert(10)
    until(lambda: pipe.stats["held"])
    with fleet.connect() as application:
        application.execute(pipe.fill("LOCK {target} IN EXCLUSIVE MODE"))
        pipe.behave()
        until(lambda: pipe.kept == 10)
    pipe.wait().assert_exact("id <> 9")
    assert [(letter.key, letter.stage) for letter in pipe.letters] == [(9, "write")]

    pipe.sql("ALTER TABLE {target} DROP CONSTRAINT not_nine")
    dead_letters.requeue(fleet.db, "test", pipe.name, DeadLetterFilter())
    pipe.wait().assert_exact()
    assert (pipe.texts, pipe.kept) == (11, 0)


@pytest.mark.system
def test_an_edit_of_the_split_waits_for_a_backfill_and_keeps_equal_passages(fleet):
    pipe = fleet.embeddings(transform=SPLIT)
    pipe.put(1, document(range(6)))
    pipe.put(2, paragraph(9))
    before = pipe.run().written
    assert pipe.edit(transform={"split": {"max_characters": 1000}}).run().written == before
    assert pipe.estimate(stale=True).calls == 1
    pipe.backfill(stale=True)
    pipe.wait().assert_exact()
    assert (pipe.texts, pipe.estimate(stale=True).rows) == (8, 0)


@pytest.mark.system
def test_a_summary_and_a_looked_up_column_are_embedded_under_a_filter(fleet):
    summaries = fleet.pipe(4).run()
    summaries.sql("CREATE TABLE {source}_kinds (id bigint PRIMARY KEY, name text)")
    summaries.sql("INSERT INTO {source}_kinds VALUES (1, 'first'), (2, 'second')")
    pipe = fleet.embeddings(
        columns=None,
        source=summaries.source,
        filter="id < 3",
        lookups={"kind": {"table": f"{summaries.source}_kinds", "on": {"id": "id"}}},
        transform={"text": "{{kind.name}}: {{echo}}"},
    ).run()
    assert pipe.written == {(1, 1): "first: row 1", (2, 1): "second: row 2"}

    summaries.sql(
        "UPDATE {source} SET body = 'edited' WHERE id = 1; UPDATE {source}_kinds SET name = 'last' WHERE id = 2"
    )
    summaries.wait()
    assert pipe.wait().written == {(1, 1): "first: edited", (2, 1): "last: row 2"}
    assert [match.key for match in pipe.search("edited", where="kind.name = 'last'")] == [2]

    reader = fleet.pipe(columns=None, source=pipe.target, transform={"prompt": "{{passage}}"}).run()
    assert reader.sql("SELECT id, position, echo FROM {target} ORDER BY 1") == [
        (1, 1, "first: edited"),
        (2, 1, "last: row 2"),
    ]


@pytest.mark.system
def test_a_key_of_several_columns_survives_a_widening(fleet):
    columns = 'shop text, "Number" integer, body text, PRIMARY KEY (shop, "Number")'
    pipe = fleet.embeddings(columns=columns, transform=SPLIT)
    pipe.sql("INSERT INTO {source} VALUES ('é%%', 1, %s)", document([1, 2]))
    pipe.run()
    pipe.sql('ALTER TABLE {source} ALTER "Number" TYPE bigint')
    pipe.sql("INSERT INTO {source} VALUES ('b', 5000000000, %s)", document([3]))
    assert pipe.wait().search(paragraph(2))[0].key == {"shop": "é%", "Number": 1}
    assert (pipe.value("SELECT count(*) FROM {target}"), pipe.texts) == (3, 3)


@pytest.mark.system
def test_a_backfill_by_batch_costs_what_was_estimated(fleet, priced):
    pipe = priced(700, kind_of_pipe=EmbeddingPipe, transform={"dimensions": 8})
    pipe.sql("UPDATE {source} SET body = body || ' of a text that has an ordinary length'")
    pipe.behave({"contains": "row 13 ", "fault": "nan", "times": 1})
    pipe.apply(enable=False)
    control.enable(fleet.db, "test", pipe.name, from_now=True)
    estimate = pipe.wait().estimate(all=True)
    pipe.backfill(batch=True)
    pipe.wait().assert_exact()
    assert (pipe.calls, pipe.texts, pipe.kept) == (1, 701, 0)
    assert pipe.status.spend_today.usd == pytest.approx(pipe.bill())
    assert estimate.batch_usd.low <= pipe.bill() <= estimate.batch_usd.high
