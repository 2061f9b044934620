"""Finding, requeueing and discarding dead letters, through the command line."""

import pytest

from registry.errors import Outdated
from registry.operations import dead_letters
from registry.operations.dead_letters import DeadLetterFilter, ShownLetters


@pytest.fixture
def pipe(fleet):
    """Rows 1 and 2 fail in the first load, and row 5 live, at another stage."""
    pipe = fleet.pipe(4)
    pipe.behave(
        *({"contains": f"row {n}", "fault": "garbled"} for n in (1, 2)), {"contains": "row 5", "fault": "refusal"}
    )
    pipe.run().insert(1)
    return pipe.wait()


@pytest.mark.system
def test_list_filter_search_and_show(fleet, pipe):
    def keys(*filters):
        return sorted(letter["key"] for letter in fleet.json("dlq", "list", pipe.name, *filters))

    assert keys() == [1, 2, 5]
    assert keys("--stage", "validate", "--path", "backfill") == [1, 2]
    assert keys("--search", "REFUSED") == keys("--path", "live") == [5]
    newest = pipe.letters[0]
    assert keys("--limit", 1, "--before", newest.id, "--run", pipe.letters[1].run) == [pipe.letters[1].key]

    shown = fleet.json("dlq", "show", pipe.name, "--id", pipe.letters[1].id)
    assert shown["raw_answer"]
    assert {"id", "key", "stage", "scope", "path", "error"} <= shown.keys()
    assert "no dead letter 999999" in fleet.cli("dlq", "show", pipe.name, 999999, code=1).stderr


@pytest.mark.system
def test_requeue_reads_the_current_row_and_declaration(fleet, pipe):
    fleet.cli("dlq", "requeue", pipe.name, code=2)
    fleet.cli("dlq", "requeue", pipe.name, "--all", "--stage", "call", code=2)
    assert fleet.json("dlq", "requeue", pipe.name, "--all", "--dry-run")["requeued"] == 3
    assert len(pipe.letters) == 3

    assert fleet.json("dlq", "requeue", pipe.name, "--stage", "call")["requeued"] == 1
    assert len(pipe.wait().letters) == 3, "it failed again"

    pipe.behave()
    pipe.edit(transform={"prompt": "now {{body}}"}).apply()
    assert fleet.json("dlq", "requeue", pipe.name, "--all")["requeued"] == 3
    assert pipe.wait().written == {1: "now row 1", 2: "now row 2", 3: "row 3", 4: "row 4", 5: "now row 5"}
    assert pipe.letters == []


@pytest.mark.system
@pytest.mark.parametrize("action", [dead_letters.requeue, dead_letters.discard])
def test_an_action_takes_only_the_failures_that_its_dry_run_counted(fleet, pipe, action):
    everything = DeadLetterFilter(all=True)
    as_of = action(fleet.db, "test", pipe.name, everything, dry_run=True).as_of
    pipe.behave({"contains": "row 6", "fault": "refusal"})
    pipe.insert(1)
    assert len(pipe.wait().letters) == 4

    with pytest.raises(Outdated, match="3 match, and not 2"):
        action(fleet.db, "test", pipe.name, everything, ShownLetters(as_of, 2))
    assert len(pipe.letters) == 4

    action(fleet.db, "test", pipe.name, everything, ShownLetters(as_of, 3))
    assert [letter.key for letter in pipe.wait().letters] == [6]


def test_a_letter_costs_nothing_more_until_its_row_changes_and_then_clears_itself(fleet, pipe):
    calls = pipe.calls
    assert fleet.json("dlq", "discard", pipe.name, "--search", "refused")["discarded"] == 1
    pipe.sql("UPDATE {source} SET note = 'no input'")
    pipe.sql("ALTER TABLE {source} DISABLE TRIGGER ALL")
    assert sorted(letter.key for letter in pipe.wait().letters) == [1, 2]
    assert pipe.calls == calls

    pipe.sql("UPDATE {source} SET body = 'mended ' || id WHERE id IN (1, 5); DELETE FROM {source} WHERE id = 2")
    pipe.wait().assert_exact()
    assert pipe.letters == []


def test_a_row_on_which_the_filter_or_an_input_fails_is_a_letter_of_the_stage_request(fleet):
    transform = {"inputs": {"body": {"jsonata": "id = 3 ? $error('no') : body"}}}
    pipe = fleet.pipe(4, filter="10 / (id - 2) <> 0", transform=transform).run()
    assert sorted((letter.key, letter.stage) for letter in pipe.letters) == [(2, "request"), (3, "request")]
    assert sorted(pipe.written) == [1, 4]


def test_a_refinement_that_does_not_fit_is_a_letter_of_the_stage_map(fleet):
    pipe = fleet.pipe(
        1, transform={"outputs": [{"column": "length", "type": "smallint", "jsonata": "length * 100000"}]}
    )
    assert [letter.stage for letter in pipe.run().letters] == ["map"]
