"""Each fault of a text, a model or a declaration gives one clear message, and loses nothing."""

import pytest

from registry.errors import RowmillError
from registry.operations import dead_letters
from registry.operations.dead_letters import DeadLetterFilter
from tests.harness.embeddings import document

pytestmark = pytest.mark.system


def errors(pipe):
    return {letter.key: letter.error for letter in pipe.letters}


def test_a_bad_text_fails_alone_and_takes_few_calls_to_find(fleet):
    pipe = fleet.embeddings(400, transform={"dimensions": 8})
    pipe.sql("UPDATE {source} SET body = repeat('long ', 7000) WHERE id = 77")
    pipe.behave({"contains": "row 333", "status": 500}, {"contains": "row 222", "fault": "nan"}, record=True)
    pipe.run().assert_exact("id NOT IN (77, 222, 333)")
    assert "too long for the model; add or lower split" in errors(pipe)[77]
    assert errors(pipe)[222] == "the model's vector holds NaN or infinity"
    assert (len(pipe.letters), pipe.bought_twice, pipe.calls < 80) == (3, [], True)


@pytest.mark.parametrize("declared", [{}, {"dimensions": 256}])
def test_a_flawed_vector_leaves_the_rows_other_passages_paid_for(fleet, declared):
    pipe = fleet.embeddings(5, transform={"split": {"max_characters": 120}} | declared).run()
    pipe.behave({"contains": "w3x0", "fault": "short_vector"})
    pipe.put(1, document(range(5)))
    assert "has 255 dimensions, and 256 are expected" in errors(pipe.wait())[1]
    assert pipe.written[1, 1] == "row 1"

    pipe.behave()
    dead_letters.requeue(fleet.db, "test", pipe.name, DeadLetterFilter())
    pipe.wait().assert_exact()
    assert pipe.texts == 11


def test_a_model_that_ignores_the_dimensions_pauses_the_pipeline_until_they_are_removed(fleet):
    pipe = fleet.embeddings(30, transform={"dimensions": 8})
    pipe.behave(ignores_dimensions=True)
    with pytest.raises(RowmillError, match="gives vectors of 256 dimensions, and the declaration asks for 8"):
        pipe.run()
    assert (pipe.written, pipe.letters) == ({}, [])
    pipe.edit(transform={"dimensions": None}).apply()
    pipe.wait_until_resumed().assert_exact()


def test_an_unknown_model_pauses_the_pipeline_until_it_exists(fleet):
    pipe = fleet.embeddings(30)
    pipe.behave({"fault": "unknown_model"})
    with pytest.raises(RowmillError, match="knows no such model"):
        pipe.run()
    pipe.behave()
    pipe.wait_until_resumed().assert_exact()
    assert pipe.letters == []


def test_a_search_is_held_to_the_budget(fleet):
    pipe = fleet.embeddings(3, budget={"calls": 2, "backfill_share": 1}).run()
    assert len(pipe.search("first")) == len(pipe.search("first")) == 3
    with pytest.raises(RowmillError, match=r"cannot be embedded: .*budget"):
        pipe.search("second")
    assert pipe.calls == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"transform": {"model": "claude/any"}}, "the provider claude has no API for embeddings"),
        ({"transform": {"text": "{{bodi}}"}}, "transform.text: {{bodi}} is neither .* did you mean 'body'"),
        ({"transform": {"text": "fixed"}}, "has no {{placeholder}}"),
        ({"transform": {"split": {"max_characters": 100, "overlap": 51}}}, "at most half of a passage"),
        ({"transform": {"split": {"overlap": 5}}}, "needs either max_characters or max_tokens"),
        ({"transform": {"fallback": ["sim/other"]}}, "fallback: has no meaning for type: embedding"),
        ({"transform": {"model": "local//no/such/folder"}}, "there is no folder /no/such/folder"),
        ({"write_back": ["passage"]}, "write_back"),
        ({"columns": "position integer PRIMARY KEY, body text"}, "its key column is named 'position'"),
    ],
)
def test_a_bad_declaration_is_refused(fleet, fields, message):
    with pytest.raises(RowmillError, match=message):
        fleet.embeddings(**fields).apply()
